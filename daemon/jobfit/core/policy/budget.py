"""The two budgets. Outcomes steer the price that a smaller size must pay for its risk."""

import math
from dataclasses import dataclass

from jobfit.core.records.decision import Reason
from jobfit.units import DAY

# A mistake costs as much as this many average jobs' memory-hours, when a budget of 1% is exactly spent.
_PRICE = 1.0
_PRICED_BUDGET = 0.01
# In log units: the price rises fast with each mistake over the budget, and falls slowly with each one saved.
_DEBT_GAIN = 0.25
_CREDIT_GAIN = 0.05
# Neither a quiet year nor one bad day is remembered for ever.
_MOST_DEBT = 40.0
_STAKES_AVERAGED = 2000
# The recent risk is that of as many jobs as the budget allows this many mistakes in.
_RECENT_MISTAKES = 10
# So many evictions over their budget halve the risk budget, down to a sixteenth of it.
_EVICTIONS_PER_HALVING = 3
_MAX_EVICTION_DEBT = 14.0
# Booking stops when recent evictions pass their budget by so many standard errors, and so many more.
_STANDARD_ERRORS = 3
_SLACK_EVICTIONS = 3
_RECENT_RUNS = 20_000
_HALF_LIFE_SECONDS = DAY


@dataclass(slots=True)
class RiskBudget:
    debt: float = 0.0  # Jobs that outgrew their size, less those that the budget allowed.
    open_risk: float = 0.0  # Mistakes to expect of cuts that have not ended.
    open_jobs: int = 0
    mean_stake: float = 0.0  # In byte-seconds.
    stakes_seen: int = 0
    recent_jobs: float = 0.0
    recent_mistakes: float = 0.0

    def price(self, stake: float, budget: float) -> float:
        """The cost of cutting this job too far, in units of its own stake: its request times its runtime.

        A mistake counts the same for any job, so the risk is spent where most is to be won.
        """
        debt = min(_MOST_DEBT, self.debt + max(0.0, self.open_risk - budget * self.open_jobs))
        steering = math.exp((_DEBT_GAIN if debt > 0 else _CREDIT_GAIN) * debt)
        # However small a job, it is cut where its risk is within the budget.
        most = max(1.0, steering) / budget
        return min(most, _PRICE * (_PRICED_BUDGET / budget) * steering * (self.mean_stake or stake) / stake)

    def weigh(self, stake: float) -> None:
        self.stakes_seen += 1
        self.mean_stake += (stake - self.mean_stake) / min(self.stakes_seen, _STAKES_AVERAGED)

    def expect(self, risk: float, jobs: int) -> None:
        """Negative `jobs` takes an expectation back."""
        self.open_jobs += jobs
        self.open_risk = self.open_risk + risk * jobs if self.open_jobs else 0.0

    def settle(self, cut_too_far: bool, budget: float) -> None:
        self.debt = min(_MOST_DEBT, max(-_MOST_DEBT, self.debt + cut_too_far - budget))
        keep = 1 - budget / _RECENT_MISTAKES
        self.recent_jobs = self.recent_jobs * keep + 1
        self.recent_mistakes = self.recent_mistakes * keep + cut_too_far

    @property
    def recent_risk(self) -> float | None:
        return self.recent_mistakes / self.recent_jobs if self.recent_jobs else None


@dataclass(slots=True)
class EvictionBudget:
    """A steady excess of evictions raises all bookings, and a burst of them stops booking for some days."""

    debt: float = 0.0  # Evictions, less those that the budget allowed. A quiet time earns no credit.
    # These two fade with time and with each run.
    recent_runs: float = 0.0
    recent_evictions: float = 0.0
    time: float = 0.0

    def settle(self, was_evicted: bool, budget: float, now: float) -> None:
        self.debt = min(_MAX_EVICTION_DEBT, max(0.0, self.debt + was_evicted - budget))
        keep = self._fading(now) * (1 - 1 / _RECENT_RUNS)
        self.recent_runs = self.recent_runs * keep + 1
        self.recent_evictions = self.recent_evictions * keep + was_evicted
        self.time = now

    def tightened(self, risk_budget: float) -> float:
        return risk_budget * math.exp2(-(self.debt // _EVICTIONS_PER_HALVING))

    def holds(self, budget: float, now: float) -> tuple[Reason, ...]:
        fading = self._fading(now)
        evictions, expected = self.recent_evictions * fading, self.recent_runs * fading * budget
        if evictions <= expected + _STANDARD_ERRORS * math.sqrt(expected) + _SLACK_EVICTIONS:
            return ()
        text = f"{self.recent_share:.2%} of recent runs were evicted, where the budget is {budget:.2%}"
        return (Reason("evictions_over_budget", text),)

    @property
    def recent_share(self) -> float | None:
        return self.recent_evictions / self.recent_runs if self.recent_runs else None

    def _fading(self, now: float) -> float:
        # A clock that went back must not freeze the evidence.
        return math.exp2(-abs(now - self.time) / _HALF_LIFE_SECONDS)
