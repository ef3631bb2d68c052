from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.errors import JobfitError
from jobfit.features.advise.script_advice import script_advice_lines
from jobfit.schedulers.slurm.batch_script import apply_flags, read_batch_script, script_request
from jobfit.units import GIB
from jobfit.v1.fit_pb2 import Decision, FitResponse, Reason

SCRIPT = """#!/bin/bash
#SBATCH -J "my sim" -c4 -N 2-3   # sizes
##SBATCH --mem=1G

#SBATCH --mail-type END --mem-per-cpu 2G --mem-bind=local
#SBATCH --time=1-0 --no-requeue --gpus=a100:2 -o out-%j
./simulate
#SBATCH --array=1-9
"""


def request(*directives):
    return script_request(Path("job.sh"), "\n#SBATCH ".join(["#!/bin/sh", *directives]).encode(), {})


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_directives_are_read_as_sbatch_reads_them(tmp_path, encoding, newline):
    path = tmp_path / "job.sh"
    path.write_text(SCRIPT, encoding, newline=newline)
    found = script_request(path, read_batch_script(path), {b"LOADEDMODULES": b"gcc/12"})
    assert {field.name: value for field, value in found.ListFields()} == {
        "name": b"my sim",
        "script": SCRIPT.encode(),
        "script_size_bytes": len(SCRIPT),
        "modules": b"gcc/12",
        "nodes": 2,
        "node_count_is_range": True,
        "cpus_per_task": 4,
        "memory_per_cpu_mib": 2048,
        "time_limit_minutes": 1440,
        "requeue": False,
        "tres_per_job": b"gres:gpu:a100:2",
        "dry_run": True,
    }


@pytest.mark.parametrize("directive", ["--mem=lots", "-c", "--array=9-1", "-J 'open", "--mem=99999T"])
def test_a_bad_directive_is_named_with_its_line(directive):
    with pytest.raises(JobfitError, match=r"job\.sh, line 3: "):
        request("-n1", directive)


@given(
    st.lists(st.sampled_from(["--mem=", "-t", "-N", "-a", "--gres ", " ", "1", "-"]) | st.text(max_size=3))
)
def test_any_directive_is_read_or_refused(words):
    with suppress(JobfitError):
        assert request("".join(words)).dry_run


@pytest.mark.parametrize(
    ("directive", "line"),
    [
        ("-N2 --mem=8G", "#SBATCH --mem=2G"),
        ("-n2 -c4 --mem-per-cpu=2G", "#SBATCH --mem-per-cpu=512M"),
        ("-c4", "#SBATCH --mem=4G"),
    ],
)
def test_advice_keeps_the_scripts_kind_of_memory_and_can_be_pasted(directive, line):
    reasons = [Reason(text="like\nrm -rf")]
    decision = Decision(requested_memory_bytes=16 * GIB, memory_bytes=4 * GIB, reasons=reasons)
    first, *notes = "\n".join(script_advice_lines(request(directive), FitResponse(decision=decision))).split(
        "\n"
    )
    assert first == line
    assert all(note.startswith("# ") for note in notes)


def test_flags_outrank_the_scripts_lines():
    script = b"#!/bin/sh\n#SBATCH --mem-per-cpu=2G -c 4 -J old\n"
    request = script_request(Path("job.sh"), script, {})
    apply_flags(request, {"mem": "3G", "job-name": "new", "cpus-per-task": None})
    assert (request.memory_per_node_mib, request.name, request.cpus_per_task) == (3072, b"new", 4)
    assert not request.HasField("memory_per_cpu_mib")
