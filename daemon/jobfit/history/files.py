"""History files as runs. A format is recognised by its content, never by its name."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

import polars as pl

from jobfit.errors import JobfitError
from jobfit.formats.reading import NotHistoryError, Problem, Reading, quoted
from jobfit.formats.run_frame import RUN_FIELDS
from jobfit.formats.source import Text, files_in, open_text, total_bytes
from jobfit.history.options import Sources
from jobfit.options.terminal import progress_bar, tell
from jobfit.registry import capabilities, hooks, load
from jobfit.settings.history import HistorySettings
from jobfit.store.database import Store
from jobfit.units import printable

# Enough to show what is wrong with a file, and few enough to leave the result on the screen.
_MAX_PROBLEMS_TOLD = 50


class LogImporter(Protocol):
    """Takes a feature's own kind of file into the store. It is made with `open_store` and the cluster."""

    what: str  # One record, such as "module load".
    new: int
    unchanged: int

    @staticmethod
    def refusal(head: str) -> str | None:
        """What to tell a command that wants jobs, or None if the file is not of this kind."""

    def read(self, text: Text, reading: Reading) -> None: ...


def log_importers(open_store: Callable[[], Store], cluster: str) -> list[LogImporter]:
    return [kind(open_store, cluster) for kind in hooks(lambda each: each.log_importer)]


class Problems:
    """Counts the lines and values that could not be read, and tells of the first."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, problem: Problem) -> None:
        self.count += 1
        if self.count <= _MAX_PROBLEMS_TOLD:
            tell(problem)

    def tell_of_the_rest(self) -> None:
        if self.count > _MAX_PROBLEMS_TOLD:
            tell(f"and {self.count - _MAX_PROBLEMS_TOLD:,} more lines or values could not be read")


class HistoryReader:
    """Reads a command's files, and tells the user of what is wrong with them."""

    def __init__(self, sources: Sources, importers: Sequence[LogImporter] = ()) -> None:
        self.problems = Problems()
        self.notes: list[str] = []
        self._sources = sources
        self._importers = importers

    def frames(self) -> Iterator[pl.DataFrame]:
        sources = self._sources
        columns = sources.columns.replace("|", ",").split(",") if sources.columns else []
        # A tab may be given as itself, which `printable` spells as \t.
        delimiter = printable(sources.delimiter or "").replace(r"\t", "\t") or None
        with progress_bar("Reading", total_bytes(sources.files or ())) as advance:
            for source in sources.files or ():
                yield from read_frames(
                    source,
                    sources.settings.history,
                    self.problems.add,
                    columns=[name.strip() for name in columns],
                    delimiter=delimiter,
                    on_note=self._on_note,
                    on_bytes=advance,
                    importers=self._importers,
                )
        self.problems.tell_of_the_rest()

    def _on_note(self, note: str) -> None:
        # A folder of daily dumps would say the same of each.
        if not any(note.partition(": ")[2] == earlier.partition(": ")[2] for earlier in self.notes):
            self.notes.append(note)
            tell(note)


def read_frames(
    source: Path,
    settings: HistorySettings,
    on_problem: Callable[[Problem], None],
    *,
    columns: Sequence[str] = (),
    delimiter: str | None = None,
    on_note: Callable[[str], None] = lambda note: None,
    on_bytes: Callable[[int], None] = lambda count: None,
    importers: Sequence[LogImporter] = (),
) -> Iterator[pl.DataFrame]:
    """The runs in a file, a folder or standard input (`-`), in frames of bounded size and in file order."""
    files_read = 0
    for path in files_in(source):
        try:
            with open_text(path, on_bytes, on_note) as text:
                reading = Reading(
                    source=text.name,
                    on_problem=on_problem,
                    on_note=on_note,
                    time_zone=settings.time_zone,
                    columns=tuple(columns),
                    delimiter=delimiter,
                )
                if columns or not _import_log(text, reading, importers):
                    yield from _read_runs(text, reading)
            files_read += 1
        except NotHistoryError as error:
            if path == source:
                raise
            on_note(f"skipped: {error}")
    if not files_read:
        raise JobfitError(f"the folder {source} holds no history")


def _import_log(text: Text, reading: Reading, importers: Sequence[LogImporter]) -> bool:
    """False if it is no feature's log."""
    for kind in hooks(lambda each: each.log_importer):
        if refusal := kind.refusal(text.head):
            importer = next((each for each in importers if isinstance(each, kind)), None)
            if importer is None:
                raise NotHistoryError(f"{text.name} {refusal}")
            importer.read(text, reading)
            return True
    return False


@cache
def _readers() -> dict[str, Callable[[Text, Reading], Iterator[pl.DataFrame] | None]]:
    """By title, in the order in which they are tried."""
    formats = [(folder, each) for folder, capability in capabilities() for each in capability.formats]
    formats.sort(key=lambda pair: pair[1].is_tried_last)
    return {each.title: load(folder, each.read) for folder, each in formats}


def _read_runs(text: Text, reading: Reading) -> Iterator[pl.DataFrame]:
    frames = next((found for read in _readers().values() if (found := read(text, reading)) is not None), None)
    if frames is None:
        *others, last = sorted(_readers())
        first_line = text.head.strip().partition("\n")[0]
        raise NotHistoryError(
            f"{text.name} is not {', '.join(others)} or {last}: it starts {quoted(first_line)}"
        )
    runs = 0
    for frame in frames:
        runs += frame.height
        if not frame.is_empty():
            yield frame.select(RUN_FIELDS)
    if reading.problems and not runs:
        raise reading.error(None, f"no job in it could be read: {reading.first_cause}")
