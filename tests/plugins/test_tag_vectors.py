"""One grammar in three languages."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.tag import find_tag, put_tag, without_tag
from tests.plugins.lua_process import PLUGINS

NEW = "jobfit1:00000000000000ff:c4000:4000:t0:rescued"
_LINES = (Path(__file__).parents[1] / "vectors/tags.tsv").read_text(encoding="utf-8").splitlines()
_ROWS = [line.split("\t") for line in _LINES if not line.startswith("#")][1:]
VECTORS = {
    case: (json.loads(field), dict(zip(("found", "put", "without"), map(json.loads, rest), strict=True)))
    for case, field, *rest in _ROWS
}
PIECES = [
    "jobfit1:3fa9c0d2e1b44a07:n400:50:t0:cut",
    "jobfit1:",
    "3fa9c0d2e1b44a07:",
    "c1:",
    "0:",
    "t7:",
    "kept",
]
fields = st.lists(st.sampled_from([*PIECES, *' \n{}":0xé%'])).map("".join)


def in_python(field):
    return {
        "found": str(find_tag(field) or ""),
        "put": put_tag(field, find_tag(NEW)),
        "without": without_tag(field),
    }


def in_shell(field):
    """The epilog only ever finds a tag and replaces it."""
    epilog = (PLUGINS / "slurm/epilog").read_text()
    functions = "\n".join(
        re.findall(r"^(?:find|replace)_tag\(\) \{$.*?^\}$", epilog, re.DOTALL | re.MULTILINE)
    )
    program = f"""{functions}
        found=$(find_tag "$1")
        printf '%s\\0%s' "$found" "${{found:+$(replace_tag "$1" "$found" "$2")}}"
    """
    printed = subprocess.check_output(["sh", "-c", program, "sh", field, NEW], env={"LC_ALL": "C"})
    return printed.decode().split("\0")


def assert_shell_agrees(field, expected):
    found, replaced = in_shell(field)
    assert found == expected["found"]
    # The plugin leaves a job with one tag. Of several, the epilog replaces the one that counts.
    if found and expected["put"].count(NEW) == 1:
        assert replaced == expected["put"].rstrip("\n")
    elif found:
        assert str(find_tag(replaced)) == NEW


@pytest.mark.parametrize("case", VECTORS)
def test_python_and_shell(case):
    field, expected = VECTORS[case]
    assert in_python(field) == expected
    assert_shell_agrees(field, expected)


def test_lua(any_lua):
    for case, (field, expected) in VECTORS.items():
        assert any_lua.call("tag", PLUGINS / "slurm/tag.lua", field, NEW) == expected, case


@given(field=fields)
def test_lua_reads_any_field_as_python_does(any_lua, field):
    read = any_lua.call("tag", PLUGINS / "slurm/tag.lua", field, NEW)
    assert read == in_python(field)
    assert find_tag(read["without"]) is None


@settings(max_examples=30)
@given(field=fields)
def test_shell_reads_any_field_as_python_does(field):
    assert_shell_agrees(field, in_python(field))
