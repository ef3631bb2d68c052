"""Slurm's accounting, through sacct.

pyslurm is never used for this: it gives one record for a requeued job, and the attempt that it leaves out
is the one that shows a cut went too far.
"""

import logging
import re
import secrets
import time
from collections.abc import Iterator
from functools import lru_cache

import polars as pl

from jobfit.formats.doubts import NodeSharing
from jobfit.formats.reading import Reading
from jobfit.formats.run_frame import runs_in
from jobfit.formats.sacct_columns import LINE, RECOMMENDED
from jobfit.formats.sacct_jobs import HAS_OPEN_STEP
from jobfit.formats.sacct_rows import run_frames
from jobfit.records.run import Run, State
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.commands import run_command
from jobfit.settings.slurm import SlurmSettings
from jobfit.units import HOUR, MINUTE

_log = logging.getLogger(__name__)
# With these, sacct selects the runs that ended within the window.
_ENDED_STATES = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,RV,TO"
# A step is given up for lost, as when its node died, once accounting has heard of a job that ended this
# much later, or on a quiet cluster after the longer time.
_STEP_WAIT_SECONDS = 10 * MINUTE
_QUIET_STEP_WAIT_SECONDS = HOUR
_PIECE_CHARACTERS = 4_000_000


def ended_runs(
    start_time: int, end_time: int, settings: SlurmSettings, cluster: str | None = None
) -> Iterator[Run]:
    """Every attempt that ended within the window, both ends included, in the order of their ends.

    A job ends before its last steps report their usage. Until its record is whole, it is given as running,
    with its end time.
    """
    # sacct does not quote. No name or comment can hold a delimiter that is drawn after it was written.
    delimiter = f"|{secrets.token_hex(8)}|"
    output = run_command(
        [
            "sacct",
            *("--allusers", "--duplicates", "--noconvert", "--noheader", "--parsable"),
            f"--clusters={cluster}" if cluster else "--local",
            f"--delimiter={delimiter}",
            f"--state={_ENDED_STATES}",
            # Unix times, because a local time is ambiguous for an hour each year.
            f"--starttime=uts{start_time}",
            f"--endtime=uts{end_time}",
            f"--format={','.join(RECOMMENDED)}",
        ],
        settings,
    )
    if not output.strip():
        return iter(())
    reading = Reading(source="sacct", on_problem=lambda problem: _log.warning("%s", problem))
    has_energy = re.search(r"energy=[1-9]", output) is not None
    sharing = NodeSharing(
        _cpus_by_node(settings, int(time.monotonic() // HOUR)) if has_energy and not cluster else None
    )
    runs = pl.concat(run_frames(_rows(output, delimiter), reading, sharing)).sort(
        "end_time", maintain_order=True
    )
    ended = pl.col("end_time")
    # The end of a job that was over within seconds can arrive before its name, request and tag.
    is_stub = (pl.col("name") == "allocation") & pl.col("partition").is_null()
    is_completing = (
        (pl.col(HAS_OPEN_STEP) | is_stub)
        & (ended > ended.max() - _STEP_WAIT_SECONDS)
        & (ended > end_time - _QUIET_STEP_WAIT_SECONDS)
    )
    return runs_in(
        runs.with_columns(state=pl.when(is_completing).then(pl.lit(State.RUNNING.value)).otherwise("state"))
    )


def _rows(output: str, delimiter: str) -> Iterator[pl.DataFrame]:
    """Values are counted off one after another, so a newline within one means nothing."""
    width = len(RECOMMENDED)
    values: list[str] = []
    at, line = 0, 1
    while at < len(output):
        cut = output.find(delimiter, at + _PIECE_CHARACTERS)
        cut = len(output) if cut < 0 else cut
        values += output[at:cut].split(delimiter)
        at = cut + len(delimiter)
        count = len(values) // width
        columns = {name: values[place : count * width : width] for place, name in enumerate(RECOMMENDED)}
        frame = pl.DataFrame(columns, dict.fromkeys(RECOMMENDED, pl.String)).select(
            pl.all().replace("", None)
        )
        yield frame.with_columns(
            pl.col("JobID").str.strip_chars(), pl.int_range(line, line + count).alias(LINE)
        )
        values, line = values[count * width :], line + count
    if "".join(values).strip():
        raise SchedulerError("sacct's output stops in the middle of a row, or a wrapper has changed its form")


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
