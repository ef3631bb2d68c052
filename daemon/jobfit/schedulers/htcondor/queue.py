"""One schedd's queue, and what we write on its jobs. Memory is in MiB and disk in KiB, as in HTCondor."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from jobfit.core.records.decision import Decision, Mode
from jobfit.core.records.queue import QueuedJob, Update
from jobfit.core.records.request import Memory, Trait
from jobfit.core.records.run import State
from jobfit.core.tag import Tag, TagState
from jobfit.errors import JobfitError
from jobfit.schedulers.htcondor.formats import jobs, tags
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
from jobfit.schedulers.htcondor.formats.classad_syntax import literal
from jobfit.schedulers.htcondor.groups import (
    SPANS_IN_A_CONSTRAINT,
    Group,
    address_of,
    constraint_of,
    grouped,
)
from jobfit.schedulers.htcondor.requests import (
    SLOT_ATTRIBUTES,
    TRAIT_ATTRIBUTES,
    changeable_traits,
    needs_whole_slot,
)
from jobfit.schedulers.htcondor.schedd import Schedd, ScheddRefused, schedds_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.spans import spans_of
from jobfit.settings import Settings
from jobfit.units import KIB, MIB, show_bytes

NOT_STARTED = f"(JobStatus == {jobs.IDLE} || JobStatus == {jobs.HELD})"
# The second clause leaves out the jobs that release 0.1.0 took in, whose requests follow other attributes.
_DECIDED = (
    "isClassAd(JobfitDecision) && JobfitOriginalMemory is undefined"
    f" && JobStatus != {jobs.REMOVED} && JobStatus != {jobs.COMPLETED}"
)
_QUEUE_ATTRIBUTES = (
    *tags.TAG_ATTRIBUTES,
    *TRAIT_ATTRIBUTES,
    *SLOT_ATTRIBUTES,
    "ProcId",
    "AcctGroup",
    "RequestCpus",
)

OnBadAd = Callable[[Ad, BadAd], None]


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolJob(QueuedJob):
    @property
    def queue_name(self) -> str | None:
        return self.partition


class ScheddQueue:
    """It shows the jobs that carry our decisions. Those that wait and are alike are one record."""

    def __init__(self, schedd: Schedd, settings: Settings, on_bad_ad: OnBadAd = lambda *_: None) -> None:
        self.schedd = schedd
        self.keeps_promise = True
        self._gap_seconds = 1 / settings.of(HTCondorSettings).updates_per_second
        self._on_bad_ad = on_bad_ad
        self._next_update_time = -math.inf

    def queue(self) -> list[QueuedJob]:
        found: list[QueuedJob] = []
        for group in grouped(self.schedd.query(_DECIDED, _QUEUE_ATTRIBUTES)):
            try:
                found += self._records(group)
            except BadAd as fault:
                self._on_bad_ad(group.ad, fault)
        return found

    def update(self, updates: Sequence[Update]) -> list[str | None]:
        results: list[str | None] = []
        for update in updates:
            try:
                results.append(self._update(update))
            except SchedulerError as error:
                if not results:
                    raise
                # The caller must still hear of the changes that were made.
                return results + [f"not confirmed: {error}"] * (len(updates) - len(results))
        return results

    def _records(self, group: Group) -> Iterator[PoolJob]:
        ad = group.ad
        tag = tags.tag_of(ad)
        if tag is None:
            return
        state, request = _state_of(ad), jobs.node_memory(jobs.amount(ad, "RequestMemory"))
        if request != tag.original and tag.state is TagState.UNDONE:
            tag = replace(tag, held_unit_bytes=request.unit_bytes if request else 0)
        traits = changeable_traits(ad)
        if not self.keeps_promise:
            traits.add(Trait.UNWATCHED)
        if needs_whole_slot(ad):
            traits.add(Trait.READS_LIMIT)
        first = PoolJob(
            job_id="",
            array_job_id=str(group.cluster),
            tasks=1,
            user=jobs.owner_of(ad),
            state=state,
            priority=-group.cluster,  # JobPrio orders one user's jobs alone.
            memory=tag.held if request == tag.original else request,
            time_min_minutes=0,
            tag_field=str(tag),
            tag=tag,
            account=ad.text("AcctGroup"),
            partition=self.schedd.name(),
            cpus=jobs.amount(ad, "RequestCpus"),
            traits=frozenset(traits),
        )
        if state is not State.PENDING or tag.state is TagState.RESCUED:
            yield from (replace(first, job_id=job_id) for job_id in group.job_ids())
            return
        spans = spans_of(group.procs)
        for start in range(0, len(spans), SPANS_IN_A_CONSTRAINT):
            some = spans[start : start + SPANS_IN_A_CONSTRAINT]
            tasks = sum(last - lowest + 1 for lowest, last in some)
            yield replace(first, job_id=address_of(group.cluster, some), tasks=tasks)

    def _update(self, update: Update) -> str | None:
        job, tag = update.job, update.tag
        time.sleep(max(0.0, self._next_update_time - time.monotonic()))
        self._next_update_time = time.monotonic() + self._gap_seconds
        # The schedd tests this and edits in one step, so an undo or a start that came between stands.
        still_ours = (
            f"{constraint_of(job.job_id)} && {NOT_STARTED} && JobfitBooking.Left isnt true"
            f" && JobfitDecision.Id == {literal(tag.decision_id)}"
        )
        try:
            self.schedd.edit(still_ours, "JobfitBooking", booking_text(tag, self.schedd.name()))
        except ScheddRefused as error:
            if self.schedd.query(still_ours, ["ProcId"], limit=1):
                return f"the schedd refused the edit; is this user in its QUEUE_SUPER_USERS? ({error})"
            return "it is no longer waiting"
        if update.decision:
            with contextlib.suppress(ScheddRefused):
                self.schedd.edit(still_ours, "JobfitDecision", decision_text(update.decision))
                if profile := update.decision.profile:
                    self.schedd.edit(still_ours, "JobfitProfile", literal(profile))
        return None


def _state_of(ad: Ad) -> State:
    if ad.number("JobStatus") not in (jobs.IDLE, jobs.HELD):
        return State.RUNNING
    # These two holds end its booking. After any other it is released as booked, so it counts as waiting.
    hold = jobs.current_hold(ad)
    return (
        State.SUSPENDED
        if hold and hold[0] in (jobs.HELD_BY_MACHINE, jobs.OUT_OF_RESOURCES)
        else State.PENDING
    )


def find_decision_id(job_id: str, schedd_name: str | None, settings: Settings) -> str | None:
    """Of a job such as 12.0, or of a cluster's latest. A schedd that does not answer is passed over."""
    cluster, _, proc = job_id.partition(".")
    if not (cluster + proc).isdigit():
        return None
    constraint = f"ClusterId == {int(cluster)} && isClassAd(JobfitDecision)"
    constraint += f" && ProcId == {int(proc)}" if proc else ""
    found: dict[str, str] = {}
    named = (
        [Schedd(schedd_name, settings.of(HTCondorSettings))]
        if schedd_name
        else schedds_of(settings.of(HTCondorSettings))
    )
    for schedd in named:
        with schedd, contextlib.suppress(SchedulerError, BadAd):
            ads = schedd.query(constraint, tags.TAG_ATTRIBUTES, limit=1)
            ads = ads or schedd.history(constraint, tags.TAG_ATTRIBUTES, 1, "ClusterId == 0")
            if ads and (tag := tags.tag_of(ads[0])):
                found[schedd.label] = tag.decision_id
    if len(found) > 1:
        raise JobfitError(f"there is a job {job_id} on {' and on '.join(found)}: name its schedd with -r")
    return next(iter(found.values()), None)


def booking_text(tag: Tag, schedd_name: str) -> str:
    """JobfitBooking. Any record opens the job's gate."""
    if tag.is_final or tag.held == tag.original:
        return no_booking_text(is_left=tag.is_final)
    return literal(
        {"Memory": _mib(tag.held), "Request": _mib(tag.original), "Schedd": schedd_name, "Left": False}
    )


def no_booking_text(*, is_left: bool = False) -> str:
    """A field that a record lacks is looked up in the job itself, where its owner could supply it."""
    return literal({"Memory": 0, "Request": 0, "Left": is_left})


def decision_text(decision: Decision) -> str:
    """JobfitDecision. No request refers to it, so it splits no autocluster."""
    return literal(
        {
            "Id": decision.decision_id,
            "RequestedMemory": _mib(decision.request.memory),
            "ExpectedMemory": _units(decision.expected_peak_bytes, MIB),
            "AdvisedMemory": _mib(decision.grant),
            "AdvisedDisk": _units(decision.disk_grant_bytes, KIB),
            "EstimateSeconds": decision.estimate_seconds,
            "Advice": _advice(decision) or None,
        }
    )


def _advice(decision: Decision) -> str:
    """It says what would do, and not what was done, so that it stays true after an undo."""
    if decision.mode in (Mode.OFF, Mode.OBSERVE) or decision.control_group:
        return ""
    advised = decision.advised
    sizes = (("memory", advised and advised.unit_bytes), ("disk", decision.disk_grant_bytes))
    parts = [f"{show_bytes(size)} of {kind} should do" for kind, size in sizes if size]
    return "; ".join([*parts, *(reason.text for reason in (*decision.warnings, *decision.advice))])


def _mib(memory: Memory | None) -> int | None:
    return _units(memory.unit_bytes, MIB) if memory else None


def _units(size_bytes: int | None, unit_bytes: int) -> int | None:
    return -(-size_bytes // unit_bytes) if size_bytes else None
