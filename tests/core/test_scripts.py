import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.records.request import Trait
from jobfit.core.scripts import MAX_MODULES, script_digest, script_modules, text_traits
from jobfit.settings.policy import PatternSettings

HEADER = "#!/bin/bash\n#SBATCH --mem=8G\n  # submit with sbatch; not a jupyter lab job\n"
RUN_ID = "0b1c8a52-6a0e-4f5e-9a77-0d2a8e1f3c44"


def traits(name="job", comment=None, script=""):
    return text_traits(name, comment, HEADER + script, PatternSettings())


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("srun ./solver --input a.txt\n./post --memo x", set()),
        ("jupyter nbconvert --execute a.ipynb", set()),
        ("jupyter lab --no-browser", {Trait.NOTEBOOK}),
        ("python -m distributed.cli.dask_worker tcp://head", {Trait.PILOT}),
        ("next=$(sbatch --parsable step2.sh)", {Trait.SUBMITS_JOBS}),
        ("nextflow -log x run main.nf", {Trait.SUBMITS_JOBS}),
        ("snakemake \\\n  --workflow-profile p", {Trait.SUBMITS_JOBS}),
        ("java -jar cromwell.jar run a.wdl", {Trait.SUBMITS_JOBS}),
        ("srun --mem=4G java -Xmx${SLURM_MEM_PER_NODE}m Main", set()),
        ("# NEXTFLOW TASK: align", {Trait.WORKFLOW}),
        ("python -m snakemake --target-jobs a --attempt 1 --executor slurm-jobstep", {Trait.WORKFLOW}),
        ("python -m snakemake --target-jobs a --attempt 12", {Trait.WORKFLOW}),
        ("bash /x/cromwell-executions/w/call-a/attempt-2/script", {Trait.WORKFLOW}),
    ],
)
def test_scripts(script, expected):
    assert traits(script=script) == expected


def test_names_and_comments():
    assert traits("sys/dashboard/sys/bc_osc_matlab") == {Trait.NOTEBOOK}
    assert traits("Glidein-3") == {Trait.PILOT}
    assert traits("nf-FASTQC_(a)") == traits("cromwell_1f2e_align") == traits(RUN_ID) == {Trait.WORKFLOW}
    assert traits(comment="rule_align_wildcards_a") == {Trait.WORKFLOW}


def test_the_patterns_are_the_sites_to_edit():
    patterns = PatternSettings(notebook_names=("^viz",))
    assert text_traits("viz-1", None, None, patterns) == {Trait.NOTEBOOK}
    assert text_traits("jupyter", None, None, patterns) == set()


def test_a_sweeps_scripts_share_a_digest():
    assert script_digest(HEADER + "./sim --seed 1") == script_digest("./sim  --seed 250\n")
    assert script_digest("./sim --seed 1") != script_digest("./plot --seed 1")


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
    assert len(found) <= MAX_MODULES
    assert all(name.isprintable() and " " not in name for name in found)
