"""Goal: on kabre-energy, the energy predicted at submit beats a mean power per partition.

python -m benchmarks.energy
"""

import csv
import gzip
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.support.traces import HISTORY, read_trace
from jobfit.core import events
from jobfit.core.engine.engine import Engine
from jobfit.core.records.decision import Mode
from jobfit.replay.driver import Driver, with_mode
from jobfit.settings import Settings

SETTINGS = with_mode(Settings(), Mode.OBSERVE)
MIN_JOBS_TO_TELL_CPUS = 5


def timed_runs():
    """The file has no start, end or Elapsed, but a replay must know when a job's energy came to be known.

    ResvCPURAW is the wait times the CPUs asked for. CPUTimeRAW is the runtime times the CPUs given, which
    are taken to be the greatest common divisor over the jobs of one partition and size.
    """
    runs = read_trace("kabre-energy")
    with gzip.open(HISTORY / "kabre-energy.sacct.gz", "rt") as file:
        rows = list(csv.DictReader(file, delimiter="|"))
    assert [row["Partition"] for row in rows] == [run.partition for run in runs]
    pairs = [(run, row) for run, row in zip(runs, rows, strict=True) if run.energy_joules]
    cpu_times = defaultdict(list)
    for run, row in pairs:
        cpu_times[run.partition, run.nodes, run.cpus].append(int(row["CPUTimeRAW"]))
    given = {
        size: math.gcd(*times) for size, times in cpu_times.items() if len(times) >= MIN_JOBS_TO_TELL_CPUS
    }
    for run, row in pairs:
        cpus = max(run.cpus, given.get((run.partition, run.nodes, run.cpus), 0))
        seconds = max(1, min(int(row["CPUTimeRAW"]) // cpus, run.time_limit_seconds or math.inf))
        start = run.submit_time + int(row["ResvCPURAW"] or 0) // run.cpus
        yield replace(run, start_time=start, end_time=start + seconds, elapsed_seconds=seconds)


class Witness(Engine):
    """Notes each decision at submit, with its partition's mean power and runtime at that moment."""

    def __init__(self):
        super().__init__(SETTINGS)
        self.rows = []
        self._sums = defaultdict(lambda: np.zeros(4))

    def handle(self, event):
        actions = super().handle(event)
        if isinstance(event, events.Submitted):
            joules, node_seconds, seconds, runs = self._sums[event.request.partition]
            means = (joules / node_seconds * event.request.nodes, seconds / runs) if runs else (None, None)
            self.rows.append((actions[0].energy_joules, actions[0].estimate_seconds, *means))
        elif isinstance(event, events.Ended) and (seconds := event.run.elapsed_seconds):
            self._sums[event.run.partition] += (
                event.run.energy_joules,
                seconds * event.run.nodes,
                seconds,
                1,
            )
        return actions


def played(runs):
    witness = Witness()
    Driver(witness, SETTINGS).play(runs)
    return np.array(witness.rows, float).T


def main():
    runs = sorted(timed_runs(), key=lambda run: run.submit_time)
    ours, estimate, watts, mean_seconds = played(runs)
    as_saved = played([replace(run, start_time=None, elapsed_seconds=None) for run in runs])[0]
    truth, seconds, limit = np.array(
        [(run.energy_joules, run.elapsed_seconds, run.time_limit_seconds) for run in runs], float
    ).T
    predictions = {
        "jobfit": ours,
        "jobfit, with no runtimes (as the file is)": as_saved,
        "mean power x jobfit's runtime estimate": watts
        * np.where(np.isnan(estimate), mean_seconds, estimate),
        "mean power x the partition's mean runtime": watts * mean_seconds,
        "mean power x the time limit": watts * np.where(np.isnan(limit), mean_seconds, limit),
        "mean power x the true runtime (hindsight)": watts * seconds,
    }
    scored = ~np.isnan(watts) & ~np.isnan(ours) & ~np.isnan(as_saved)
    print(
        f"{scored.sum():,} of {len(runs):,} jobs with a measured energy had an earlier one in their partition"
    )
    for name, predicted in predictions.items():
        factors = np.exp(np.abs(np.log(predicted / truth)))[scored]
        print(
            f"{name:<43} off by a factor of {np.median(factors):.2f} (median), "
            f"{np.exp(np.log(factors).mean()):.2f} (geometric mean); within 2x {np.mean(factors <= 2):.0%}; "
            f"mean error {np.abs(predicted - truth)[scored].mean() / 3600:.0f} Wh"
        )


if __name__ == "__main__":
    main()
