"""A stream of sacct's rows as a stream of runs: which rows are jobs, and whose each step is."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import polars as pl

from jobfit.formats.columns import LINE, Columns
from jobfit.formats.reading import MAX_STEPS, DamagedError, Problem, Reading
from jobfit.schedulers.slurm.formats.ids import MadeUpIds, with_ids, with_lost_steps
from jobfit.schedulers.slurm.formats.jobs import runs_of_jobs
from jobfit.schedulers.slurm.formats.node_sharing import NodeSharing
from jobfit.schedulers.slurm.formats.sacct_columns import FREE_TEXT, ONLY_JOBS_HAVE
from jobfit.schedulers.slurm.formats.steps import JOB, STEP
from jobfit.units import MIB

_c = pl.col
_NOT_READ_OF_STEPS = (
    *ONLY_JOBS_HAVE,
    *FREE_TEXT,
    *("JobID", "JobIDRaw", "Account", "ReqTRES", "ReqMem", "NodeList", "ExitCode"),
    *("AllocGRES", "ReqGRES"),
)
# Each batch has a fixed cost of some hundred calls to polars.
ROWS_AT_A_TIME = 40_000
_BYTES_AT_A_TIME = 32 * MIB
MAX_OPEN_RESIZES = 100_000  # Jobs whose row after a resize is still to come.

_Parsed = tuple[pl.DataFrame, list[Problem]]


def run_frames(
    frames: Iterable[pl.DataFrame], reading: Reading, sharing: NodeSharing | None = None
) -> Iterator[pl.DataFrame]:
    """Each batch is parsed in a thread, while the caller stores the last one and the next one is read."""
    sharing = sharing or NodeSharing()
    with ThreadPoolExecutor(1) as parser:
        batches = _whole_jobs(frames, reading)
        tasks = (parser.submit(_parse, rows, replace(reading), sharing) for rows in batches)
        for task in _one_behind(tasks):
            runs, problems = task.result()
            for problem in problems:
                reading.report(problem.line, problem.cause)
            yield runs


def _one_behind(tasks: Iterable[Future[_Parsed]]) -> Iterator[Future[_Parsed]]:
    """Each task once the next has been started, or once the file has ended or broken off."""
    started: list[Future[_Parsed]] = []
    try:
        for task in tasks:
            yield from started
            started = [task]
    except DamagedError:
        yield from started
        raise
    yield from started


def _parse(rows: pl.DataFrame, reading: Reading, sharing: NodeSharing) -> _Parsed:
    """Problems are held back, so that they are told in one order and from one thread."""
    problems: list[Problem] = []
    return _runs(rows, replace(reading, on_problem=problems.append), sharing), problems


def _whole_jobs(frames: Iterable[pl.DataFrame], reading: Reading) -> Iterator[pl.DataFrame]:
    """Batches of rows with their ids, none of which parts a job from its steps or from its later sizes."""
    made_up = MadeUpIds()
    held: list[pl.DataFrame] = []
    for frame, is_last in _gathered(frames):
        rows = pl.concat([*held, with_ids(frame, reading, made_up, held)])
        # The last job's steps may go on in the next rows. If the file breaks off there, the job is dropped.
        cut = rows.height if is_last or rows.is_empty() else _start_of_last_job(rows)
        if rows.height - cut > MAX_STEPS:
            raise reading.error(rows[LINE][cut], f"a job has over {MAX_STEPS:,} steps, which is the limit")
        whole, held = rows.head(cut), [rows.slice(cut)]
        if not is_last and (resized := _still_resizing(whole)):
            # sacct sorts by Submit, which a resize sets anew, so a job's next row may be far on.
            waits = _c("job_id").is_in(resized)
            whole, held = whole.filter(~waits), [whole.filter(waits), *held]
        if whole.height:
            yield whole


def _still_resizing(rows: pl.DataFrame) -> list[str]:
    is_resized = _c("State").str.contains(r"(?i)^\s*(resiz|rs\b)")
    if "State" not in rows.columns or not rows.select(is_resized.any()).item():
        return []
    jobs = with_lost_steps(rows).filter(_c(STEP).is_null()).unique("job_id", keep="last", maintain_order=True)
    return jobs.filter(is_resized)["job_id"].tail(MAX_OPEN_RESIZES).to_list()


def _gathered(frames: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Frames joined up to a size that parses quickly, each with whether it is the last."""
    parts: list[pl.DataFrame] = []
    size_bytes = rows = 0
    try:
        for frame in frames:
            if rows >= ROWS_AT_A_TIME or size_bytes >= _BYTES_AT_A_TIME:
                whole, parts, size_bytes, rows = pl.concat(parts), [], 0, 0
                yield whole, False
            parts.append(frame)
            size_bytes, rows = size_bytes + int(frame.estimated_size()), rows + frame.height
    except DamagedError:
        if parts:
            yield pl.concat(parts), False
        raise
    if parts:
        yield pl.concat(parts), True


def _start_of_last_job(rows: pl.DataFrame) -> int:
    others = (rows["job_id"] != rows["job_id"][-1]).arg_true()
    return others[-1] + 1 if len(others) else 0


def _runs(rows: pl.DataFrame, reading: Reading, sharing: NodeSharing) -> pl.DataFrame:
    is_job = _c(STEP).is_null()
    rows = with_lost_steps(rows).with_columns(
        (is_job.cum_sum().cast(pl.Int64) - 1).alias(JOB),
        follows_its_job=pl.when(is_job).then("job_id").forward_fill().eq_missing(_c("job_id")),
    )
    jobs = rows.filter(is_job).rechunk()
    steps = rows.drop(_NOT_READ_OF_STEPS, strict=False).filter(~is_job).rechunk()
    if not steps["follows_its_job"].all():
        steps = _find_jobs_of_strays(jobs, steps, reading)
    steps = steps.with_columns(_c(JOB).cast(pl.UInt32))
    return runs_of_jobs(Columns(jobs, reading), Columns(steps, reading), sharing)


def _find_jobs_of_strays(jobs: pl.DataFrame, steps: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """In a file that was sorted, a step goes to the last attempt that was submitted before it began."""
    time = next((_c(name) for name in ("Submit", "Start") if name in jobs.columns), pl.lit(None, pl.String))
    keys = [name for name in ("job_id", "Cluster") if name in jobs.columns]
    key_and_time = [*keys, time.fill_null("").alias("time")]
    attempts: dict[tuple[str, ...], list[tuple[str, int]]] = {}
    for *key, submitted, job in jobs.select(*key_and_time, JOB).sort("time").iter_rows():
        attempts.setdefault(tuple(key), []).append((submitted, job))
    found = []
    for *key, began, line in steps.select(*key_and_time, LINE).iter_rows():
        choices = attempts.get(tuple(key), [])
        first = choices[0][1] if choices else None
        found.append(next((job for submitted, job in reversed(choices) if submitted <= began), first))
        if not choices:
            reading.report(line, f"a step of job {key[0]}, whose own row is missing or far away")
    return steps.with_columns(pl.Series(JOB, found, pl.Int64)).drop_nulls(JOB)
