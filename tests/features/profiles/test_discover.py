from dataclasses import replace

import numpy as np
import pytest

from jobfit.core.profile.match import NO_PROFILE, UNMEASURED, ProfileMatcher
from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.features.profiles import dbscan
from jobfit.features.profiles.dbscan import dbscan_axes
from jobfit.features.profiles.discover import Method, discover
from jobfit.features.profiles.jobs import Jobs
from jobfit.history.files import read_frames
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR, MINUTE
from tests.support.made_up_jobs import KINDS, made_up_runs

RUNS = made_up_runs()


def names_by_kind(runs, found):
    pairs = {(run.name, label) for run, label in zip(runs, found.labels, strict=True) if label >= 0}
    assert len(pairs) == len(dict(pairs)) == len(found.profiles.names), "a kind is split, or two are joined"
    return {kind: found.profiles.names[label] for kind, label in pairs}


@pytest.fixture(scope="module")
def found():
    return discover(Jobs.of_runs(RUNS))


def test_each_kind_is_found_and_named_for_what_sets_it_apart(found):
    words = {kind: set(name.split("_")) for kind, name in names_by_kind(RUNS, found).items()}
    assert {"brief", "lowmem"} <= words["test"]
    assert (
        "wide" in words["mpi"] and "idle" in words["blast"] and {"multiday", "hugemem"} <= words["assembly"]
    )


def test_a_job_is_matched_alone_as_it_was_in_the_discovery(found):
    matcher = ProfileMatcher(ProfileSet.from_json(found.profiles.to_json()))
    assert [matcher.profile_of(run) for run in RUNS] == found.labels.tolist()
    mpi = next(run for run in RUNS if run.name == "mpi")
    cases = [
        (replace(mpi, peak_memory_bytes=None), matcher.profile_of(mpi)),
        (
            replace(mpi, peak_memory_bytes=1, doubted=frozenset({"peak_memory_bytes"})),
            matcher.profile_of(mpi),
        ),
        (replace(mpi, elapsed_seconds=1, cpu_seconds=0, cpus=9000), NO_PROFILE),
        (replace(mpi, elapsed_seconds=None, peak_memory_bytes=None), None),
        (replace(mpi, state=State.RUNNING), None),
        (replace(mpi, state=State.CANCELLED, start_time=None, elapsed_seconds=0, cpu_seconds=None), None),
    ]
    assert [matcher.profile_of(run) for run, _ in cases] == [label for _, label in cases]
    together = Jobs.of_runs(run for run, _ in cases).labels(matcher)
    assert together.tolist() == [UNMEASURED if label is None else label for _, label in cases]


def test_a_profile_keeps_its_name_though_its_jobs_drift_into_other_words(found):
    runs = made_up_runs(
        seed=1, kinds=KINDS | {"blast": (1.3 * HOUR, 6, 0.03, 2 * GIB), "mpi": (8 * HOUR, 60, 0.95, 60 * GIB)}
    )
    jobs = Jobs.of_runs(runs)
    assert names_by_kind(runs, discover(jobs)) != names_by_kind(RUNS, found)
    assert names_by_kind(runs, discover(jobs, previous=found.profiles)) == names_by_kind(RUNS, found)


def test_a_new_kind_gets_a_new_name_and_the_others_keep_theirs(found):
    kinds = KINDS | {"scan": (MINUTE, 512, 0.4, GIB)}
    del kinds["test"]
    runs = made_up_runs(seed=2, kinds=kinds)
    later = discover(Jobs.of_runs(runs), previous=found.profiles)
    before, after = names_by_kind(RUNS, found), names_by_kind(runs, later)
    assert after.pop("scan") not in before.values()
    assert later.gone_names == (before.pop("test"),)
    assert after == before


@pytest.mark.parametrize("count", [2, 3])
def test_few_kinds_are_not_split_to_make_more(count):
    runs = made_up_runs(200, dict(list(KINDS.items())[:count]))
    assert len(names_by_kind(runs, discover(Jobs.of_runs(runs)))) == count


def test_pca_drops_a_variable_that_another_explains():
    runs = [replace(run, energy_joules=run.cpu_seconds * 9) for run in RUNS]
    axes, shares, notes = dbscan_axes(Jobs.of_runs(runs).columns)
    assert "energy" not in [axis.expression for axis in axes] and sum(shares) == pytest.approx(1)
    assert "Left out energy: PCA shows that the other variables explain it." in notes


@pytest.mark.parametrize("method", Method)
def test_missing_and_constant_metrics_are_stated(method):
    runs = made_up_runs(120, cpus=4, peak_memory_bytes=None)
    runs[0].elapsed_seconds = 0
    notes = " ".join(discover(Jobs.of_runs(runs), method).notes)
    assert "Left out CPUs: it is the same for every job." in notes
    assert "memory" in notes.partition("history lacks them")[2].partition(".")[0]


@pytest.mark.parametrize("method", Method)
def test_too_few_jobs_and_equal_jobs_are_refused(method):
    with pytest.raises(JobfitError, match="needs 50 that have run, and there are 49"):
        discover(Jobs.of_runs(RUNS[:49]), method)
    with pytest.raises(JobfitError, match="no metric tells these jobs apart"):
        discover(Jobs.of_runs(RUNS[:1] * 60), method)


def test_on_a_real_trace_the_default_leaves_less_noise_than_the_studys_method(shared):
    jobs = Jobs.of_frames(read_frames(shared("data/history/mason.sacct.gz"), Settings().history, print))
    default, study = (discover(jobs, method) for method in Method)
    assert default.grouping.chosen.noise_share < 0.03 < study.grouping.chosen.noise_share
    assert default.grouping.chosen.silhouette > 0.34
    # An adopted set keeps DBSCAN's groups as balls, which blurs their edges.
    assert np.mean(jobs.labels(ProfileMatcher(study.profiles)) == study.labels) > 0.95


def test_dbscan_finds_groups_in_a_sample_of_a_long_history_and_places_the_rest(monkeypatch):
    monkeypatch.setattr(dbscan, "MAX_SWEPT_JOBS", len(RUNS) // 2)
    found = discover(Jobs.of_runs(RUNS), Method.DBSCAN)
    assert f"on {len(RUNS) // 2:,} jobs drawn at random" in " ".join(found.notes)
    assert np.mean(found.labels >= 0) > 0.5
