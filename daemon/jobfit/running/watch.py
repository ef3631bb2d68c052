"""One round of watching: sample, store, judge, act, and learn from the jobs that have ended."""

import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field

import numpy as np
import polars as pl

from jobfit.events import PhasesFound
from jobfit.prediction.family import name_family
from jobfit.records.change import Action
from jobfit.running import archive, outcomes
from jobfit.running.acting import Actor, Case
from jobfit.running.detectors import DETECTORS, best_installed
from jobfit.running.learning import window_features
from jobfit.running.memory_trend import describe_warning, memory_warnings
from jobfit.running.phases import phase_summary, series_of, timeline_of
from jobfit.running.rule import PAST_SCHEMA, judge
from jobfit.running.suspects import Suspect, suspects_among
from jobfit.running.usage import JOB_SCHEMA, SAMPLE_SCHEMA, Usage, by_job
from jobfit.schedulers.sampling import RunningJob, Sampler, Sweep
from jobfit.settings import Settings
from jobfit.store import watched as tables
from jobfit.store.database import Store
from jobfit.store.watched import Watched
from jobfit.units import DAY, HOUR, printable

log = logging.getLogger(__name__)

# A job with fewer samples has no phases, and tells its siblings nothing.
_FEWEST_SAMPLES = 6
_MOST_FINISHED_SIBLINGS = 50_000
# When a whole cluster drains at once, the rest go without.
_MOST_PHASE_SUMMARIES = 5000


@dataclass(slots=True)
class Round:
    jobs: int = 0
    sampled: int = 0
    suspects: list[Suspect] = field(default_factory=list)  # The excused among them.
    memory_warnings: int = 0
    actions: Counter[Action] = field(default_factory=Counter)
    events: list[PhasesFound] = field(default_factory=list)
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
        self._rounds, self._samples = archive.read_samples_of(
            store, [cluster], [job.id for job in self._open.values()]
        )
        finished = tables.latest_ended(store, cluster, PAST_SCHEMA.names(), _MOST_FINISHED_SIBLINGS)
        self._finished = pl.DataFrame(list(map(tuple, finished)), PAST_SCHEMA, orient="row")
        self._margins: dict[int, float] = {}
        self._failed_notices: Counter[int] = Counter()
        self._expired_time = -np.inf
        self.learner = outcomes.load_learner(store, cluster)

    def take(self, sweep: Sweep, settings: Settings) -> Round:
        now = self._clock()
        result = Round(faults=list(sweep.faults))
        live = {job.key: job for job in sweep.jobs}
        gone = [
            job for key, job in self._open.items() if key not in live and job.source not in sweep.unreachable
        ]
        result.events = self._close(gone, now)
        self._admit([job for key, job in live.items() if key not in self._open], now)
        pairs = {
            watched.id: (watched, live.get(key) or _unsampled(watched, now))
            for key, watched in sorted(self._open.items(), key=lambda item: item[1].id)
        }
        result.jobs, result.sampled = len(pairs), sum(job.cpu_seconds is not None for job in sweep.jobs)
        usage = self._add_round(pairs, now)
        if pairs:
            self._judge(usage, pairs, settings, result)
        settled = outcomes.settle(self._store, self._cluster, now)
        self._remember(settled)
        model = self.learner.model
        outcomes.learn(self._store, self._cluster, self.learner, settled)
        if self.learner.model is not model:
            self._margins = {}
        if now - self._expired_time > HOUR:
            tables.expire_watched(self._store, self._cluster, now - settings.running.keep_days * DAY)
            self._expired_time = now
        return result

    def _admit(self, jobs: list[RunningJob], now: float) -> None:
        shared = ("source", "raw_job_id", "start_time", "job", "user", "account", "partition", "cpus")
        new = [
            Watched(
                time=now,
                group=f"{job.user}/{name_family(job.name, job.comment)}",
                memory_limit_bytes=job.memory_limit_bytes,
                time_limit_seconds=job.time_limit_seconds,
                **{name: getattr(job, name) for name in shared},
            )
            for job in jobs
        ]
        tables.add_watched(self._store, self._cluster, new)
        self._open.update((job.key, job) for job in new)

    def _add_round(self, pairs: dict[int, tuple[Watched, RunningJob]], now: float) -> Usage:
        number = self._rounds[-1] + 1 if self._rounds else 0
        live = [job for _, job in pairs.values()]
        given = {
            "id": list(pairs),
            "round": [number] * len(live),
            "state": [None] * len(live),
            "group": [watched.group for watched, _ in pairs.values()],
        }

        def frame(schema: pl.Schema) -> pl.DataFrame:
            columns = {
                name: given[name] if name in given else [getattr(job, name) for job in live]
                for name in schema
            }
            return pl.DataFrame(columns, schema, strict=False)

        # A clock that is set back must not put samples out of order.
        latest = self._samples.select("id", before="elapsed_seconds").filter(
            pl.col("id").ne_missing(pl.col("id").shift(-1))
        )
        new = frame(SAMPLE_SCHEMA).join(latest, "id", "left", maintain_order="left")
        new = new.with_columns(pl.max_horizontal("elapsed_seconds", pl.col("before") + 0.01)).drop("before")
        thinned = [earlier for earlier in self._rounds if not archive.is_kept(earlier, number)]
        tables.add_round(self._store, self._cluster, number, now, archive.pack(new), thinned)
        self._rounds = [earlier for earlier in self._rounds if earlier not in thinned] + [number]
        is_kept = pl.col("id").is_in(new["id"].implode()) & ~pl.col("round").is_in(thinned)
        frames, self._samples = [self._samples, new], new
        self._samples = by_job(frames, is_kept)
        return Usage(frame(JOB_SCHEMA), self._samples)

    def _judge(
        self, usage: Usage, pairs: dict[int, tuple[Watched, RunningJob]], settings: Settings, result: Round
    ) -> None:
        running, now = settings.running, self._clock()
        past = pl.concat([self._finished, _pasts(watched for watched, _ in pairs.values())])
        judged = judge(usage, running, past=past, may_be_stale=self._sampler.may_be_stale)
        changed = self._note_pasts(judged, pairs, running.quiet_seconds / 3)
        changed |= self._note_starts(usage, pairs, running.early_seconds)
        suspects = suspects_among(judged, self._predicted(watched for watched, _ in pairs.values()))
        for job_id, quiet in suspects.items():
            if pairs[job_id][1].cpu_seconds is None:
                quiet.excuse = "unsampled"
        still = set(judged.filter("is_still")["id"])
        cases = [
            Case(*pairs[i], suspect, i in still) for i, suspect in suspects.items() if not suspect.excuse
        ]
        actor = Actor(self._store, self._sampler, settings, self._clock, self._failed_notices)
        actor.handle(cases)
        for case in cases:
            if case.suspect.found_by == "rule" and case.watched.flagged_time is None:
                case.watched.flagged_time = now
                log.info("job %s of %s makes no progress", printable(case.job.job), printable(case.job.user))
        for job_id, (watched, _) in pairs.items():
            if suspect := suspects.get(job_id):
                watched.evidence = json.dumps(asdict(suspect))
                changed.add(job_id)
            elif watched.evidence:
                # It has made progress, so any grace period starts anew.
                watched.evidence = watched.notice = watched.notice_time = None
                changed.add(job_id)
            if suspect and suspect.found_by == "model" and watched.notice in ("hold", "cancel"):
                watched.notice = watched.notice_time = None
        warnings = memory_warnings(usage, running.memory_warning_seconds)
        for warning in warnings.iter_rows(named=True):
            watched, job = pairs[warning.pop("id")]
            if watched.memory_warning_time is None:
                log.info("%s", printable(describe_warning(warning)))
                actor.warn_of_memory(watched, job, warning, describe_warning(warning))
        tables.save_watched(self._store, [pairs[job_id][0] for job_id in changed], now)
        result.suspects, result.memory_warnings = list(suspects.values()), warnings.height
        result.actions = actor.done
        result.faults += actor.faults

    @staticmethod
    def _note_pasts(
        judged: pl.DataFrame, pairs: dict[int, tuple[Watched, RunningJob]], least: float
    ) -> set[int]:
        """Gives the jobs with a new pause that is long enough to be worth a write."""
        changed = set()
        for job_id, _, best_cores, still, trickle in judged.select(PAST_SCHEMA.names()).iter_rows():
            job = pairs[job_id][0]
            if trickle > max(least, job.trickle_pause_seconds or 0) or still > max(
                least, job.still_pause_seconds or 0
            ):
                changed.add(job_id)
            job.best_cores, job.still_pause_seconds, job.trickle_pause_seconds = best_cores, still, trickle
        return changed

    @staticmethod
    def _note_starts(usage: Usage, pairs: dict[int, tuple[Watched, RunningJob]], seconds: float) -> set[int]:
        due = [
            i
            for i, (watched, job) in pairs.items()
            if not watched.early and seconds <= job.elapsed_seconds < 3 * seconds
        ]
        if not due:
            return set()
        young = usage.only(pl.Series(due))
        rows, is_covered = window_features(young, seconds)
        ids = young.jobs["id"].filter(is_covered)
        for job_id, row in zip(ids, rows[is_covered], strict=True):
            pairs[job_id][0].early = row.astype("<f4").tobytes()
        return set(ids)

    def _predicted(self, jobs: Iterable[Watched]) -> pl.Series:
        if not (self.learner.model and self.learner.model_leads):
            return pl.Series(dtype=pl.Int64)
        if new := [job for job in jobs if job.early and job.id not in self._margins]:
            rows = outcomes.early_rows([job.early or b"" for job in new])
            margins = self.learner.model.margins(rows, np.array([job.group for job in new]))
            self._margins.update(zip((job.id for job in new), margins, strict=True))
        return pl.Series([job_id for job_id, margin in self._margins.items() if margin >= 0], dtype=pl.Int64)

    def _close(self, gone: list[Watched], now: float) -> list[PhasesFound]:
        if not gone:
            return []
        samples = self._samples.filter(pl.col("id").is_in([job.id for job in gone]))
        by_id = samples.filter(pl.col("cpu_seconds").count().over("id") >= _FEWEST_SAMPLES).partition_by(
            "id", as_dict=True
        )
        kept = {job.id: job for job in sorted(gone, key=lambda job: job.id) if (job.id,) in by_id}
        for job in kept.values():
            suspect = Suspect(**json.loads(job.evidence)) if job.evidence else None
            if suspect and suspect.found_by == "rule" and not suspect.excuse:
                job.flat_seconds = suspect.quiet_seconds
            job.end_time, job.evidence, job.samples = now, None, archive.pack(by_id[job.id,])
        tables.save_watched(self._store, list(kept.values()), now)
        tables.forget_watched(self._store, [job.id for job in gone if job.id not in kept])
        for job in gone:
            del self._open[job.key]
            self._margins.pop(job.id, None)
            self._failed_notices.pop(job.id, None)
        if not kept:
            return []
        self._remember(kept.values())
        usage = Usage(archive.jobs_frame(list(kept.values())), samples.filter(pl.col("id").is_in(list(kept))))
        detector = DETECTORS[best_installed()]
        return [
            PhasesFound(
                now,
                now,
                kept[series.id].user,
                kept[series.id].raw_job_id,
                *phase_summary(timeline_of(series, detector)),
            )
            for series in series_of(usage, usage.jobs["id"].head(_MOST_PHASE_SUMMARIES))
        ]

    def _remember(self, finished: Iterable[Watched]) -> None:
        pasts = pl.concat([self._finished, _pasts(finished)])
        self._finished = pasts.unique("id", keep="last", maintain_order=True).tail(_MOST_FINISHED_SIBLINGS)


def _pasts(jobs: Iterable[Watched]) -> pl.DataFrame:
    rows = [
        (job.id, job.group, job.best_cores, job.still_pause_seconds, job.trickle_pause_seconds)
        for job in jobs
    ]
    return pl.DataFrame(rows, PAST_SCHEMA, orient="row")


def _unsampled(job: Watched, now: float) -> RunningJob:
    """A blank sample, so that the time in which its scheduler did not answer is not taken for watched."""
    return RunningJob(
        source=job.source,
        raw_job_id=job.raw_job_id,
        job=job.job,
        start_time=job.start_time,
        user=job.user,
        account=job.account,
        partition=job.partition,
        elapsed_seconds=now - job.start_time,
    )
