"""Each row's job and step, from its id or, in a dump that has none, from its content."""

import hashlib
import re
from collections import Counter

import polars as pl

from jobfit.formats.columns import LINE, TEXT, Columns
from jobfit.formats.reading import Reading
from jobfit.schedulers.slurm.formats.sacct_columns import LASTING_STEPS
from jobfit.schedulers.slurm.formats.steps import STEP

# 60, 60_1, 60_[2-9%4] (which sacct cuts at 64 characters) and 70+1; then perhaps a step.
_JOB_ID = r"[0-9]{1,12}(?:_[0-9]{1,10}|_\[[0-9,:%-]+(?:\.\.\.)?[0-9%]{0,9}[\]+]?|\+[0-9]{1,4})?"
_ID = re.compile(rf"{_JOB_ID}(?:\.[0-9A-Za-z+.]{{1,30}})?")
_USUAL_ID = pl.when(TEXT.str.contains(f"^{_ID.pattern}$")).then(TEXT)
ONLY_JOBS_HAVE = ("User", "UID", "Partition", "Timelimit", "TimelimitRaw", "QOS")
_DIGESTS_REMEMBERED = 500_000


class MadeUpIds:
    """Ids for rows that have none: a digest of the row, and its place among rows just like it."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._seen_before: Counter[str] = Counter()
        self._last_id = "row"

    def add_to(self, frame: pl.DataFrame) -> pl.DataFrame:
        telling = [pl.col(name).is_null() for name in ONLY_JOBS_HAVE if name in frame.columns]
        step_name = pl.col("JobName") if "JobName" in frame.columns else pl.lit(None, pl.String)
        step = pl.when(step_name.is_in(LASTING_STEPS)).then(step_name).otherwise(pl.lit("0"))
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


def _parse_id(text: str) -> str | None:
    if text.strip() and not _ID.fullmatch(text.strip()):
        raise ValueError("is not a job id")
    return text.strip() or None


def with_ids(frame: pl.DataFrame, reading: Reading, made_up: MadeUpIds) -> pl.DataFrame:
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
