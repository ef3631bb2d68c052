"""What every command that reads history shares: its sources, sacct's filters, and telling of trouble."""

import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from jobfit.errors import JobfitError
from jobfit.formats.local_time import zone_named
from jobfit.formats.read import read_frames
from jobfit.formats.reading import Problem, Reading
from jobfit.formats.source import Text, files_in
from jobfit.records.run import Run
from jobfit.settings import Settings, load_settings
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, add_frames, find_runs
from jobfit.units import DAY, HOUR, MINUTE, printable

FilesArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[FILE]...", help="History files or folders, or - for standard input.", show_default=False
    ),
]
_TIMES = "2025-03-01, 2025-03-01T10:00, today or now-7days"
StartOption = Annotated[
    str | None, typer.Option("-S", "--starttime", metavar="TIME", help=f"Jobs not over by then: {_TIMES}.")
]
EndOption = Annotated[
    str | None, typer.Option("-E", "--endtime", metavar="TIME", help="Jobs submitted by then.")
]
UserOption = Annotated[str | None, typer.Option("-u", "--user", metavar="LIST", help="Only these users.")]
AccountOption = Annotated[
    str | None, typer.Option("-A", "--accounts", "--account", metavar="LIST", help="Only these accounts.")
]
PartitionOption = Annotated[
    str | None, typer.Option("-r", "--partition", metavar="LIST", help="Only these partitions.")
]
JobOption = Annotated[
    str | None, typer.Option("-j", "--jobs", metavar="LIST", help="Only these jobs or arrays.")
]
ClusterOption = Annotated[
    str | None, typer.Option("-M", "--clusters", "--cluster", metavar="LIST", help="Only these clusters.")
]
ColumnsOption = Annotated[
    str | None,
    typer.Option("--columns", metavar="LIST", help="The columns of a file with no header (sacct -n)."),
]
DelimiterOption = Annotated[
    str | None,
    typer.Option("--delimiter", metavar="TEXT", help="The file's delimiter, if it is not found unaided."),
]
TimeZoneOption = Annotated[
    str | None,
    typer.Option(
        "--time-zone", metavar="ZONE", help="Of times that state none. Overrides history.time_zone."
    ),
]

_PROBLEMS_SHOWN = 50
_SECONDS_OF_UNIT = {"seconds": 1, "minutes": MINUTE, "hours": HOUR, "days": DAY, "weeks": 7 * DAY}


def history_settings(config: Path | None, store: str | None, time_zone: str | None = None) -> Settings:
    return load_settings(config, {"daemon.store": store, "history.time_zone": time_zone})


def split_list(text: str | None) -> tuple[str, ...]:
    """At commas, but not those within an array's brackets."""
    return tuple(filter(None, map(str.strip, re.split(r",(?![^\[]*\])", printable(text or "")))))


def parse_moment(text: str, time_zone: str) -> int:
    """A time as sacct's -S and -E take it."""
    zone = zone_named(time_zone)
    word = text.strip().lower()
    today = datetime.now(zone).replace(hour=0, minute=0, second=0, microsecond=0)
    days_from_today = {"today": 0, "midnight": 0, "yesterday": -1, "tomorrow": 1}
    if word in days_from_today:
        return int((today + timedelta(days=days_from_today[word])).timestamp())
    if match := re.fullmatch(r"now(?:([+-][0-9]{1,9})([a-z]*))?", word):
        units = [seconds for unit, seconds in _SECONDS_OF_UNIT.items() if unit.startswith(match[2] or "s")]
        if units:
            return int(time.time()) + int(match[1] or 0) * units[0]
    if re.fullmatch(r"[0-9]{9,10}", word):
        return int(word)
    try:
        is_time_of_day = re.fullmatch(r"[0-9]{2}:[0-9:]+", word)
        moment = datetime.fromisoformat(f"{today.date()}T{word}" if is_time_of_day else word.upper())
        return int(moment.replace(tzinfo=moment.tzinfo or zone).timestamp())
    except (ValueError, OverflowError):
        raise JobfitError(f"{text!r} is not a time such as {_TIMES}") from None


def run_filter(
    settings: Settings,
    *,
    start: str | None = None,
    end: str | None = None,
    users: str | None = None,
    accounts: str | None = None,
    partitions: str | None = None,
    jobs: str | None = None,
    clusters: str | None = None,
) -> RunFilter:
    start_time, end_time = (
        parse_moment(text, settings.history.time_zone) if text else None for text in (start, end)
    )
    if start_time is not None and end_time is not None and end_time < start_time:
        raise JobfitError(f"-E {end} is before -S {start}")
    return RunFilter(
        start_time=start_time,
        end_time=end_time,
        users=split_list(users),
        accounts=split_list(accounts),
        partitions=split_list(partitions),
        job_ids=split_list(jobs),
        clusters=() if clusters == "all" else split_list(clusters),
    )


def tell(message: object) -> None:
    print(f"jobfit: {printable(str(message))}", file=sys.stderr)


@contextmanager
def progress_bar(description: str, total: float | None) -> Iterator[Callable[[int], None]]:
    """Gives a function that advances the bar. It is shown on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total)
        yield lambda amount: progress.advance(task, amount)


class FileReader:
    """Reads files with a progress bar, and tells standard error what could not be read."""

    def __init__(self, settings: Settings, columns: str | None = None, delimiter: str | None = None) -> None:
        self._settings = settings
        self._columns = [name.strip() for name in re.split("[,|]", columns)] if columns else []
        self._delimiter = (
            "\t" if delimiter == r"\t" else printable(delimiter or "").replace(r"\t", "\t") or None
        )
        self.on_module_log: Callable[[Text, Reading], None] | None = (
            None  # Without it, such a log is refused.
        )
        self.problems = 0
        self.notes: list[str] = []

    def frames(self, sources: Sequence[Path]) -> Iterator[pl.DataFrame]:
        files = [path for source in sources for path in files_in(source)]
        total_bytes = sum(path.stat().st_size for path in files) if all(map(Path.is_file, files)) else None
        with progress_bar("Reading", total_bytes) as advance:
            for source in sources:
                yield from read_frames(
                    source,
                    self._settings.history,
                    self.on_problem,
                    columns=self._columns,
                    delimiter=self._delimiter,
                    on_note=self._on_note,
                    on_bytes=advance,
                    on_module_log=self.on_module_log,
                )
        if self.problems > _PROBLEMS_SHOWN:
            tell(f"and {self.problems - _PROBLEMS_SHOWN:,} more lines or values could not be read")

    def on_problem(self, problem: Problem) -> None:
        self.problems += 1
        if self.problems <= _PROBLEMS_SHOWN:
            tell(problem)

    def _on_note(self, note: str) -> None:
        # A folder of daily dumps would say the same of each.
        if not any(note.partition(": ")[2] == earlier.partition(": ")[2] for earlier in self.notes):
            self.notes.append(note)
            tell(note)


@contextmanager
def open_history(
    files: Sequence[Path] | None,
    settings: Settings,
    *,
    columns: str | None = None,
    delimiter: str | None = None,
) -> Iterator[Store]:
    """The store, or a passing one that holds the files, so that both are merged and filtered alike."""
    with Store.scratch() if files else Store.open(settings.daemon.store, create=False) as store:
        if files:
            add_frames(store, FileReader(settings, columns, delimiter).frames(files))
        yield store


def load_runs(
    files: Sequence[Path] | None,
    settings: Settings,
    wanted: RunFilter | None = None,
    *,
    columns: str | None = None,
    delimiter: str | None = None,
) -> list[Run]:
    """The runs in the files or, with none, in the store: by submit time, and then in file order."""
    with open_history(files, settings, columns=columns, delimiter=delimiter) as store:
        return find_runs(store, wanted or RunFilter())
