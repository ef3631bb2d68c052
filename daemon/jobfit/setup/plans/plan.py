"""What `jobfit setup` would change at a site, and making those changes."""

import difflib
import os
import shlex
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.setup.files import make_folder, replace_file

_COMMAND_SECONDS = 900  # The first start of a new release may migrate a large store.


@dataclass(frozen=True, slots=True)
class FileChange:
    path: Path
    before: str | None  # None for a new file.
    after: str
    new_file_mode: int
    is_our_code: bool  # The same at every site, and so not worth a screen.

    def diff(self) -> list[str]:
        before = [] if self.before is None else self.before.removesuffix("\n").split("\n")
        after = self.after.removesuffix("\n").split("\n")
        return list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:]


@dataclass(slots=True)
class Plan:
    files: list[FileChange] = field(default_factory=list)
    commands: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # What the admin should know before saying yes.
    next_steps: list[str] = field(default_factory=list)  # What is left to the admin.

    def write(self, path: Path, text: str, mode: int = 0o644, *, is_our_code: bool = False) -> bool:
        """False if the file says that already. Files are written in the order of these calls."""
        path = path.resolve()  # A link stays a link.
        before = read_text(path)
        if before != text:
            self.files.append(FileChange(path, before, text, mode, is_our_code))
        return before != text


def read_text(path: Path) -> str | None:
    """None if it is absent. Line ends, and bytes that are not UTF-8, come back as they were when written."""
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise JobfitError(f"cannot read {path}: {error.strerror}; run this as root") from None


def with_lines(text: str, lines: str) -> str:
    """`lines` at the end of `text`, on lines of their own."""
    return text + "\n" * (bool(text) and not text.endswith("\n")) + lines


def write_files(plan: Plan) -> list[Path]:
    """All of them or none. Gives the backups."""
    for change in plan.files:
        _check_ready(change)
    # HTCondor, systemd and /etc/profile all pass over a name that ends in ~.
    suffix = time.strftime(".%Y%m%d-%H%M%S")
    backups: dict[Path, Path] = {}
    written: list[Path] = []
    try:
        for change in plan.files:
            make_folder(change.path.parent)
            if change.before is not None:
                backup = change.path.with_name(f"{change.path.name}{suffix}~")
                while backup.exists():
                    backup = backup.with_name(f"{backup.name}~")
                replace_file(backup, change.before, like=change.path)
                backups[change.path] = backup
            replace_file(change.path, change.after, change.new_file_mode, like=backups.get(change.path))
            written.append(change.path)
    except OSError as error:
        for path, backup in backups.items():
            if path in written:
                backup.replace(path)
            backup.unlink(missing_ok=True)
        for path in set(written) - backups.keys():
            path.unlink()
        raise JobfitError(
            f"cannot write {change.path}: {error.strerror}; every file is as it was, so mend that and retry"
        ) from None
    return list(backups.values())


def _check_ready(change: FileChange) -> None:
    if read_text(change.path) != change.before:
        raise JobfitError(f"{change.path} has changed meanwhile, so nothing was written; run this again")
    folder = next(parent for parent in change.path.parents if parent.exists())
    if not os.access(folder, os.W_OK):
        raise JobfitError(f"no right to write in {folder}, so nothing was written; run this as root")


def run_commands(plan: Plan) -> None:
    for argv in plan.commands:
        output_of(argv, "the files are written, so mend that and run this again")


def output_of(argv: list[str], next_step: str) -> str:
    try:
        result = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_COMMAND_SECONDS
        )
    except FileNotFoundError:
        raise JobfitError(f"{argv[0]} is not on PATH; {next_step}") from None
    except subprocess.TimeoutExpired:
        raise JobfitError(f"`{shlex.join(argv)}` did not end; {next_step}") from None
    if result.returncode:
        said = " ".join((result.stderr or result.stdout).split())
        raise JobfitError(f"`{shlex.join(argv)}` failed: {said}; {next_step}")
    return result.stdout + result.stderr
