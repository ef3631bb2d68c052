"""A store as each release wrote it opens whole in this one. docs/developing.md says how to add the next."""

import gc
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jobfit.core import events
from jobfit.core.tag import find_tag
from jobfit.daemon.host import resume
from jobfit.errors import JobfitError
from jobfit.features.modules.queries import LoadFilter, count_loads
from jobfit.features.modules.tables import log_sizes
from jobfit.features.running.predictor import load_learner
from jobfit.features.running.tables import stored_usage
from jobfit.store.audit import find_changes
from jobfit.store.choices import OPTED_OUT, Choice, read_choices
from jobfit.store.copy import copy_store
from jobfit.store.database import Store
from jobfit.store.decisions import claimed_by
from jobfit.store.journal import load_state
from jobfit.store.migrate import VERSION_TABLE, migrations
from jobfit.store.profiles import adopted_profiles
from jobfit.store.runs import RunFilter, add_runs, ended_since, find_runs
from jobfit.units import GIB
from tests.store import write_release
from tests.support.engine_story import request
from tests.support.history_files import a_run

FOLDER = Path(__file__).with_name("released")
RELEASES = sorted(path.stem for path in FOLDER.glob("jobfit-*.sql"))


def restored(folder, sql):
    with closing(sqlite3.connect(folder / "released.db")) as connection:
        connection.executescript(sql)
    return Store.open(str(folder / "released.db"), create=False)


def dump_named(name):
    return (FOLDER / f"{name}.sql").read_text(encoding="utf-8")


@pytest.fixture(params=[*RELEASES, "next"])
def released(request, tmp_path):
    with restored(
        tmp_path, write_release.dump() if request.param == "next" else dump_named(request.param)
    ) as store:
        yield store


def test_a_store_of_the_first_schema_goes_through_every_migration(tmp_path):
    with restored(tmp_path, dump_named("schema-1")) as store:
        assert add_runs(store, [a_run("3")]).new == 1
        assert [run.peak_memory_bytes for run in find_runs(store, RunFilter())] == [2**31, None, 2**29]


def test_the_next_release_would_leave_no_table_empty(tmp_path, store):
    with restored(tmp_path, write_release.dump()) as written:
        assert min(copy_store(written, store).values()) > 0


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_migration_has_not_changed(tmp_path, release, monkeypatch):
    def schema(path):
        with closing(sqlite3.connect(path)) as connection:
            return sorted(" ".join(sql.split()) for (sql,) in connection.execute(statements))

    statements = "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL"
    with closing(sqlite3.connect(tmp_path / "then.db")) as connection:
        connection.executescript(dump_named(release))
        (version,) = connection.execute(f"SELECT max(version) FROM {VERSION_TABLE}").fetchone()
    monkeypatch.setattr("jobfit.store.migrate.migrations", lambda: migrations()[:version])
    Store.open(str(tmp_path / "now.db"), create=True).close()
    assert schema(tmp_path / "now.db") == schema(tmp_path / "then.db")


def test_its_runs_are_read_and_more_can_be_added(released):
    runs, cursor = ended_since(released, None, 0, 99)
    assert [(run.name, run.doubted) for run in runs[:2]] == [("align_7", set()), ("två ord", {"cpu_seconds"})]
    assert (runs[2].peak_memory_bytes, find_tag(runs[2].tag).is_cut) == (2 * GIB, True)
    assert add_runs(released, [*runs, a_run("99")]).new == 1
    assert ended_since(released, None, cursor, 99)[0] == [a_run("99")]


def test_its_decisions_audit_log_and_choices_are_read(released):
    claimed = claimed_by(released, ["7", "8"], ())
    assert [decision.request for _, decision in claimed] == [request(), request()]
    assert all(2 * GIB < decision.resize.unit_bytes < 8 * GIB for _, decision in claimed)
    changes = find_changes(released, RunFilter())
    assert [
        (change.job_id, change.decision_id) for change in sorted(changes, key=lambda each: each.job_id)
    ] == [(job_id, decision.decision_id) for job_id, decision in claimed]
    assert read_choices(released, "") == {Choice(OPTED_OUT, "bo")}


def test_its_profiles_module_loads_and_samples_are_read(released):
    assert adopted_profiles(released, "").names == ("short", "long")
    loads = count_loads(released, ["module"], LoadFilter())
    assert sorted(loads.select("module", "loads", "asked").rows()) == [("R/4.3", 2, 2), ("gcc/12", 2, 0)]
    assert log_sizes(released, "head") == {"digest": 2}
    usage = stored_usage(released, ())
    assert usage.jobs["job"].to_list() == ["5", "6"]
    assert usage.samples.select("cpu_seconds", "memory_bytes").rows() == [(900, GIB)] * 2
    assert load_learner(released, "").zombies_since_training == 1


def test_its_engine_resumes_or_is_known_to_be_of_another_version(released):
    state = load_state(released, "")
    try:
        resumed = resume(state.snapshot, state.lines)
    except JobfitError as error:
        assert "from another version" in str(error)  # The daemon then learns afresh from the runs.
        return
    finally:
        gc.unfreeze()
    ((_, waiting),) = claimed_by(released, ["7"], ())
    assert resumed.cursor == 3
    assert waiting.decision_id in resumed.engine.state.open
    now = find_runs(released, RunFilter())[-1].end_time
    (decision,) = resumed.engine.handle(events.Submitted(now, now, "f" * 16, request()))
    assert 2 * GIB < decision.resize.unit_bytes < 8 * GIB
