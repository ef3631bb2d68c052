"""One round of watching: sample, store, judge, act, and learn from the jobs that have ended."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl

from jobfit.core.records.change import Action
from jobfit.features.running import archive, tables
from jobfit.features.running.acting import Actor, Case
from jobfit.features.running.learning import Learner
from jobfit.features.running.memory_trend import describe_warning, memory_warnings
from jobfit.features.running.outcomes import settle
from jobfit.features.running.pasts import Pasts, note_pasts
from jobfit.features.running.predictor import Predictor, note_starts
from jobfit.features.running.rounds import Rounds
from jobfit.features.running.rule import SHORTEST_QUIET_SHARE, judge
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.suspects import Suspect, suspects_among
from jobfit.features.running.tracked import Tracked, blank_sample, first_seen, note_end, note_verdict
from jobfit.features.running.usage import Usage
from jobfit.schedulers.interface import Sampler, Sweep
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.units import DAY, HOUR, printable

log = logging.getLogger(__name__)

# A job with fewer samples has no phases, and tells its siblings nothing.
_FEWEST_SAMPLES = 6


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
        self, store: Store, cluster: str, sampler: Sampler, clock: Callable[[], float] = time.time
    ) -> None:
        self._store = store
        self._cluster = cluster
        self._sampler = sampler
        self._clock = clock
        self._open = {job.key: job for job in tables.find_watched(store, [cluster], tables.IS_OPEN)}
        self._rounds = Rounds(store, cluster, [job.id for job in self._open.values()])
        self._pasts = Pasts(store, cluster)
        self._predictor = Predictor(store, cluster)
        self._failed_notices: Counter[int] = Counter()
        self._expired_time = -math.inf

    @property
    def learner(self) -> Learner:
        return self._predictor.learner

    def take(self, sweep: Sweep, settings: Settings) -> Round:
        now = self._clock()
        self._close_ended(sweep, now)
        result = Round(faults=list(sweep.faults))
        tracked = self._track(sweep, now)
        result.jobs, result.sampled = len(tracked), sum(job.cpu_seconds is not None for job in sweep.jobs)
        usage = self._rounds.add(list(tracked.values()), now)
        if tracked:
            self._judge_and_act(usage, tracked, settings, result)
        settled = settle(self._store, self._cluster, now)
        self._pasts.remember(settled)
        self._predictor.learn(settled)
        if now - self._expired_time > HOUR:
            tables.expire_watched(
                self._store, self._cluster, now - settings.of(RunningSettings).keep_days * DAY
            )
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
        samples = samples.filter(pl.col("cpu_seconds").count().over("id") >= _FEWEST_SAMPLES)
        by_id = samples.partition_by("id", as_dict=True)
        kept = sorted((job for job in gone if (job.id,) in by_id), key=lambda job: job.id)
        for job in kept:
            note_end(job, archive.pack(by_id[job.id,]), now)
        tables.save_watched(self._store, kept, now)
        tables.forget_watched(self._store, [job.id for job in gone if (job.id,) not in by_id])
        for job in gone:
            del self._open[job.key]
            self._predictor.forget(job.id)
            self._failed_notices.pop(job.id, None)
        self._pasts.remember(kept)

    def _track(self, sweep: Sweep, now: float) -> dict[int, Tracked]:
        """Every open job, in the order of their ids."""
        live = {job.key: job for job in sweep.jobs}
        new = [first_seen(job, now) for key, job in live.items() if key not in self._open]
        tables.add_watched(self._store, self._cluster, new)
        self._open.update((job.key, job) for job in new)
        return {
            watched.id: Tracked(watched, live.get(watched.key) or blank_sample(watched, now))
            for watched in sorted(self._open.values(), key=lambda watched: watched.id)
        }

    def _judge_and_act(
        self, usage: Usage, tracked: Mapping[int, Tracked], settings: Settings, result: Round
    ) -> None:
        running, now = settings.of(RunningSettings), self._clock()
        rows = [each.watched for each in tracked.values()]
        judged = judge(
            usage, running, past=self._pasts.including(rows), may_be_stale=self._sampler.may_be_stale
        )
        changed = note_pasts(judged, tracked, SHORTEST_QUIET_SHARE * running.quiet_seconds)
        changed |= note_starts(usage, tracked, running.early_seconds)
        suspects = suspects_among(judged, self._predictor.flagged_ids(rows))

        actor = Actor(self._store, self._sampler, settings, self._clock, self._failed_notices)
        actor.handle(_cases(suspects, tracked, set(judged.filter("is_still")["id"])))
        for watched in rows:
            if watched.id in suspects or watched.evidence:
                was_flagged = watched.flagged_time is not None
                note_verdict(watched, suspects.get(watched.id), now)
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
                actor.warn_of_memory(growing.watched, growing.job, warning)

        tables.save_watched(self._store, [tracked[job_id].watched for job_id in changed], now)
        result.suspects, result.memory_warnings = list(suspects.values()), warnings.height
        result.actions = actor.done
        result.faults += actor.faults


def _cases(
    suspects: Mapping[int, Suspect], tracked: Mapping[int, Tracked], still_ids: set[int]
) -> list[Case]:
    """Those with no excuse. The rule forgives a few missing samples, but no act rests on a missing one."""
    cases = []
    for job_id, suspect in suspects.items():
        each = tracked[job_id]
        if each.job.cpu_seconds is None:
            suspect.excuse = "unsampled"
        if not suspect.excuse:
            cases.append(Case(each.watched, each.job, suspect, is_still=job_id in still_ids))
    return cases
