"""The engine's state, as plain data, and the summary of it that `status` shows."""

from dataclasses import dataclass, field

from jobfit.engine.knowledge import Learned
from jobfit.engine.ledger import Ledger
from jobfit.engine.outcomes import Outcomes
from jobfit.policy.holds import cluster_holds
from jobfit.records.decision import Reason
from jobfit.records.site import Site
from jobfit.settings import Settings


@dataclass(slots=True)
class EngineState:
    now: float = 0.0
    site: Site | None = None
    peak_method: str = ""
    paused: bool = False
    accounting_time: float | None = None
    learned: Learned = field(default_factory=Learned)
    ledger: Ledger = field(default_factory=Ledger)
    outcomes: Outcomes = field(default_factory=Outcomes)

    def cluster_holds(self, site: Site | None, settings: Settings, now: float) -> tuple[Reason, ...]:
        return cluster_holds(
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

    recent_risk: float | None  # The share of recent jobs cut too far, really or had we enforced.
    recent_evictions: float | None = None  # The share of recent runs that were evicted.
    cuts: int  # Cut jobs that have ended.
    cuts_too_far: int
    failed_anyway: int  # Cut jobs whose rerun failed too.
    would_be_cuts: int
    would_be_too_far: int
