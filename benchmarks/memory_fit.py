"""Goals: to win back GOALS of each trace's waste, with at most 4% of jobs over their booking, an overdraft of
at most 5%, and stated risks within 1.5 times of the truth.

    python -m benchmarks.memory_fit [table] [unseen] [budgets] [no_trees]

A cell is "waste won back at jobs over their booking (overdraft)", all in %. `unseen` is for workflow runs on
which nothing was chosen.
"""

import sys
from dataclasses import replace

from benchmarks.support.traces import HISTORY, SIZED_TRACES, read_trace, runs_in_file
from jobfit.core.engine.engine import Engine
from jobfit.core.engine.training import train
from jobfit.core.records.decision import Mode
from jobfit.replay.driver import Driver, with_mode
from jobfit.replay.score import PEERS, enforced_bookings, score_memory
from jobfit.settings import Settings
from jobfit.settings.engine import SizingSettings

GOALS = dict(zip(SIZED_TRACES, (0.70, 0.72, 0.72, 0.78, 0.80, 0.75), strict=True))
MAX_OVER_BOOKING = 0.04
MAX_OVERDRAFT = 0.05
MAX_STATED_FACTOR = 1.5
BUDGET = SizingSettings().risk_budget


def play(runs, budget=BUDGET, with_trees=True):
    """The profile and runtime models have no part in a booking, so they are left untrained."""

    def train_memory_only(retrain):
        return train(replace(retrain, profile=None, runtime=None)) if with_trees else None

    settings = with_mode(Settings(sizing=SizingSettings(risk_budget=budget)), Mode.ENFORCE)
    return Driver(Engine(settings), settings, train_memory_only).play(runs)


def cell(score):
    shares = score.won_back_share, score.over_booking_share, score.overdraft_share
    return "{:.1f} at {:.2f} ({:.2f})".format(*(100 * (share or 0) for share in shares))


def keeps_limits(score):
    return score.over_booking_share <= MAX_OVER_BOOKING and score.overdraft_share <= MAX_OVERDRAFT


def stated_share(jobs):
    """Of jobs that jobfit said would go over their booking."""
    risks = [job.risk or 0 for job in jobs if job.need_bytes]
    return sum(risks) / len(risks)


def show(name, jobs):
    score, stated = score_memory(jobs, enforced_bookings(jobs)), stated_share(jobs)
    goals = {
        "gain": (score.won_back_share or 0) >= GOALS.get(name, 0),
        "limits": keeps_limits(score),
        "stated risks": stated / MAX_STATED_FACTOR <= score.over_booking_share <= stated * MAX_STATED_FACTOR,
    }
    missed = ", ".join(goal for goal, is_met in goals.items() if not is_met)
    plain = score_memory(jobs, PEERS["peak + 15%"](jobs, Settings()))
    print(
        f"{name}, {score.jobs} jobs: {cell(score)}, stated {100 * stated:.2f}; peak + 15% {cell(plain)}; "
        + (f"MISSED {missed}" if missed else "goals met")
    )


def table():
    for name in SIZED_TRACES:
        show(name, play(read_trace(name)))


def unseen():
    for path in sorted((HISTORY.parent / "nextflow").iterdir()):
        show(path.name, play(runs_in_file(path)))


def budgets():
    for name in SIZED_TRACES:
        runs = read_trace(name)
        print(
            name, *(f"| {budget:.1%}: {cell(score_memory(play(runs, budget)))}" for budget in (0.001, 0.05))
        )


def no_trees():
    for name in SIZED_TRACES:
        print(f"{name}, the mixture alone: {cell(score_memory(play(read_trace(name), with_trees=False)))}")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    for wanted in sys.argv[1:] or ["table", "unseen"]:
        {part.__name__: part for part in (table, unseen, budgets, no_trees)}[wanted]()
