"""How much more memory jobs went on to use, after their use had seemed settled. Sizes are one node's."""

from dataclasses import dataclass, field

from jobfit.core.recent import Recent

_RUNS_PER_AGE = 500
_RUNS_PER_FAMILY = 20
_MAX_FAMILIES = 20_000


@dataclass(slots=True)
class MeasuredRun:
    """A running job or array task."""

    settled_peaks_bytes: dict[int, int] = field(default_factory=dict)  # By its age in seconds.
    is_rebooked: bool = False


@dataclass(slots=True)
class FamilyGrowth:
    ended_runs: int = 0
    factors: list[float] = field(default_factory=list)  # The largest of each of its latest runs.


@dataclass(slots=True)
class Growth:
    """A factor is a run's final peak, as a multiple of its peak at some age."""

    by_age: dict[int, list[float]] = field(default_factory=dict)
    by_family: Recent[FamilyGrowth] = field(default_factory=lambda: Recent(_MAX_FAMILIES))

    def add_run(self, family: str, run: MeasuredRun, final_peak_bytes: int) -> None:
        factors = {age: max(1.0, final_peak_bytes / peak) for age, peak in run.settled_peaks_bytes.items()}
        if not factors:
            return
        for age_seconds, factor in factors.items():
            known = self.by_age.setdefault(age_seconds.bit_length(), [])
            known[:] = [*known[1 - _RUNS_PER_AGE :], factor]
        own = self.by_family.touch(family, FamilyGrowth)
        own.ended_runs += 1
        own.factors = [*own.factors[1 - _RUNS_PER_FAMILY :], max(factors.values())]

    def factors_and_risks(self, age_seconds: int) -> tuple[list[float], list[float]]:
        """Falling factors, and the chance that the next run passes each: 1 in n + 1 for the largest of n."""
        factors = sorted(self.by_age.get(age_seconds.bit_length(), ()), reverse=True)
        return factors, [rank / (len(factors) + 1) for rank in range(1, len(factors) + 1)]

    def of_family(self, family: str) -> FamilyGrowth:
        return self.by_family.get(family) or FamilyGrowth()
