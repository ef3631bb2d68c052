"""What `forecast` and `synth` share: both read a whole history by the site's own clock."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from jobfit.cli.history_options import open_history, tell
from jobfit.errors import JobfitError
from jobfit.formats.local_time import zone_named
from jobfit.formats.source import open_text
from jobfit.formats.swf import SwfHeader, looks_like_swf, read_swf_header
from jobfit.settings import Settings
from jobfit.store.runs import RunFilter, find_frames


def swf_header(files: Sequence[Path] | None) -> SwfHeader:
    """Empty unless the history is one SWF file. A pipe cannot be read again for it."""
    if not files or len(files) > 1 or not files[0].is_file():
        return SwfHeader()
    with open_text(files[0]) as text:
        return read_swf_header(text.lines()) if looks_like_swf(text.head) else SwfHeader()


def site_zone(header: SwfHeader, settings: Settings, option: str | None) -> tzinfo | None:
    """A log that names its zone knows better than this machine's configuration."""
    if header.time_zone and not option:
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(header.time_zone)
        tell(f"the log's time zone {header.time_zone!r} is not known here; give one with --time-zone")
    return zone_named(settings.history.time_zone)


def submitted_frames(
    files: Sequence[Path] | None,
    settings: Settings,
    wanted: RunFilter,
    columns: str | None,
    delimiter: str | None,
) -> Iterator[pl.DataFrame]:
    """-S goes by submit time here: older jobs still running then would pass for a quiet spell."""
    is_empty = True
    with (
        open_history(files, settings, columns=columns, delimiter=delimiter) as store,
        closing(find_frames(store, wanted)) as frames,
    ):
        for frame in frames:
            is_empty = False
            yield frame.filter(pl.col("submit_time") >= (wanted.start_time or 0))
    if is_empty:
        raise JobfitError(
            "the history holds no jobs" if wanted == RunFilter() else "no job passes the filters"
        )
