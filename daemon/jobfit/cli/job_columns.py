"""What `histogram` and `profiles` share: a history as columns."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import polars as pl

from jobfit.cli.history_options import open_history, progress_bar, tell
from jobfit.discovery.jobs import Jobs
from jobfit.formats.run_frame import runs_in
from jobfit.records.run import Run
from jobfit.replay.history import peaks_repeat_requests
from jobfit.settings import Settings
from jobfit.store.runs import RunFilter, find_frames

_RUNS_SEEN_OF_A_FRAME = 200


def load_jobs(
    files: Sequence[Path] | None,
    settings: Settings,
    wanted: RunFilter,
    columns: str | None,
    delimiter: str | None,
) -> Jobs:
    seen: list[Run] = []

    def watched(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        with progress_bar("Loading", None) as advance:
            for frame in frames:
                seen.extend(runs_in(frame.gather_every(1 + frame.height // _RUNS_SEEN_OF_A_FRAME)))
                advance(frame.height)
                yield frame

    with (
        open_history(files, settings, columns=columns, delimiter=delimiter) as store,
        closing(find_frames(store, wanted)) as frames,
    ):
        jobs = Jobs.of_frames(watched(frames))
    if not peaks_repeat_requests(seen):
        return jobs
    tell("this history's used memory only repeats the request, so peak memory counts as unknown")
    return jobs.without("peak_memory")


def no_jobs(wanted: RunFilter) -> str:
    return "the history holds no jobs" if wanted == RunFilter() else "no job passes the filters"
