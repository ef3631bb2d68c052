"""Metrics that another process sends to the daemon, which answers each scrape."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True, slots=True)
class Metric:
    """With labels, `values` is keyed by a label's value, or by a tuple of them."""

    name: str  # Without the prefix jobfit_, and for a counter without _total.
    meaning: str
    values: float | Mapping[Any, float]
    labels: tuple[str, ...] = ()
    is_counter: bool = False


def merged(metrics: Iterable[Metric]) -> list[Metric]:
    """Several processes may publish one metric, each under labels of its own."""
    by_name: dict[str, Metric] = {}
    for metric in metrics:
        first = by_name.setdefault(metric.name, metric)
        if first is not metric and isinstance(first.values, Mapping) and isinstance(metric.values, Mapping):
            by_name[metric.name] = replace(first, values={**first.values, **metric.values})
    return list(by_name.values())
