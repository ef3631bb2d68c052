"""How hard cuts, as on HTCondor, turned out.

Any failure of a cut job is presumed ours, until its rerun fails too. Bookings use only the counts.
"""

import math
from collections import OrderedDict
from dataclasses import dataclass, field

from jobfit.core.engine.ledger import Ledger, OpenDecision, circle_of_ramp, cut_ramp_key, sibling_ramp_key
from jobfit.core.family import Kinship
from jobfit.core.policy.guards import CLUSTER, FAMILY, USER, Guard, Scope
from jobfit.core.policy.slow_start import Ramp
from jobfit.core.recent import Recent
from jobfit.core.records.decision import Reason
from jobfit.units import DAY

_MOST_GUARDS = 20_000
_MOST_SUSPECTS = 20_000
_MOST_STOPPED = 1000
# How long to wait for word of a rerun: of a job that has left the queue, and of one that has not.
_GONE_SECONDS = DAY
_QUEUED_SECONDS = 30 * DAY
# Runtimes under this are mostly start-up, and one wild run must not tip a mean.
_SHORTEST_TIMED_SECONDS = 10
_MOST_LOG_RATIO = math.log(3)
_FEWEST_UNCUT_RUNS = 3  # For a family's usual runtime to be known.


@dataclass(slots=True)
class Suspect:
    """A cut job that failed."""

    kin: Kinship
    ramp_key: str
    held_bytes: int | None
    time: float


@dataclass(slots=True)
class Counts:
    cuts: int = 0
    cuts_too_far: int = 0
    failed_anyway: int = 0
    would_be_cuts: int = 0
    would_be_too_far: int = 0


@dataclass(slots=True)
class Outcomes:
    suspects: OrderedDict[str, Suspect] = field(default_factory=OrderedDict)
    judged: Recent[bool] = field(default_factory=lambda: Recent(_MOST_SUSPECTS))
    cluster: Guard = field(default_factory=Guard)
    users: Recent[Guard] = field(default_factory=lambda: Recent(_MOST_GUARDS))
    families: Recent[Guard] = field(default_factory=lambda: Recent(_MOST_GUARDS))
    # The users and families that a guard has stopped, so that `status` need not look at all of them.
    stopped: dict[str, str] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)

    def holds(self, kin: Kinship, circle_key: str, budget: float, now: float) -> list[Reason]:
        holds = self.cluster.holds(CLUSTER, budget, now)
        if user := self.users.get(kin.user):
            holds += user.holds(USER, budget, now)
        for key in (kin.shape, circle_key):
            if family := self.families.get(key):
                holds += family.holds(FAMILY, budget, now)
        return holds

    def all_holds(self, budget: float, now: float) -> list[Reason]:
        holds = self.cluster.holds(CLUSTER, budget, now)
        for key, scope_name in self.stopped.items():
            scope, guards = (USER, self.users) if scope_name == USER.name else (FAMILY, self.families)
            if guard := guards.get(key):
                holds += [
                    Reason(hold.rule, f"{key}: {hold.text}") for hold in guard.holds(scope, budget, now)
                ]
        return holds

    def lift_guards(self) -> None:
        self.cluster = Guard()
        for key in self.stopped:
            self.users.entries.pop(key, None)
            self.families.entries.pop(key, None)
        self.stopped.clear()

    def suspect(self, key: str, suspect: Suspect, ledger: Ledger, budget: float) -> None:
        """May be told more than once of one failure."""
        if key in self.suspects or self.judged.get(key):
            return
        self.suspects[key] = suspect
        self.counts.cuts += 1
        ramp = ledger.ramps.touch(suspect.ramp_key, Ramp)
        ramp.suspect(suspect.held_bytes, suspect.time)
        ledger.withdraw_waiting(ramp)
        ledger.budget.expect(risk=1, jobs=1)
        self._count(suspect.kin, suspect.ramp_key, True, budget, suspect.time)
        if len(self.suspects) > _MOST_SUSPECTS:
            self.judge(next(iter(self.suspects)), True, None, ledger, budget, suspect.time)

    def judge(
        self, key: str, is_ours: bool, need_bytes: int | None, ledger: Ledger, budget: float, now: float
    ) -> None:
        suspect = self.suspects.pop(key)
        self.judged.put(key, True)
        ledger.ramps.touch(suspect.ramp_key, Ramp).judge(is_ours, suspect.held_bytes, need_bytes, now)
        ledger.budget.expect(risk=1, jobs=-1)
        ledger.budget.settle(is_ours, budget)
        if is_ours:
            self.counts.cuts_too_far += 1
            return
        self.counts.failed_anyway += 1
        self.cluster.acquit()
        for _, _, guard in self._guards(suspect.kin, suspect.ramp_key):
            guard.acquit()

    def release(self, decision_id: str, ledger: Ledger, budget: float, now: float) -> None:
        """No rerun of this decision's jobs is to come, so the presumption stands."""
        for key in [key for key in self.suspects if _decision_of(key) == decision_id]:
            self.judge(key, True, None, ledger, budget, now)

    def expire(self, ledger: Ledger, budget: float, now: float) -> None:
        """With no word of the rerun, the presumption stands."""
        key, oldest = next(iter(self.suspects.items()))
        age = abs(now - oldest.time)
        if age <= _GONE_SECONDS:
            return
        if age <= _QUEUED_SECONDS and _decision_of(key) in ledger.open:
            self.suspects.move_to_end(key)
        else:
            self.judge(key, True, None, ledger, budget, now)

    def cut_held(
        self,
        kin: Kinship,
        opened: OpenDecision | None,
        outgrew: bool | None,
        ledger: Ledger,
        budget: float,
        now: float,
    ) -> None:
        """A cut job completed. It can have outgrown its grant all the same, where limits are not enforced."""
        self.counts.cuts += 1
        self.counts.cuts_too_far += bool(outgrew)
        ramp_key = cut_ramp_key(kin, opened)
        for ramp in _ramps(ledger, kin, ramp_key):
            ramp.successes += 1
        if outgrew is not None:  # Uncut jobs count only with a peak, so cut ones must too.
            ledger.budget.settle(outgrew, budget)
        self._count(kin, ramp_key, False, budget, now)

    def ran_uncut(
        self,
        opened: OpenDecision,
        too_small: bool,
        completed: bool,
        ledger: Ledger,
        budget: float,
        now: float,
    ) -> None:
        """Scores the size that the job would have had against its real peak."""
        would_be_cut = opened.cut is not None and opened.admitted
        ledger.budget.settle(would_be_cut and too_small, budget)
        self.counts.would_be_cuts += would_be_cut
        self.counts.would_be_too_far += would_be_cut and too_small
        if opened.cut:
            # This is also how an array too large for the ramp earns its cut.
            for ramp in _ramps(ledger, opened.kin, opened.ramp_key):
                ramp.successes = 0 if too_small else ramp.successes + completed
        if opened.guarded:
            self._count(opened.kin, opened.ramp_key, too_small, budget, now)
        elif opened.enforcing:
            self.cluster.count(CLUSTER, False, now)

    def time_run(self, kin: Kinship, elapsed_seconds: int, was_cut: bool, budget: float, now: float) -> None:
        pace = math.log(max(elapsed_seconds, _SHORTEST_TIMED_SECONDS))
        family = self.families.touch(kin.shape, Guard)
        if family.uncut_pace.weight >= _FEWEST_UNCUT_RUNS:
            ratio = min(_MOST_LOG_RATIO, max(-_MOST_LOG_RATIO, pace - family.uncut_pace.value))
            self.cluster.time_run(CLUSTER, ratio, was_cut)
        family.time_run(FAMILY, pace, was_cut)
        self._note(kin.shape, FAMILY, family, budget, now)

    def _guards(self, kin: Kinship, ramp_key: str) -> tuple[tuple[str, Scope, Guard], ...]:
        circle_key = circle_of_ramp(ramp_key)
        return (
            (kin.user, USER, self.users.touch(kin.user, Guard)),
            (circle_key, FAMILY, self.families.touch(circle_key, Guard)),
        )

    def _count(self, kin: Kinship, ramp_key: str, failed: bool, budget: float, now: float) -> None:
        self.cluster.count(CLUSTER, failed, now)
        for key, scope, guard in self._guards(kin, ramp_key):
            guard.count(scope, failed, now)
            self._note(key, scope, guard, budget, now)

    def _note(self, key: str, scope: Scope, guard: Guard, budget: float, now: float) -> None:
        if guard.holds(scope, budget, now):
            self.stopped[key] = scope.name
            if len(self.stopped) > _MOST_STOPPED:
                del self.stopped[next(iter(self.stopped))]
        elif self.stopped:
            self.stopped.pop(key, None)


def _ramps(ledger: Ledger, kin: Kinship, ramp_key: str) -> list[Ramp]:
    """The ramp that a cut was under, and its own family's, which takes over once that has a history."""
    keys = dict.fromkeys((ramp_key, sibling_ramp_key(ramp_key, kin.name)))
    return [ledger.ramps.touch(key, Ramp) for key in keys]


def suspect_key(decision_id: str, job_id: str) -> str:
    return f"{decision_id}/{job_id}"


def _decision_of(suspect_key: str) -> str:
    return suspect_key.partition("/")[0]
