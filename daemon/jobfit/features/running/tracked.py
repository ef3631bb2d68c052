"""A run that is being watched: its row in the store, and its latest sample."""

import json
from dataclasses import asdict, dataclass

from jobfit.core.family import name_family
from jobfit.features.running.suspects import Suspect
from jobfit.features.running.tables import Watched
from jobfit.schedulers.interface import RunningJob


@dataclass(frozen=True, slots=True)
class Tracked:
    watched: Watched
    job: RunningJob


def first_seen(job: RunningJob, now: float) -> Watched:
    return Watched(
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
    )


def blank_sample(watched: Watched, now: float) -> RunningJob:
    """So that the time in which its scheduler did not answer is not taken for watched."""
    return RunningJob(
        source=watched.source,
        raw_job_id=watched.raw_job_id,
        job=watched.job,
        start_time=watched.start_time,
        user=watched.user,
        account=watched.account,
        partition=watched.partition,
        elapsed_seconds=now - watched.start_time,
    )


def note_verdict(watched: Watched, suspect: Suspect | None, now: float) -> None:
    """`suspect` is None for a job that is neither quiet nor predicted to hang."""
    watched.evidence = json.dumps(asdict(suspect)) if suspect else None
    if suspect and suspect.is_flagged_by_rule and watched.flagged_time is None:
        watched.flagged_time = now
    # A job that is not quiet has made progress, so any grace period starts anew.
    if suspect is None or (suspect.found_by == "model" and watched.notice in ("hold", "cancel")):
        watched.notice = watched.notice_time = None


def note_end(watched: Watched, samples: bytes, now: float) -> None:
    suspect = Suspect(**json.loads(watched.evidence)) if watched.evidence else None
    if suspect and suspect.is_flagged_by_rule:
        watched.flat_seconds = suspect.quiet_seconds
    watched.end_time, watched.evidence, watched.samples = now, None, samples
