"""A history as columns of metrics, for `histogram` and `profiles`."""

from collections.abc import Iterator

import polars as pl

from jobfit.core.records.run import Run
from jobfit.features.profiles.jobs import Jobs
from jobfit.formats.run_frame import runs_in
from jobfit.history.options import Sources
from jobfit.history.selection import open_frames
from jobfit.options.terminal import progress_bar, tell
from jobfit.replay.history import peaks_repeat_requests
from jobfit.store.runs import RunFilter

# A sample is enough to tell whether a history's peaks are real.
_RUNS_SEEN_OF_A_FRAME = 200


def load_jobs(sources: Sources, wanted: RunFilter) -> Jobs:
    seen: list[Run] = []

    def watched(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        with progress_bar("Loading", None) as advance:
            for frame in frames:
                seen.extend(runs_in(frame.gather_every(1 + frame.height // _RUNS_SEEN_OF_A_FRAME)))
                advance(frame.height)
                yield frame

    with open_frames(sources, wanted) as frames:
        jobs = Jobs.of_frames(watched(frames))
    if not peaks_repeat_requests(seen):
        return jobs
    tell("this history's used memory only repeats the request, so peak memory counts as unknown")
    return jobs.without("peak_memory")
