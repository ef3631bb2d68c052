"""The traits by which jobs are grouped and groups are named, and which of them a history supports."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from jobfit.core.profile.expressions import Columns, parse_expression
from jobfit.core.profile.job_metrics import METRICS
from jobfit.core.profile.match import coordinates
from jobfit.core.records.profile import Axis
from jobfit.errors import JobfitError
from jobfit.units import DAY, GIB, HOUR, KIB, MIB, MINUTE, show_bytes, show_seconds

_MIN_SCALE = 0.2  # So that a metric that hardly varies is not blown up to part jobs that are alike.
_WATT_HOUR_JOULES = 3600
# A metric that fewer jobs have would group jobs by whether they were measured.
MIN_KNOWN_SHARE = 0.3
_ABSENT = "the history lacks it"


@dataclass(frozen=True, slots=True)
class Trait:
    title: str
    axis: Axis
    show: Callable[[float], str]
    # A word for each band of values. The bands are fixed, so a word means the same on every cluster.
    words: tuple[str, ...]
    bounds: tuple[float, ...]
    stands_in_for: str | None = None  # It is used only where the trait of this title cannot be.
    min_known_share: float = MIN_KNOWN_SHARE

    def word(self, value: float) -> str:
        return self.words[bisect_right(self.bounds, value)]


def _logged(expression: str, low: float) -> Axis:
    return Axis(expression=expression, low=low, is_log=True)


def _share(expression: str) -> Axis:
    return Axis(expression=expression, low=0, high=1)


def _rate(bytes_per_second: float) -> str:
    return f"{show_bytes(bytes_per_second)}/s"


def _watt_hours(joules: float) -> str:
    watt_hours = joules / _WATT_HOUR_JOULES
    return f"{watt_hours:.1f} Wh" if watt_hours < 10 else f"{watt_hours:,.0f} Wh"


_MEMORY_WORDS = ("lowmem", "midmem", "highmem", "hugemem"), (512 * MIB, 8 * GIB, 128 * GIB)


TRAITS = (
    Trait(
        "elapsed time",
        _logged("elapsed", 1),
        show_seconds,
        ("brief", "short", "long", "multiday"),
        (2 * MINUTE, HOUR, DAY),
    ),
    Trait("CPUs", _logged("cpus", 1), "{:,.0f}".format, ("serial", "narrow", "parallel", "wide"), (2, 8, 64)),
    Trait(
        "CPU efficiency", _share("cpu_efficiency"), "{:.0%}".format, ("idle", "underused", "busy"), (0.1, 0.6)
    ),
    Trait(
        "CPU time",
        _logged("cpu_time", 1),
        show_seconds,
        ("light", "heavy"),
        (HOUR,),
        stands_in_for="CPU efficiency",
    ),
    Trait("peak memory", _logged("peak_memory", MIB), show_bytes, *_MEMORY_WORDS),
    Trait(
        "mean memory", _logged("mean_memory", MIB), show_bytes, *_MEMORY_WORDS, stands_in_for="peak memory"
    ),
    Trait("read rate", _logged("disk_read / elapsed", KIB), _rate, ("lowread", "reading"), (5 * MIB,)),
    Trait("write rate", _logged("disk_write / elapsed", KIB), _rate, ("lowwrite", "writing"), (5 * MIB,)),
    Trait(
        "power per CPU", _logged("power / cpus", 0.1), "{:,.0f} W".format, ("lowpower", "highpower"), (15,)
    ),
    Trait(
        "energy",
        _logged("energy", 1),
        _watt_hours,
        ("lowenergy", "midenergy", "highenergy"),
        (_WATT_HOUR_JOULES, 100 * _WATT_HOUR_JOULES),
        stands_in_for="power per CPU",
    ),
    Trait("GPUs", _share("gpus"), "{:,.0f}".format, ("nogpu", "gpu"), (1,)),
    # Only jobs with a GPU have it.
    Trait(
        "GPU use", _share("gpu_use"), "{:.0%}".format, ("gpuidle", "gpubusy"), (0.2,), min_known_share=0.02
    ),
)


def traits_of(columns: Columns) -> tuple[list[Trait], dict[str, str]]:
    """Those that tell these jobs apart, and by title why the others do not."""
    usable, reasons = [], {}
    for trait in TRAITS:
        if trait.stands_in_for and trait.stands_in_for not in reasons:
            continue
        why = why_unusable(trait.axis.expression, columns, trait.min_known_share)
        if not why:
            usable.append(trait)
        elif not trait.stands_in_for:
            reasons[trait.title] = why
    return usable, reasons


def scaled(axis: Axis, columns: Columns) -> Axis:
    """Standardised on these jobs."""
    values = coordinates([axis], columns)
    return replace(axis, centre=float(np.nanmean(values)), scale=max(float(np.nanstd(values)), _MIN_SCALE))


def lacking(metrics: Iterable[str], columns: Columns) -> str | None:
    """Those that no job has, as in "no energy and no GPUs"."""
    absent = [f"no {METRICS[name].title}" for name in metrics if np.isnan(columns[name]).all()]
    return " and ".join(absent) or None


def why_unusable(expression: str, columns: Columns, min_share: float = MIN_KNOWN_SHARE) -> str | None:
    parsed = parse_expression(expression)
    if lacking(parsed.metrics, columns):
        return _ABSENT
    values = parsed.values(columns)
    known = values[~np.isnan(values)]
    if len(known) < min_share * len(values) or not len(known):
        return f"only {len(known):,} of {len(values):,} jobs have it"
    return "it is the same for every job" if known.min() == known.max() else None


def omissions(reasons: Mapping[str, str]) -> list[str]:
    """From why each title is left out."""
    absent = [title for title, reason in reasons.items() if reason == _ABSENT]
    notes = [f"Left out, since the history lacks them: {', '.join(absent)}."] if absent else []
    return notes + [f"Left out {title}: {reason}." for title, reason in reasons.items() if reason != _ABSENT]


def nothing_varies(reasons: Mapping[str, str]) -> JobfitError:
    return JobfitError(f"no metric tells these jobs apart. {' '.join(omissions(reasons))}")
