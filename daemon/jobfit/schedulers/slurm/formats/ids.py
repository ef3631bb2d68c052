"""Each row's job and step, from its id or, in a dump that has none, from its content."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import polars as pl

from jobfit.formats.columns import LINE, TEXT, Columns
from jobfit.formats.reading import Reading
from jobfit.formats.spreadsheet import AS_TEXT, TOTAL, is_rounded, whole_number
from jobfit.schedulers.slurm.formats.sacct_columns import (
    LASTING_STEPS,
    ONLY_JOBS_HAVE,
    ONLY_STEPS_HAVE,
    TIMES,
)
from jobfit.schedulers.slurm.formats.steps import STEP

# 60, 60_1, 60_[2-9%4] (which sacct cuts at 64 characters) and 70+1; then perhaps a step.
_JOB_ID = r"[0-9]{1,12}(?:_[0-9]{1,10}|_\[[0-9,:%-]+(?:\.\.\.)?[0-9%]{0,9}[\]+]?|\+[0-9]{1,4})?"
_ID = re.compile(rf"{_JOB_ID}(?:\.(?:[0-9+.]{{1,30}}|[A-Za-z][0-9A-Za-z+.]{{0,29}}))?")
_USUAL_ID = pl.when(TEXT.str.contains(f"^{_ID.pattern}$")).then(TEXT)
# Job 1001 as a spreadsheet may write it. Both look like steps.
_GROUPED_ID = r"^[1-9][0-9]{0,2}(\.[0-9]{3})+$"
_DECIMAL_ID = r"^[0-9]+\.0+$"
_IS_BLANK = pl.all_horizontal(pl.exclude(LINE).str.strip_chars().fill_null("") == "")
_HAS_LABEL = pl.any_horizontal(pl.exclude(LINE).str.contains(TOTAL).fill_null(False))
_DIGESTS_REMEMBERED = 500_000


class MadeUpIds:
    """Ids for rows that have none: a digest of the row, and its place among rows just like it."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._seen_before: Counter[str] = Counter()
        self._last_id = "row"

    def add_to(self, frame: pl.DataFrame) -> pl.DataFrame:
        is_step = _can_tell_jobs(frame) & ~_has_any(frame, ONLY_JOBS_HAVE)
        step_name = pl.col("JobName") if "JobName" in frame.columns else pl.lit(None, pl.String)
        step = pl.when(step_name.is_in(LASTING_STEPS)).then(step_name).otherwise(pl.lit("0"))
        frame = frame.with_columns(pl.when(is_step).then(step).alias(STEP))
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


def with_ids(
    frame: pl.DataFrame, reading: Reading, made_up: MadeUpIds, earlier: Sequence[pl.DataFrame]
) -> pl.DataFrame:
    """Adds job_id, raw_job_id and STEP, and drops rows that have no sound id. `earlier` rows have them."""
    columns = Columns(frame, reading)
    named = [name for name in ("JobID", "JobIDRaw") if name in columns]
    if not named:
        return made_up.add_to(frame.filter(~_IS_BLANK & ~_is_total(frame)))
    ids = [
        _whole_job_ids(columns.parsed(name, _parse_id, pl.String, _USUAL_ID), frame, earlier)
        for name in named
    ]
    shown, raw = ids[0].fill_null(ids[-1]), ids[-1].fill_null(ids[0])
    parts = shown.str.splitn(".", 2).struct.unnest()
    if shown.has_nulls():
        was_reported = columns.unreadable("JobID") | columns.unreadable("JobIDRaw")
        for line in frame.filter(shown.is_null() & ~was_reported).filter(~_IS_BLANK & ~_HAS_LABEL)[LINE]:
            reading.report(line, "the row has no job id")
    frame = frame.with_columns(job_id=parts.to_series(0), raw_job_id=raw, **{STEP: parts.to_series(1)})
    return frame.filter(shown.is_not_null()) if shown.has_nulls() else frame


def with_lost_steps(rows: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet takes step 1001.0 for a number, and saves it as its job's id."""
    has_job_id = pl.col(STEP).is_null()
    if not rows.filter(has_job_id)["job_id"].is_duplicated().any():
        return rows
    is_job = _has_any(rows, ONLY_JOBS_HAVE) if _can_tell_jobs(rows) else ~_has_any(rows, ONLY_STEPS_HAVE)
    is_step = has_job_id & ~is_job & (has_job_id & is_job).any().over("job_id")
    return rows.with_columns(pl.when(is_step).then(pl.lit("0")).otherwise(STEP).alias(STEP))


def _parse_id(text: str) -> str | None:
    text = text.strip()
    if not text or re.match(TOTAL, text):
        return None
    if is_rounded(text):
        raise ValueError(f"has lost its last digits to scientific notation; {AS_TEXT}")
    if not _ID.fullmatch(text):
        text = whole_number(text)
    if not _ID.fullmatch(text):
        raise ValueError("is not a job id")
    return text


def _whole_job_ids(ids: pl.Series, frame: pl.DataFrame, earlier: Sequence[pl.DataFrame]) -> pl.Series:
    """1.001 or 1001.0 is job 1001, where its row is plainly a job's."""
    is_job = frame.with_columns(is_job=_has_any(frame, ONLY_JOBS_HAVE))["is_job"]
    of_jobs = ids.filter(is_job)
    odd = of_jobs.filter(of_jobs.str.contains(f"{_GROUPED_ID}|{_DECIMAL_ID}")).unique()
    # Some converted dumps name the user in the rows of steps too.
    if odd.is_empty() or of_jobs.str.contains(r"\.[a-z]").any():
        return ids
    steps_are_bare = ids.str.contains(r"\.[a-z]").any()
    jobs = set() if steps_are_bare else {*of_jobs, *chain.from_iterable(rows["job_id"] for rows in earlier)}
    return ids.replace(
        {
            text: text.replace(".", "") if re.match(_GROUPED_ID, text) else text.partition(".")[0]
            for text in odd
            if text.partition(".")[0] not in jobs
        }
    )


def _can_tell_jobs(frame: pl.DataFrame) -> bool:
    return any(name in frame.columns for name in ONLY_JOBS_HAVE)


def _has_any(frame: pl.DataFrame, names: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(False, *(pl.col(name).is_not_null() for name in names if name in frame.columns))


def _is_total(frame: pl.DataFrame) -> pl.Expr:
    """A job may be named "total" too, but it has a state or a time."""
    facts = [pl.col(name) for name in ("State", *TIMES) if name in frame.columns]
    has_facts = pl.any_horizontal(False, *(~fact.str.contains(TOTAL).fill_null(True) for fact in facts))
    return ~has_facts & (_HAS_LABEL | (len(facts) > 1))
