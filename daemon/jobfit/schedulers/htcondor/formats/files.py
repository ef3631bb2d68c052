"""HTCondor's history and epoch files, and what condor_history prints with -long, -json or -jsonl."""

import re
from collections.abc import Iterator

import polars as pl

from jobfit.core.records.run import Run
from jobfit.formats.json_stream import JobStream
from jobfit.formats.reading import Reading, quoted
from jobfit.formats.run_frame import frames_of, with_doubts
from jobfit.formats.source import Text
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd, Source
from jobfit.schedulers.htcondor.formats.jobs import describe_ad
from jobfit.schedulers.htcondor.formats.runs import runs_of

_TELLING = "(?:ClusterId|GlobalJobId|JobStatus)"
_IN_LONG = re.compile(rf"^[ \t]*{_TELLING}[ \t]+=[ \t]", re.MULTILINE | re.IGNORECASE)
_IN_JSON = re.compile(rf'\s*(?:\[\s*)?\{{.*?(?<!\\)"{_TELLING}"\s*:', re.DOTALL)
# It follows its ad. The epoch file also holds ads of transfers, and of each run's start.
_BANNER = re.compile(r"\*\*\*\s*(?:([A-Z_]+) (?!=))?")
_MAX_ATTRIBUTES = 100_000
_EPOCHS_REMEMBERED = 10_000

# The line at which it starts, the ad, and its kind if it is from an epoch file.
_Found = tuple[int, Ad, str | None]


def read(text: Text, reading: Reading) -> Iterator[pl.DataFrame] | None:
    if not (_IN_JSON.match(text.head) or _IN_LONG.search(text.head)):
        return None
    return map(with_doubts, frames_of(_runs(text, reading)))


def _runs(text: Text, reading: Reading) -> Iterator[Run]:
    epochs: dict[tuple[str, int | None, int | None], None] = {}
    found = _json_ads(text, reading) if _IN_JSON.match(text.head) else _long_ads(text, reading)
    for line, ad, kind in found:
        try:
            kind = kind or ad.text("EpochAdType") or ("EPOCH" if "epochwritedate" in ad.values else None)
            runs = runs_of(ad, is_epoch=bool(kind)) if kind in (None, "EPOCH") else []
        except BadAd as fault:
            reading.report(line, f"{describe_ad(ad)} is skipped: {fault}")
            continue
        reading.rows += 1
        if kind and runs:  # A run that ends in a hold is written twice.
            if (key := (runs[0].raw_job_id, runs[0].start_time, runs[0].attempt)) in epochs:
                continue
            epochs[key] = None
            if len(epochs) > _EPOCHS_REMEMBERED:
                del epochs[next(iter(epochs))]
        yield from runs


def _json_ads(text: Text, reading: Reading) -> Iterator[_Found]:
    for line, value in JobStream(text, reading).objects():
        if isinstance(value, dict):
            yield line, Ad.from_json(value), None
        else:
            reading.report(line, f"{quoted(str(value))} is not a job's ad")


def _long_ads(text: Text, reading: Reading) -> Iterator[_Found]:
    values: dict[str, Source] = {}
    first = 0
    has_banners = "\n***" in text.head
    for number, line in enumerate(text.lines(), start=1):
        name, equals, source = line.partition(" = ")
        if equals and (name := name.strip()).isidentifier():
            first = first if values else number
            values[name.lower()] = Source(source.strip())
            if len(values) > _MAX_ATTRIBUTES:
                raise reading.error(first, f"an ad has over {_MAX_ATTRIBUTES:,} attributes")
            continue
        line = line.strip()
        if (banner := _BANNER.match(line)) or not line:
            if values:
                yield first, Ad(dict(values)), banner[1] if banner else None
            values = {}
        elif line.startswith(("--", "#")):  # The tools' own headings.
            reading.skip(number)
        else:
            reading.report(number, f"{quoted(line)} is not an attribute")
    if values and has_banners:
        reading.report(first, f"{describe_ad(Ad(dict(values)))} is skipped: the file ends within it")
    elif values:
        yield first, Ad(dict(values)), None
