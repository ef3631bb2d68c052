"""The risk budget: outcomes steer the price that a cut must pay for its risk."""

import math
from dataclasses import dataclass

# A mistake costs as much as this many average jobs' memory-hours, at a budget of 1% that is exactly spent.
_PRICE = 5.0
# Each job cut too far beyond the budget raises the price by this, in log units.
_GAIN = 0.25
# Aim below the budget: mistakes come in bursts, and are known only late.
_AIM = 0.9
# Neither a quiet year nor one bad day is remembered for ever.
_MOST_CREDIT = 12.0
_MOST_DEBT = 40.0
# However small a job, it is cut where that is nearly safe.
_MOST_PRICE_IN_BUDGETS = 1.0
_STAKES_AVERAGED = 2000


@dataclass(slots=True)
class RiskBudget:
    debt: float = 0.0  # Jobs cut too far, less those that the budget allowed.
    open_risk: float = 0.0  # Mistakes to expect of cuts that have not ended.
    open_jobs: int = 0
    mean_stake: float = 0.0
    stakes_seen: int = 0
    # Over about the last ten mistakes' worth of jobs.
    recent_jobs: float = 0.0
    recent_mistakes: float = 0.0

    def price(self, stake: float, budget: float) -> float:
        """The cost of cutting this job too far, in units of its own stake: its request times its runtime."""
        debt = self.debt + max(0.0, self.open_risk - budget * self.open_jobs)
        steering = math.exp(_GAIN * min(debt, _MOST_DEBT))
        most = _MOST_PRICE_IN_BUDGETS / budget * max(1.0, steering)
        return min(most, _PRICE * 0.01 / budget * steering * (self.mean_stake or stake) / stake)

    def weigh(self, stake: float) -> None:
        self.stakes_seen += 1
        self.mean_stake += (stake - self.mean_stake) / min(self.stakes_seen, _STAKES_AVERAGED)

    def expect(self, risk: float, jobs: int) -> None:
        """Negative `jobs` takes an expectation back."""
        self.open_jobs += jobs
        self.open_risk = self.open_risk + risk * jobs if self.open_jobs else 0.0

    def settle(self, cut_too_far: bool, budget: float) -> None:
        self.debt = min(_MOST_DEBT, max(-_MOST_CREDIT, self.debt + cut_too_far - _AIM * budget))
        keep = 1 - budget / 10
        self.recent_jobs = self.recent_jobs * keep + 1
        self.recent_mistakes = self.recent_mistakes * keep + cut_too_far

    @property
    def recent_risk(self) -> float | None:
        return self.recent_mistakes / self.recent_jobs if self.recent_jobs else None
