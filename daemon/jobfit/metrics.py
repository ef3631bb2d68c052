"""Metrics that another process sends to the daemon, which answers each scrape."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Metric:
    """With labels, `values` is keyed by a label's value, or by a tuple of them."""

    name: str  # Without the prefix jobfit_, and for a counter without _total.
    meaning: str
    values: float | Mapping[Any, float]
    labels: tuple[str, ...] = ()
    is_counter: bool = False
