"""Which profile a job is likely to have, from the habits of its user's circles and of its modules."""

import math
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from jobfit.core.family import Kinship, context_codes
from jobfit.core.profile.calibration import Calibration
from jobfit.core.profile.habits import Habit, ModuleHabits
from jobfit.core.recent import Recent, pack
from jobfit.core.records.request import Request, Trait
from jobfit.core.trees import Trees

_MOST_HABITS = 30_000
_AVERAGED_RUNS = 12
_AVERAGED_USER_RUNS = 100
_AVERAGED_CLUSTER_RUNS = 1000
# A circle of n runs has a say of n / (n + 3), and leaves the rest to the wider ones. Users change their ways,
# so n stops growing.
_WIDER_RUNS = 3
_MOST_RUNS = (8, 3, 4, 8)  # Of its like, its name, its request and its user.
_LAST_RUN_WEIGHT = 0.12
_LEAST_ODDS = 0.002
# Between near equals the rarer profile is named, or the rare ones would never be.
_RARITY_POWER = 0.3
_RAREST_SHARE = 0.02

_UNKNOWN = Habit([])
_NO_MODULES = (math.nan, math.nan)


class Source(IntEnum):
    """The closest evidence that a guess has."""

    LIKE = 0
    USER = 1
    MODULES = 2


class Setting(NamedTuple):
    """What else is known of a job at submit. Unknown is NaN.

    A scale is a count's or a time's number of binary digits, which the jobs of a burst share.
    """

    estimate_scale: float
    running_siblings_scale: float
    oldest_sibling_scale: float
    kin_mean_seconds: float
    kin_idle_scale: float


class Guess(NamedTuple):
    place: int
    odds: float
    source: Source
    features: bytes  # Empty where the trees have no part.


@dataclass(slots=True)
class ProfileRecord:
    cluster: Habit
    habits: Recent[Habit] = field(default_factory=lambda: Recent(_MOST_HABITS))
    modules: ModuleHabits = field(default_factory=ModuleHabits)
    calibrations: list[Calibration] = field(default_factory=lambda: [Calibration() for _ in Source])

    @staticmethod
    def of(classes: int) -> "ProfileRecord":
        return ProfileRecord(Habit([1 / classes] * classes, runs=classes))

    def add_run(self, kin: Kinship, place: int, end_time: int, now: float) -> None:
        habits = self.habits
        self.cluster.add(place, _AVERAGED_CLUSTER_RUNS)
        for key in kin[1:] if kin.family == kin.shape else kin:
            habit = habits.touch(key, self._new_habit)
            if end_time < habit.last_end_time <= now:
                habit.add(place, math.inf)  # Old history that arrives late only takes its share of the whole.
                continue
            habit.add(place, _AVERAGED_USER_RUNS if key == kin.user else _AVERAGED_RUNS)
            habit.streak = habit.streak + 1 if habit.last == place else 1
            habit.last, habit.last_end_time = place, end_time

    def _new_habit(self) -> Habit:
        return Habit([0.0] * len(self.cluster.shares))

    def guess(
        self,
        request: Request,
        kin: Kinship,
        programs: tuple[str, ...],
        setting: Setting,
        model: Trees | None,
    ) -> Guess | None:
        habit_of = self.habits.entries.get
        evidence = self.modules.evidence(programs) if programs else None
        user, name = habit_of(kin.user), habit_of(kin.name, _UNKNOWN)
        # One step of a workflow says nothing of the next, which is another program.
        if user is None or (name is _UNKNOWN and Trait.WORKFLOW in request.traits):
            return Guess(*self._choose(evidence[0]), Source.MODULES, b"") if evidence else None

        family, same_request = habit_of(kin.family), habit_of(kin.request, _UNKNOWN)
        like = family or habit_of(kin.shape, _UNKNOWN)
        # A name that all of a user's jobs bear tells none of them apart.
        odds = self._blend(like, name if name.runs < user.runs else _UNKNOWN, same_request, user)
        by_modules = _NO_MODULES
        if evidence:
            weights, usual = evidence
            by_modules = (weights.index(max(weights)), max(weights) / sum(weights))
            if not (family and request.script_digest):  # Its own script's runs had these modules.
                odds = [each * weight / base for each, weight, base in zip(odds, weights, usual, strict=True)]
                total = sum(odds)
                odds = [each / total for each in odds]
        context = (
            *(request.cpus, request.gpus, request.memory_bytes or math.nan),
            request.time_limit_seconds or math.nan,
            *context_codes(request.account, request.partition, programs),
            *setting,
            *(like.runs, like.last, like.streak, name.runs, name.last),
            *(same_request.runs, same_request.last, user.last, *by_modules),
        )
        features = pack(context) + pack(odds)
        if model:
            scores = model.predict_classes(features)
            odds = [each * math.exp(score) for each, score in zip(odds, scores, strict=True)]
        return Guess(*self._choose(odds), Source.USER if name is _UNKNOWN else Source.LIKE, features)

    def _blend(self, like: Habit, name: Habit, same_request: Habit, user: Habit) -> list[float]:
        """Each circle takes its say from what the narrower ones have left, and the cluster has the rest."""
        left = 1 - _LAST_RUN_WEIGHT
        weights, shares, last = [], [], -1
        for habit, most_runs in zip((like, name, same_request, user), _MOST_RUNS, strict=True):
            runs = habit.runs if habit.runs < most_runs else most_runs
            weights.append(weight := left * runs / (runs + _WIDER_RUNS))
            shares.append(habit.shares or user.shares)
            left -= weight
            if last < 0:
                last = habit.last
        of_like, of_name, of_request, of_user = weights
        odds = [
            of_like * by_like
            + of_name * by_name
            + of_request * by_request
            + of_user * by_user
            + left * by_all
            + _LEAST_ODDS
            for by_like, by_name, by_request, by_user, by_all in zip(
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
        place = tilted.index(max(tilted))
        return place, odds[place] / sum(odds)
