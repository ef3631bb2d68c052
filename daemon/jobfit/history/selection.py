"""The jobs that a command's flags pick, from its files or else from the store."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from jobfit.core.records.run import Run
from jobfit.errors import JobfitError
from jobfit.formats.local_time import zone_named
from jobfit.formats.run_frame import IS_REHEARSAL
from jobfit.formats.source import open_text
from jobfit.formats.swf import SwfHeader, looks_like_swf, read_swf_header
from jobfit.history.files import HistoryReader, log_importers
from jobfit.history.options import History, Sources
from jobfit.options.terminal import tell
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, add_frames, find_frames, find_runs


@contextmanager
def open_history(sources: Sources, *, with_logs: bool = False) -> Iterator[Store]:
    """The store, or a temporary one that holds the files, so that both are merged and filtered alike."""
    with Store.scratch() if sources.files else sources.open_store() as store:
        if sources.files:
            importers = log_importers(lambda: store, "") if with_logs else []
            add_frames(store, HistoryReader(sources, importers).frames())
        yield store


@contextmanager
def open_frames(sources: Sources, wanted: RunFilter) -> Iterator[Iterator[pl.DataFrame]]:
    """The jobs to learn from or to sum up, which those that `doctor` rehearses with are not."""
    with open_history(sources) as store, closing(find_frames(store, wanted)) as frames:
        own = (frame.filter(~IS_REHEARSAL) for frame in frames)
        yield (frame for frame in own if frame.height)


def load_runs(history: History) -> list[Run]:
    """One or more: by submit time, and then in file order."""
    wanted = history.wanted  # A wrong filter is refused before the files are read.
    with open_history(history) as store:
        runs = [run for run in find_runs(store, wanted) if not run.is_rehearsal]
    if not runs:
        raise JobfitError(why_no_jobs(wanted))
    return runs


def submitted_frames(history: History) -> Iterator[pl.DataFrame]:
    """-S goes by submit time here: older jobs still running then would pass for a quiet spell."""
    is_empty = True
    with open_frames(history, history.wanted) as frames:
        for frame in frames:
            is_empty = False
            yield frame.filter(pl.col("submit_time") >= (history.wanted.start_time or 0))
    if is_empty:
        raise JobfitError(why_no_jobs(history.wanted))


def why_no_jobs(wanted: RunFilter) -> str:
    return "the history holds no jobs" if wanted == RunFilter() else "no job passes the filters"


def swf_header(files: Sequence[Path] | None) -> SwfHeader:
    """Empty unless the history is one SWF file. A pipe cannot be read again for it."""
    if not files or len(files) > 1 or not files[0].is_file():
        return SwfHeader()
    with open_text(files[0]) as text:
        return read_swf_header(text.lines()) if looks_like_swf(text.head) else SwfHeader()


def site_zone(history: History, header: SwfHeader) -> tzinfo | None:
    """A log that names its zone knows better than this machine's configuration."""
    if header.time_zone and not history.time_zone:
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(header.time_zone)
        tell(f"the log's time zone {header.time_zone!r} is not known here; give one with --time-zone")
    return zone_named(history.settings.history.time_zone)
