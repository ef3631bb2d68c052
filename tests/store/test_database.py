import shutil
import sqlite3
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import inspect, text

from jobfit.store import migrate
from jobfit.store.database import Store, StoreError
from jobfit.store.runs import RunFilter, add_runs, find_runs
from tests.support.history_files import JOBFIT, a_run


def test_a_store_is_made_only_when_asked(location):
    with pytest.raises(StoreError, match=r"no store at|holds nothing yet"):
        Store.open(location, create=False)


def test_other_users_cannot_read_a_new_store(tmp_path):
    with Store.open(str(tmp_path / "a b?#%20" / "jobfit.db"), create=True) as store:
        add_runs(store, [a_run()])
        files = list(store.path.parent.iterdir())
        assert files
        assert not any(file.stat().st_mode & stat.S_IRWXO for file in files)


def test_several_may_make_it_at_once(location):
    together = threading.Barrier(4)

    def make(_):
        together.wait()
        with Store.open(location, create=True) as store:
            return add_runs(store, [a_run()]).new

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(make, range(4))) == 1


def test_making_it_waits_for_a_writer_that_came_first(tmp_path):
    path = tmp_path / "jobfit.db"
    with closing(sqlite3.connect(path, check_same_thread=False)) as first:
        first.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="is locked by another process"):
            Store.open(str(path), create=True, lock_wait_seconds=0.05)
        done = threading.Timer(0.3, first.rollback)
        done.start()
        with Store.open(str(path), create=True) as store, store.engine.connect() as connection:
            assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        done.join()


def test_a_migration_applies_wholly_or_not_at_all(store, location, monkeypatch):
    add_runs(store, [a_run()])
    known = migrate.migrations()
    monkeypatch.setattr(migrate, "migrations", lambda: [*known, "CREATE TABLE more (a {bytes}); NONSENSE"])
    with pytest.raises(StoreError):
        Store.open(location, create=False)
    assert not inspect(store.engine).has_table("more")
    monkeypatch.setattr(migrate, "migrations", lambda: [*known, "CREATE TABLE more (a {bytes})"])
    with Store.open(location, create=False) as newer:
        assert inspect(newer.engine).has_table("more")
        assert find_runs(newer, RunFilter()) == [a_run()]
    monkeypatch.undo()
    with pytest.raises(StoreError, match="written by a newer jobfit"):
        Store.open(location, create=True)


def test_a_locked_store_says_so_and_can_still_be_read(store, location):
    with store.engine.begin() as holder, Store.open(location, create=False, lock_wait_seconds=0.05) as other:
        holder.execute(text("UPDATE marks SET value = value"))
        with pytest.raises(StoreError, match="locked by another process"):
            add_runs(other, [a_run()])
        assert find_runs(other, RunFilter()) == []


def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE slurm (id)")
    before = (tmp_path / "other.db").read_bytes()
    with pytest.raises(StoreError, match="another program's database"):
        Store.open(str(tmp_path / "other.db"), create=True)
    assert (tmp_path / "other.db").read_bytes() == before


@pytest.mark.parametrize("sound_share", [0, 0.5])
def test_a_corrupt_store_says_so(tmp_path, sound_share):
    path = tmp_path / "jobfit.db"
    with Store.open(str(path), create=True) as store:
        add_runs(store, [a_run(str(n)) for n in range(3000)])
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * sound_share)].ljust(len(data), b"\xff"))
    with pytest.raises(StoreError, match="is corrupt"), Store.open(str(path), create=True) as store:
        find_runs(store, RunFilter())


def test_a_full_disk_gets_one_line_and_leaves_a_sound_store(tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("a small private disk needs user namespaces")
    (tmp_path / "disk").mkdir()
    (tmp_path / "dump").write_text("JobID|User\n" + "".join(f"{n}|ann\n" for n in range(20_000)))
    script = """mount -t tmpfs -o size=600k none disk
        ! "$0" import dump --store disk/db 2>error
        mount -o remount,size=20m disk
        "$0" import dump --store disk/db"""
    result = subprocess.run(
        [*private, "sh", "-ec", script, JOBFIT], cwd=tmp_path, capture_output=True, text=True
    )
    assert (
        (tmp_path / "error")
        .read_text()
        .splitlines()[-1]
        .endswith("disk is full; free some space and run this again")
    )
    assert "20,000 new jobs" in result.stdout


def test_a_server_that_is_gone_is_one_line_without_the_password_and_may_return(postgresql):
    url = postgresql.new_database().replace("jobfit@", "jobfit:secret@") + "&password=secret"
    with Store.open(url, create=True) as store:
        postgresql.stop()
        try:
            with pytest.raises(StoreError) as raised:
                add_runs(store, [a_run()])
        finally:
            postgresql.start()
        assert "secret" not in str(raised.value)
        assert "\n" not in str(raised.value)
        assert add_runs(store, [a_run()]).new == 1


def test_other_databases_are_refused():
    with pytest.raises(StoreError, match="not mysql://"):
        Store.open("mysql:///jobs", create=True)
