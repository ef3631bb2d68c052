"""The list of files that one coflow moves."""

import hashlib
import json
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from jobfit.errors import JobfitError
from jobfit.formats.reading import Problem, quoted
from jobfit.formats.source import open_text

MAX_FILES = 100_000
_PLACE = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]{0,252}):(.*)")


class Place(NamedTuple):
    host: str
    path: Path


class Entry(NamedTuple):
    line: int
    source: Place
    destination: Place


@dataclass(frozen=True)
class Manifest:
    name: str
    entries: list[Entry]

    @cached_property
    def hosts(self) -> dict[str, int]:
        """Each with the line that first names it."""
        hosts: dict[str, int] = {}
        for entry in self.entries:
            hosts.setdefault(entry.source.host, entry.line)
            hosts.setdefault(entry.destination.host, entry.line)
        return hosts

    @cached_property
    def digest(self) -> bytes:
        places = [(entry.source, entry.destination) for entry in self.entries]
        return hashlib.sha256(json.dumps(places, default=str).encode()).digest()

    def error(self, line: int, cause: str) -> JobfitError:
        return JobfitError(str(Problem(self.name, line, cause)))


def read_manifest(path: Path) -> Manifest:
    """A line is `HOST:/SOURCE HOST:/DESTINATION`, quoted as in a shell. The first fault refuses it all."""
    with open_text(path) as text:
        manifest = Manifest(text.name, [])
        for number, line in enumerate(text.lines(), 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            try:
                manifest.entries.append(Entry(number, *_places(line)))
            except ValueError as error:
                raise manifest.error(number, str(error)) from None
            if len(manifest.entries) > MAX_FILES:
                raise manifest.error(number, f"over the limit of {MAX_FILES:,} files; split the manifest")
    if not manifest.entries:
        raise manifest.error(1, "no file is listed; a line is HOST:/SOURCE HOST:/DESTINATION")
    _check_conflicts(manifest)
    return manifest


def _places(line: str) -> tuple[Place, Place]:
    try:
        words = shlex.split(line)
    except ValueError:
        raise ValueError("a quote is not closed, or the line ends in a backslash") from None
    if len(words) != 2:
        raise ValueError("expected HOST:/SOURCE HOST:/DESTINATION; quote a name that has spaces")
    return _place(words[0]), _place(words[1])


def _place(word: str) -> Place:
    found = _PLACE.fullmatch(word)
    if not found or "\0" in word:
        raise ValueError(f"{quoted(word)} is not HOST:/PATH")
    host, path = found.groups()
    if not path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"{quoted(path)} is not a full path; begin with / and leave out ..")
    if path.endswith(("/", "/.")):
        raise ValueError(f"{quoted(path)} is a folder; list each file")
    return Place(host.lower(), Path("/" + path.lstrip("/")))


def _check_conflicts(manifest: Manifest) -> None:
    read = {entry.source: entry.line for entry in manifest.entries}
    written: dict[Place, int] = {}
    for line, _, place in manifest.entries:
        if written.setdefault(place, line) != line:
            raise manifest.error(line, f"its destination is also that of line {written[place]}")
        if place in read:
            raise manifest.error(line, f"its destination is the source of line {read[place]}")
    for place, line in written.items():
        for folder in place.path.parents:
            if other := written.get(Place(place.host, folder)):
                raise manifest.error(line, f"its destination is inside the file that line {other} writes")
