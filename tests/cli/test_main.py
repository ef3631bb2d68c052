"""What every command has in common: a quick start, and one line for a mistake."""

import os
import re
import sqlite3
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from jobfit.cli import main
from jobfit.store.database import Store

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture
def failure(monkeypatch, capsys, tmp_path):
    """The exit status and the one line of a command that fails."""
    monkeypatch.setenv("JOBFIT_CONFIG", os.devnull)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jobfit", *arguments])
        with pytest.raises(SystemExit) as ended:
            main.main()
        printed = capsys.readouterr()
        (line,) = printed.err.splitlines()
        assert (printed.out, line[:8]) == ("", "jobfit: ")
        return ended.value.code, line

    return run


def test_help_loads_no_heavy_library():
    program = "import sys; from jobfit.cli.main import main; main(); print(*sys.modules, file=sys.stderr)"
    result = subprocess.run(
        [sys.executable, "-c", program, "--help"], capture_output=True, text=True, check=True
    )
    assert all(f"\n  {name} " in result.stdout for name in main.COMMANDS)
    assert not {"numpy", "polars", "grpc", "sqlalchemy", "pydantic", "typer"} & set(result.stderr.split())


def test_the_base_install_brings_no_torch_dask_or_charts():
    waiting = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = set()
    while waiting:
        each = Requirement(waiting.pop())
        if each.name.lower() not in needed and (not each.marker or each.marker.evaluate({"extra": ""})):
            needed.add(each.name.lower())
            waiting += metadata.requires(each.name) or []
    assert "pygments" in needed  # Through rich, so the walk goes deep.
    assert not needed & {"torch", "dask", "distributed", "matplotlib", "plotly", "altair", "scikit-learn"}


@pytest.mark.parametrize("command", main.COMMANDS)
def test_a_wrong_flag(failure, command):
    status, line = failure(command, "--no\nsuch\x1b")
    assert status == 2
    assert re.fullmatch(rf"jobfit: No such option: --no[ -~]*; see `jobfit {command} [a-z ]*--help`", line)


@pytest.mark.parametrize(
    ("arguments", "status", "pattern"),
    [
        ("frobnicate", 2, "no command 'frobnicate'; `jobfit --help`"),
        ("--json status", 2, "options go after one; `jobfit --help`"),
        ("serve --mode bold", 2, "'bold' is not one of .*; see `jobfit serve --help`"),
        ("setup slurm --aply", 2, "--apply.*; see `jobfit setup slurm --help`"),
        ("jobs gone.sacct", 1, "gone.sacct: No such file or directory; check the path"),
        ("status --config gone.toml", 1, "gone.toml: No such file or directory; check the path"),
        ("status --socket gone.sock", 1, "no daemon at .*gone.sock; start "),
        ("audit --store gone.db", 1, "no store at .*gone.db; "),
    ],
)
def test_a_mistake_names_its_cause_and_the_next_step(failure, arguments, status, pattern):
    found_status, line = failure(*arguments.split())
    assert re.search(pattern, line)
    assert found_status == status


def test_no_rights(failure):
    Path("history.sacct").touch(0)
    Path().chmod(0o755)
    uid = os.geteuid()
    failure("jobs", "gone.sacct")  # Loads the modules, which another user may be unable to read.
    os.seteuid(uid or 65534)
    try:
        status, line = failure("jobs", "history.sacct")
    finally:
        os.seteuid(uid)
    assert (status, line.endswith("Permission denied; run this as a user who may use it")) == (1, True)


def test_a_store_from_a_newer_release(failure):
    Store.open("newer.db", create=True).close()
    with sqlite3.connect("newer.db") as connection:
        connection.execute("INSERT INTO jobfit_schema VALUES (9999)")
    status, line = failure("jobs", "--store", "newer.db")
    assert status == 1
    assert re.search("newer.db .*newer .*; upgrade", line)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_store_that_root_makes_belongs_to_the_owner_of_its_folder(tmp_path):
    os.chown(tmp_path, 4321, 4322)
    Store.open(str(tmp_path / "jobfit.db"), create=True).close()
    assert {(path.stat().st_uid, path.stat().st_gid) for path in tmp_path.iterdir()} == {(4321, 4322)}
