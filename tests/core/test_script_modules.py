import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.script_modules import MOST_MODULES, script_modules


@pytest.mark.parametrize(
    ("script", "modules"),
    [
        ("module load gcc/12 lang/Python/3.6.4-foss-2018a", "gcc/12 lang/Python/3.6.4-foss-2018a"),
        ("#!/bin/sh\r\n  module add 'R/4.3'  # stats\r\nml cuda\r\n", "R/4.3 cuda"),
        ("module -q --ignore-cache load a 2>/dev/null && ml b; true", "a b"),
        ("module load a \\\n   b", "a b"),
        ("if true; then module load a; fi", "a"),
        ("module load gcc/$VERSION $OTHER tool-$X", "gcc"),
        ("ml a/1 b c\nml -a\nmodule unload b", "c"),
        ("module load a\nmodule purge\nmodule load b", "b"),
        ("module load intel\nmodule swap intel gcc/12", "gcc/12"),
        ("# module load a\ntrue # ; module load b\necho module load c\nconvert x.html d\nyaml e", ""),
        ("module list\nml av gcc\nml\nmodule use /apps\npython -m module load", ""),
    ],
)
def test_what_a_script_names(script, modules):
    assert script_modules(script) == tuple(modules.split())


@given(
    st.lists(st.sampled_from(["module ", "ml ", "load ", "swap ", "\n", "\\\n", "-"]) | st.text(max_size=4))
)
def test_any_script_gives_few_and_printable_names(words):
    found = script_modules("".join(words) + "\nml " + " ".join(f"m{number}" for number in range(200)))
    assert len(found) <= MOST_MODULES
    assert all(name.isprintable() and " " not in name for name in found)
