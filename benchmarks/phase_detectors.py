"""The phase detectors on real series with changes spliced in at known places, and the memory warning.

Steady stretches of real jobs, each in another phase than the one before, are put end to end. Each detector's
one parameter is chosen on a first set of such series, and it is scored on a second, made of other jobs.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import polars as pl

from benchmarks.support.usage_traces import read_rows
from jobfit.features.running.memory_trend import memory_warnings
from jobfit.features.running.phases_detectors import DETECTORS, phase_of
from jobfit.features.running.phases_series import series_of
from jobfit.features.running.usage import usage_of_rows
from jobfit.units import HOUR

CHOICES = {"changepoint": (0.1, 0.3, 1, 3), "svm": (8, 16, 32), "naive": (4, 8, 16, 32)}
TOLERANCE_STEPS = 4
STRETCHES_IN_A_SERIES = 6


def steady_stretches(all_series, random):
    """By phase. Steady: the means of its thirds are in one phase, however single points scatter."""
    found = defaultdict(list)
    for series in all_series:
        points = series.points
        for _ in range(min(5, len(points) // 20)):
            length = random.integers(15, min(90, len(points)))
            start = random.integers(len(points) - length + 1)
            stretch = points[start : start + length]
            phases = {int(phase_of(third.mean(axis=0))) for third in np.array_split(stretch, 3)}
            if len(phases) == 1:
                found[phases.pop()].append(stretch)
    return {phase: stretches for phase, stretches in found.items() if len(stretches) >= 5}


def splice(stretches, count, random):
    for _ in range(count):
        parts, truth = [], []
        for _ in range(STRETCHES_IN_A_SERIES):
            phase = random.choice([phase for phase in stretches if [phase] != truth[-1:]])
            parts.append(stretches[phase][random.integers(len(stretches[phase]))])
            truth += [phase] * len(parts[-1])
        yield np.concatenate(parts), np.array(truth)


def score(detector, parameter, spliced):
    hits = found = planted = right = steps = 0
    started = time.process_time()
    for points, truth in spliced:
        phases = detector(points, parameter)
        changes, true_changes = np.flatnonzero(np.diff(phases)), np.flatnonzero(np.diff(truth))
        # True changes are further apart than twice the tolerance, so none is counted for two.
        hits += sum((np.abs(changes - place) <= TOLERANCE_STEPS).any() for place in true_changes)
        found, planted = found + len(changes), planted + len(true_changes)
        right, steps = right + (phases == truth).sum(), steps + len(truth)
    milliseconds = 1e6 * (time.process_time() - started) / steps
    return 2 * hits / (found + planted), hits / max(1, found), hits / planted, right / steps, milliseconds


def compare(name, usage, count, random):
    all_series = list(series_of(usage))
    tuning = list(splice(steady_stretches(all_series[::2], random), count // 3, random))
    scoring = list(splice(steady_stretches(all_series[1::2], random), count, random))
    for method, detector in DETECTORS.items():
        parameter = max(CHOICES[method], key=lambda choice: score(detector, choice, tuning)[0])
        print(
            "{:<9} {:<12} at {:<4} F1 {:.2f}  precision {:.2f}  recall {:.2f}  right phase {:.1%}  "
            "{:.0f} ms for 1,000 steps".format(name, method, parameter, *score(detector, parameter, scoring))
        )


def warnings(rows, limit_to_peak, looks=20):
    """Jobs warned of before they reach a limit planted at this share of their peak, and the jobs in all."""
    elapsed, memory = pl.col("elapsed_seconds"), pl.col("memory_bytes")
    rows = rows.with_columns(memory_limit_bytes=limit_to_peak * memory.max().over("job"))
    rows = rows.filter(memory.cum_max().over("job") < pl.col("memory_limit_bytes"))
    rows = rows.with_columns(life=elapsed.max().over("job")).filter(pl.col("life") >= 120)
    warned = set()
    for look in range(1, looks + 1):
        seen = rows.filter(elapsed <= pl.col("life") * look / (looks + 1))
        warned.update(memory_warnings(usage_of_rows(seen), 2 * HOUR)["job"])
    return len(warned), rows["job"].n_unique()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=90)
    options = parser.parse_args()
    rows = {name: read_rows(name) for name in ("genomics", "surf")}
    for name in rows:
        compare(name, usage_of_rows(rows[name]), options.series, np.random.default_rng(0))
    every_fifth = rows["genomics"].filter(pl.int_range(pl.len()).over("job") % 5 == 0)
    for share, meaning in ((0.9, "reach it"), (1.25, "never do"), (2, "never do")):
        warned, jobs = warnings(every_fifth, share)
        print(f"memory limit at {share} of the peak: {warned} warned of, of {jobs} that {meaning}")


if __name__ == "__main__":
    main()
