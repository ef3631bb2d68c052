"""Times as seconds since 1970, from text that may name no zone."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from itertools import chain, product
from zoneinfo import ZoneInfo

import polars as pl

from jobfit.formats.columns import TEXT, Columns
from jobfit.formats.local_time import QUARTER_SECONDS, zone_named
from jobfit.formats.spreadsheet import AS_TEXT, is_day_first, is_rounded, plain_time
from jobfit.formats.values import has_no_value
from jobfit.units import DAY

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 (a wall clock's, on purpose)
# Added to a wall clock's reading, so that one column of integers can hold both kinds of time.
_NO_ZONE = 2**40
_COST_OF_DISORDER_SECONDS = 10**9  # Worse than any misfit.
_ISO_TIME = r"^(19[89]|2[0-9]{2})[0-9]-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]$"
_USUAL_TIME = pl.when(TEXT.str.contains(_ISO_TIME)).then(
    TEXT.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="ms", strict=False, cache=False).dt.epoch("s")
    + _NO_ZONE
)
_USUAL_EPOCH = pl.when(TEXT.str.contains(r"^[1-9][0-9]{8,9}$")).then(TEXT.cast(pl.Int64, strict=False))
_TIME_COLUMNS = ("Submit", "Eligible", "Start", "End")
_PLAIN_NUMBER = re.compile(r"[0-9]{1,16}(\.[0-9]*)?(E\+?[0-9]{1,2})?", re.IGNORECASE)
_HAS_NO_SECONDS = re.compile(r"[0-9-]{10}(T[0-9]{2}:[0-9]{2})?")
_SPREADSHEET_DAYS = range(30_000, 100_000)  # It counts them from 1900.
_SPREADSHEET_DAYS_TO_1970 = 25_569


def _time_parser(columns: Columns, name: str) -> Callable[[str], int | None]:
    reading = columns.reading
    plain = columns.number_reader(name, are_whole=False)

    @cache
    def find_day_first() -> bool | None:
        if reading.notation.is_day_first is None:
            texts = chain.from_iterable(map(columns.distinct, _TIME_COLUMNS))
            reading.notation.is_day_first = is_day_first(texts)
        return reading.notation.is_day_first

    def parse(text: str) -> int | None:
        if has_no_value(text) or text.strip() == "0":
            return None
        if is_rounded(text):
            raise ValueError(f"has lost its last digits to scientific notation; {AS_TEXT}")
        if ":" not in text and _PLAIN_NUMBER.fullmatch(number := plain(text)):
            return _time_of_number(float(number))
        text = plain_time(text, find_day_first)
        if _HAS_NO_SECONDS.fullmatch(text):
            reading.note(f"its times have lost their seconds, or more; {AS_TEXT}")
        return _time_of_iso(text)

    return parse


def _time_of_number(number: float) -> int | None:
    """Seconds or milliseconds since 1970, or a spreadsheet's count of days."""
    if int(number) in _SPREADSHEET_DAYS:
        return round((number - _SPREADSHEET_DAYS_TO_1970) * DAY) + _NO_ZONE
    seconds = number / 1000 if number >= 10**11 else number
    if number and not 10**8 <= seconds < 10**10:
        raise ValueError("is not a time in seconds since 1970")
    return int(seconds) or None


def _time_of_iso(text: str) -> int | None:
    try:
        time = datetime.fromisoformat(text.replace(" UTC", "Z"))
    except ValueError:
        raise ValueError(f"is not a time such as 2025-03-01T10:00:00; {AS_TEXT}") from None
    if not 1969 <= time.year < 3000:
        raise ValueError("is outside the years 1970 to 2999")
    seconds = int(time.replace(tzinfo=time.tzinfo or UTC).timestamp())
    # Some tools print "never" as the first second of 1970, in their own zone.
    return None if seconds < DAY else seconds + (0 if time.tzinfo else _NO_ZONE)


@lru_cache(maxsize=65536)
def _offsets_seconds(quarter: int, zone: ZoneInfo | None) -> tuple[int, int]:
    """What to add to a reading in this quarter of an hour, for its earlier and its later meaning."""
    wall = _EPOCH + timedelta(seconds=quarter * QUARTER_SECONDS)
    first, second = (int(wall.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
    return first - quarter * QUARTER_SECONDS, max(first, second) - quarter * QUARTER_SECONDS


def read_time(columns: Columns, name: str) -> tuple[pl.Series, pl.Series]:
    """The earlier and the later meaning of each time. They differ in the hour that autumn repeats."""
    if name not in columns:
        return columns.unknown(pl.Int64), columns.unknown(pl.Int64)
    first_text = columns.text(name).drop_nulls().first()
    shortcut = _USUAL_EPOCH if str(first_text).isdigit() else _USUAL_TIME
    times = columns.parsed(name, _time_parser(columns, name), pl.Int64, shortcut)
    walls = (times - _NO_ZONE).zip_with(times >= _NO_ZONE // 2, columns.unknown(pl.Int64))
    quarters = walls // QUARTER_SECONDS
    distinct = quarters.drop_nulls().unique()
    if distinct.is_empty():
        return times, times
    zone = zone_named(columns.reading.time_zone)
    offsets = [_offsets_seconds(quarter, zone) for quarter in distinct.to_list()]
    if len(every_offset := set(chain(*offsets))) == 1:
        times = (walls + every_offset.pop()).fill_null(times)
        return times, times
    earlier, later = (
        (walls + quarters.replace_strict(distinct, pl.Series(side), default=None)).fill_null(times)
        for side in zip(*offsets, strict=True)
    )
    return earlier, later


def read_span(columns: Columns, submit: pl.Series, elapsed_seconds: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Start and End. In a repeated hour, the meanings that keep the order and best fit Elapsed."""
    starts, ends = read_time(columns, "Start"), read_time(columns, "End")
    if starts[0].equals(starts[1]) and ends[0].equals(ends[1]):
        return starts[0], ends[0]
    choices = []
    for start, end in product(starts, ends):
        disorder = (start < submit).fill_null(False).cast(pl.Int64) + (end < start).fill_null(False)
        misfit = disorder * _COST_OF_DISORDER_SECONDS + (end - start - elapsed_seconds).abs().fill_null(0)
        choices.append(pl.DataFrame({"start": start, "end": end, "misfit": misfit}).to_struct())
    best = choices[0]
    for choice in choices[1:]:
        best = choice.zip_with(choice.struct["misfit"] < best.struct["misfit"], best)
    return best.struct["start"], best.struct["end"]
