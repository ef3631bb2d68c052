"""Which profile a job is likely to have. A label is an index into the profiles in use.

The odds come from the profiles of its user's similar jobs and of the jobs that load its modules. Trees then
correct them.
"""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jobfit.arrays import Floats
from jobfit.core.family import GroupKeys, context_codes
from jobfit.core.recent import Recent, pack
from jobfit.core.records.request import Request, Trait
from jobfit.trees import Trees, fit_trees, parse_trees

_MAX_GROUPS = 30_000
_AVERAGED_RUNS = 12
_AVERAGED_USER_RUNS = 100
_AVERAGED_CLUSTER_RUNS = 1000
# A group of n runs has a say of n / (n + 3), and leaves the rest to the wider ones. Users change their ways,
# so n stops growing.
_WIDER_RUNS = 3
_MAX_RUNS = (8, 3, 4, 8)  # Of its family, name, request and user.
_LAST_RUN_WEIGHT = 0.12
_MIN_ODDS = 0.002
# Between near equals the rarer profile is named, or the rare ones would never be.
_RARITY_POWER = 0.3
_RAREST_SHARE = 0.02

_AVERAGED_MODULE_RUNS = 50
_MAX_MODULES = 5000
_MAX_MODULE_SETS = 10_000
_VERSION = re.compile(r"/v?\d.*", re.DOTALL)
_MAX_NAME_LENGTH = 100
_ANY_MODULE = ""
# No profile is ruled out by a module, however many runs have loaded it.
_MIN_SHARE = 0.002

CONTEXT = (
    *("cpus", "gpus", "memory", "time_limit", "account", "partition", "modules"),
    *("estimate", "running_siblings", "oldest_sibling", "group_mean_seconds", "group_idle"),
    *("family_runs", "family_last", "family_streak", "name_runs", "name_last"),
    *("request_runs", "request_last", "user_last"),
    *("module_profile", "module_odds"),
)
MIN_ROWS = 300

_PARAMS = {
    "objective": "multiclass",
    "learning_rate": 0.3,
    "num_leaves": 8,
    "max_bin": 31,
    "min_data_in_leaf": 60,
    "lambda_l2": 30,
    "feature_fraction": 0.6,
}
_ROUNDS = 10


@dataclass(slots=True)
class ProfileCounts:
    """How often a group of jobs had each profile. The shares lean to the latest runs."""

    shares: list[float]
    runs: float = 0
    last: int = -1
    streak: int = 0  # Of the latest runs, how many in a row had the last profile.
    last_end_time: int = 0

    def add(self, label: int, averaged_runs: float) -> None:
        runs = self.runs = self.runs + 1
        if self.shares[label] < 1:  # Most families have only ever had the one profile.
            weight = 1 / (runs if runs < averaged_runs else averaged_runs)
            kept = 1 - weight
            self.shares = [share * kept for share in self.shares]
            self.shares[label] += weight


_UNKNOWN = ProfileCounts([])
_NO_MODULES = (math.nan, math.nan)


def _even_counts(classes: int) -> ProfileCounts:
    """It starts from half a run of no profile in particular."""
    return ProfileCounts([1 / classes] * classes, runs=0.5)


@lru_cache(maxsize=1024)
def programs_of(modules: tuple[str, ...]) -> tuple[str, ...]:
    """Without versions: a script may name none, and a new version runs much as the old one did."""
    return tuple(sorted({_VERSION.sub("", module)[:_MAX_NAME_LENGTH] for module in modules} - {_ANY_MODULE}))


@dataclass(slots=True)
class ModuleProfiles:
    """The profiles of the jobs that load each module, across users."""

    programs: Recent[ProfileCounts] = field(default_factory=lambda: Recent(_MAX_MODULES))
    runs_of_set: Recent[int] = field(default_factory=lambda: Recent(_MAX_MODULE_SETS))

    def add(self, user: str, programs: tuple[str, ...], label: int, classes: int) -> None:
        key = f"{user}/{zlib.crc32(' '.join(programs).encode(errors='replace')):x}"
        runs = (self.runs_of_set.get(key) or 0) + 1
        self.runs_of_set.put(key, runs)
        # A user's 1st, 2nd, 4th, 8th... run counts, so one large array does not speak for everybody.
        if runs & (runs - 1) == 0:
            for program in (*programs, _ANY_MODULE):
                self.programs.touch(program, lambda: _even_counts(classes)).add(label, _AVERAGED_MODULE_RUNS)

    def evidence(self, programs: Sequence[str]) -> tuple[list[float], list[float]] | None:
        """Weights of the profiles given these, and given any module at all. None if all are new.

        A profile is weighed by the module that speaks most for it and the one that speaks most against it.
        Naive Bayes would count a program's twenty dependencies as twenty witnesses.
        """
        known = self.programs.entries
        found = [known[program].shares for program in programs if program in known]
        if not found:
            return None
        usual = [share + _MIN_SHARE for share in known[_ANY_MODULE].shares]
        weights = []
        for base, shares in zip(usual, zip(*found, strict=True), strict=True):
            against, in_favour = min(min(shares) + _MIN_SHARE, base), max(max(shares) + _MIN_SHARE, base)
            weights.append(against * in_favour / base)
        return weights, usual


class Source(IntEnum):
    """The closest evidence that a guess has."""

    NAME = 0
    USER = 1
    MODULES = 2


class Context(NamedTuple):
    """What else is known of a job at submit. Unknown is NaN.

    A scale is a count's or a time's number of binary digits, which the jobs of a burst share.
    """

    estimate_scale: float
    running_siblings_scale: float
    oldest_sibling_scale: float
    group_mean_seconds: float
    group_idle_scale: float


class Guess(NamedTuple):
    label: int
    odds: float
    source: Source
    features: bytes  # Empty where the trees have no part.


@dataclass(slots=True)
class Classifier:
    cluster: ProfileCounts
    groups: Recent[ProfileCounts] = field(default_factory=lambda: Recent(_MAX_GROUPS))
    modules: ModuleProfiles = field(default_factory=ModuleProfiles)

    @staticmethod
    def of(classes: int) -> "Classifier":
        return Classifier(ProfileCounts([1 / classes] * classes, runs=classes))

    def add_run(self, keys: GroupKeys, label: int, end_time: int, now: float) -> None:
        groups = self.groups
        self.cluster.add(label, _AVERAGED_CLUSTER_RUNS)
        for key in keys[1:] if keys.family == keys.shape else keys:
            counts = groups.touch(key, self._new_counts)
            if end_time < counts.last_end_time <= now:
                counts.add(
                    label, math.inf
                )  # Old history that arrives late only takes its share of the whole.
                continue
            counts.add(label, _AVERAGED_USER_RUNS if key == keys.user else _AVERAGED_RUNS)
            counts.streak = counts.streak + 1 if counts.last == label else 1
            counts.last, counts.last_end_time = label, end_time

    def _new_counts(self) -> ProfileCounts:
        return ProfileCounts([0.0] * len(self.cluster.shares))

    def guess(
        self,
        request: Request,
        keys: GroupKeys,
        programs: tuple[str, ...],
        context: Context,
        model: Trees | None,
    ) -> Guess | None:
        counts_of = self.groups.entries.get
        evidence = self.modules.evidence(programs) if programs else None
        user, name = counts_of(keys.user), counts_of(keys.name, _UNKNOWN)
        # One step of a workflow says nothing of the next, which is another program.
        if user is None or (name is _UNKNOWN and Trait.WORKFLOW in request.traits):
            return Guess(*self._choose(evidence[0]), Source.MODULES, b"") if evidence else None

        script, same_request = counts_of(keys.family), counts_of(keys.request, _UNKNOWN)
        family = script or counts_of(keys.shape, _UNKNOWN)
        # A name that all of a user's jobs bear tells none of them apart.
        odds = self._blend(family, name if name.runs < user.runs else _UNKNOWN, same_request, user)
        by_modules = _NO_MODULES
        if evidence:
            weights, usual = evidence
            by_modules = (weights.index(max(weights)), max(weights) / sum(weights))
            if not (script and request.script_digest):  # Its own script's runs had these modules.
                odds = [each * weight / base for each, weight, base in zip(odds, weights, usual, strict=True)]
                total = sum(odds)
                odds = [each / total for each in odds]
        row = (
            *(request.cpus, request.gpus, request.memory_bytes or math.nan),
            request.time_limit_seconds or math.nan,
            *context_codes(request.account, request.partition, programs),
            *context,
            *(family.runs, family.last, family.streak, name.runs, name.last),
            *(same_request.runs, same_request.last, user.last, *by_modules),
        )
        features = pack(row) + pack(odds)
        if model:
            scores = model.predict_classes(features)
            odds = [each * math.exp(score) for each, score in zip(odds, scores, strict=True)]
        return Guess(*self._choose(odds), Source.USER if name is _UNKNOWN else Source.NAME, features)

    def _blend(
        self, family: ProfileCounts, name: ProfileCounts, same_request: ProfileCounts, user: ProfileCounts
    ) -> list[float]:
        """Each group takes its say from what the narrower ones have left, and the cluster has the rest."""
        left = 1 - _LAST_RUN_WEIGHT
        weights, shares, last = [], [], -1
        for counts, max_runs in zip((family, name, same_request, user), _MAX_RUNS, strict=True):
            runs = counts.runs if counts.runs < max_runs else max_runs
            weights.append(weight := left * runs / (runs + _WIDER_RUNS))
            shares.append(counts.shares or user.shares)
            left -= weight
            if last < 0:
                last = counts.last
        of_family, of_name, of_request, of_user = weights
        odds = [
            of_family * by_family
            + of_name * by_name
            + of_request * by_request
            + of_user * by_user
            + left * by_all
            + _MIN_ODDS
            for by_family, by_name, by_request, by_user, by_all in zip(
                *shares, self.cluster.shares, strict=True
            )
        ]
        odds[last] += _LAST_RUN_WEIGHT
        return odds

    def _choose(self, odds: list[float]) -> tuple[int, float]:
        tilted = [
            each / (share + _RAREST_SHARE) ** _RARITY_POWER
            for each, share in zip(odds, self.cluster.shares, strict=True)
        ]
        label = tilted.index(max(tilted))
        return label, odds[label] / sum(odds)


@cache
def feature_names(classes: int) -> tuple[str, ...]:
    return (*CONTEXT, *(f"odds_{label}" for label in range(classes)))


def train_profile(rows: NDArray[np.float32], held_out: int, current: str | None) -> str | None:
    """None unless the new model does as well as what it would replace, on jobs that neither has seen.

    A row is the features, and then the profile that the job turned out to have.
    """
    earlier, recent = rows[:-held_out], rows[-held_out:]
    model = _fit(earlier)
    return model if _log_loss(model, recent) <= _log_loss(current, recent) else None


def _fit(rows: NDArray[np.float32]) -> str:
    scores = _prior_scores(rows)
    classes = scores.shape[1]
    params = {**_PARAMS, "num_class": classes}
    return fit_trees(
        rows[:, :-1], rows[:, -1], feature_names(classes), params, _ROUNDS, _weights(scores), scores
    )


def _prior_scores(rows: NDArray[np.float32]) -> Floats:
    return np.log(rows[:, len(CONTEXT) : -1], dtype=np.float64)


def _weights(prior_scores: Floats) -> Floats:
    """Jobs with the very same odds were submitted in one burst, and count as one."""
    _, burst, sizes = np.unique(prior_scores.sum(axis=1), return_inverse=True, return_counts=True)
    return np.asarray(1 / sizes[burst], np.float64)


def _log_loss(model: str | None, rows: NDArray[np.float32]) -> float:
    scores = _prior_scores(rows)
    weights = _weights(scores)
    if model:
        scores += parse_trees(model, feature_names(scores.shape[1])).predict_many(rows[:, :-1])
    right = scores[np.arange(len(rows)), rows[:, -1].astype(int)]
    return float(np.average(np.logaddexp.reduce(scores, axis=1) - right, weights=weights))
