"""Goal: runtime estimates that shorten bounded slowdown under EASY backfilling to the figures below.

    python -m benchmarks.runtime_estimates [TRACE...]

Estimates are made at submit by the daemon's engine, with the settings that it ships with. "median" is what
its model starts from. The traces are read from $JOBFIT_SHARED/data/history; docs/results.md credits them.
"""

import math
import statistics
import sys
from pathlib import Path

from benchmarks.support.traces import HISTORY, runs_in_file
from jobfit.core.engine.engine import Engine
from jobfit.core.records.decision import Mode
from jobfit.core.records.request import Request
from jobfit.core.runtime import USUAL, RuntimePredictor
from jobfit.formats.source import text_lines
from jobfit.formats.swf import read_swf_header
from jobfit.replay.driver import Driver, with_mode
from jobfit.replay.estimates import Order, accuracy, backfilling, mean_of_last_two
from jobfit.settings import Settings

PERTURBED_RUNS = 8
# In priority order, and shortest first.
GOALS = {"kth-sp2.swf.gz": (68, 54), "ctc-sp2.swf.gz": (31, 21), "hpc2n.swf.gz": (78, 75)}
OTHERS = ["sandia-ross.swf.gz", "mason.sacct.gz"]
OTHERS += [f"nextflow-{name}.sacct.gz" for name in ("rnaseq", "mag", "eager", "iwd")]


class MedianNoter(RuntimePredictor):
    def __init__(self) -> None:
        super().__init__()
        self.medians: list[int | None] = []

    def estimate(self, request: Request, features: tuple[float, ...]) -> int | None:
        usual = features[USUAL]
        self.medians.append(None if math.isnan(usual) else round(math.exp(usual)))
        return super().estimate(request, features)


def measure(path: Path) -> None:
    settings = with_mode(Settings(), Mode.ENFORCE)
    noter = MedianNoter()
    jobs = Driver(Engine(settings, runtime=noter), settings).play(runs_in_file(path))
    runs = [job.run for job in jobs]
    ours = [job.estimate_seconds for job in jobs]
    candidates = {
        "requests": [run.time_limit_seconds for run in runs],
        "last two": mean_of_last_two(runs, settings.daemon.accounting_seconds),
        "median": noter.medians,
        "jobfit": ours,
    }
    processors = read_swf_header(text_lines(path)).processors
    # Accuracy is compared on the jobs for which all have an estimate, users' limits aside.
    common = [all(estimates) for estimates in zip(*list(candidates.values())[1:], strict=True)]
    print(f"{path.name}: {len(runs):,} jobs, {sum(map(bool, ours)) / len(runs):.0%} with an estimate")
    for name, estimates in candidates.items():
        line = f"  {name:<9}"
        if found := accuracy(runs, [e if kept else None for e, kept in zip(estimates, common, strict=True)]):
            line += (
                f" within 2x {found.within_factor_two_share:4.0%}  error {found.median_error_factor:7.2f}x"
            )
            line += f"  outlived {found.outlived_share:4.0%}"
        for order, goal in zip(Order, GOALS.get(path.name, (None, None)), strict=True):
            if processors and (result := backfilling(runs, estimates, processors, order, PERTURBED_RUNS)):
                shaken = result.perturbed_slowdowns
                line += f"  {order} {result.bounded_slowdown:5.1f}"
                line += f" (perturbed {statistics.mean(shaken):5.1f} +- {statistics.stdev(shaken):.1f})"
                if goal and name == "jobfit":
                    line += f" [{goal}: {'met' if result.bounded_slowdown <= goal else 'MISSED'}]"
        print(line, flush=True)


def main() -> None:
    for name in sys.argv[1:] or [*GOALS, *OTHERS]:
        if (HISTORY / name).exists():
            measure(HISTORY / name)
        else:
            print(f"Skipped: {HISTORY / name} is absent.")


if __name__ == "__main__":
    main()
