"""One round of finding a schedd's new jobs, having them decided, and letting them go."""

import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from jobfit.core.events import Claimed, Event, Released
from jobfit.core.policy.modes import mode_for
from jobfit.core.records.decision import Decision, Mode, tag_for
from jobfit.core.records.request import Trait
from jobfit.schedulers.htcondor import requests
from jobfit.schedulers.htcondor.attributes import decision_text, grant_for
from jobfit.schedulers.htcondor.formats import jobs
from jobfit.schedulers.htcondor.formats.classad import BadAd
from jobfit.schedulers.htcondor.formats.classad_syntax import literal
from jobfit.schedulers.htcondor.groups import Group, grouped
from jobfit.schedulers.htcondor.plugin import REHEARSAL_WORD
from jobfit.schedulers.htcondor.schedd import Schedd, ScheddRefused
from jobfit.schedulers.htcondor.scheduler import NOT_STARTED
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.tasks import BATCH, Arrival, TaskContext

# Grid, scheduler and local jobs take no slot. A job that has run is learned from, and not decided.
_UNDECIDED = (
    f"JobfitDecision is false && {NOT_STARTED} && JobCurrentStartDate is undefined"
    f' && !member(JobUniverse, {{7, 9, 12}}) && Jobfit isnt "{REHEARSAL_WORD}"'
)
_MOST_ADS = 20_000
_MOST_GROUPS = 5 * BATCH
# Each look makes the schedd scan its queue, so looking takes at most a fifth of the time.
_PAUSE_PER_LOOK = 4
_LONGEST_IDLE_PAUSE_SECONDS = 2
# While edits are refused, the pause doubles each round.
_MOST_DOUBLINGS = 20
_LONGEST_PAUSE_SECONDS = 30


@dataclass(slots=True)
class _New:
    group: Group
    arrival: Arrival


class Gate:
    def __init__(
        self, schedd: Schedd, context: TaskContext, on_skipped: Callable[[Group, str], None]
    ) -> None:
        self.pause_seconds = 0.0  # Before the next round.
        self._schedd = schedd
        self._context = context
        self._on_skipped = on_skipped
        self._refused_rounds = 0
        self._refusal: str | None = None

    def admit(self, is_watched: Callable[[], bool]) -> None:
        """`is_watched` says whether a job may be cut on this schedd for now."""
        poll_seconds = self._context.settings().of(HTCondorSettings).poll_seconds
        self.pause_seconds = max(1, poll_seconds)
        started = time.monotonic()
        ads = self._schedd.query(_UNDECIDED, requests.REQUEST_ATTRIBUTES, _MOST_ADS)
        if not ads:
            look_seconds = time.monotonic() - started
            pause_seconds = min(_PAUSE_PER_LOOK * look_seconds, _LONGEST_IDLE_PAUSE_SECONDS)
            self.pause_seconds = max(poll_seconds, pause_seconds)
            return
        groups = _in_turn(grouped(ads, requests.ARGUMENT_ATTRIBUTES))
        # Each try costs the engine a decision, so they are few while edits are refused.
        due = groups[: 2 if self._refused_rounds else _MOST_GROUPS]
        self._refusal = None
        admitted = sum(self._admit(due[at : at + BATCH], is_watched()) for at in range(0, len(due), BATCH))
        self._refused_rounds = 0 if admitted else min(self._refused_rounds + 1, _MOST_DOUBLINGS)
        self.pause_seconds = min(poll_seconds * 2**self._refused_rounds, _LONGEST_PAUSE_SECONDS)
        if admitted and len(due) < len(groups):
            self.pause_seconds = 0
        # Once, it may be a job that was removed.
        if self._refused_rounds > 1:
            raise SchedulerError(f"new jobs cannot be edited, and run as requested: {self._refusal}")

    def _admit(self, groups: list[Group], is_watched: bool) -> int:
        """Gives the number of groups that were dealt with."""
        news, done = [], 0
        for group in groups:
            try:
                news.append(_New(group, self._arrival(group, is_watched)))
            except BadAd as fault:
                done += self._skip(group, str(fault))
        self._add_modules(news)
        answers = self._context.decide([new.arrival for new in news]) if news else []
        decided = {decision.decision_id: decision for decision in answers}
        written: set[str] = set()
        try:
            for new in news:
                decision = decided.get(new.arrival.decision_id)
                if decision is None:
                    done += self._skip(new.group, "it could not be decided")
                elif self._write(new.group, _edits_for(decision, requests.is_fittable(new.group.ad))):
                    written.add(decision.decision_id)
        finally:
            self._settle([new for new in news if new.arrival.decision_id in decided], written)
        if any(requests.is_fittable(group.ad) for group in groups):
            self._schedd.reschedule()  # The negotiator may have passed them over at their submission.
        return done + len(written)

    def _arrival(self, group: Group, is_watched: bool) -> Arrival:
        ad, settings = group.ad, self._context.settings()
        request = requests.request_of(ad, self._schedd.name(), len(group.procs), settings.patterns)
        is_enforced = mode_for(request, settings.policy) is Mode.ENFORCE
        is_safe = is_watched and requests.is_fittable(ad)
        if is_enforced and not is_safe and Trait.NO_REQUEUE not in request.traits:
            request.traits |= {Trait.UNWATCHED}
        if "jobfitgrant" not in ad.source("RequestDisk") and requests.is_fittable(ad):
            request.disk_bytes = None
        return Arrival(jobs.decision_prefix(ad) + os.urandom(6).hex(), request, requests.user_word(ad))

    def _add_modules(self, news: list[_New]) -> None:
        """An environment is large, so only one job of each group is asked for it."""
        if not news:
            return
        firsts = " || ".join(f"ClusterId == {n.group.cluster} && ProcId == {n.group.procs[0]}" for n in news)
        found = {
            ad.values["clusterid"]: requests.modules_in(str(ad.values.get("environment")))
            for ad in self._schedd.query(firsts, ["ClusterId", "Environment"])
        }
        for new in news:
            request = replace(new.arrival.request, modules=found.get(new.group.cluster, ()))
            new.arrival = replace(new.arrival, request=request)

    def _skip(self, group: Group, cause: str) -> bool:
        edits = {"JobfitDecision": literal({"Skipped": cause})}
        if requests.is_fittable(group.ad):
            edits["JobfitGrant"] = literal({})
        is_done = self._write(group, edits)
        if is_done:
            self._on_skipped(group, cause)
        return is_done

    def _write(self, group: Group, edits: dict[str, str]) -> bool:
        """False if the jobs are still undecided. They are safe after any number of the edits."""
        for number, (attribute, expression) in enumerate(edits.items()):
            # Its gate may have opened by itself since our look, and a running job's request must not shrink.
            is_resize = attribute == "JobfitGrant" and expression != literal({})
            try:
                self._schedd.edit(group.selection(NOT_STARTED if is_resize else None), attribute, expression)
            except ScheddRefused as error:
                self._refusal = str(error)
                return number > 0
        return True

    def _settle(self, news: list[_New], written: set[str]) -> None:
        events: list[Event] = []
        now = time.time()
        for new in news:
            decision_id, cluster = new.arrival.decision_id, str(new.group.cluster)
            if decision_id in written:
                events.append(Claimed(now, now, decision_id, cluster))
                self._context.claim(decision_id, cluster, new.arrival.request.user)
            else:
                events.append(Released(now, now, decision_id))
        self._context.tell(events)


def _edits_for(decision: Decision, is_fittable: bool) -> dict[str, str]:
    """In order: the grant opens the gate, and no job may be cut without the decision that undoes it."""
    edits = {"JobfitDecision": decision_text(decision)}
    if decision.profile:
        edits["JobfitProfile"] = literal(decision.profile)
    if decision.placement and decision.placement.rank:
        edits["Rank"] = " ".join(decision.placement.rank.splitlines())
    if is_fittable:
        disks = (decision.disk_resize_bytes, decision.request.disk_bytes)
        edits["JobfitGrant"] = literal(grant_for(tag_for(decision), *disks, jobs.Grant()).fields())
    return edits


def _in_turn(groups: list[Group]) -> list[Group]:
    """A cluster whose jobs all differ must not use up the others' time at the gate."""
    seen: Counter[int] = Counter()
    turns = []
    for group in groups:
        seen[group.cluster] += 1
        turns.append(seen[group.cluster])
    return [group for _, group in sorted(zip(turns, groups, strict=True), key=lambda pair: pair[0])]
