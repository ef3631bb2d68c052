"""Goals: enforcing wins at least 0.9 of what fitting every job would on each trace, and over 55% of mason's
waste, with at most 1.25% of jobs over their booking.

    python -m benchmarks.memory_fit [table] [budgets] [variants]

Every cell is "waste won back at jobs over their booking", both in %.
"""

import random
import sys
import zlib
from dataclasses import replace
from functools import partial

from benchmarks.support.traces import SIZED_TRACES, read_trace
from jobfit.core.engine.engine import Engine
from jobfit.core.engine.training import train
from jobfit.core.family import name_family
from jobfit.core.records.decision import Mode
from jobfit.replay.driver import Driver, submit_time, with_mode
from jobfit.replay.score import PEERS, enforced_bookings, peak_plus, rule_bookings, score_memory, spread
from jobfit.settings import Settings
from jobfit.settings.engine import SizingSettings

MIN_ENFORCED_SHARE = 0.9
MIN_WON_ON_MASON = 0.55
MAX_OVER_BOOKING = 0.0125
PEER_RULES = [partial(peak_plus, margin=margin) for margin in (0, 0.05, 0.15, 0.3, 0.6, 1, 2, 4, 10, 30)]
PEER_RULES += [partial(spread, width=width) for width in (1, 5, 15, 50, 150, 500)]


def play(runs, budget=0.01, with_trees=True):
    """The profile and runtime models have no part in a booking, so they are left untrained."""

    def train_memory_only(retrain):
        return train(replace(retrain, profile=None, runtime=None)) if with_trees else None

    settings = with_mode(Settings(sizing=SizingSettings(risk_budget=budget)), Mode.ENFORCE)
    return Driver(Engine(settings), settings, train_memory_only).play(runs)


def cell(score):
    return f"{100 * (score.won_back_share or 0):.1f} at {100 * score.over_booking_share:.2f}"


def table(name, runs):
    jobs = play(runs)
    fitted, enforced = score_memory(jobs), score_memory(jobs, enforced_bookings(jobs))
    share = enforced.won_gib_hours / fitted.won_gib_hours
    is_met = share >= MIN_ENFORCED_SHARE and enforced.over_booking_share <= MAX_OVER_BOOKING
    is_met &= name != "mason" or enforced.won_back_share > MIN_WON_ON_MASON
    scores = {
        "enforcing": enforced,
        "all fitted": fitted,
        "no trees": score_memory(play(runs, with_trees=False)),
    }
    scores |= {peer: score_memory(jobs, rule(jobs, Settings())) for peer, rule in PEERS.items()}
    print(f"{name}: enforcing wins {share:.3f} of fitting every job; goals {'met' if is_met else 'MISSED'}")
    for label, score in scores.items():
        print(f"  {label}: {cell(score)}, overdraft {100 * score.overdraft_share:.2f}")
    predicted = sum(job.risk or 0 for job in jobs if job.peak_bytes) / fitted.cut_jobs
    print(
        f"  over booking, of those booked: {fitted.over_booking_share_of_cuts:.2%}, predicted {predicted:.2%}"
    )


def budgets(name, runs):
    """Beside each, the best peer's rule that keeps the budget, its margin fitted to this trace."""
    peers = None
    for budget in (0.001, 0.05):
        jobs = play(runs, budget)
        ours = score_memory(jobs)
        peers = peers or [score_memory(jobs, rule_bookings(rule, jobs, Settings())) for rule in PEER_RULES]
        within = [peer for peer in peers if peer.over_booking_share <= max(budget, ours.over_booking_share)]
        best = max(within, key=lambda peer: peer.won_back_share, default=None)
        print(f"{name}, budget {budget:.1%}: {cell(ours)}; best rule {cell(best) if best else 'none'}")


def perturbed(runs, seed):
    """Each name's peaks scaled by up to a fifth either way, and 15% of the jobs dropped."""
    chance, factors = random.Random(seed), {}
    for run in runs:
        factor = factors.setdefault(name_family(run.name), chance.uniform(0.8, 1.2))
        if chance.random() >= 0.15:
            peak = run.peak_memory_bytes and int(run.peak_memory_bytes * factor)
            yield replace(run, peak_memory_bytes=peak, peak_node_memory_bytes=peak)


def variants(name, runs):
    runs = sorted(runs, key=submit_time)
    parts = {"first half": runs[: len(runs) // 2], "second half": runs[len(runs) // 2 :]}
    if len({run.user for run in runs}) > 1:
        for side in (0, 1):
            parts[f"users {'AB'[side]}"] = [run for run in runs if zlib.crc32(run.user.encode()) % 2 == side]
    parts |= {f"perturbed {seed}": list(perturbed(runs, seed)) for seed in (1, 2, 3)}
    for label, part in parts.items():
        jobs = play(part)
        rules = [score_memory(jobs, rule(jobs, Settings())) for rule in PEERS.values()]
        best = max(rules, key=lambda score: score.won_back_share or 0)
        print(f"{name}, {label}: {cell(score_memory(jobs))}; better peer {cell(best)}")


def main():
    sys.stdout.reconfigure(line_buffering=True)
    parts = {part.__name__: part for part in (table, budgets, variants)}
    traces = {name: read_trace(name) for name in SIZED_TRACES}
    for wanted in sys.argv[1:] or parts:
        for name, runs in traces.items():
            parts[wanted](name, runs)


if __name__ == "__main__":
    main()
