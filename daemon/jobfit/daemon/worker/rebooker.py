"""Answers the agents' measurements of long running jobs, and audits the rebookings that they then make."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from jobfit.core.events import Measured
from jobfit.core.records.change import Action, Change
from jobfit.core.records.decision import Decision, Mode
from jobfit.core.records.queue import QueuedJob, Update
from jobfit.core.records.request import Trait
from jobfit.core.records.run import State
from jobfit.core.tag import Notes, PeakNote, RebookNote, Tag, TagState, find_notes
from jobfit.daemon.worker.recorder import Recorder
from jobfit.schedulers.interface import Queue
from jobfit.units import MIB, MINUTE, show_bytes, show_seconds

log = logging.getLogger(__name__)

_MAX_ANSWERS_PER_LOOK = 200


class Rebooker:
    def __init__(
        self, recorder: Recorder, ask: Callable[[Sequence[Measured]], list[Decision] | None]
    ) -> None:
        self._recorder = recorder
        self._ask = ask
        self._answer_times: dict[tuple[str, PeakNote], float] = {}  # By job id and measurement.
        self._audited: set[str] = set()

    def look(self, jobs: list[QueuedJob], queue: Queue, max_offers: int) -> None:
        """A booking that the agent has yet to take up is decided again, so that a pause withdraws it."""
        self._audit([job for job in jobs if job.is_rebooked])
        now, earlier, answer_times = time.monotonic(), self._answer_times, {}
        offered, new = [], []
        for job in jobs:
            if job.tag and (notes := _measurement(job)) and notes.peak:
                key = job.job_id, notes.peak
                if notes.rebook or key in earlier:
                    answer_times[key] = earlier.get(key, now)
                if notes.rebook and now - answer_times[key] < 2 * notes.peak.answer_seconds:
                    offered.append((job, job.tag, notes, notes.peak))
                elif key not in answer_times:
                    new.append((job, job.tag, notes, notes.peak))
        self._answer_times = answer_times
        new.sort(key=lambda each: -each[3].node_mib)
        asked = offered + new[: min(max_offers, _MAX_ANSWERS_PER_LOOK)]
        if not asked:
            return

        decisions = self._ask([self._measured(job, tag, peak) for job, tag, _, peak in asked])
        decided = {decision.running_job_id: decision for decision in decisions or ()}
        updates = []
        for job, tag, notes, peak in asked:
            decision = decided.get(job.job_id)
            offer = _offer(tag, peak, decision)
            if decisions is not None:  # Once a pause is over, it can still be learned from.
                answer_times.setdefault((job.job_id, peak), now)
            if bool(offer) != bool(notes.rebook):
                updates.append(Update(job, tag, notes=replace(notes, rebook=offer)))
            if decision and decision.mode is not Mode.OFF and not (offer and notes.rebook):
                self._recorder.add_decision(decision)
        for update, refusal in zip(updates, queue.update(updates), strict=True):
            if refusal:
                log.info("job %s was left as it is: %s", update.job.job_id, refusal)

    def _measured(self, job: QueuedJob, tag: Tag, peak: PeakNote) -> Measured:
        assert tag.held
        now, has_opted_out = time.time(), job.user in self._recorder.opted_out_users
        return Measured(
            time=now,
            learned=now,
            decision_id=tag.decision_id,
            job_id=job.job_id,
            held=tag.held,
            booked_bytes=peak.node_mib * MIB,
            age_seconds=peak.age_seconds,
            peak_bytes=peak.peak_mib * MIB,
            earlier_peak_bytes=peak.earlier_peak_mib * MIB,
            account=job.account,
            qos=job.qos,
            partition=job.partition,
            time_limit_seconds=job.time_limit_minutes and job.time_limit_minutes * MINUTE,
            new_traits=job.traits | {Trait.OPTED_OUT} if has_opted_out else job.traits,
        )

    def _audit(self, rebooked: list[QueuedJob]) -> None:
        for job in rebooked:
            if job.job_id in self._audited:
                continue
            tag, notes = job.tag, find_notes(job.tag_field)
            if tag and notes.peak and notes.rebook:
                held_bytes = notes.peak.node_mib * notes.rebook.unit_mib // notes.rebook.node_mib * MIB
                was_booked = tag.original and held_bytes < tag.original.unit_bytes
                before = replace(
                    tag, held_unit_bytes=held_bytes, state=TagState.CUT if was_booked else TagState.KEPT
                )
                peak, age = show_bytes(notes.peak.peak_mib * MIB), show_seconds(notes.peak.age_seconds)
                change = Change(
                    time=time.time(),
                    action=Action.REBOOK,
                    job_id=job.job_id,
                    decision_id=tag.decision_id,
                    user=job.user,
                    tag_before=str(before),
                    tag_after=str(replace(tag, state=TagState.CUT)),
                    detail=f"it had used {peak} after {age}",
                )
                self._recorder.add_change(change)
        self._audited = {job.job_id for job in rebooked}


def _measurement(job: QueuedJob) -> Notes | None:
    """Those of a running job that may still be rebooked, once all its nodes have measured it."""
    tag = job.tag
    if job.state is not State.RUNNING or job.is_rebooked or " peak:" not in job.tag_field:
        return None
    if not (tag and tag.original and tag.held_unit_bytes) or tag.is_final or job.memory_was_changed:
        return None
    notes = find_notes(job.tag_field)
    return notes if notes.peak and notes.peak.node_mib and notes.peak.is_from_all(job.nodes or 1) else None


def _offer(tag: Tag, peak: PeakNote, decision: Decision | None) -> RebookNote | None:
    if not (decision and decision.resize and decision.request.memory == tag.original):
        return None
    unit_mib = decision.resize.unit_bytes // MIB
    return RebookNote(unit_mib, peak.node_mib * unit_mib * MIB // tag.held_unit_bytes)
