"""Three ways to detect phases.

A detector works on a plane, whose points are two shares from 0 to 1, and gives 3 * one level + the other.
`svm` and `naive` are after Gadaud and Duquesnay, "Caractérisation globale de l'exécution de jobs".
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from jobfit.arrays import Floats, Integers
from jobfit.errors import JobfitError
from jobfit.extras import require

LEVELS = ("low", "medium", "high")
PHASE_COUNT = len(LEVELS) ** 2

Detector = Callable[[Floats], Integers]

_PACKET = 8
_MIN_PACKET = 4
_COMPACT_DEVIATION = 0.1
# The paper's cost of a misplaced example, and the share of a domain that must lie in one phase.
_SVM_COST = 10_000
_DOMAIN_SHARE = 0.5
_RELATIVE_WEIGHT = 0.25
_DIFFERENT = 0.1
_CHANGE_PENALTY = 1.0
# In a shorter series no change could pay the whole penalty.
_FULL_PENALTY_POINTS = 50


def phase_of(points: Floats) -> Integers:
    levels = np.clip((points * len(LEVELS)).astype(np.int64), 0, len(LEVELS) - 1)
    return levels[..., 0] * len(LEVELS) + levels[..., 1]


def _grid(side: int) -> Floats:
    centres = (np.arange(side) + 0.5) / side
    return np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 2)


_UNIFORM, _PLANE = _grid(9), _grid(24)


_PLANE_PHASES = phase_of(_PLANE)


def _packets(points: Floats, packet: int) -> Iterator[Floats]:
    return (points[start : start + packet] for start in range(0, len(points), packet))


def _by_majority(packet: Floats) -> Integers:
    return np.full(len(packet), np.bincount(phase_of(packet)).argmax())


def naive(points: Floats, packet: int = _PACKET) -> Integers:
    """A packet is halved until it is compact, and takes the phase of most of its points."""

    def label(part: Floats) -> Integers:
        if len(part) <= _MIN_PACKET or part.std(axis=0).max() <= _COMPACT_DEVIATION:
            return _by_majority(part)
        return np.concatenate([label(half) for half in np.array_split(part, 2)])

    return np.concatenate([label(part) for part in _packets(points, packet)])


def svm(points: Floats, packet: int = _PACKET) -> Integers:
    """A packet takes the phase that holds most of its domain, and is halved if none does.

    The domain is where an SVM tells the packet from uniform points. If the packet is unlike the one before,
    a share of where an SVM tells it from that one is added.
    """
    classifier = require("sklearn.svm", "analysis").SVC
    previous: Floats | None = None

    def domain(inside: Floats, outside: Floats) -> Floats:
        """Its share in each phase."""
        model = classifier(C=_SVM_COST, gamma=len(inside), tol=0.01)
        model.fit(np.vstack([inside, outside]), np.arange(len(inside) + len(outside)) < len(inside))
        areas = np.bincount(_PLANE_PHASES[model.predict(_PLANE)], minlength=PHASE_COUNT)
        return np.asarray(areas / max(1, int(areas.sum())))

    def label(part: Floats) -> Integers:
        nonlocal previous
        if len(part) <= _MIN_PACKET:
            previous = part
            return _by_majority(part)
        shares = domain(part, _UNIFORM)
        if previous is not None and _differ(part, previous):
            shares = (shares + _RELATIVE_WEIGHT * domain(part, previous)) / (1 + _RELATIVE_WEIGHT)
        if shares.max() <= _DOMAIN_SHARE:
            return np.concatenate([label(half) for half in np.array_split(part, 2)])
        previous = part
        return np.full(len(part), shares.argmax())

    return np.concatenate([label(part) for part in _packets(points, packet)])


def _differ(one: Floats, other: Floats) -> bool:
    distances = (one.mean(axis=0) - other.mean(axis=0), one.std(axis=0) - other.std(axis=0))
    return bool(np.abs(distances).max() > _DIFFERENT)


def changepoint(points: Floats, penalty: float = _CHANGE_PENALTY) -> Integers:
    """PELT finds where the mean changes, and each stretch takes the phase of its mean."""
    search = require("ruptures", "analysis").KernelCPD(kernel="linear", min_size=2)
    penalty *= min(1, len(points) / _FULL_PENALTY_POINTS)
    ends = search.fit(points).predict(pen=penalty) if len(points) >= _MIN_PACKET else [len(points)]
    stretches = (points[start:end] for start, end in pairwise([0, *ends]))
    return np.concatenate([np.full(len(part), phase_of(part.mean(axis=0))) for part in stretches])


DETECTORS: dict[str, Detector] = {"changepoint": changepoint, "svm": svm, "naive": naive}


def best_installed() -> str:
    try:
        require("ruptures", "analysis")
    except JobfitError:
        return "naive"
    return "changepoint"
