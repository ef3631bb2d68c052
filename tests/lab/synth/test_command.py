import json
import re
import sys
from dataclasses import replace

import pytest

from jobfit.core.family import name_family
from jobfit.core.records.request import MemoryKind
from jobfit.errors import JobfitError
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import DAY, GIB
from tests.support.history_files import jobfit, read_path
from tests.support.made_up_site import PROGRAMS, USERS, site_runs, write_history

ZONE = ("--time-zone", "UTC")
NAMES = ("user", "account", "partition", "name")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return write_history(tmp_path_factory.mktemp("synth") / "history.txt", site_runs(10))


def names_in(path):
    return {getattr(run, field) for run in read_path(path).runs for field in NAMES} - {None}


@pytest.mark.parametrize("name", ["out.swf", "out.sacct.gz"])
def test_the_output_reads_back_through_jobs_and_replay(history, tmp_path, name):
    out = tmp_path / name
    summary = json.loads(jobfit("synth", history, *ZONE, "--jobs", 300, "--seed", 3, "-o", out, "--json"))
    assert read_path(out).problems == []
    jobs = json.loads(jobfit("jobs", out, *ZONE, "--json"))
    assert len(jobs) == summary["jobs"] == 300
    assert not any(job["doubted"] for job in jobs)
    assert all(
        0.75 * GIB < job["peak_memory_bytes"] < job["requested_memory_bytes"] == 16 * GIB for job in jobs
    )
    assert len({name_family(job["name"]) for job in jobs}) == len(PROGRAMS)
    written = sum(job["cpus"] * job["elapsed_seconds"] for job in jobs) / 3600 / 300
    assert written == pytest.approx(summary["comparison"]["core_hours_a_job"]["synthetic"])
    assert "Replayed 300 jobs" in jobfit("replay", out, *ZONE)


def test_nodes_gpus_and_the_kind_of_request_come_through_from_the_store(tmp_path):
    wide = {
        "nodes": 4,
        "cpus": 64,
        "gpus": 2,
        "memory_kind": MemoryKind.PER_CPU,
        "time_limit_seconds": 2 * DAY,
    }
    with Store.open(str(tmp_path / "store.db"), create=True) as store:
        add_runs(
            store, [replace(run, **wide, peak_memory_bytes=8 * GIB, cpu_seconds=None) for run in site_runs(4)]
        )
    jobfit("synth", "--store", tmp_path / "store.db", *ZONE, "--jobs", 5, "-o", tmp_path / "out.txt")
    runs = read_path(tmp_path / "out.txt").runs
    assert len(runs) == 5
    for run in runs:
        assert {field: getattr(run, field) for field in wide} == wide
        assert (run.peak_memory_bytes, run.peak_node_memory_bytes) == (8 * GIB, 2 * GIB)


@pytest.mark.parametrize("form", ["swf", "sacct"])
def test_no_real_name_is_written_even_if_it_looks_like_ours(history, tmp_path, form):
    first, second = tmp_path / "first", tmp_path / "second"
    jobfit("synth", history, "--format", form, "-o", first)
    assert not re.search("|".join((*USERS, *PROGRAMS, "lab", "night", "main")), first.read_text())
    jobfit("synth", first, "--format", form, "-o", second)
    assert len(names_in(second)) == len(USERS) + len(PROGRAMS) + 3 + 2
    assert not names_in(first) & names_in(second)


def test_a_seed_gives_the_same_bytes(history):
    first, again, other = (jobfit("synth", history, "--jobs", 250, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other


def test_the_report_sets_them_side_by_side(history, tmp_path):
    text = jobfit("synth", history, "-o", tmp_path / "out.swf", "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for words in ("Runtime", "correlations differ", "classifier", "nearest real job", "not anonymous"):
        assert words in text
        assert words in page


def test_a_load_that_whole_days_cannot_give_is_told(history, capsys):
    jobfit("synth", history, "--jobs", 80, "--load", 5)
    assert re.search(r"the load comes to (1|0\.9)", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-u", "chen"], r"needs 200 finished jobs with submit times; this has \d\d"),
        (["--load", 0], "--load 0 is not a multiple above 0"),
        (["--load", "nan"], "--load nan is not a multiple above 0"),
        (["--load", 1e-9], "past the year 2255"),
        (["--json"], "give -o OUT"),
        (["--generator", "gan"], r"needs torch.*pip install .*\[deep\]"),
    ],
)
def test_what_cannot_be_done_is_named(history, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(JobfitError, match=message):
        jobfit("synth", history, *arguments)


def test_the_history_is_never_overwritten(history):
    with pytest.raises(JobfitError, match="also uses it"):
        jobfit("synth", history, "-o", history)


@pytest.mark.parametrize("trace", [pytest.param("mason", marks=pytest.mark.slow), "nextflow-iwd"])
def test_real_histories_keep_their_tails(shared, tmp_path, trace):
    source, out = shared(f"data/history/{trace}.sacct.gz"), tmp_path / "out.swf"
    found = json.loads(jobfit("synth", source, "--jobs", 3000, "-o", out, "--json"))["comparison"]
    for pair in (found["distributions"][name]["p99"] for name in ("cpus", "elapsed_seconds")):
        assert pair["synthetic"] == pytest.approx(pair["real"], rel=0.2)
    assert found["core_hours_a_job"]["synthetic"] == pytest.approx(found["core_hours_a_job"]["real"], rel=0.1)
