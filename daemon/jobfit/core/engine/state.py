"""The engine's state, as plain data, and the summary of it that `status` shows."""

from dataclasses import dataclass, field

from jobfit.core.engine.evictions import Evictions
from jobfit.core.engine.knowledge import Learned
from jobfit.core.engine.ledger import Ledger
from jobfit.core.policy.holds import cluster_holds
from jobfit.core.records.decision import Reason
from jobfit.core.records.site import Site
from jobfit.settings import Settings


@dataclass(slots=True)
class Counts:
    cuts: int = 0
    cuts_too_far: int = 0
    would_be_cuts: int = 0
    would_be_too_far: int = 0


@dataclass(slots=True)
class EngineState:
    now: float = 0.0
    site: Site | None = None
    peak_method: str = ""
    paused: bool = False
    accounting_time: float | None = None
    learned: Learned = field(default_factory=Learned)
    ledger: Ledger = field(default_factory=Ledger)
    counts: Counts = field(default_factory=Counts)
    evictions: Evictions = field(default_factory=Evictions)

    def risk_budget(self, settings: Settings) -> float:
        return self.evictions.budget.tightened(settings.sizing.risk_budget)

    def cluster_holds(self, site: Site | None, settings: Settings, now: float) -> tuple[Reason, ...]:
        return self.evictions.budget.holds(settings.sizing.eviction_budget, now) + cluster_holds(
            site,
            settings,
            paused=self.paused,
            accounting_behind_seconds=None if self.accounting_time is None else now - self.accounting_time,
            peaks_since_change=self.learned.peaks_in_epoch if self.learned.record.peak_epoch else None,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class EngineStatus:
    runs_learned: int
    families: int
    open_decisions: int
    model_trained_time: float | None
    models_accepted: int
    models_rejected: int
    paused: bool
    holds: tuple[Reason, ...]

    recent_risk: float | None  # The share of recent jobs over their booking, really or had we enforced.
    recent_evictions: float | None = None  # The share of recent runs that were evicted.
    cuts: int  # Booked jobs that have ended.
    cuts_too_far: int  # Those of them that went over their booking.
    would_be_cuts: int
    would_be_too_far: int
