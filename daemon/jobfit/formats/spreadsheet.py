"""Cells as a spreadsheet writes them, put back into plain notation. What could mean two things is refused."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal

# The label of a row that sums up the others. Polars reads this pattern too.
TOTAL = (
    r"(?i)^\s*((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|summa|gesamt|average|mean|合计|合計):?\s*$"
)
AS_TEXT = "if a spreadsheet has saved the file, use the original, or load its columns as text"

_NUMBER = re.compile(r"([0-9][0-9.,' ’]{0,40}(?<=[0-9]))(.{0,20})", re.DOTALL)  # noqa: RUF001
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,' ’])(?:[0-9]{2,3}\1)*[0-9]{3}(?:(?!\1)[.,]([0-9]+))?")  # noqa: RUF001
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_EXPONENT = re.compile(r"([0-9](?:[.,][0-9]+)?)E\+?([0-9]{1,2})", re.IGNORECASE)
_OTHER_MARK = {".": ",", ",": "."}

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[A-Z]*\.?"
_YEAR = r"(?P<year>[0-9]{4}|[0-9]{2})"
_CLOCK = re.compile(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})([.,][0-9]+)?)? ?([AP]M)?")
_TIME_OF_DAY = r"(?:[ ,T]{1,3}(?P<clock>.+))?"
_DAY_AND_MONTH = re.compile(
    rf"(?P<first>[0-9]{{1,2}})(?:/|-(?=[0-9]+-[0-9]{{4}}))(?P<second>[0-9]{{1,2}})[/-]{_YEAR}{_TIME_OF_DAY}"
)
_PLAIN_DATES = [
    re.compile(date + _TIME_OF_DAY)
    for date in (
        r"(?P<year>[0-9]{4})[-/.年](?P<month>[0-9]{1,2})[-/.月](?P<day>[0-9]{1,2})日?",
        rf"(?P<day>[0-9]{{1,2}})\.(?P<month>[0-9]{{1,2}})\.{_YEAR}",
        rf"(?P<day>[0-9]{{1,2}})[ -]{_MONTH}[ -]{_YEAR}",
        rf"{_MONTH} (?P<day>[0-9]{{1,2}}),? {_YEAR}",
    )
]


def _normal(text: str) -> str:
    """Without no-break spaces and full-width digits."""
    return unicodedata.normalize("NFKC", text).strip()


def decimal_mark(texts: Iterable[str], *, are_whole: bool) -> str | None:
    """What a column's own values show of it. Alone, 3.600 could be 3.6 or 3600."""
    proofs: Counter[str] = Counter()
    hints: Counter[str] = Counter()
    numbers = [match[1] for match in map(_NUMBER.fullmatch, map(_normal, texts)) if match and not match[2]]
    has_integers = any(map(str.isdigit, numbers))
    for number in numbers:
        marks = [mark for mark in number if mark in _OTHER_MARK]
        if _AMBIGUOUS.fullmatch(number):
            hints[_OTHER_MARK[marks[0]]] += are_whole and (has_integers or not number.endswith("000"))
        elif marks:
            proofs[_OTHER_MARK[marks[-1]] if marks.count(marks[-1]) > 1 else marks[-1]] += 1
    return next((mark for mark, _ in (proofs or +hints).most_common(1)), None)


def plain_number(
    text: str, find_mark: Callable[[], str | None] = lambda: None, *, is_whole: bool = False
) -> str:
    """1,234.5K as 1234.5K. `find_mark` gives the decimal mark, and is asked only where that matters."""
    if not (match := _NUMBER.fullmatch(_normal(text))):
        return text
    number, rest = match.groups()
    if _AMBIGUOUS.fullmatch(number):
        mark = number[-4]
        if (rest and mark == ".") or _EXPONENT.fullmatch(number + rest):
            return number.replace(",", ".") + rest
        decimal = find_mark()
        if decimal is None and mark == "." and is_whole:
            raise ValueError(f"may have a thousands separator or three decimals; {AS_TEXT}")
        return number.replace(mark, "." if mark == (decimal or ".") else "") + rest
    if grouped := _GROUPED.fullmatch(number):
        number = number.replace(grouped[1], "")
    return number.replace(",", ".") + rest


def whole_number(text: str) -> str:
    """For an id or a count that has no fraction, so that 16.000 can only be 16000."""
    number = plain_number(text, lambda: "," if "." in text else ".")
    is_exact = _EXPONENT.fullmatch(number) and not is_rounded(number)
    return f"{Decimal(number).normalize():f}" if is_exact else re.sub(r"\.0+$", "", number)


def is_rounded(text: str) -> bool:
    """1.74E+09 has lost its last digits, and 1.001E+03 has not."""
    match = _EXPONENT.fullmatch(text.strip())
    return match is not None and sum(map(str.isdigit, match[1])) <= int(match[2])


def plain_clock(text: str) -> str:
    """1:30:00 PM as 13:30:00, and `2 days, 1:00:00` as 2-1:00:00."""
    text = re.sub(r"^([0-9]+) days?,? ", r"\1-", _normal(text)).replace(",", ".")
    match = _CLOCK.fullmatch(text.upper())
    if not match or not match[5]:
        return text
    hour = int(match[1]) % 12 + 12 * (match[5] == "PM")
    return f"{hour}:{match[2]}:{match[3] or '00'}{match[4] or ''}"


def is_day_first(texts: Iterable[str]) -> bool | None:
    """Only a day past the 12th tells 01/02/2025 from 02/01/2025. 25/03/01 may start with its year."""
    dates = [match for text in texts if (match := _DAY_AND_MONTH.fullmatch(_normal(text).upper()))]
    day_first = any(int(date["first"]) > 12 and len(date["year"]) == 4 for date in dates)
    month_first = any(int(date["second"]) > 12 for date in dates)
    return None if day_first == month_first else day_first


def plain_time(text: str, find_day_first: Callable[[], bool | None]) -> str:
    """A date and time in ISO 8601. Text that is no date of a spreadsheet's is left as it is."""
    text = _normal(text).upper()
    if match := _DAY_AND_MONTH.fullmatch(text):
        day_first = True if int(match["first"]) == int(match["second"]) else find_day_first()
        if day_first is None:
            raise ValueError(f"may have its day or its month first; {AS_TEXT}")
        day, month = match.group("first", "second") if day_first else match.group("second", "first")
    elif match := next(filter(None, (date.fullmatch(text) for date in _PLAIN_DATES)), None):
        day, month = match.group("day", "month")
    else:
        return text
    year = int(match["year"]) + (2000 if len(match["year"]) == 2 else 0)
    date = f"{year:04}-{_MONTHS.index(month) + 1 if month in _MONTHS else int(month):02}-{int(day):02}"
    if not match["clock"]:
        return date
    hour, _, rest = plain_clock(match["clock"]).partition(":")
    return f"{date}T{hour:0>2}:{rest}"
