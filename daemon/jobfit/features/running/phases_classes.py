"""A site's own classes of behaviour, learned by naive Bayes from examples, whatever machine a job ran on.

A partition stands for a kind of machine. Its speed is measured by the groups of jobs that ran in several.
"""

import csv
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from jobfit.arrays import Floats
from jobfit.errors import JobfitError
from jobfit.features.running.phases import levels_of, timeline_of
from jobfit.features.running.phases_detectors import LEVELS, Detector
from jobfit.features.running.phases_series import Series
from jobfit.formats.source import text_lines

_MIN_JOBS_FOR_A_SPEED = 3
_POLISH_ROUNDS = 5
_BUSY_QUANTILE = 0.9
_MIN_BUSY_RATE = 2**20  # Bytes a second. A job that moves less says nothing of a disk or a network.
_MIN_EXAMPLES = 2
_MIN_DEVIATION = 0.05  # Of a fact, so that examples that all agree do not rule out all else.
_SECONDS_DECADES = 6


class Speed(NamedTuple):
    """Against the usual machine's."""

    cpu: float = 1.0
    disk: float = 1.0
    network: float = 1.0


def machine_speeds(finished: Sequence[Series]) -> dict[str, Speed]:
    """By partition. A faster CPU does a group's work in less CPU time; a faster disk shows a higher rate."""
    measures: list[list[tuple[Series, float]]] = [
        [
            (each, -math.log(seconds))
            for each in finished
            if (seconds := each.cores @ np.diff(each.edges_seconds)) > 0
        ],
        *(
            [
                (each, math.log(rate))
                for each in finished
                if (rate := np.quantile(getattr(each, field), _BUSY_QUANTILE)) >= _MIN_BUSY_RATE
            ]
            for field in ("disk_rates", "network_rates")
        ),
    ]
    effects = list(map(_partition_effects, measures))
    names = sorted({name for each in effects for name in each})
    return {name: Speed(*(float(np.exp(each.get(name, 0))) for each in effects)) for name in names}


def _partition_effects(measures: list[tuple[Series, float]]) -> dict[str, float]:
    """Median polish of value = its group's effect + its partition's."""
    rows = [(each.group, each.partition, float(value)) for each, value in measures]
    frame = (
        pl.DataFrame(rows, {"group": pl.String, "partition": pl.String, "value": pl.Float64}, orient="row")
        .drop_nulls()
        .filter(pl.col("partition").n_unique().over("group") > 1)
        .filter(pl.len().over("partition") >= _MIN_JOBS_FOR_A_SPEED)
        .group_by("group", "partition")
        .median()
        .with_columns(effect=0.0)
    )
    for _ in range(_POLISH_ROUNDS):
        frame = frame.with_columns(usual=(pl.col("value") - pl.col("effect")).median().over("group"))
        frame = frame.with_columns(effect=(pl.col("value") - pl.col("usual")).median().over("partition"))
    return dict(frame.select("partition", "effect").iter_rows())


def on_usual_machine(series: Series, speed: Speed) -> Series:
    """The same work at speed 1: computing goes by the CPU, and the rest by what moved more data."""
    seconds, busy = np.diff(series.edges_seconds), series.points[:, 0]
    disk, network = np.nan_to_num(series.disk_rates), np.nan_to_num(series.network_rates)
    waiting = np.where(np.maximum(disk, network) < _MIN_BUSY_RATE, 1, np.where(disk > network, *speed[1:]))
    stretch = busy * speed.cpu + (1 - busy) * waiting
    return replace(
        series,
        edges_seconds=np.append(0, np.cumsum(seconds * stretch)),
        cores=series.cores * speed.cpu / stretch,
        disk_rates=series.disk_rates / stretch,
        network_rates=series.network_rates / stretch,
    )


def facts(series: Series, detector: Detector) -> Floats:
    """Each resource's mean and its time in low and in high phases, and the job's length. NaN is unknown."""
    seconds = np.diff(series.edges_seconds)
    weights, levels = seconds / seconds.sum(), levels_of(timeline_of(series, detector).phases)
    shares = weights @ np.hstack([series.points, series.io_points])
    each_resource = np.stack([shares, weights @ (levels == 0), weights @ (levels == len(LEVELS) - 1)])
    each_resource[:, np.logical_not(series.known)] = np.nan
    return np.append(each_resource, np.log10(1 + seconds.sum()) / _SECONDS_DECADES * len(LEVELS))


@dataclass(frozen=True, slots=True)
class NaiveBayes:
    """A normal distribution of each fact in each class. A fact that a job or some class lacks is left out."""

    names: list[str]
    log_priors: Floats
    means: Floats
    deviations: Floats

    @classmethod
    def fit(cls, examples: Floats, labels: Sequence[str]) -> "NaiveBayes":
        names, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        members = [np.ma.masked_invalid(examples[classes == number]) for number in range(len(names))]
        means = np.array([each.mean(axis=0).filled(np.nan) for each in members])
        deviations = np.array([each.std(axis=0).filled(np.nan) for each in members])
        return cls(names.tolist(), np.log(counts), means, np.hypot(deviations, _MIN_DEVIATION))

    def classify(self, job_facts: Floats) -> tuple[str, float]:
        """The likeliest class, and its chance."""
        terms = -np.log(self.deviations) - ((job_facts - self.means) / self.deviations) ** 2 / 2
        scores = self.log_priors + terms[:, ~np.isnan(terms).any(axis=0)].sum(axis=1)
        return self.names[scores.argmax()], float(1 / np.exp(scores - scores.max()).sum())


class Classifier:
    def __init__(
        self,
        examples: Sequence[Series],
        labels: Mapping[str, str],
        speeds: dict[str, Speed],
        detector: Detector,
    ) -> None:
        """`labels` are by job."""
        self.speeds, self._detector = speeds, detector
        names = [labels[each.job] for each in examples]
        if few := sorted(name for name in set(labels.values()) if names.count(name) < _MIN_EXAMPLES):
            raise JobfitError(f"the class {few[0]!r} has under {_MIN_EXAMPLES} examples with samples")
        self._model = NaiveBayes.fit(np.array(list(map(self._facts, examples))), names)

    def _facts(self, series: Series) -> Floats:
        return facts(
            on_usual_machine(series, self.speeds.get(series.partition or "", Speed())), self._detector
        )

    def classify(self, series: Series) -> tuple[str, float]:
        return self._model.classify(self._facts(series))


def read_labels(path: Path) -> dict[str, str]:
    """By job, from a CSV with the columns job and class."""
    lines = list(text_lines(path))
    header = next((line for line in lines if line.strip()), "")
    reader = csv.reader(lines, delimiter=max(",;\t|", key=header.count))
    labels: dict[str, str] = {}
    try:
        names = [name.strip().lower() for name in next((row for row in reader if "".join(row).strip()), [])]
        if not {"job", "class"} <= set(names):
            raise JobfitError(f"{path} needs a header with the columns job and class")
        for row in reader:
            cells = dict(zip(names, map(str.strip, row), strict=False))
            job, name = cells.get("job"), cells.get("class")
            if job and name and labels.setdefault(job, name) != name:
                raise JobfitError(f"{path}, line {reader.line_num}: job {job!r} is in two classes")
    except csv.Error as error:
        raise JobfitError(f"{path}, line {reader.line_num}: {error}") from None
    if len(set(labels.values())) < 2:
        raise JobfitError(f"{path} needs examples of two classes or more")
    return labels
