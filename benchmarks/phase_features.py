"""What the phases of a family's earlier runs add to the profile given at submit, on real series.

The files have no users and no submit times, so the jobs are played one after another in the order of their
ids, each group as one name.

    python -m benchmarks.phase_features
"""

from dataclasses import replace

import numpy as np

from benchmarks.support.usage_traces import read_rows
from jobfit.core import events
from jobfit.core.engine.engine import Engine
from jobfit.core.engine.requests import request_of
from jobfit.core.engine.training import train
from jobfit.core.profile.built_in import PROFILES, profile_of
from jobfit.core.records.run import Run
from jobfit.core.tag import Tag, TagState
from jobfit.features.profiles.scores import macro_f1
from jobfit.features.running.detectors import changepoint
from jobfit.features.running.file_usage import usage_of_rows
from jobfit.features.running.phases import phase_summary, series_of, timeline_of
from jobfit.settings import Settings


def finished_jobs(name):
    usage = usage_of_rows(read_rows(name))
    for series in sorted(series_of(usage), key=lambda series: int(series.job)):
        steps = np.diff(series.edges_seconds)
        run = Run(
            raw_job_id=series.job,
            job_id=series.job,
            user="someone",
            name=series.group,
            cpus=max(1, round(series.full_cores)),
            elapsed_seconds=max(1, round(steps.sum())),
            cpu_seconds=float(np.nansum(series.cores * steps)),
            peak_memory_bytes=int(np.nanmax(series.memory_bytes)) if series.has_memory else None,
        )
        yield run, phase_summary(timeline_of(series, changepoint))


def later_f1(jobs, with_phases):
    engine, now, guesses = Engine(Settings()), 0, []
    for number, (run, phases) in enumerate(jobs):
        tag = Tag(f"{number:016x}", None, 0, 0, TagState.KEPT)
        (decision,) = engine.handle(events.Submitted(now, now, tag.decision_id, request_of(run, None)))
        guesses.append(PROFILES.index(decision.profile) if decision.profile else -1)
        now += run.elapsed_seconds
        for retrain in engine.handle(events.Ended(now, now, replace(run, tag=str(tag), end_time=now))):
            engine.handle(events.Trained(now, now, train(retrain)))
        if with_phases:
            engine.handle(events.PhasesFound(now, now, run.user, run.raw_job_id, *phases))
    half = len(jobs) // 2
    return macro_f1(np.array([profile_of(run) for run, _ in jobs[half:]]), np.array(guesses[half:]))


def main():
    for name in ("genomics", "surf"):
        found = list(finished_jobs(name))
        scores = f"{later_f1(found, True):.3f} with phases, {later_f1(found, False):.3f} without"
        print(f"{name}: macro-F1 on the later half of {len(found):,} jobs: {scores}")


if __name__ == "__main__":
    main()
