"""Reading and editing slurm.conf and the files that it includes. Every other byte stays as it is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.configuration import Configuration
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.setup.files import read_text, with_lines
from jobfit.setup.plan import Plan

_COMMENT = re.compile(r"(?<!\\)#[^\n]*")
_MAX_INCLUDE_DEPTH = 20


@dataclass(frozen=True, slots=True)
class _Entry:
    path: Path
    key_start: int
    start: int
    end: int
    value: str


class SlurmConf:
    def __init__(self, path: Path, cluster: str) -> None:
        self.texts: dict[Path, str] = {}  # As edited.
        self._path = path
        self._cluster = cluster

    def values(self, key: str) -> list[str]:
        return [entry.value for entry in self._entries(key, self._path) if entry.value]

    def value(self, key: str) -> str:
        """Where a key stands twice, Slurm takes the later."""
        return ["", *(entry.value for entry in self._entries(key, self._path))][-1]

    def items(self, key: str) -> list[str]:
        """Of a list with commas."""
        return [item for item in self.value(key).split(",") if item]

    def set(self, key: str, value: str) -> None:
        if entries := list(self._entries(key, self._path)):
            self._splice(entries[-1].path, entries[-1].start, entries[-1].end, _quoted(value))
        else:
            self.texts[self._path] = with_lines(self.texts[self._path], f"{key}={_quoted(value)}\n")

    def replace(self, key: str, old: str, new: str) -> None:
        """Wherever the key has that value. With nothing new the key goes, and its line if that is all."""
        for entry in reversed([entry for entry in self._entries(key, self._path) if entry.value == old]):
            if new:
                self._splice(entry.path, entry.start, entry.end, _quoted(new))
                continue
            text = self.texts[entry.path]
            start = text.rfind("\n", 0, entry.key_start) + 1
            end = text.find("\n", entry.end) + 1 or len(text)
            if text[start : entry.key_start].strip() or text[entry.end : end].strip():
                start, end = entry.key_start, entry.end
            self._splice(entry.path, start, end, "")

    def add_to(self, plan: Plan) -> bool:
        """False if no file needs a change."""
        changed = [plan.write(path, text) for path, text in self.texts.items()]
        return any(changed)

    def _splice(self, path: Path, start: int, end: int, text: str) -> None:
        self.texts[path] = self.texts[path][:start] + text + self.texts[path][end:]

    def _entries(self, key: str, path: Path, depth: int = 0) -> Iterator[_Entry]:
        if depth > _MAX_INCLUDE_DEPTH:
            raise JobfitError(f"{path} includes itself; take that Include out")
        if path not in self.texts:
            if (text := read_text(path)) is None:
                raise JobfitError(f"there is no {path} on this host; run this on the controller")
            self.texts[path] = text
        code = _COMMENT.sub(lambda comment: " " * len(comment[0]), self.texts[path])
        pattern = rf'^[ \t]*include[ \t]+(?P<file>\S+)|(?<!\S){key}[ \t]*=[ \t]*(?P<value>"[^"\n]*"|\S*)'
        for found in re.finditer(pattern, code, re.IGNORECASE | re.MULTILINE):
            if found["file"]:
                for included in self._included(found["file"]):
                    yield from self._entries(key, included, depth + 1)
            elif found["value"].endswith("\\"):
                raise JobfitError(f"{path}: {key} goes on in the next line; put it on one line")
            else:
                yield _Entry(path, found.start(), *found.span("value"), found["value"].strip('"'))

    def _included(self, name: str) -> list[Path]:
        """Slurm expands no pattern, so it reads none of the files that one would match."""
        return [] if "*" in name else [self._path.parent / name.replace("%c", self._cluster)]


def read_cluster(settings: SlurmSettings) -> tuple[Configuration, SlurmConf]:
    """What the controller runs with, and the file that it will read next."""
    try:
        running = Configuration.read(settings)
    except SchedulerError as error:
        raise JobfitError(f"{error}; run this on the controller's host, with slurmctld up") from None
    return running, SlurmConf(Path(running.text("SLURM_CONF")), running.text("ClusterName"))


def _quoted(value: str) -> str:
    escaped = value.replace("#", r"\#")
    return f'"{escaped}"' if " " in value else escaped
