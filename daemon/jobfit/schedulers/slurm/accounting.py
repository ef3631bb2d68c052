"""Slurm's accounting, through sacct.

pyslurm is never used for this: it gives one record for a requeued job, and the attempt that it leaves out
is the one that shows that a booking was too low.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache

import polars as pl

from jobfit.core.records.run import Run, State
from jobfit.formats.columns import LINE
from jobfit.formats.reading import Reading
from jobfit.formats.run_frame import runs_in
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.commands import new_separator, run_command
from jobfit.schedulers.slurm.formats.jobs import HAS_OPEN_STEP, LAST_SUBMIT_TIME
from jobfit.schedulers.slurm.formats.node_sharing import NodeSharing
from jobfit.schedulers.slurm.formats.sacct_columns import RECOMMENDED
from jobfit.schedulers.slurm.formats.stream import run_frames
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.units import HOUR, MINUTE

_log = logging.getLogger(__name__)
# With these, sacct selects the runs that ended within the window.
_ENDED_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RV,TO"
# A resize ends a row and no run, so such rows are read only with the one that does.
_ENDED_ROWS = f"--state={_ENDED_STATES},RS"
# A step is given up for lost, as when its node died, once accounting has heard of a job that ended this
# much later, or on a quiet cluster after the longer time.
_STEP_WAIT_SECONDS = 10 * MINUTE
_QUIET_STEP_WAIT_SECONDS = HOUR
_JOBS_IN_A_CALL = 2000
_MIN_TIME = 1_000_000  # sacct refuses an earlier one.
_KEYS = ("JobID", "JobIDRaw", "Submit", "End")


def ended_runs(
    start_time: int, end_time: int, settings: SlurmSettings, cluster: str | None = None
) -> Iterator[Run]:
    """Every attempt that ended within the window, both ends included, in the order of their ends.

    A job ends before its last steps report their usage. Until its record is whole, it is given as running,
    with its end time.
    """
    # sacct leaves out the steps that ended before its window, and with them perhaps a job's peak. So the
    # window only finds the jobs, which are then asked for by id, from their submission on.
    found = _sacct(
        _KEYS, (start_time, end_time), ["--allocations", f"--state={_ENDED_STATES}"], cluster, settings
    )
    found = found.with_columns(pl.col("Submit", "End").cast(pl.Int64, strict=False)).sort("End")
    latest_end = found.select(pl.col("End").max()).item()
    for jobs in found.iter_slices(_JOBS_IN_A_CALL):
        runs = _whole_runs(jobs, end_time, cluster, settings)
        ended = pl.col("end_time")
        # The end of a job that was over within seconds can arrive before its name, request and tag.
        is_stub = (pl.col("name") == "allocation") & pl.col("partition").is_null()
        is_awaited = (ended > latest_end - _STEP_WAIT_SECONDS) & (ended > end_time - _QUIET_STEP_WAIT_SECONDS)
        state = pl.when((pl.col(HAS_OPEN_STEP) | is_stub) & is_awaited).then(pl.lit(State.RUNNING.value))
        yield from runs_in(runs.with_columns(state=state.otherwise("state")))


def _whole_runs(
    jobs: pl.DataFrame, end_time: int, cluster: str | None, settings: SlurmSettings
) -> pl.DataFrame:
    first_time = jobs.select(pl.min_horizontal("Submit", "End").min()).item() or 1
    rows = _rows_of(jobs, (first_time, end_time), cluster, settings)
    if rows.is_empty():
        raise SchedulerError("sacct listed jobs, and then knew none of them by id")
    # The last row of a resized job has the time of the resize as its Submit. Its start lies further back.
    # A step can be RESIZING too, and with its id sacct would leave out the job's other steps.
    resized = rows.filter(pl.col("State") == "RESIZING", ~pl.col("JobID").str.contains(".", literal=True))
    if not resized.is_empty():
        is_resized = pl.col("JobID").str.extract(r"^([^.]*)").is_in(resized["JobID"].implode())
        whole = _rows_of(resized, (1, end_time), cluster, settings)
        rows = pl.concat([rows.filter(~is_resized), whole.filter(is_resized)])
    has_energy = (rows["ConsumedEnergyRaw"].cast(pl.Int64, strict=False) > 0).any()
    sizes = _cpus_by_node(settings, int(time.monotonic() // HOUR)) if has_energy and not cluster else None
    reading = Reading(
        source="sacct",
        on_problem=lambda problem: _log.warning("%s", problem),
        # An untagged job's Comment could otherwise pass for a tag of ours.
        tag_columns=("AdminComment",) if settings.tag_field == "admin_comment" else ("Comment",),
    )
    runs = pl.concat(run_frames([rows], reading, NodeSharing(sizes)))
    keys = jobs.select(pl.col("Submit").alias(LAST_SUBMIT_TIME), raw_job_id="JobIDRaw")
    return runs.join(keys, on=keys.columns, how="semi").sort("end_time", "raw_job_id")


def _rows_of(
    jobs: pl.DataFrame, span: tuple[int, int], cluster: str | None, settings: SlurmSettings
) -> pl.DataFrame:
    # The raw id of an array's last task would bring the whole array.
    ids = jobs.select(
        pl.when(pl.col("JobID").str.contains(r"^[0-9_+]+$")).then("JobID").otherwise("JobIDRaw")
    )
    by_id = f"--jobs={','.join(ids.to_series().unique())}"
    return _sacct(RECOMMENDED, span, [by_id, _ENDED_ROWS], cluster, settings)


def _sacct(
    columns: Sequence[str],
    span: tuple[int, int],
    options: list[str],
    cluster: str | None,
    settings: SlurmSettings,
) -> pl.DataFrame:
    delimiter = new_separator()
    argv = [
        *("sacct", "--allusers", "--duplicates", "--noconvert", "--noheader", "--parsable", *options),
        f"--clusters={cluster}" if cluster else "--local",
        f"--delimiter={delimiter}",
        # Unix times, because a local time is ambiguous for an hour each year.
        *(f"--starttime=uts{max(span[0], _MIN_TIME)}", f"--endtime=uts{span[1]}"),
        f"--format={','.join(columns)}",
    ]
    # Values are counted off one after another, so a newline within one means nothing.
    *values, rest = run_command(argv, settings).split(delimiter)
    if len(values) % len(columns) or rest.strip():
        raise SchedulerError("sacct's output stops in the middle of a row, or a wrapper has changed its form")
    texts = {name: values[place :: len(columns)] for place, name in enumerate(columns)}
    frame = pl.DataFrame(texts, dict.fromkeys(columns, pl.String)).select(pl.all().replace("", None))
    return frame.with_columns(
        pl.col("JobID").str.strip_chars(), pl.int_range(1, frame.height + 1).alias(LINE)
    )


@lru_cache(maxsize=1)
def _cpus_by_node(settings: SlurmSettings, hour: int) -> dict[str, int]:
    """A short window seldom shows who else was on a node, but the node's size tells if there was room.

    `hour` only makes the cache expire, so that the controller is asked once an hour.
    """
    try:
        lines = run_command(
            ["sinfo", "--all", "--Node", "--noheader", "--format=%N %c"], settings
        ).splitlines()
    except SchedulerError:
        return {}
    return {node: int(cpus) for node, _, cpus in (line.partition(" ") for line in lines) if cpus.isdecimal()}
