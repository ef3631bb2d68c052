"""Sizes, durations and users' text, written for people."""

from collections.abc import Sequence

KIB = 1024
MIB = 1024**2
GIB = 1024**3
TIB = 1024**4

MINUTE = 60
HOUR = 3600
DAY = 86400


def show_bytes(size_bytes: float) -> str:
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB")):
        if abs(size_bytes) >= unit:
            return f"{size_bytes / unit:.1f}".removesuffix(".0") + f" {name}"
    return f"{size_bytes / KIB:.0f} KiB"


def show_seconds(seconds: float) -> str:
    for unit, name, from_count in ((DAY, "d", 2), (HOUR, "h", 1)):
        if seconds >= unit * from_count:
            return f"{seconds / unit:.1f}".removesuffix(".0") + f" {name}"
    return f"{seconds / MINUTE:.0f} min" if seconds >= MINUTE else f"{seconds:.0f} s"


def printable(text: str) -> str:
    """Escape control characters, so that a job name cannot steer a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def listed(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
