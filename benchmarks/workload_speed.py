"""Goals: a year's forecast in seconds, and a million synthetic jobs in under a minute and 2 GiB.

Each is the whole command on ctc-sp2, beside `jobfit import`, which only reads the same file.
"""

import tempfile

from benchmarks.support.cost import cost_of
from benchmarks.support.traces import HISTORY
from jobfit.units import GIB
from testbed.daemon import JOBFIT


def main():
    trace = HISTORY / "ctc-sp2.swf.gz"
    if not trace.exists():
        print(f"skipped: there is no {trace}, and real data is not part of the project")
        return
    with tempfile.TemporaryDirectory() as folder:
        reading = cost_of([JOBFIT, "import", trace, "--store", f"{folder}/store.db"])
        goals = {
            "forecast": (10, ["forecast", trace, "--json"]),
            "a million jobs as SWF": (60, ["synth", trace, "--jobs", "1000000", "-o", f"{folder}/jobs.swf"]),
            "a million jobs as sacct": (
                60,
                ["synth", trace, "--jobs", "1000000", "-o", f"{folder}/jobs.txt"],
            ),
        }
        for name, (most_seconds, arguments) in goals.items():
            cost = cost_of([JOBFIT, *arguments])
            is_met = cost.wall_seconds < most_seconds and cost.peak_bytes < 2 * GIB
            print(
                f"{name}: {cost.wall_seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, "
                f"{cost.cpu_seconds / reading.cpu_seconds:.1f} times the import's, "
                f"{cost.peak_bytes / GIB:.2f} GiB ({'met' if is_met else 'MISSED'})"
            )


if __name__ == "__main__":
    main()
