"""Slurm's accounting in a file: sacct's text or table, its JSON, or a job completion log."""

from collections.abc import Iterator

import polars as pl

from jobfit.formats.reading import NotHistoryError, Reading
from jobfit.formats.source import Text
from jobfit.schedulers.slurm.formats import aligned_table, delimited, jobcomp, json_jobs
from jobfit.schedulers.slurm.formats.sacct_columns import SACCT_COMMAND, losses
from jobfit.schedulers.slurm.formats.stream import run_frames


def read(text: Text, reading: Reading) -> Iterator[pl.DataFrame] | None:
    if json_jobs.looks_like_json(text.head):
        return _runs(json_jobs.read_rows(text, reading), [], reading)
    if jobcomp.looks_like_jobcomp(text.head):
        lost = ["a job completion log holds no usage, so peak memory and CPU time used are unknown"]
        return _runs(jobcomp.read_rows(text, reading), lost, reading)
    if table := aligned_table.find_table(text.head):
        return _runs(aligned_table.read_rows(text, table, reading), losses(table.spans), reading)
    if layout := delimited.find_layout(text.head, reading):
        return _runs(delimited.read_rows(text, layout, reading), losses(layout.wanted), reading)
    if text.head.strip().partition("\n")[0].count("|") >= 2:
        raise NotHistoryError(
            f"{text.name} has no header of sacct's; name its columns with --columns JobID,User,..."
        )
    return None


def _runs(rows: Iterator[pl.DataFrame], lost: list[str], reading: Reading) -> Iterator[pl.DataFrame]:
    """Notes at the end what the file lacks."""
    has_runs = has_peaks = False
    for frame in run_frames(rows, reading):
        has_runs |= not frame.is_empty()
        has_peaks |= frame["peak_memory_bytes"].is_not_null().any()
        yield frame
    if not has_peaks and not any("peak memory" in loss for loss in lost):
        lost = [*lost, "no job has a peak memory, which is kept with steps (sacct -X leaves them out)"]
    if lost and has_runs:
        reading.note(f"{'; '.join(lost)}. This gets all that jobfit uses: {SACCT_COMMAND}")
