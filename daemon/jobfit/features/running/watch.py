"""One round of watching: sample, store, judge, act, and learn from the jobs that have ended."""

import json
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace

import polars as pl

from jobfit.core.family import name_family
from jobfit.core.records.change import Action
from jobfit.core.records.request import Trait
from jobfit.core.records.run import Run, State
from jobfit.features.running.acting import Case, Responder
from jobfit.features.running.learning import Learner
from jobfit.features.running.memory_trend import describe_warning, memory_warnings
from jobfit.features.running.pauses import PauseHistory, note_pauses
from jobfit.features.running.predictor import Predictor, note_starts
from jobfit.features.running.rounds import Rounds
from jobfit.features.running.rule import MIN_QUIET_SHARE, assess
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.suspects import Suspect, suspects_among
from jobfit.features.running.tables import (
    IS_OPEN,
    WATCHED,
    TrackedJob,
    WatchedJob,
    add_watched,
    expire_watched,
    find_watched,
    forget_watched,
    pack,
    save_watched,
)
from jobfit.features.running.usage import UsageInParts
from jobfit.schedulers.interface import FromAgents, RunningJob, Sampler, Sweep
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, find_runs
from jobfit.units import DAY, HOUR, printable

log = logging.getLogger(__name__)

# A job with fewer samples has no phases, and tells its siblings nothing.
_MIN_SAMPLES = 6
_ACCOUNTING_WAIT_SECONDS = 6 * HOUR
_START_TOLERANCE_SECONDS = 2


@dataclass(slots=True)
class Round:
    jobs: int = 0
    sampled: int = 0
    suspects: list[Suspect] = field(default_factory=list)  # The excused among them.
    memory_warnings: int = 0
    actions: Counter[Action] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)


class Watch:
    """After a round that raised, make a new one: it takes up what the store has."""

    def __init__(
        self,
        store: Store,
        cluster: str,
        sampler: Sampler,
        clock: Callable[[], float] = time.time,
        from_agents: FromAgents = list,
    ) -> None:
        self._store = store
        self._cluster = cluster
        self._sampler = sampler
        self._clock = clock
        self._from_agents = from_agents
        self._open = {job.key: job for job in find_watched(store, [cluster], IS_OPEN)}
        self._rounds = Rounds(store, cluster, [job.id for job in self._open.values()])
        self._pauses = PauseHistory(store, cluster)
        self._predictor = Predictor(store, cluster)
        self._failed_notices: Counter[int] = Counter()
        self._expired_time = -math.inf

    @property
    def learner(self) -> Learner:
        return self._predictor.learner

    @property
    def open_jobs(self) -> list[WatchedJob]:
        return list(self._open.values())

    def make_up(self, sweep: Sweep, missed: Iterable[tuple[float, FromAgents]]) -> None:
        """Stores the rounds that were missed at these times, from what agents kept. Nothing is judged."""
        tracked = list(self._track(sweep, self._clock()).values())
        for at, from_agents in missed:
            # One that is suspended now may have been so then.
            jobs = [
                TrackedJob(
                    each.watched, replace(blank_sample(each.watched, at), suspended=each.job.suspended)
                )
                for each in tracked
            ]
            from_agents([each.job for each in jobs])
            if sampled := [each for each in jobs if each.job.cpu_seconds is not None]:
                self._rounds.add(sampled, at, [each.watched.id for each in tracked])

    def take(self, sweep: Sweep, settings: Settings) -> Round:
        now = self._clock()
        self._close_ended(sweep, now)
        result = Round(faults=list(sweep.faults))
        tracked = self._track(sweep, now)
        result.jobs, result.sampled = len(tracked), sum(job.cpu_seconds is not None for job in sweep.jobs)
        usage = self._rounds.add(list(tracked.values()), now)
        if tracked:
            self._assess_and_act(usage, tracked, settings, result)
        finished = read_final_states(self._store, self._cluster, now)
        self._pauses.remember(finished)
        self._predictor.learn(finished)
        if now - self._expired_time > HOUR:
            expire_watched(self._store, self._cluster, now - settings.of(RunningSettings).keep_days * DAY)
            self._expired_time = now
        return result

    def _close_ended(self, sweep: Sweep, now: float) -> None:
        live = {job.key for job in sweep.jobs}
        gone = [
            job for key, job in self._open.items() if key not in live and job.source not in sweep.unreachable
        ]
        if not gone:
            return
        samples = self._rounds.samples_of([job.id for job in gone])
        samples = samples.filter(pl.col("cpu_seconds").count().over("id") >= _MIN_SAMPLES)
        by_id = samples.partition_by("id", as_dict=True)
        kept = sorted((job for job in gone if (job.id,) in by_id), key=lambda job: job.id)
        for job in kept:
            note_end(job, pack(by_id[job.id,]), now)
        save_watched(self._store, kept, now)
        forget_watched(self._store, [job.id for job in gone if (job.id,) not in by_id])
        for job in gone:
            job.end_time = now
            del self._open[job.key]
            self._predictor.forget(job.id)
            self._failed_notices.pop(job.id, None)
        self._pauses.remember(kept)

    def _track(self, sweep: Sweep, now: float) -> dict[int, TrackedJob]:
        """Every open job, in the order of their ids."""
        live = {job.key: job for job in sweep.jobs}
        new = [first_seen(job, now) for key, job in live.items() if key not in self._open]
        add_watched(self._store, self._cluster, new)
        self._open.update((job.key, job) for job in new)
        for key in live:
            self._open[key].time = now
        return {
            watched.id: TrackedJob(watched, live.get(watched.key) or blank_sample(watched, now))
            for watched in sorted(self._open.values(), key=lambda watched: watched.id)
        }

    def _assess_and_act(
        self, usage: UsageInParts, tracked: Mapping[int, TrackedJob], settings: Settings, result: Round
    ) -> None:
        running, now = settings.of(RunningSettings), self._clock()
        rows = [each.watched for each in tracked.values()]
        assessed = assess(
            usage, running, past=self._pauses.including(rows), may_be_stale=self._sampler.may_be_stale
        )
        changed = note_pauses(assessed, tracked, MIN_QUIET_SHARE * running.quiet_seconds)
        changed |= note_starts(usage, tracked, running.early_seconds)
        suspects = suspects_among(assessed, self._predictor.flagged_ids(rows))

        responder = Responder(
            self._store, self._sampler, settings, self._clock, self._failed_notices, self._from_agents
        )
        responder.handle(_cases(suspects, tracked, set(assessed.filter("is_still")["id"])))
        for watched in rows:
            if watched.id in suspects or watched.evidence:
                was_flagged = watched.flagged_time is not None
                note_suspect(watched, suspects.get(watched.id), now)
                changed.add(watched.id)
                if watched.flagged_time is not None and not was_flagged:
                    log.info(
                        "job %s of %s makes no progress", printable(watched.job), printable(watched.user)
                    )
        warnings = memory_warnings(usage, running.memory_warning_seconds)
        for warning in warnings.iter_rows(named=True):
            growing = tracked[warning.pop("id")]
            if growing.watched.memory_warning_time is None:
                log.info("%s", printable(describe_warning(warning)))
                responder.warn_of_memory(growing.watched, growing.job, warning)

        save_watched(self._store, [tracked[job_id].watched for job_id in changed], now)
        result.suspects, result.memory_warnings = list(suspects.values()), warnings.height
        result.actions = responder.done
        result.faults += responder.faults


def _cases(
    suspects: Mapping[int, Suspect], tracked: Mapping[int, TrackedJob], still_ids: set[int]
) -> list[Case]:
    """Those with no excuse. The rule forgives a few missing samples, but no action rests on a missing one."""
    cases = []
    for job_id, suspect in suspects.items():
        each = tracked[job_id]
        if each.job.cpu_seconds is None:
            suspect.excuse = "unsampled"
        if not suspect.excuse:
            cases.append(Case(each.watched, each.job, suspect, is_still=job_id in still_ids))
    return cases


def first_seen(job: RunningJob, now: float) -> WatchedJob:
    return WatchedJob(
        time=now,
        source=job.source,
        raw_job_id=job.raw_job_id,
        start_time=job.start_time,
        job=job.job,
        user=job.user,
        account=job.account,
        partition=job.partition,
        group=f"{job.user}/{name_family(job.name, job.comment)}",
        cpus=job.cpus,
        memory_limit_bytes=job.memory_limit_bytes,
        time_limit_seconds=job.time_limit_seconds,
        gpus=job.gpus,
        # Between its steps, an agent takes an interactive job to have ended.
        hosts=None if Trait.INTERACTIVE in job.traits else ",".join(job.hosts),
        slot=job.slot,
        submit_time=job.submit_time,
    )


def blank_sample(watched: WatchedJob, now: float) -> RunningJob:
    """So that the time in which its scheduler did not answer is not taken for watched."""
    return RunningJob(
        source=watched.source,
        raw_job_id=watched.raw_job_id,
        job=watched.job,
        start_time=watched.start_time,
        user=watched.user,
        account=watched.account,
        partition=watched.partition,
        gpus=watched.gpus or 0,
        hosts=tuple(watched.hosts.split(",")) if watched.hosts else (),
        slot=watched.slot,
        elapsed_seconds=now - watched.start_time,
    )


def note_suspect(watched: WatchedJob, suspect: Suspect | None, now: float) -> None:
    """`suspect` is None for a job that is neither quiet nor predicted to hang."""
    watched.evidence = json.dumps(asdict(suspect)) if suspect else None
    if suspect and suspect.is_flagged_by_rule and watched.flagged_time is None:
        watched.flagged_time = now
    # A job that is not quiet has made progress, so any grace period starts anew.
    is_doubtful = suspect and (suspect.found_by == "model" or suspect.excuse == "usual_gpu_pause")
    if suspect is None or (is_doubtful and watched.notice in ("hold", "cancel")):
        watched.notice = watched.notice_time = None


def note_end(watched: WatchedJob, samples: bytes, now: float) -> None:
    suspect = Suspect(**json.loads(watched.evidence)) if watched.evidence else None
    if suspect and suspect.is_flagged_by_rule:
        watched.flat_seconds = suspect.quiet_seconds
    watched.end_time, watched.evidence, watched.samples = now, None, samples


def read_final_states(store: Store, cluster: str, now: float) -> list[WatchedJob]:
    """Jobs that have left the queue take their final state from accounting. Gives those that did."""
    is_recent = WATCHED.c.end_time > now - _ACCOUNTING_WAIT_SECONDS
    waiting = find_watched(store, [cluster], is_recent, WATCHED.c.state.is_(None))
    if not waiting:
        return []
    runs: dict[tuple[str, str | None], list[Run]] = {}
    for run in find_runs(store, RunFilter(job_ids=tuple({job.raw_job_id for job in waiting}))):
        if run.has_ended and run.state and run.start_time:
            runs.setdefault((run.raw_job_id, run.user), []).append(run)
    finished = []
    for job in waiting:
        for run in runs.get((job.raw_job_id, job.user), []):
            if abs((run.start_time or 0) - job.start_time) <= _START_TOLERANCE_SECONDS:
                job.state = str(run.state)
        if job.state == State.COMPLETED and job.flat_seconds:
            # It recovered from that pause, so its siblings may too.
            job.still_pause_seconds = max(job.still_pause_seconds or 0, job.flat_seconds)
            job.trickle_pause_seconds = max(job.trickle_pause_seconds or 0, job.flat_seconds)
        if job.state:
            finished.append(job)
    save_watched(store, finished, now)
    return finished
