"""One round of finding a schedd's new jobs, having them decided, and letting them go."""

import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from jobfit.core.events import Claimed, Event, Released
from jobfit.core.policy.modes import mode_for
from jobfit.core.policy.opt_out import OPT_OUT_WORDS, strongest_word
from jobfit.core.records.decision import Decision, Mode, tag_for
from jobfit.core.records.request import Trait
from jobfit.schedulers.htcondor import requests
from jobfit.schedulers.htcondor.formats import tags
from jobfit.schedulers.htcondor.formats.classad import BadAd
from jobfit.schedulers.htcondor.formats.classad_syntax import literal
from jobfit.schedulers.htcondor.groups import Group, grouped
from jobfit.schedulers.htcondor.plugin import REHEARSAL_WORD
from jobfit.schedulers.htcondor.queue import NOT_STARTED, booking_text, decision_text, no_booking_text
from jobfit.schedulers.htcondor.schedd import Schedd, ScheddRefused
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.tasks import BATCH, Arrival, TaskContext

# Grid, scheduler and local jobs take no slot. A job that has run is learned from, and not decided.
_UNDECIDED = (
    f"JobfitDecision is false && {NOT_STARTED} && JobCurrentStartDate is undefined"
    f' && !member(JobUniverse, {{7, 9, 12}}) && Jobfit isnt "{REHEARSAL_WORD}"'
)
_OFF = "its mode is off"
_MAX_ADS = 20_000
_MAX_GROUPS = 5 * BATCH
# Each look makes the schedd scan its queue, so looking takes at most a fifth of the time.
_PAUSE_PER_LOOK = 4
_MAX_IDLE_PAUSE_SECONDS = 2
# While edits are refused, the pause doubles each round.
_MAX_DOUBLINGS = 20
_MAX_PAUSE_SECONDS = 30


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

    def admit(self, may_book: Callable[[], bool]) -> None:
        """`may_book` says whether this schedd keeps the promise for now."""
        poll_seconds = self._context.settings().of(HTCondorSettings).poll_seconds
        self.pause_seconds = max(1, poll_seconds)
        started = time.monotonic()
        ads = self._schedd.query(_UNDECIDED, requests.REQUEST_ATTRIBUTES, _MAX_ADS)
        if not ads:
            look_seconds = time.monotonic() - started
            pause_seconds = min(_PAUSE_PER_LOOK * look_seconds, _MAX_IDLE_PAUSE_SECONDS)
            self.pause_seconds = max(poll_seconds, pause_seconds)
            return
        groups = _in_turn(grouped(ads, requests.ARGUMENT_ATTRIBUTES))
        # Each try costs the engine a decision, so they are few while edits are refused.
        due = groups[: 2 if self._refused_rounds else _MAX_GROUPS]
        self._refusal = None
        admitted = sum(self._admit(due[at : at + BATCH], may_book()) for at in range(0, len(due), BATCH))
        self._refused_rounds = 0 if admitted else min(self._refused_rounds + 1, _MAX_DOUBLINGS)
        self.pause_seconds = min(poll_seconds * 2**self._refused_rounds, _MAX_PAUSE_SECONDS)
        if admitted and len(due) < len(groups):
            self.pause_seconds = 0
        # Once, it may be a job that was removed.
        if self._refused_rounds > 1:
            raise SchedulerError(f"new jobs cannot be edited, and run as requested: {self._refusal}")

    def _admit(self, groups: list[Group], may_book: bool) -> int:
        """Gives the number of groups that were dealt with."""
        news, done = [], 0
        for group in groups:
            try:
                news.append(_New(group, self._arrival(group, may_book)))
            except BadAd as fault:
                done += self._skip(group, str(fault))
        self._read_environments(news)
        answers = self._context.decide([new.arrival for new in news]) if news else []
        decided = {decision.decision_id: decision for decision in answers}
        written: set[str] = set()
        try:
            for new in news:
                decision = decided.get(new.arrival.decision_id)
                if decision is None:
                    is_off = mode_for(new.arrival.request, self._context.settings().policy) is Mode.OFF
                    done += self._skip(new.group, _OFF if is_off else "it could not be decided")
                elif self._write(new.group, self._edits_for(decision, new.group)):
                    written.add(decision.decision_id)
        finally:
            self._settle([new for new in news if new.arrival.decision_id in decided], written)
        if any(requests.is_gated(group.ad) for group in groups):
            self._schedd.reschedule()  # The negotiator may have passed them over at their submission.
        return done + len(written)

    def _arrival(self, group: Group, may_book: bool) -> Arrival:
        ad, settings = group.ad, self._context.settings()
        request = requests.request_of(ad, self._schedd.name(), len(group.procs), settings.patterns)
        if mode_for(request, settings.policy) is Mode.ENFORCE:
            if not may_book:
                request.traits |= {Trait.UNWATCHED}
            elif requests.needs_whole_slot(ad):
                request.traits |= {Trait.READS_LIMIT}
        return Arrival(tags.decision_prefix(ad) + os.urandom(6).hex(), request, requests.user_word(ad))

    def _read_environments(self, news: list[_New]) -> None:
        """An environment is large, so only one job of each group is asked for it."""
        if not news:
            return
        firsts = " || ".join(f"ClusterId == {n.group.cluster} && ProcId == {n.group.procs[0]}" for n in news)
        found = {
            ad.values["clusterid"]: str(ad.values.get("environment") or ad.values.get("env"))
            for ad in self._schedd.query(firsts, ["ClusterId", "Environment", "Env"])
        }
        opting_out = self._clusters_opting_out(
            {new.group.cluster for new in news if len(new.group.procs) > 1}
        )
        for new in news:
            request, environment = new.arrival.request, found.get(new.group.cluster, "")
            request.modules = requests.modules_in(environment)
            if requests.expands_slot_size(environment):
                request.traits |= {Trait.READS_LIMIT}
            words = [new.arrival.user_word, requests.word_in_environment(environment)]
            word = strongest_word([*words, "off" if new.group.cluster in opting_out else ""])
            if word in OPT_OUT_WORDS:
                request.traits |= {Trait.OPTED_OUT}
            new.arrival = replace(new.arrival, user_word=word)

    def _clusters_opting_out(self, clusters: set[int]) -> set[object]:
        """Jobs that are decided together may differ in their environments, and any opt-out wins."""
        if not clusters:
            return set()
        listed = ", ".join(map(str, clusters))
        constraint = f"member(ClusterId, {{{listed}}}) && {requests.OPTS_OUT_IN_ENVIRONMENT}"
        return {ad.values["clusterid"] for ad in self._schedd.query(constraint, ["ClusterId"])}

    def _skip(self, group: Group, cause: str) -> bool:
        edits = {"JobfitDecision": literal({"Skipped": cause})}
        if requests.is_gated(group.ad):
            edits["JobfitBooking"] = no_booking_text()
        is_done = self._write(group, edits)
        if is_done and cause != _OFF:
            self._on_skipped(group, cause)
        return is_done

    def _write(self, group: Group, edits: dict[str, str]) -> bool:
        """False if the jobs are still undecided. They are safe after any number of the edits."""
        for number, (attribute, expression) in enumerate(edits.items()):
            # Its gate may have opened by itself since our look, and a running job must not count as booked.
            is_resize = attribute == "JobfitBooking" and expression != no_booking_text()
            try:
                self._schedd.edit(group.selection(NOT_STARTED if is_resize else None), attribute, expression)
            except ScheddRefused as error:
                self._refusal = str(error)
                return number > 0
        return True

    def _edits_for(self, decision: Decision, group: Group) -> dict[str, str]:
        """In order: the booking opens the gate, and must not come without its decision."""
        edits = {"JobfitDecision": decision_text(decision)}
        if decision.profile:
            edits["JobfitProfile"] = literal(decision.profile)
        if decision.placement and decision.placement.rank:
            edits["Rank"] = " ".join(decision.placement.rank.splitlines())
        if requests.is_gated(group.ad):
            edits["JobfitBooking"] = booking_text(tag_for(decision), self._schedd.name())
        return edits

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


def _in_turn(groups: list[Group]) -> list[Group]:
    """A cluster whose jobs all differ must not use up the others' time at the gate."""
    seen: Counter[int] = Counter()
    turns = []
    for group in groups:
        seen[group.cluster] += 1
        turns.append(seen[group.cluster])
    return [group for _, group in sorted(zip(turns, groups, strict=True), key=lambda pair: pair[0])]
