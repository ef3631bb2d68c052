"""Any history as runs. A format is recognised by its content, never by its name."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl

from jobfit.errors import JobfitError
from jobfit.features.modules import site_log
from jobfit.formats import swf
from jobfit.formats.reading import NotHistoryError, Problem, Reading, quoted
from jobfit.formats.run_frame import RUN_FIELDS, frames_of, with_doubts
from jobfit.formats.source import Text, files_in, open_text
from jobfit.schedulers.htcondor.formats import files as htcondor_files
from jobfit.schedulers.slurm.formats import aligned_table, delimited, jobcomp, json_jobs
from jobfit.schedulers.slurm.formats.delimited import find_layout
from jobfit.schedulers.slurm.formats.sacct_columns import SACCT_COMMAND, losses
from jobfit.schedulers.slurm.formats.stream import run_frames
from jobfit.settings.history import HistorySettings


def _htcondor(text: Text, reading: Reading) -> Iterator[pl.DataFrame] | None:
    if not htcondor_files.looks_like_htcondor(text.head):
        return None
    return map(with_doubts, frames_of(htcondor_files.read_ads(text, reading)))


def _json(text: Text, reading: Reading) -> Iterator[pl.DataFrame] | None:
    if not json_jobs.looks_like_json(text.head):
        return None
    return _noting_losses(run_frames(json_jobs.read_rows(text, reading), reading), [], reading)


def _jobcomp(text: Text, reading: Reading) -> Iterator[pl.DataFrame] | None:
    if not jobcomp.looks_like_jobcomp(text.head):
        return None
    lost = ["a job completion log holds no usage, so peak memory and CPU time used are unknown"]
    return _noting_losses(run_frames(jobcomp.read_rows(text, reading), reading), lost, reading)


def _table(text: Text, reading: Reading) -> Iterator[pl.DataFrame] | None:
    if (table := aligned_table.find_table(text.head)) is None:
        return None
    frames = run_frames(aligned_table.read_rows(text, table, reading), reading)
    return _noting_losses(frames, losses(table.spans), reading)


def _swf(text: Text, reading: Reading) -> Iterator[pl.DataFrame] | None:
    if not swf.looks_like_swf(text.head):
        return None
    return map(with_doubts, frames_of(swf.read_swf(text.lines(), reading)))


def _delimited(text: Text, reading: Reading) -> Iterator[pl.DataFrame] | None:
    if (layout := find_layout(text.head, reading)) is None:
        return None
    frames = run_frames(delimited.read_rows(text, layout, reading), reading)
    return _noting_losses(frames, losses(layout.wanted), reading)


# Each gives None for text that is not its format. The least particular comes last.
_FORMATS = (_htcondor, _json, _jobcomp, _table, _swf, _delimited)


def _noting_losses(
    frames: Iterator[pl.DataFrame], lost: list[str], reading: Reading
) -> Iterator[pl.DataFrame]:
    has_runs = has_peaks = False
    for frame in frames:
        has_runs |= not frame.is_empty()
        has_peaks |= frame["peak_memory_bytes"].is_not_null().any()
        yield frame
    if not has_peaks and not any("peak memory" in loss for loss in lost):
        lost = [*lost, "no job has a peak memory, which is kept with steps (sacct -X leaves them out)"]
    if lost and has_runs:
        reading.on_note(
            f"{reading.source}: {'; '.join(lost)}. This gets all that jobfit uses: {SACCT_COMMAND}"
        )


def read_frames(
    source: Path,
    settings: HistorySettings,
    on_problem: Callable[[Problem], None],
    *,
    columns: Sequence[str] = (),
    delimiter: str | None = None,
    on_note: Callable[[str], None] = lambda note: None,
    on_bytes: Callable[[int], None] = lambda count: None,
    on_module_log: Callable[[Text, Reading], None] | None = None,
) -> Iterator[pl.DataFrame]:
    """The runs in a file, a folder or standard input (`-`), in frames of bounded size and in file order."""
    files_read = 0
    for path in files_in(source):
        try:
            with open_text(path, on_bytes) as text:
                reading = Reading(
                    source=text.name,
                    on_problem=on_problem,
                    on_note=on_note,
                    time_zone=settings.time_zone,
                    columns=tuple(columns),
                    delimiter=delimiter,
                )
                if columns or not site_log.looks_like_module_log(text.head):
                    yield from _read_text(text, reading)
                elif on_module_log:
                    on_module_log(text, reading)
                else:
                    raise NotHistoryError(f"{text.name} is a syslog, not jobs; `jobfit modules` reads those")
            files_read += 1
        except NotHistoryError as error:
            if path == source:
                raise
            on_note(f"skipped: {error}")
    if not files_read:
        raise JobfitError(f"the folder {source} holds no history")


def _read_text(text: Text, reading: Reading) -> Iterator[pl.DataFrame]:
    frames = next((found for read in _FORMATS if (found := read(text, reading)) is not None), None)
    if frames is None:
        first_line = text.head.strip().partition("\n")[0]
        if first_line.count("|") >= 2:
            raise NotHistoryError(
                f"{text.name} has no header of sacct's; name its columns with --columns JobID,User,..."
            )
        raise NotHistoryError(
            f"{text.name} is not sacct's output, Slurm's JSON, a job completion log, "
            f"HTCondor's history or SWF: it starts {quoted(first_line)}"
        )
    runs = 0
    for frame in frames:
        runs += frame.height
        if not frame.is_empty():
            yield frame.select(RUN_FIELDS)
    if reading.problems and not runs:
        raise reading.error(None, f"no job in it could be read: {reading.first_cause}")
