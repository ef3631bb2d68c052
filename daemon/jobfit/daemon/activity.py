"""What the daemon has done since it started, for `status` and the metrics."""

import logging
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobfit.core.policy.modes import configured_mode
from jobfit.core.records.booking import booking_of
from jobfit.core.records.decision import Decision, Mode, Reason
from jobfit.core.records.run import Run
from jobfit.daemon.messages import TaskReport
from jobfit.schedulers.tasks import NodesRead
from jobfit.settings.policy import PolicySettings

log = logging.getLogger(__name__)

_RECENT_SUBMISSIONS = 200
_LEARNING = Reason("learning", "the history is still being learned")
_STANDBY = Reason(
    "standby",
    "another daemon is acting on this store; stop one, or set daemon.cluster if they serve two clusters",
)
_CONTROL_GROUP = Reason("control_group", "it is outside policy.enforce_share")
_NO_HISTORY = Reason("no_history", "too few similar jobs have ended with a known peak")
_NO_GAIN = Reason("no_gain", "it needs most of its request, or no smaller size is within sizing.risk_budget")
_UNDECIDED = {
    "abandoned": Reason("abandoned", "the plugin had stopped waiting for the answer"),
    "error": Reason("error", "deciding it failed; see the daemon's log"),
}


@dataclass(slots=True)
class TaskHealth:
    last_success_time: float | None = None
    duration_seconds: float = 0
    error: str | None = None
    failures: int = 0


@dataclass(slots=True)
class Activity:
    start_time: float = field(default_factory=time.time)
    standby: bool = False
    submissions: int = 0
    last_submission_time: float | None = None
    # The tag field of the latest call, where it is not the daemon's.
    stray_tag_field: str | None = None
    decisions: Counter[tuple[str, str]] = field(default_factory=Counter)
    exemptions: Counter[str] = field(default_factory=Counter)
    # The latest submissions under enforce mode: why each was not booked, or None if it was.
    recently_enforced: deque[Reason | None] = field(default_factory=lambda: deque(maxlen=_RECENT_SUBMISSIONS))
    passed_through: Counter[str] = field(default_factory=Counter)
    job_changes: Counter[str] = field(default_factory=Counter)
    ended_jobs: Counter[str] = field(default_factory=lambda: Counter(true=0, false=0))  # By being tagged.
    booked_runs: Counter[str] = field(default_factory=lambda: Counter(within=0, over=0, unknown=0))
    booked_byte_seconds: Counter[str] = field(
        default_factory=lambda: Counter(requested=0, booked=0, overdraft=0)
    )
    unknown_names: Sequence[str] = ()
    dropped_messages: int = 0
    worker_restarts: int = 0
    nodes: NodesRead | None = None
    tasks: dict[str, TaskHealth] = field(default_factory=dict)

    @property
    def why_not_ready(self) -> Reason:
        return _STANDBY if self.standby else _LEARNING

    def let_through(self, cause: str) -> None:
        self.passed_through[cause] += 1
        if cause in _UNDECIDED:
            self.recently_enforced.append(_UNDECIDED[cause])

    def count(self, decision: Decision, *, is_enforced: bool) -> None:
        if is_enforced:
            self.recently_enforced.append(_why_not_booked(decision))
        self.decisions[decision.mode, _outcome(decision)] += 1
        for exemption in decision.exemptions:
            self.exemptions[exemption.rule] += 1

    def count_ended(self, run: Run, policy: PolicySettings) -> None:
        # An import says nothing about the plugin, and nor does a job in mode off.
        if (run.submit_time or 0) >= self.start_time and configured_mode(run, policy) is not Mode.OFF:
            self.ended_jobs["true" if run.tag else "false"] += 1
        if (run.end_time or 0) >= self.start_time and run.start_time and (booking := booking_of(run)):
            overdraft_bytes, seconds = booking.overdraft_bytes, run.trusted_elapsed_seconds or 0
            peak = "unknown" if overdraft_bytes is None else "over" if overdraft_bytes else "within"
            self.booked_runs[peak] += 1
            self.booked_byte_seconds.update(
                requested=booking.requested_bytes * seconds,
                booked=booking.mean_booked_bytes * seconds,
                overdraft=booking.mean_overdraft_bytes * seconds,
            )

    def note(self, report: TaskReport) -> None:
        health = self.tasks.setdefault(report.name, TaskHealth())
        # Logged on change alone, as a fault that lasts would fill the log.
        if report.error and report.error != health.error:
            log.warning("%s: %s", report.name, report.error)
        elif health.error and not report.error:
            log.info("%s works again", report.name)
        health.error = report.error
        health.duration_seconds = report.duration_seconds
        if report.error:
            health.failures += 1
        else:
            health.last_success_time = report.time


def _outcome(decision: Decision) -> str:
    if decision.resize:
        return "resized"
    if decision.grant is None:
        return "no_change"
    if decision.exemptions:
        return "exempt"
    if decision.control_group:
        return "control"
    return "held" if decision.holds else "proposed"


def _why_not_booked(decision: Decision) -> Reason | None:
    if decision.resize:
        return None
    if decision.control_group:
        return _CONTROL_GROUP
    if decision.exemptions or decision.holds:
        return (*decision.exemptions, *decision.holds)[0]
    return _NO_HISTORY if decision.expected_peak_bytes is None else _NO_GAIN
