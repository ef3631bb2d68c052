"""Goal: 99th percentiles of size and runtime within 20%, and total core-hours within 10%.

    python -m benchmarks.synth_quality [tails] [generators]

`generators` needs the extra `deep`, and takes about two minutes.
"""

import sys
import time

import numpy as np

from benchmarks.support.workloads import GOAL_TRACES, Imitator, read_frame
from jobfit.lab.synth.comparison import area_under_curve, compare, nearest
from jobfit.lab.synth.table import Bursts, Calendar, core_hours, floats, job_table


def errors(real, synthetic):
    def figures(jobs):
        return np.array(
            [
                *(np.quantile(floats(jobs[name]), 0.99) for name in ("cpus", "elapsed_seconds")),
                core_hours(jobs).mean(),
            ]
        )

    return figures(synthetic) / figures(real) - 1


def verdict(size, runtime, work):
    is_met = max(abs(size), abs(runtime)) <= 0.2 and abs(work) <= 0.1
    return f"size {size:.0%}, runtime {runtime:.0%}, core-hours {work:.0%} ({'met' if is_met else 'MISSED'})"


def tails():
    """The worst of five seeds at each of three lengths."""
    for name in (*GOAL_TRACES, "sandia-ross", "mason", "nextflow-mag"):
        imitator = Imitator("bursts", *read_frame(name))
        real = imitator.real
        lengths = (1000 / real.height, 20_000 / real.height, 1)
        found = [errors(real, imitator.table(rounds, seed)) for rounds in lengths for seed in range(5)]
        print(f"{name}: {verdict(*np.abs(found).max(axis=0))}")


def generators():
    """Each learns from half of the users' weeks. Can an outsider who holds a job's record tell which half?"""
    for name in ("kth-sp2", "ctc-sp2", "mason"):
        runs, zone = read_frame(name)
        runs = runs.sort("submit_time", maintain_order=True).drop_nulls(["cpus", "elapsed_seconds"])
        jobs = job_table([runs])
        bursts = Bursts.of(jobs, Calendar.of(jobs, zone))
        is_member = (np.random.default_rng(0).random(bursts.block[-1] + 1) < 0.5)[bursts.block]
        members, others = (np.sort(bursts.rows[side]) for side in (is_member, ~is_member))
        for kind in ("bursts", "gan"):
            started = time.process_time()
            imitator = Imitator(kind, runs[members], zone)
            seconds = time.process_time() - started
            synthetic = imitator.table()
            found = compare(imitator.real, synthetic, imitator.calendar)
            near = found.nearest_real_job
            membership = area_under_curve(*(nearest(jobs[rows], synthetic)[0] for rows in (members, others)))
            pairs = [pair for pair in found.correlations.values() if None not in (pair.real, pair.synthetic)]
            print(
                f"{name} {kind}: {verdict(*errors(imitator.real, synthetic))}; "
                f"correlations off by {max(abs(pair.real - pair.synthetic) for pair in pairs):.2f}; "
                f"rhythm {found.daily_rhythm_correlation:.2f}; classifier {found.classifier_auc:.2f}; "
                f"identical {near.identical_share.synthetic:.0%} (real {near.identical_share.real:.0%}); "
                f"same user {near.same_user_share.synthetic:.0%} (real {near.same_user_share.real:.0%}); "
                f"membership {membership:.2f}; learned in {seconds:.1f} s"
            )


def main():
    sys.stdout.reconfigure(line_buffering=True)
    for wanted in sys.argv[1:] or ["tails"]:
        {"tails": tails, "generators": generators}[wanted]()


if __name__ == "__main__":
    main()
