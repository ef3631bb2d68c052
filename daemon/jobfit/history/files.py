"""Reading history files and files of samples."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from jobfit.errors import JobfitError
from jobfit.features.modules.importing import LogImporter
from jobfit.features.running.sample_files import read_samples
from jobfit.formats.reading import Problem
from jobfit.formats.source import files_in
from jobfit.history.options import Sources
from jobfit.history.read import read_frames
from jobfit.options.terminal import progress_bar, tell
from jobfit.units import printable

# Enough to show what is wrong with a file, and few enough to leave the result on the screen.
_MAX_PROBLEMS_TOLD = 50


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
    """Without `module_logs`, a log of module loads is refused."""

    def __init__(self, sources: Sources, module_logs: LogImporter | None = None) -> None:
        self.problems = Problems()
        self.notes: list[str] = []
        self._sources = sources
        self._module_logs = module_logs

    def frames(self) -> Iterator[pl.DataFrame]:
        sources = self._sources
        columns = [name.strip() for name in re.split("[,|]", sources.columns)] if sources.columns else []
        # A tab may be given as itself, which `printable` spells as \t.
        delimiter = printable(sources.delimiter or "").replace(r"\t", "\t") or None
        with progress_bar("Reading", _total_bytes(sources.files or ())) as advance:
            for source in sources.files or ():
                yield from read_frames(
                    source,
                    sources.settings.history,
                    self.problems.add,
                    columns=columns,
                    delimiter=delimiter,
                    on_note=self._on_note,
                    on_bytes=advance,
                    on_module_log=self._module_logs.read if self._module_logs else None,
                )
        self.problems.tell_of_the_rest()

    def _on_note(self, note: str) -> None:
        # A folder of daily dumps would say the same of each.
        if not any(note.partition(": ")[2] == earlier.partition(": ")[2] for earlier in self.notes):
            self.notes.append(note)
            tell(note)


def sample_rows(sources: Sequence[Path]) -> pl.DataFrame:
    problems = Problems()
    with progress_bar("Reading", _total_bytes(sources)) as advance:
        frames = [read_samples(path, problems.add, advance) for path in _files_in_all(sources)]
    problems.tell_of_the_rest()
    if not frames or (problems.count and not any(frame["cpu_seconds"].count() for frame in frames)):
        raise JobfitError(f"no sample could be read from {', '.join(map(str, sources))}")
    return pl.concat(frames)


def _files_in_all(sources: Sequence[Path]) -> list[Path]:
    return [path for source in sources for path in files_in(source)]


def _total_bytes(sources: Sequence[Path]) -> int | None:
    """Unknown where one is a pipe."""
    files = _files_in_all(sources)
    return sum(path.stat().st_size for path in files) if all(map(Path.is_file, files)) else None
