"""Each kind of mistake, made with each command that allows it: one line with the cause and the next step.

The cases come from the command tree, so a new command or flag is covered by itself. A new flag that takes a
path fails here until `PATHS` says what the command does with it.
"""

import contextlib
import inspect
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer

from jobfit.cli import main
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from tests.support.history_files import DUMP, JOBFIT, a_run

NOBODY = 65534


@dataclass(frozen=True)
class Mistake:
    path: str
    line: str  # A pattern for the cause and the next step.
    needs_rights: bool = False


MISSING = Mistake("gone/x{}", "gone/x.*: No such file or directory; check the path")
FOLDER = Mistake("folder{}", "folder.*(Is a directory|is a folder); name a file")
SECRET = Mistake("secret/x{}", "secret/x.*: Permission denied; run this as ", True)
NO_PARENT = Mistake("gone/x{}", "gone/x.*(no folder gone|No such file or directory); check the path")
UNWRITABLE = Mistake("folder/x{}", "folder/x.*: [Pp]ermission denied; .*run this as a user who may", True)
HIDDEN = Mistake("secret/x{}", UNWRITABLE.line.replace("folder", "secret"), True)
BAD_STORES = [
    Mistake("folder", "folder is a folder; name a file"),
    Mistake("corrupt.db", "corrupt.db is corrupt.*; restore a backup"),
    Mistake("newer.db", "newer.db was written by a newer jobfit .*; upgrade jobfit"),
    Mistake("secret/x.db", "secret/x.db: Permission denied; \\w", True),
    Mistake("private.db", "private.db cannot be opened: this user needs to ", True),
]
NO_STORE = Mistake("gone.db", "no store at .*gone.db; \\w")

READS = [MISSING, FOLDER, SECRET]
READS_FOLDERS_TOO = [MISSING, SECRET]
WRITES = [NO_PARENT, FOLDER, UNWRITABLE, HIDDEN]
CALLS = [
    Mistake("gone.sock", "no daemon at .*gone.sock; start "),
    Mistake("private.sock", "no right to use .*private.sock; run as ", True),
]
# By flag or argument, and by command too where that differs: the mistakes, and how the file's name ends.
PATHS = {
    **dict.fromkeys(["--config", "--check", "--sinfo", "--previous", "--model", "--classes"], (READS, "")),
    **dict.fromkeys(["script", "file", "classes_path", "profiles adopt path"], (READS, "")),
    "manifest_path": (READS, ""),
    "--secret": ([FOLDER, SECRET], ""),  # One that is missing is made.
    "files": (READS_FOLDERS_TOO, ""),
    "--tree": ([Mistake("gone", "gone is not a folder; check the path"), SECRET], ""),
    **dict.fromkeys(["--html", "--plot", "--map", "--output", "--report"], (WRITES, ".html")),
    **dict.fromkeys(["--per-job", "--export", "--schedule", "--save"], (WRITES, ".csv")),
    "histogram arguments": (READS_FOLDERS_TOO, ".csv"),
    "store backup target": (WRITES, ""),
    "store copy target": (BAD_STORES, ""),
    **dict.fromkeys(["plugin folder", "mail --templates"], ([UNWRITABLE, HIDDEN], "")),
    "--socket": (CALLS, ""),
    "--store": ([NO_STORE, *BAD_STORES], ""),
    # With no daemon, these turn to the store.
    **dict.fromkeys(
        ["pause --socket", "resume --socket"],
        ([Mistake("gone.sock", "no daemon at .*gone.sock, and .*corrupt"), CALLS[1]], ""),
    ),
    # These need no store yet.
    "pause --store": (BAD_STORES, ""),
    **dict.fromkeys(
        ["import --store", "profiles adopt --store", "profiles define --store"], (BAD_STORES, "")
    ),
    # The daemon needs a process of its own, and another user may be unable to start this Python.
    "serve --store": ([mistake for mistake in BAD_STORES if not mistake.needs_rights], ""),
    "serve --socket": ([Mistake("history.sacct/x", "history.sacct.*; \\w")], ""),
    # They make a configuration that is not there.
    **{
        f"setup {part} --config": ([FOLDER, SECRET], "")
        for part in ("slurm", "htcondor", "lmod", "users", "ondemand")
    },
    # No mistakes: undo goes on without both, doctor lists what is wrong, and the others only note a path.
    **dict.fromkeys(["undo --socket", "undo --store", "doctor --socket", "plugin --socket"], ([], "")),
    **dict.fromkeys(
        ["setup lmod --folder", "setup lmod --site-package", "setup ondemand --folder"], ([], "")
    ),
}
# What a command needs before it gets to a mistake. An argument that is under test is left out.
NEEDS = {
    "import": {"files": "history.sacct"},
    "explain": {"job_id": "1"},
    "plugin": {"folder": "plugin"},
    "store prune": {"--keep-days": "--keep-days 1"},
    "store erase": {"--user": "--user ann"},
    "store backup": {"target": "backup.db"},
    "store copy": {"target": "copy.db"},
    "histogram": {"": "elapsed"},
    "profiles define": {"classes_path": "classes.toml"},
    "profiles adopt": {"path": "set.json"},
    "coflow copy": {"manifest_path": "manifest"},
    "coflow train": {"--output": "--output policy.json"},
    **{f"{name} --socket": {"--store": "--store corrupt.db"} for name in ("pause", "resume")},
    "advise --socket": {"files": "job.sh"},
    "modules --tree": {"--outdated": "--outdated"},
}


def walk(name, command):
    if hasattr(command, "commands"):
        for word, child in command.commands.items():
            yield from walk(f"{name} {word}", child)
    else:
        yield name, command


LEAVES = dict(
    leaf for name in main.COMMANDS for leaf in walk(name, typer.main.get_command(main.load_app(name)))
)


def cases():
    for name, command in LEAVES.items():
        for parameter in command.params:
            flag = parameter.opts[-1]
            annotation = inspect.signature(command.callback).parameters[parameter.name].annotation
            takes_path = re.search(r"\bPath\b", str(annotation))
            if not (takes_path or flag == "--store" or f"{name} {flag}" in PATHS):
                continue
            mistakes, ending = PATHS.get(f"{name} {flag}") or PATHS[flag]
            needs = NEEDS.get(f"{name} {flag}") or NEEDS.get(name, {})
            others = " ".join(words for needed, words in needs.items() if needed != flag)
            for mistake in mistakes:
                given = f"{flag if flag.startswith('-') else ''} {mistake.path.format(ending)}"
                arguments = f"{name} {others} {given}".split()
                marks = [pytest.mark.slow] if starts_the_daemon(arguments) else []
                yield pytest.param(arguments, mistake, id=" ".join(arguments), marks=marks)


def starts_the_daemon(arguments):
    return arguments[:2] in (["serve", "--store"], ["serve", "--socket"])


@pytest.fixture(scope="module")
def site():
    """Not under pytest's folder, which only its owner may enter."""
    folder = Path(tempfile.mkdtemp(prefix="jobfit-"))
    (folder / "jobfit.toml").write_text(
        f'[daemon]\nstore = "{folder}/jobfit.db"\nsocket = "{folder}/jobfit.sock"\nmetrics = ""\n'
    )
    (folder / "history.sacct").write_text(DUMP)
    (folder / "history.csv").write_text(DUMP)
    (folder / "manifest").write_text(f"127.0.0.1:{folder}/job.sh 127.0.0.1:{folder}/copy.sh\n")
    (folder / "job.sh").write_text("#!/bin/sh\n")
    (folder / "classes.toml").write_text('[[class]]\nname = "long"\nwhen = ["elapsed > 1h"]\n')
    (folder / "corrupt.db").write_text("no database\n" * 100)
    for name in ("jobfit.db", "newer.db"):
        with Store.open(str(folder / name), create=True) as store:
            add_runs(store, [a_run()])
    with contextlib.closing(sqlite3.connect(folder / "newer.db")) as connection, connection:
        connection.execute("INSERT INTO jobfit_schema VALUES (9999)")
    define = ["profiles", "define", f"{folder}/classes.toml", "--save", f"{folder}/set.json"]
    assert main.run([*define, "--config", f"{folder}/jobfit.toml"]) == 0
    for path in (folder, *folder.iterdir()):
        path.chmod(0o777)
    for name in ("folder", "folder.csv", "folder.html"):
        (folder / name).mkdir(0o555)
    (folder / "secret").mkdir(0)
    (folder / "private.db").touch(0)
    with socket.socket(socket.AF_UNIX) as private:
        private.bind(str(folder / "private.sock"))
        (folder / "private.sock").chmod(0)
        yield folder
    (folder / "secret").rmdir()
    shutil.rmtree(folder)


@pytest.fixture
def failure(site, monkeypatch, capfd):
    """The exit status and the one line of a command that fails."""
    monkeypatch.chdir(site)
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
        monkeypatch.setenv(variable, "1")  # `serve` would set them for good.
    monkeypatch.setenv("JOBFIT_CONFIG", str(site / "jobfit.toml"))
    monkeypatch.setenv("PATH", str(site / "folder"))  # No cluster is to be asked.

    def run(arguments, *, as_nobody=False):
        monkeypatch.setattr(sys, "argv", ["jobfit", *arguments])
        capfd.readouterr()
        if starts_the_daemon(arguments):
            status = subprocess.run([JOBFIT, *arguments], timeout=120).returncode
        else:
            with pytest.raises(SystemExit) as ended, without_rights(as_nobody):
                main.main()
            status = ended.value.code
        printed = capfd.readouterr()
        (line,) = printed.err.splitlines()
        assert (printed.out, line[:8]) == ("", "jobfit: ")
        return status, line

    return run


@contextlib.contextmanager
def without_rights(is_wanted):
    """The real id changes too, since that is the one by which os.access goes."""
    if not is_wanted or os.getuid() != 0:
        yield
        return
    os.setresuid(NOBODY, NOBODY, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


@pytest.mark.parametrize(("arguments", "mistake"), list(cases()))
def test_a_wrong_path(failure, arguments, mistake):
    if mistake.needs_rights:
        # This loads what the command needs, while Python's own files may still be read.
        ending = Path(arguments[-1]).suffix
        failure([*arguments[:-1], "corrupt.db" if ending == ".db" else f"/dev/null/x{ending}"])
    status, line = failure(arguments, as_nobody=mistake.needs_rights)
    assert re.search(mistake.line, line)
    assert status == 1


@pytest.mark.parametrize("name", LEAVES)
def test_a_wrong_flag(failure, name):
    status, line = failure([*name.split(), "--no\nsuch\x1b"])
    assert re.fullmatch(rf"jobfit: No such option: --no[ -~]*; see `jobfit {name} --help`", line)
    assert status == 2


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ("frobnicate", "no command 'frobnicate'; `jobfit --help`"),
        ("--json status", "options go after one; `jobfit --help`"),
        ("store", "Missing command; see `jobfit store --help`"),
        ("store frobnicate --help", "No such command 'frobnicate'.*; see `jobfit store --help`"),
        ("serve --mode bold", "'bold' is not one of .*; see `jobfit serve --help`"),
        ("setup slurm --aply", "--apply.*; see `jobfit setup slurm --help`"),
    ],
)
def test_a_wrong_word(failure, arguments, pattern):
    status, line = failure(arguments.split())
    assert re.search(pattern, line)
    assert status == 2


@pytest.mark.parametrize(
    "arguments",
    [
        "jobs history.csv --export history.csv",
        "replay history.csv --per-job jobfit.db",
        "synth history.csv -o jobfit.db",
        "profiles discover --config jobfit.toml --save jobfit.toml",
    ],
)
def test_an_output_never_replaces_an_input(failure, arguments):
    _, line = failure(arguments.split())
    assert "also uses it for something else" in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("forecast -E now+999999999weeks", "is not a time such as"),
        ("forecast -E 9999-12-31T23:59:59", "years after the history's end"),
        ("replay --store ~no-such-user/jobfit.db", "~no-such-user/jobfit.db"),
    ],
)
def test_a_value_that_means_nothing(failure, arguments, cause):
    _, line = failure(arguments.split())
    assert cause in line


def test_a_user_with_no_name(failure, monkeypatch):
    def no_entry(uid):
        raise KeyError(uid)

    for variable in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("pwd.getpwuid", no_entry)
    _, line = failure(["fit"])
    assert "has no name on this host; set USER" in line


def test_the_tables_name_only_flags_that_exist():
    """A row that a rename has left behind would drop its cases unnoticed."""
    pairs = [(name, parameter.opts[-1]) for name, command in LEAVES.items() for parameter in command.params]
    known = {*LEAVES, *(flag for _, flag in pairs), *(f"{name} {flag}" for name, flag in pairs)}
    assert {*PATHS, *NEEDS} - known == set()


def test_a_backup_to_a_url_is_refused(failure):
    status, line = failure(["store", "backup", "postgresql:///jobfit"])
    assert (status, line) == (1, "jobfit: a backup is a file; `jobfit store copy` writes to a URL")
