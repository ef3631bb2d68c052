"""One schedd, behind the scheduler interface."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from jobfit.core.records.queue import QueuedJob, Update
from jobfit.core.records.request import Trait
from jobfit.core.records.run import State
from jobfit.core.tag import TagState
from jobfit.errors import JobfitError
from jobfit.schedulers.htcondor.attributes import decision_text, grant_for
from jobfit.schedulers.htcondor.formats import jobs
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
from jobfit.schedulers.htcondor.formats.classad_syntax import literal
from jobfit.schedulers.htcondor.formats.runs import state_of_hold
from jobfit.schedulers.htcondor.groups import (
    SPANS_IN_A_CONSTRAINT,
    Group,
    address_of,
    constraint_of,
    grouped,
)
from jobfit.schedulers.htcondor.requests import TRAIT_ATTRIBUTES, changeable_traits, is_fittable
from jobfit.schedulers.htcondor.schedd import Schedd, ScheddRefused, schedds_of
from jobfit.schedulers.htcondor.settings import HTCondorSettings
from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.spans import spans_of
from jobfit.settings import Settings
from jobfit.units import KIB, MINUTE

NOT_STARTED = f"(JobStatus == {jobs.IDLE} || JobStatus == {jobs.HELD})"
_DECIDED = f"isClassAd(JobfitDecision) && JobStatus != {jobs.REMOVED} && JobStatus != {jobs.COMPLETED}"
_QUEUE_ATTRIBUTES = (
    *jobs.TAG_ATTRIBUTES,
    *TRAIT_ATTRIBUTES,
    *("ProcId", "AcctGroup", "RequestCpus", "JobfitOriginalDisk", "JobfitFirstTry"),
    "EnteredCurrentStatus",
)
# The schedd looks for jobs to release every minute by default, and less often when its queue is long.
_RELEASE_SECONDS = 20 * MINUTE

OnBadAd = Callable[[Ad, BadAd], None]


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolJob(QueuedJob):
    grant: jobs.Grant
    asked_disk_bytes: int | None

    @property
    def queue_name(self) -> str | None:
        return self.partition


class HTCondor:
    """It shows the jobs that carry our decisions. Those that wait and are alike are one record."""

    def __init__(self, schedd: Schedd, settings: Settings, on_bad_ad: OnBadAd = lambda *_: None) -> None:
        self.schedd = schedd
        self.can_rescue = True
        self._gap_seconds = 1 / settings.of(HTCondorSettings).updates_per_second
        self._on_bad_ad = on_bad_ad
        self._next_update_time = -math.inf

    def queue(self) -> list[QueuedJob]:
        ads = self.schedd.query(_DECIDED, _QUEUE_ATTRIBUTES)
        for ad in ads:
            # It would tell like jobs apart, and only a held one's is read.
            if ad.values.get("jobstatus") != jobs.HELD:
                ad.values.pop("enteredcurrentstatus", None)
        found: list[QueuedJob] = []
        now = time.time()
        for group in grouped(ads):
            try:
                found += self._records(group, now)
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

    def rescue(self, job: QueuedJob) -> str | None:
        """Its hold has ended its grant, so it only needs releasing."""
        try:
            released = self.schedd.act("Release", [job.job_id], "jobfit: rerun as first requested")
        except ScheddRefused as error:
            return str(error)
        return None if released else "it is no longer held"

    def _records(self, group: Group, now: float) -> Iterator[PoolJob]:
        ad = group.ad
        tag = jobs.tag_of(ad)
        if tag is None:
            return
        grant, state = jobs.grant_of(ad), _state_of(ad, tag.state, now)
        memory = jobs.node_memory(jobs.amount(ad, "RequestMemory"))
        if state is State.PENDING and not tag.is_final and memory != tag.held:
            # Its user's edit or expression has displaced our size, and no grant could bring that back.
            tag = replace(tag, held_unit_bytes=memory.unit_bytes if memory else 0, state=TagState.UNDONE)
        is_watched = self.can_rescue and is_fittable(ad)
        disk_kib = jobs.amount(ad, "JobfitOriginalDisk")
        is_in_force = tag.state is not TagState.RESCUED and ad.flag("JobfitFirstTry")
        cut_disk_kib = grant.disk_kib if is_in_force else None
        first = PoolJob(
            job_id="",
            array_job_id=str(group.cluster),
            tasks=1,
            user=jobs.owner_of(ad),
            state=state,
            priority=-group.cluster,  # JobPrio orders one user's jobs alone.
            memory=memory,
            time_min_minutes=0,
            tag_field=str(tag),
            tag=tag,
            account=ad.text("AcctGroup"),
            partition=self.schedd.name(),
            cpus=jobs.amount(ad, "RequestCpus"),
            traits=frozenset(changeable_traits(ad) | (set() if is_watched else {Trait.UNWATCHED})),
            cut_disk_bytes=cut_disk_kib and cut_disk_kib * KIB,
            grant=grant,
            asked_disk_bytes=disk_kib and disk_kib * KIB,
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
        assert isinstance(job, PoolJob)
        time.sleep(max(0.0, self._next_update_time - time.monotonic()))
        self._next_update_time = time.monotonic() + self._gap_seconds
        grant = grant_for(tag, update.disk_bytes, job.asked_disk_bytes, job.grant)
        # The schedd tests this and edits in one step, so an undo or a start that came between stands.
        still_ours = (
            f"{constraint_of(job.job_id)} && {NOT_STARTED} && JobfitGrant.Left isnt true"
            f" && JobfitDecision.Id == {literal(tag.decision_id)}"
        )
        try:
            self.schedd.edit(still_ours, "JobfitGrant", literal(grant.fields()))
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


def _state_of(ad: Ad, tag_state: TagState, now: float) -> State:
    """A held job counts as failed only where the schedd should have released it by now."""
    status = ad.number("JobStatus")
    if status not in (jobs.IDLE, jobs.HELD):
        return State.RUNNING
    hold = jobs.current_hold(ad)
    if hold is None:
        return State.PENDING
    cause = state_of_hold(*hold)
    is_overdue = now - (ad.number("EnteredCurrentStatus") or 0) > _RELEASE_SECONDS
    is_ours = tag_state is TagState.CUT and jobs.ran_cut(ad, jobs.grant_of(ad))
    return cause if cause and cause is not State.TIMEOUT and is_ours and is_overdue else State.SUSPENDED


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
            ads = schedd.query(constraint, jobs.TAG_ATTRIBUTES, limit=1)
            ads = ads or schedd.history(constraint, jobs.TAG_ATTRIBUTES, 1, "ClusterId == 0")
            if ads and (tag := jobs.tag_of(ads[0])):
                found[schedd.label] = tag.decision_id
    if len(found) > 1:
        raise JobfitError(f"there is a job {job_id} on {' and on '.join(found)}: name its schedd with -r")
    return next(iter(found.values()), None)
