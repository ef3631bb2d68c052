"""A stream of sacct's rows as a stream of runs: which rows are jobs, and whose each step is."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import polars as pl

from jobfit.errors import JobfitError
from jobfit.formats.reading import MAX_STEPS, Reading
from jobfit.formats.slurm.sacct_columns import FREE_TEXT, LINE
from jobfit.formats.slurm.to_runs.column_values import TEXT, Columns
from jobfit.formats.slurm.to_runs.jobs import runs_of_jobs
from jobfit.formats.slurm.to_runs.node_sharing import NodeSharing
from jobfit.formats.slurm.to_runs.steps import JOB, STEP
from jobfit.units import MIB

_c = pl.col
# 60, 60_1, 60_[2-9%4] (which sacct cuts at 64 characters) and 70+1; then perhaps a step.
_JOB_ID = r"[0-9]{1,12}(?:_[0-9]{1,10}|_\[[0-9,:%-]+(?:\.\.\.)?[0-9%]{0,9}[\]+]?|\+[0-9]{1,4})?"
_ID = re.compile(rf"{_JOB_ID}(?:\.[0-9A-Za-z+.]{{1,30}})?")
_USUAL_ID = pl.when(TEXT.str.contains(f"^{_ID.pattern}$")).then(TEXT)
_ONLY_JOBS_HAVE = ("User", "UID", "Partition", "Timelimit", "TimelimitRaw", "QOS")
_NOT_READ_OF_STEPS = (
    *_ONLY_JOBS_HAVE,
    *FREE_TEXT,
    "JobID",
    "JobIDRaw",
    "Account",
    "AllocTRES",
    "ReqTRES",
    "ReqMem",
    "NodeList",
    "ExitCode",
)
_DIGESTS_REMEMBERED = 500_000
ROWS_AT_A_TIME = 40_000
_BYTES_AT_A_TIME = 32 * MIB


def run_frames(
    frames: Iterable[pl.DataFrame], reading: Reading, sharing: NodeSharing | None = None
) -> Iterator[pl.DataFrame]:
    sharing = sharing or NodeSharing()
    made_up = _MadeUpIds()
    held: list[pl.DataFrame] = []
    for frame, is_last in _gathered(frames):
        rows = pl.concat([*held, _with_ids(frame, reading, made_up)])
        # The last job's steps may go on in the next rows. If the file breaks off there, the job is dropped.
        cut = rows.height if is_last or rows.is_empty() else _start_of_last_job(rows)
        held = [rows.slice(cut)]
        if rows.height - cut > MAX_STEPS:
            raise reading.error(rows[LINE][cut], f"a job has over {MAX_STEPS:,} steps, which is the limit")
        if cut:
            yield _runs(rows.head(cut), reading, sharing)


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
    except JobfitError:
        if parts:
            yield pl.concat(parts), False
        raise
    if parts:
        yield pl.concat(parts), True


def _start_of_last_job(rows: pl.DataFrame) -> int:
    others = (rows["job_id"] != rows["job_id"][-1]).arg_true()
    return others[-1] + 1 if len(others) else 0


def _parse_id(text: str) -> str | None:
    if text.strip() and not _ID.fullmatch(text.strip()):
        raise ValueError("is not a job id")
    return text.strip() or None


def _with_ids(frame: pl.DataFrame, reading: Reading, made_up: "_MadeUpIds") -> pl.DataFrame:
    """Adds job_id, raw_job_id and STEP, and drops rows that have no sound id."""
    columns = Columns(frame, reading)
    named = [name for name in ("JobID", "JobIDRaw") if name in columns]
    if not named:
        return made_up.add_to(frame.filter(~_is_blank(frame)))
    ids = [columns.parsed(name, _parse_id, pl.String, _USUAL_ID) for name in named]
    shown, raw = ids[0].fill_null(ids[-1]), ids[-1].fill_null(ids[0])
    parts = shown.str.splitn(".", 2).struct.unnest()
    frame = frame.with_columns(job_id=parts.to_series(0), raw_job_id=raw, **{STEP: parts.to_series(1)})
    if not shown.has_nulls():
        return frame
    was_reported = columns.unreadable("JobID") | columns.unreadable("JobIDRaw")
    for line in frame.filter(shown.is_null() & ~was_reported & ~_is_blank(frame))[LINE]:
        reading.report(line, "the row has no job id")
    return frame.filter(shown.is_not_null())


def _is_blank(frame: pl.DataFrame) -> pl.Series:
    return frame.select(pl.all_horizontal(pl.exclude(LINE).str.strip_chars().fill_null("") == "")).to_series()


class _MadeUpIds:
    """Ids for rows that have none: a digest of the row, and its place among rows just like it."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._seen_before: Counter[str] = Counter()
        self._last_id = "row"

    def add_to(self, frame: pl.DataFrame) -> pl.DataFrame:
        telling = [_c(name).is_null() for name in _ONLY_JOBS_HAVE if name in frame.columns]
        step_name = _c("JobName") if "JobName" in frame.columns else pl.lit(None, pl.String)
        step = (
            pl.when(step_name.is_in(["batch", "extern", "interactive"]))
            .then(step_name)
            .otherwise(pl.lit("0"))
        )
        frame = frame.with_columns(
            pl.when(pl.all_horizontal(telling) if telling else False).then(step).alias(STEP)
        )
        ids = []
        for *values, step_id in frame.drop(LINE).iter_rows():
            if step_id is None:
                self._last_id = self._next_id(values)
            ids.append(self._last_id)
        return frame.with_columns(
            job_id=pl.Series(ids, dtype=pl.String), raw_job_id=pl.Series(ids, dtype=pl.String)
        )

    def _next_id(self, values: list[str | None]) -> str:
        # Sorted, so that the order of the columns does not matter.
        content = "\0".join(sorted(value.strip() for value in values if value))
        digest = hashlib.blake2b(content.encode(), digest_size=8).hexdigest()
        if len(self._seen) >= _DIGESTS_REMEMBERED:
            self._seen_before, self._seen = self._seen, Counter()
        self._seen[digest] = count = (self._seen[digest] or self._seen_before[digest]) + 1
        return f"row-{digest}-{count}"


def _runs(rows: pl.DataFrame, reading: Reading, sharing: NodeSharing) -> pl.DataFrame:
    is_job = _c(STEP).is_null()
    rows = rows.with_columns(
        (is_job.cum_sum().cast(pl.Int64) - 1).alias(JOB),
        follows_its_job=pl.when(is_job).then("job_id").forward_fill().eq_missing(_c("job_id")),
    )
    jobs = rows.filter(is_job).rechunk()
    steps = (
        rows.select(name for name in rows.columns if name not in _NOT_READ_OF_STEPS).filter(~is_job).rechunk()
    )
    if not steps["follows_its_job"].all():
        steps = _find_jobs_of_strays(jobs, steps, reading)
    steps = steps.with_columns(_c(JOB).cast(pl.UInt32))
    return runs_of_jobs(Columns(jobs, reading), Columns(steps, reading), sharing)


def _find_jobs_of_strays(jobs: pl.DataFrame, steps: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """In a file that was sorted, a step goes to the last attempt that was submitted before it began."""
    time = next((_c(name) for name in ("Submit", "Start") if name in jobs.columns), pl.lit(None, pl.String))
    keys = [name for name in ("job_id", "Cluster") if name in jobs.columns]
    attempts: dict[tuple[str, ...], list[tuple[str, int]]] = {}
    for *key, began, job in (
        jobs.select(*keys, time.fill_null("").alias("time"), JOB).sort("time").iter_rows()
    ):
        attempts.setdefault(tuple(key), []).append((began, job))
    found = []
    for *key, began, line in steps.select(*keys, time.fill_null("").alias("time"), LINE).iter_rows():
        choices = attempts.get(tuple(key), [])
        first = choices[0][1] if choices else None
        found.append(next((job for submitted, job in reversed(choices) if submitted <= began), first))
        if not choices:
            reading.report(line, f"a step of job {key[0]}, whose own row is missing or far away")
    return steps.with_columns(pl.Series(JOB, found, pl.Int64)).drop_nulls(JOB)
