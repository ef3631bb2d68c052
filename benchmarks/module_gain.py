"""How much better the engine knows a job's profile with modules than without, on a synthetic workload.

    python -m benchmarks.module_gain [--jobs N] [--seeds N]

No public trace has modules, so this one is made up, and the gain rests on its assumptions. There are 24
programs, of which a few are far more popular than the rest. Each has a usual profile and shares its
dependencies with others. A user's project runs one program under one name and request. One project in five
uses its program in an unusual way, and one run in ten is odd. A project loads its modules before sbatch, in
the script, in a file that the script sources, or not at all; half of the scripts are a program's stock one.
Users and projects keep arriving. The engine hears of a run only once it has ended.
"""

import argparse
import heapq
import random
from collections import defaultdict
from dataclasses import dataclass, replace

from jobfit.core import events
from jobfit.core.engine.engine import Engine
from jobfit.core.engine.training import Retrain, train
from jobfit.core.profile.built_in import PROFILES, profile_of
from jobfit.core.records.decision import tag_for
from jobfit.core.records.run import Run, State
from jobfit.core.records.site import Site
from jobfit.rpc.submission import to_request
from jobfit.settings import Settings
from jobfit.units import GIB, HOUR
from jobfit.v1.fit_pb2 import FitRequest

# What the engine is shown in each arm: modules loaded at submit, named in the script, and loaded inside runs.
ARMS = {"no modules": 0, "loaded at submit": 1, "and named in the script": 2, "and loaded inside runs": 3}
GROUPS = ("a user's first job", "a project's first job", "all jobs")
# Seconds, busy cores, GiB for each CPU, and disk bytes a second.
USAGE = {
    "cpu_bound": (HOUR, 1, 0.5, 0),
    "memory_heavy": (HOUR, 1, 5, 0),
    "io_heavy": (HOUR, 0.3, 0.5, 10**8),
    "idle": (HOUR, 0.01, 0.2, 0),
    "short": (30, 1, 0.2, 0),
}


@dataclass
class Project:
    message: FitRequest
    profile: str
    loaded_inside: tuple[str, ...]


def new_project(draw, programs, user, number):
    name, usual, needs = draw.choices(programs, [1 / rank for rank in range(1, len(programs) + 1)])[0]
    module = f"{name}/{draw.randint(1, 3)}.0"
    way = draw.choices(("at submit", "script", "sourced", "none"), (25, 40, 25, 10))[0]
    loading = {"script": f"module load {module}", "sourced": ". ./env.sh"}.get(way, "")
    # Digests ignore digits, so a script of one's own differs by a word.
    own = "" if draw.random() < 0.5 else "".join(draw.choices("abcdefgh", k=8))
    message = FitRequest(
        user=user.encode(),
        name=draw.choice(("job", "run", "test", f"{name}-{own}", f"study{chr(97 + number % 26)}")).encode(),
        script=f"#!/bin/sh\n{loading}\n{name} {own}\n".encode(),
        modules=":".join((*needs, module) if way == "at submit" else ()).encode(),
        cpus=draw.choice((1, 2, 4, 8)),
        memory_per_cpu_mib=draw.choice((6144, 8192)),
        time_limit_minutes=draw.choice((120, 480, 1440)),
    )
    profile = draw.choice(PROFILES) if draw.random() < 0.2 else usual
    return Project(message, profile, (*needs, module) if way in ("script", "sourced") else ())


def workload(jobs, seed):
    """Each job's submit time, project, real profile and groups."""
    draw = random.Random(seed)
    libraries = [f"lib{letter}/1" for letter in "abcdefgh"]
    programs = [
        (f"app{letter}", draw.choices(PROFILES, (4, 2, 2, 1, 2))[0], ("gcc/12", *draw.sample(libraries, 3)))
        for letter in "abcdefghijklmnopqrstuvwx"
    ]
    users, projects, now = [], [], 1_700_000_000
    for _ in range(jobs):
        now += round(draw.expovariate(1 / 600))
        groups = GROUPS[2:]
        if not projects or draw.random() < 0.1:
            is_new_user = not users or draw.random() < 0.4
            users += [f"user{len(users)}"] * is_new_user
            groups = GROUPS if is_new_user else GROUPS[1:]
            projects.append(
                new_project(draw, programs, users[-1] if is_new_user else draw.choice(users), len(projects))
            )
        project = projects[-1] if len(groups) > 1 else draw.choice(projects[-40:])
        yield now, project, draw.choice(PROFILES) if draw.random() < 0.1 else project.profile, groups


def finished(number, decision, profile):
    request, start = decision.request, int(decision.time)
    seconds, cores, gib, disk_rate = USAGE[profile]
    run = Run(raw_job_id=str(number), job_id=str(number), user=request.user, name=request.name, nodes=1)
    run = replace(
        run,
        tag=str(tag_for(decision)),
        state=State.COMPLETED,
        submit_time=start,
        start_time=start,
        end_time=start + seconds,
        elapsed_seconds=seconds,
        time_limit_seconds=request.time_limit_seconds,
        cpus=request.cpus,
        cpu_seconds=cores * seconds,
        requested_memory_bytes=request.memory_bytes,
        peak_memory_bytes=int(gib * GIB * request.cpus),
        disk_read_bytes=disk_rate * seconds,
    )
    assert PROFILES[profile_of(run)] == profile
    return run


def play(jobs, shown, verdicts):
    settings = Settings()
    engine, running, seen = Engine(settings), [], defaultdict(int)

    def tell(kind, now, *fields):
        actions = engine.handle(kind(now, now, *fields))
        for action in actions:
            if isinstance(action, Retrain):
                engine.handle(events.Trained(now, now, train(replace(action, memory=None, runtime=None))))
        return actions

    for number, (now, project, profile, groups) in enumerate(jobs):
        while running and running[0][0] < now:
            end_time, _, run = heapq.heappop(running)
            tell(events.Ended, end_time, run)
            seen[PROFILES[profile_of(run)]] += 1
        tell(events.AccountingRead, now)
        request = to_request(project.message, Site(), settings.patterns)
        request.modules = request.modules if shown >= 1 else ()
        request.script_modules = request.script_modules if shown >= 2 else ()
        decision = tell(events.Submitted, now, f"{number:016x}", request)[0]
        tell(events.Claimed, now, decision.decision_id, str(number))
        if shown >= 3 and project.loaded_inside:
            tell(events.ModulesLoaded, now, request.user, str(number), project.loaded_inside)
        run = finished(number, decision, profile)
        heapq.heappush(running, (run.end_time, number, run))
        # Where the engine names no profile, every arm may guess the commonest so far.
        commonest = max(seen, key=seen.get, default=None)
        for group in groups:
            verdicts[group].append(((decision.profile or commonest) == profile, commonest == profile))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=3000)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    workloads = [list(workload(arguments.jobs, seed)) for seed in range(arguments.seeds)]

    def row(label, verdicts, side):
        shares = (sum(pair[side] for pair in verdicts[group]) / len(verdicts[group]) for group in GROUPS)
        print(f"{label:<26}" + "".join(f"{share:>24.1%}" for share in shares))

    print(f"{'synthetic: right profile':<26}" + "".join(f"{group:>24}" for group in GROUPS))
    for label, shown in ARMS.items():
        verdicts = defaultdict(list)
        for jobs in workloads:
            play(jobs, shown, verdicts)
        if not shown:
            print(f"{'jobs':<26}" + "".join(f"{len(verdicts[group]):>24,}" for group in GROUPS))
            row("the commonest profile", verdicts, 1)
        row(label, verdicts, 0)


if __name__ == "__main__":
    main()
