"""Guards stop jobfit by themselves when too many runs are lost, and lift as the evidence fades.

Bookings have one, for evictions. Hard cuts have one for each family, each user and the cluster.
"""

import math
from dataclasses import dataclass, field

from jobfit.core.policy.sizing import MOST_RISK_IN_BUDGETS
from jobfit.core.records.decision import Reason
from jobfit.units import DAY

_HALF_LIFE_SECONDS = DAY
_PACE_FADING = 0.975
# Evidence must stand this far above chance.
_STANDARD_ERRORS = 3
# Uncut runs are the yardstick, which follows a change in the work this much faster.
_UNCUT_WINDOWS = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    name: str
    rate_in_budgets: float  # The rate of failures that is to be expected.
    window_jobs: int
    slack_failures: float  # One family's first cuts can all fail at once, which alone must not stop the rest.
    slower_factor: float = math.inf  # How much longer cut jobs may run than uncut ones.
    fewest_timed: int = 0  # Runs of each sort, before their runtimes are compared.


EVICTIONS = Scope(name="evictions", rate_in_budgets=1, window_jobs=20_000, slack_failures=3)
FAMILY = Scope(
    name="family",
    rate_in_budgets=MOST_RISK_IN_BUDGETS,
    window_jobs=40,
    slack_failures=2,
    slower_factor=1.5,
    fewest_timed=8,
)
USER = Scope(name="user", rate_in_budgets=MOST_RISK_IN_BUDGETS, window_jobs=200, slack_failures=10)
CLUSTER = Scope(
    name="cluster",
    rate_in_budgets=1,
    window_jobs=1000,
    slack_failures=15,
    slower_factor=1.3,
    fewest_timed=100,
)


@dataclass(slots=True)
class Mean:
    """A mean and variance that lean to the latest values."""

    weight: float = 0.0
    value: float = 0.0
    variance: float = 0.0

    def add(self, value: float, window: int) -> None:
        self.weight = min(self.weight + 1, window)
        step = value - self.value
        self.value += step / self.weight
        self.variance += (step * (value - self.value) - self.variance) / self.weight


@dataclass(slots=True)
class Guard:
    jobs: float = 0.0
    failures: float = 0.0
    time: float = 0.0
    # Logarithms of runtimes.
    cut_pace: Mean = field(default_factory=Mean)
    uncut_pace: Mean = field(default_factory=Mean)

    def count(self, scope: Scope, failed: bool, now: float) -> None:
        keep = self._fading(now) * (1 - 1 / scope.window_jobs)
        self.jobs = self.jobs * keep + 1
        self.failures = self.failures * keep + failed
        self.time = now

    def acquit(self) -> None:
        self.failures = max(0.0, self.failures - 1)

    def time_run(self, scope: Scope, log_runtime: float, was_cut: bool) -> None:
        if was_cut:
            self.cut_pace.add(log_runtime, scope.window_jobs)
            return
        if self._is_slower(scope):
            # Nothing is cut now, so the old evidence has to fade for cutting to be tried again.
            self.cut_pace.weight *= _PACE_FADING
            if self.cut_pace.weight < scope.fewest_timed:
                self.cut_pace = Mean()
        self.uncut_pace.add(log_runtime, scope.window_jobs // _UNCUT_WINDOWS)

    def holds(self, scope: Scope, budget: float, now: float) -> list[Reason]:
        holds = []
        if self.is_over(scope, budget, now):
            share = min(1.0, self.failures / self.jobs)
            text = f"{share:.0%} of the {scope.name}'s recent jobs failed after a cut"
            holds.append(Reason(f"{scope.name}_over_budget", text))
        if self._is_slower(scope):
            factor = math.exp(self.cut_pace.value - self.uncut_pace.value)
            text = f"the {scope.name}'s cut jobs run {factor:.1f} times as long as its uncut ones"
            holds.append(Reason(f"{scope.name}_slower", text))
        return holds

    def is_over(self, scope: Scope, budget: float, now: float) -> bool:
        if self.failures <= scope.slack_failures:
            return False
        fading = self._fading(now)
        failures, expected = self.failures * fading, self.jobs * fading * scope.rate_in_budgets * budget
        return failures > expected + _STANDARD_ERRORS * math.sqrt(expected) + scope.slack_failures

    def _fading(self, now: float) -> float:
        # A clock that went back must not freeze the evidence.
        return math.exp2(-abs(now - self.time) / _HALF_LIFE_SECONDS)

    def _is_slower(self, scope: Scope) -> bool:
        cut, uncut = self.cut_pace, self.uncut_pace
        excess = cut.value - uncut.value - math.log(scope.slower_factor)
        if excess <= 0 or min(cut.weight, uncut.weight) < scope.fewest_timed:
            return False
        return excess > _STANDARD_ERRORS * math.sqrt(
            cut.variance / cut.weight + uncut.variance / uncut.weight
        )
