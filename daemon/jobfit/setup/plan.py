"""What `jobfit setup` would change at a site, and making those changes."""

import difflib
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.setup.files import make_folder, read_text, replace_file
from jobfit.setup.programs import output_of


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


def write_files(plan: Plan) -> list[Path]:
    """All of them or none. Gives the backups."""
    for change in plan.files:
        _check_ready(change)
    stamp = time.strftime("%Y%m%d-%H%M%S")
    backups: dict[Path, Path] = {}
    written: list[Path] = []
    for change in plan.files:
        try:
            make_folder(change.path.parent)
            if change.before is not None:
                backups[change.path] = _back_up(change.path, change.before, stamp)
            replace_file(change.path, change.after, change.new_file_mode, like=backups.get(change.path))
        except OSError as error:
            _roll_back(written, backups)
            cause = f"cannot write {change.path}: {error.strerror}"
            raise JobfitError(f"{cause}; every file is as it was, so fix that and retry") from None
        written.append(change.path)
    return list(backups.values())


def run_commands(plan: Plan) -> None:
    for argv in plan.commands:
        output_of(argv, "the files are written, so fix that and run this again")


def _check_ready(change: FileChange) -> None:
    if read_text(change.path) != change.before:
        raise JobfitError(f"{change.path} has changed meanwhile, so nothing was written; run this again")
    folder = next(parent for parent in change.path.parents if parent.exists())
    if not os.access(folder, os.W_OK):
        raise JobfitError(f"no right to write in {folder}, so nothing was written; run this as root")


def _back_up(path: Path, text: str, stamp: str) -> Path:
    # HTCondor, systemd and /etc/profile all pass over a name that ends in ~.
    backup = path.with_name(f"{path.name}.{stamp}~")
    while backup.exists():
        backup = backup.with_name(f"{backup.name}~")
    replace_file(backup, text, like=path)
    return backup


def _roll_back(written: list[Path], backups: dict[Path, Path]) -> None:
    """The last comes first, so that slurm.conf never names a file that is gone."""
    for path in reversed(written):
        if path in backups:
            backups[path].replace(path)
        else:
            path.unlink()
    for backup in backups.values():
        backup.unlink(missing_ok=True)
