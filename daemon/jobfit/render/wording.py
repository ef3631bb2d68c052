"""Figures as reports write them."""

from datetime import UTC, datetime, timedelta

from jobfit.core.records.request import Memory, MemoryKind
from jobfit.units import show_bytes

UNKNOWN = "-"
JOULES_PER_WH = 3600
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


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


def money(value: float | None, currency: str) -> str:
    return UNKNOWN if value is None else f"{value:z,.{0 if abs(value) >= 100 else 2}f} {currency}"


def change(before: float | None, after: float | None) -> str:
    return f"{after / before - 1:+z.0%}".replace("+0%", "0%") if before and after is not None else UNKNOWN


def date(time: int, form: str = "%Y-%m-%d") -> str:
    """In UTC."""
    try:
        return (_EPOCH + timedelta(seconds=time)).strftime(form)
    except OverflowError:
        return UNKNOWN


def show_time(time: float) -> str:
    """In the zone of this host."""
    return datetime.fromtimestamp(time).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def show_profile(profile: str | None, confidence: float | None) -> str:
    return f"{profile}, {confidence:.0%} likely" if profile and confidence else profile or "unknown"


def show_energy(joules: float) -> str:
    for watt_hours, unit in ((1e6, "MWh"), (1e3, "kWh"), (1, "Wh")):
        if (count := joules / JOULES_PER_WH / watt_hours) >= 1:
            return f"{count:,.1f} {unit}"
    return f"{joules:,.0f} J"


def show_memory(memory: Memory) -> str:
    return show_bytes(memory.unit_bytes) + (" per CPU" if memory.kind is MemoryKind.PER_CPU else "")
