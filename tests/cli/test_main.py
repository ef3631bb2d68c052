"""What every command has in common: a quick start, and a quiet end whatever becomes of its output."""

import os
import signal
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from jobfit.cli import main
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from reference.commands import read_commands
from testbed.isolation import wait_until
from tests.support.history_files import DUMP, JOBFIT, a_run, jobfit

CHECKOUT = Path(__file__).resolve().parents[2]
HEAVY = {"numpy", "polars", "grpc", "sqlalchemy", "lightgbm", "matplotlib", "sklearn", "torch", "dask"}


def loaded_by(*command_lines):
    """The modules in a new process after these commands, and what they printed."""
    program = """if True:
        import contextlib, sys
        from jobfit.cli.main import run
        from jobfit.errors import JobfitError
        for line in sys.argv[1:]:
            with contextlib.suppress(JobfitError):
                run(line.split())
        print(*sys.modules, file=sys.stderr)
    """
    argv = [sys.executable, "-c", program, *command_lines]
    result = subprocess.run(argv, capture_output=True, text=True, check=True)
    return set(result.stderr.split()), result.stdout


def test_no_help_loads_a_library():
    names = [command.name for command in read_commands()]
    modules, printed = loaded_by("--help", *(f"{name} --help" for name in names))
    assert all(f"\n  {name} " in printed for name in main.COMMANDS)
    assert all(f"Usage: jobfit {name} [OPTIONS]" in printed for name in names)
    assert not modules & {*HEAVY, "pydantic", "typer", "rich"}


@pytest.mark.parametrize("words", ["jobs", "store prune", "profiles", "histogram"])
def test_the_written_help_is_the_command_s_own(words, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    assert jobfit(*words.split(), "--help") == jobfit(*words.split(), "--help", "--")


def test_calling_the_daemon_loads_only_grpc(tmp_path):
    calls = [f"{name} --socket {tmp_path}/gone" for name in ("status", "fit")]
    modules, _ = loaded_by(*calls)
    assert modules & HEAVY == {"grpc"}


def test_the_base_install_brings_no_torch_dask_or_scikit_learn():
    waiting = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = set()
    while waiting:
        each = Requirement(waiting.pop())
        if each.name.lower() not in needed and (not each.marker or each.marker.evaluate({"extra": ""})):
            needed.add(each.name.lower())
            waiting += metadata.requires(each.name) or []
    assert "pygments" in needed  # Through rich, so the walk goes deep.
    assert not needed & {"torch", "dask", "distributed", "plotly", "altair", "scikit-learn"}


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBFIT_CONFIG", os.devnull)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    path = tmp_path / "history.sacct"
    path.write_text(DUMP)
    return path


@pytest.mark.parametrize("arguments", [["--help"], ["config"], ["jobs", "-", "--csv"]], ids=" ".join)
def test_a_reader_that_has_gone_is_not_complained_of(history, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe, history.open() as file:
        result = subprocess.run([JOBFIT, *arguments], stdin=file, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.parametrize(
    ("redirection", "line"),
    [
        ("> /dev/full", "No space left on device; free some space and run this again"),
        (">&-", "standard output is closed; send it to /dev/null instead"),
    ],
)
def test_an_output_that_takes_nothing(history, redirection, line):
    argv = ["sh", "-c", f'"$0" --help {redirection}', JOBFIT]
    result = subprocess.run(argv, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, f"jobfit: {line}\n")


def test_ctrl_c_ends_a_command_quietly(history, tmp_path):
    config = tmp_path / "pipe"
    os.mkfifo(config)
    # Under a shell's `&`, a child would inherit that SIGINT is ignored.
    argv = ["env", "--default-signal=INT", JOBFIT, "config", "--check", config]
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as process:
        with config.open("w"):  # Opens once the command has begun to read it.
            # Python drops a signal that comes in a finaliser, as one may while it imports the file's codec.
            wait_until(lambda: ") S " in Path(f"/proc/{process.pid}/stat").read_text(), "it to block")
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)


def test_a_name_that_the_terminal_cannot_spell_is_escaped(history):
    with Store.open(store := str(history.with_name("jobfit.db")), create=True) as opened:
        add_runs(opened, [a_run(user="åsa", energy_joules=1000)])
    argv = [JOBFIT, "report", "-S", "2025-01-01", "--store", store]
    result = subprocess.run(argv, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, rb"\xe5sa" in result.stdout) == (0, True)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_store_that_root_makes_belongs_to_the_owner_of_its_folder(tmp_path):
    os.chown(tmp_path, 4321, 4322)
    Store.open(str(tmp_path / "jobfit.db"), create=True).close()
    assert {(path.stat().st_uid, path.stat().st_gid) for path in tmp_path.iterdir()} == {(4321, 4322)}
