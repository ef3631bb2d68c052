"""Figures as a report writes them, and the parts that the terminal and the page both show."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

UNKNOWN = "-"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Table:
    headings: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # The rest hold figures.
    marked_row: int | None = None


@dataclass(frozen=True, slots=True)
class Section:
    """All of it is plain text, which may be users' own."""

    key: str
    title: str
    lead: str
    table: Table | None = None
    details: list[str] = field(default_factory=list)  # On the page only.


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float | None, digits: int = 0) -> str:
    if share is None:
        return UNKNOWN
    if 0 < abs(share) * 100 < 0.5 / 10**digits:
        digits += 1  # So that a little does not read as none.
    return f"{share:z.{digits}%}"


def risk(share: float | None) -> str:
    return percent(share, 2)


def budget(share: float) -> str:
    return f"{share * 100:g}%"


def amount(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:z,.0f}" if abs(value) >= 10 or not value else f"{value:z.2g}"


def change(before: float | None, after: float | None) -> str:
    return f"{after / before - 1:+z.0%}".replace("+0%", "0%") if before and after is not None else UNKNOWN


def date(time: int, form: str = "%Y-%m-%d") -> str:
    """In UTC."""
    try:
        return (_EPOCH + timedelta(seconds=time)).strftime(form)
    except OverflowError:
        return UNKNOWN
