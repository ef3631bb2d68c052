"""When booking is paused: for the whole cluster, for a partition, or after an eviction."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from jobfit.core.growth import MeasuredRun
from jobfit.core.policy.sizing import Prices, RiskBudget, eviction_price
from jobfit.core.prediction import Job
from jobfit.core.recent import Recent
from jobfit.core.records.decision import Reason
from jobfit.core.records.request import Request
from jobfit.core.records.site import Placed, Site, partitions_of
from jobfit.settings import Settings
from jobfit.units import DAY, show_seconds

_MIN_PEAKS_AFTER_CHANGE = 20

# So many evictions over their budget double the prices of overdrafts, up to sixteenfold.
_EVICTIONS_PER_DOUBLING = 3
_MAX_EVICTION_DEBT = 14.0
# Booking pauses when recent evictions pass their budget by so many standard errors, and so many more.
_STANDARD_ERRORS = 3
_SLACK_EVICTIONS = 3
_RECENT_RUNS = 20_000
_HALF_LIFE_SECONDS = DAY

_MAX_KEPT = 20_000
_MAX_KEY_LENGTH = 300  # Keys are kept for long, so a user cannot make them large.
_NEXT_TRY_SECONDS = 7 * DAY  # A job that is not tried again by then is taken to be given up.
_SAME_PEAK_SHARE = 0.9  # Two runs of one job are sampled differently.

_SITE_UNKNOWN = Reason("site_unknown", "the cluster's configuration has not been read")
_PAUSED = Reason("paused", "an admin has paused jobfit")
_STALE_RULE = "accounting_stale"
_NEW_PEAK_METHOD = Reason(
    "peak_method_changed", "peaks are now measured in another way, and too few have come in"
)
# What we know of the cluster may be out of date, or an admin wants nothing changed.
_FULL_PAUSE_RULES = frozenset({_SITE_UNKNOWN.rule, _PAUSED.rule, _STALE_RULE})


@dataclass(slots=True)
class EvictionBudget:
    """A steady excess of evictions raises all bookings, and a burst of them pauses booking for some days."""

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

    @property
    def caution(self) -> float:
        return math.exp2(self.debt // _EVICTIONS_PER_DOUBLING)

    def pauses(self, budget: float, now: float) -> tuple[Reason, ...]:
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


@dataclass(slots=True)
class Killed:
    time: float
    reached_bytes: int  # Its next try will use at least this much. Counted as `family.limit_bytes` counts.


@dataclass(slots=True)
class NextTries:
    """After an eviction, every job that could be its next try is booked in full, until its peak is known."""

    # By family, and by the job's exact name, which outlasts a sibling's true peak.
    killed: Recent[Killed] = field(default_factory=lambda: Recent(_MAX_KEPT))

    def expect(self, job: Job, time: float, reached_bytes: int) -> None:
        for key in _next_try_keys(job):
            earlier = self._find(key, time)
            self.killed.put(key, Killed(time, max(reached_bytes, earlier.reached_bytes if earlier else 0)))

    def includes(self, job: Job, now: float) -> bool:
        return bool(self.killed.entries) and any(self._find(key, now) for key in _next_try_keys(job))

    def includes_a_sibling_of(self, job: Job, now: float) -> bool:
        return any(key.startswith(job.keys.name) and self._find(key, now) for key in self.killed.entries)

    def peak_measured(self, job: Job, submit_time: float, peak_bytes: int) -> None:
        """A sibling that was submitted before the eviction, or that stayed smaller, was not the next try."""
        for key in _next_try_keys(job) if self.killed.entries else ():
            killed = self.killed.get(key)
            if (
                killed
                and submit_time >= killed.time
                and peak_bytes >= _SAME_PEAK_SHARE * killed.reached_bytes
            ):
                del self.killed.entries[key]

    def requeued_job_ended(self, job: Job) -> None:
        for key in _next_try_keys(job):
            self.killed.entries.pop(key, None)

    def _find(self, key: str, now: float) -> Killed | None:
        killed = self.killed.get(key)
        return killed if killed and abs(now - killed.time) < _NEXT_TRY_SECONDS else None


def _next_try_keys(job: Job) -> tuple[str, str]:
    """Neither has the request in it, as people raise that after running out of memory."""
    name, comment = job.request.name[:_MAX_KEY_LENGTH], (job.request.comment or "")[:_MAX_KEY_LENGTH]
    return job.keys.name, f"{job.keys.name}|{name}|{comment}"


@dataclass(slots=True)
class PolicyState:
    """What the policy remembers from one job to the next."""

    paused: bool = False  # By an admin.
    accounting_time: float | None = None  # Every run that ended before it is known.
    risk: RiskBudget = field(default_factory=RiskBudget)
    evictions: EvictionBudget = field(default_factory=EvictionBudget)
    counted_evictions: Recent[bool] = field(default_factory=lambda: Recent(_MAX_KEPT))
    next_tries: NextTries = field(default_factory=NextTries)
    booked_tasks: dict[str, int] = field(
        default_factory=dict
    )  # Not yet ended, by `OpenDecision.sibling_key`.
    rebooked_runs: dict[str, int] = field(default_factory=dict)  # Not yet ended, by family.

    def prices(
        self,
        request: Request,
        job_bytes: int,
        seconds: float,
        siblings: float,
        site: Site,
        settings: Settings,
    ) -> Prices:
        """For a job that would hold `job_bytes` for `seconds`."""
        mistake, overdraft = self.risk.prices(job_bytes, seconds, siblings, settings.sizing.risk_budget)
        mistake += eviction_price(request, seconds, site, settings)
        caution = self.evictions.caution
        return Prices(caution * mistake, caution * overdraft)

    def pauses(
        self, site: Site | None, peaks_since_change: int | None, settings: Settings, now: float
    ) -> tuple[Reason, ...]:
        """Why no job is booked. `peaks_since_change` is None if peaks were always measured in one way."""
        pauses = self.evictions.pauses(settings.sizing.eviction_budget, now)
        if site is None:
            pauses += (_SITE_UNKNOWN,)
        elif site.promise_faults:
            pauses += tuple(Reason("no_promise", fault) for fault in site.promise_faults)
        if self.paused:
            pauses += (_PAUSED,)
        allowed_seconds = settings.learning.stale_accounting_seconds + settings.daemon.accounting_seconds
        if self.accounting_time is not None and now - self.accounting_time > allowed_seconds:
            behind = show_seconds(now - self.accounting_time)
            pauses += (
                Reason(_STALE_RULE, f"accounting is {behind} behind, so a wrong booking would go unseen"),
            )
        if peaks_since_change is not None and peaks_since_change < _MIN_PEAKS_AFTER_CHANGE:
            pauses += (_NEW_PEAK_METHOD,)
        return pauses

    def count_eviction(self, decision_id: str, job_id: str, settings: Settings, now: float) -> bool:
        """False if it was counted before: the queue and accounting both tell of it."""
        key = f"{decision_id}/{job_id}"
        if self.counted_evictions.get(key):
            return False
        self.counted_evictions.put(key, True)
        self.risk.settle(True, settings.sizing.risk_budget)
        self.evictions.settle(True, settings.sizing.eviction_budget, now)
        return True

    def add_booked_tasks(self, sibling_key: str, risk: float, tasks: int) -> None:
        """Negative `tasks` have ended, or are booked no longer."""
        self.risk.expect(risk, tasks)
        if (total := self.booked_tasks.pop(sibling_key, 0) + tasks) > 0:
            self.booked_tasks[sibling_key] = total

    def set_rebooked(self, family: str, run: MeasuredRun, is_rebooked: bool) -> None:
        if total := self.rebooked_runs.pop(family, 0) + is_rebooked - run.is_rebooked:
            self.rebooked_runs[family] = total
        run.is_rebooked = is_rebooked


def node_pauses(job: Placed, site: Site) -> tuple[Reason, ...]:
    """A node that the job could get would not let it use its whole request."""
    if not site.partitions:
        return ()
    faults = (partition.agent_fault for partition in partitions_of(job, site) if partition)
    return tuple(Reason("no_agent", fault) for fault in dict.fromkeys(faults) if fault)


def full_pause(pauses: Iterable[Reason]) -> Reason | None:
    """One that stops soft time limits and steering too."""
    for pause in pauses:
        if pause.rule in _FULL_PAUSE_RULES:
            return pause
    return None
