"""What `jobfit setup` would change at a site."""

import difflib
from dataclasses import dataclass, field
from pathlib import Path

from jobfit.setup.files import read_text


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
