"""`jobfit store`: prune, erase, backup and copy."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from sqlalchemy import inspect, text

from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, add_runs, ended_since, find_runs
from jobfit.units import DAY
from testbed.daemon import JOBFIT
from testbed.isolation import is_isolated, wait_until
from tests.support.history_files import a_run, jobfit

NOW = int(time.time())
OLD = NOW - 100 * DAY
DECISION = """INSERT INTO decisions (cluster, decision_id, time, "user", arm, body)
    VALUES ('', 'd', :time, :user, 'observe', '{}')"""
DAEMON_ROWS = (
    DECISION,
    """INSERT INTO audit (cluster, time, action, job_id, decision_id, "user", detail)
    VALUES ('', :time, 'cut', '1', 'd', :user, '')""",
    """INSERT INTO choices VALUES ('', 'opted out', :user)""",
    """INSERT INTO journal (cluster, line) VALUES ('', :user)""",
    """INSERT INTO snapshots (cluster, snapshot, head) VALUES (:user, :bytes, '')""",
    """INSERT INTO watched_jobs
    (cluster, time, source, raw_job_id, start_time, job, "user", "group", end_time)
    VALUES ('', :time, 'c', '1', 0, '1', :user, :user, :time)""",
    """INSERT INTO sample_rounds (cluster, round, time, samples) VALUES ('', 0, :time, :bytes)""",
    """INSERT INTO sent_mails (cluster, week, kind, "user", time) VALUES ('', '', 'user', :user, :time)""",
    """INSERT INTO zombie_models VALUES (:user, :user)""",
)


@pytest.fixture(autouse=True)
def filled(store):
    """Old things are zebedee's and new ones ann's."""
    add_runs(
        store,
        [
            a_run("1", user="zebedee", name="secret-project", submit_time=OLD, end_time=OLD),
            a_run("2", user="zebedee", submit_time=OLD, end_time=None, state=State.RUNNING),
            a_run("3", submit_time=OLD, end_time=NOW),
            a_run("4", submit_time=None, end_time=None),
        ],
    )
    with store.engine.begin() as connection:
        for statement in DAEMON_ROWS:
            for user, when in (("zebedee", OLD), ("ann", NOW)):
                connection.execute(text(statement), {"user": user, "time": when, "bytes": b"\0\xff"})


def contents(location):
    with Store.open(location, create=False) as store, store.engine.connect() as connection:
        return {
            name: sorted(map(tuple, connection.execute(text(f"SELECT * FROM {name}"))), key=str)
            for name in inspect(connection).get_table_names()
        }


def test_prune(store, location):
    before = contents(location)
    command = ["store", "prune", "--keep-days", 99, "--store", location, "--json"]
    would = json.loads(jobfit(*command, "--dry-run"))
    assert contents(location) == before
    assert json.loads(jobfit(*command)) == would
    deleted = {name: count for name, count in would.items() if count}
    ones = ("decisions", "audit", "watched_jobs", "sample_rounds", "sent_mails")
    assert deleted == {"runs": 2, **dict.fromkeys(ones, 1)}
    assert [run.job_id for run in find_runs(store, RunFilter())] == ["3", "4"]


def test_erase_leaves_no_trace_of_one_user_and_keeps_the_rest(store, location):
    before = contents(location)
    assert "jobs: 2" in jobfit("store", "erase", "-u", "zebedee", "--store", location, "--dry-run")
    assert contents(location) == before
    jobfit("store", "erase", "-u", "zebedee", "--store", location)
    after = contents(location)
    assert "zebedee" not in repr(after)
    left = {"runs": 2, "decisions": 1, "audit": 1, "choices": 1, "snapshots": 0}
    assert {name: len(after[name]) for name in left} == left
    for file in store.path.parent.iterdir() if store.path else ():
        assert b"zebedee" not in file.read_bytes()
        assert b"secret-project" not in file.read_bytes()


def test_every_table_is_known_to_erase(location):
    """A new table must be added to erase_user, or be shown here to hold nothing of a user's."""
    erased = {"runs", "decisions", "audit", "choices", "snapshots", "journal"}
    erased |= {"module_sets", "module_loads", "watched_jobs", "zombie_models", "sent_mails"}
    nameless = {"marks", "jobfit_schema", "profile_sets", "module_logs", "sample_rounds"}
    assert set(contents(location)) == erased | nameless


def test_a_backup_is_a_store_and_replaces_nothing(location, tmp_path):
    command = ["store", "backup", tmp_path / "backup.db", "--store", location]
    jobfit(*command)
    assert contents(str(tmp_path / "backup.db")) == contents(location)
    with pytest.raises(JobfitError, match="exists already"):
        jobfit(*command)


@pytest.mark.skipif(not is_isolated(), reason="needs scripts/isolated, to mount a small disk")
def test_a_backup_to_a_full_disk_blames_that_disk(location, tmp_path):
    (tmp_path / "disk").mkdir()
    script = f"""mount -t tmpfs -o size=32k none disk
        {JOBFIT} store backup disk/backup.db --store '{location}'; ls -A disk"""
    result = subprocess.run(
        ["unshare", "-m", "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert re.fullmatch(
        r"jobfit: cannot write the backup disk/backup.db: its disk is full.*\n", result.stderr
    )
    assert result.stdout == ""


def test_a_killed_backup_leaves_nothing(tmp_path):
    folder = tmp_path / "backups"
    folder.mkdir()
    # It stops where the copy is written and has yet to take its name.
    program = "import os, time; os.fsync = lambda _: (print(flush=True), time.sleep(600))\n"
    program += "from jobfit.cli.main import main; main()"
    Store.open(str(tmp_path / "own.db"), create=True).close()
    argv = [sys.executable, "-c", program, "store", "backup", folder / "b.db", "--store", tmp_path / "own.db"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, start_new_session=True) as backup:
        backup.stdout.readline()
        left = [path.name for path in folder.iterdir()]
        os.killpg(backup.pid, signal.SIGKILL)
    assert [name.startswith("b.db.partial-") for name in left] == [True]
    wait_until(lambda: not any(folder.iterdir()), "the partial backup to go")


def test_a_copy_in_postgresql_goes_on_where_the_original_was(store, location, postgresql):
    target = postgresql.new_database()
    cursor = ended_since(store, None, 0, 99)[1]
    jobfit("store", "copy", target, "--store", location)
    assert contents(target) == contents(location)
    with Store.open(target, create=False) as copy:
        add_runs(copy, [a_run("5")])
        assert ended_since(copy, None, cursor, 99)[0] == [a_run("5")]
        with copy.engine.begin() as connection:
            connection.execute(text(DECISION), {"user": "ann", "time": NOW})
    with pytest.raises(JobfitError, match="not empty"):
        jobfit("store", "copy", target, "--store", location)
