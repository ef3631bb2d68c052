"""Goals: a year's forecast in seconds, and a million synthetic jobs in under a minute and 2 GiB.

Each is the whole command on ctc-sp2, beside `jobfit import`, which only reads the same file.
"""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.traces import HISTORY
from testbed.daemon import JOBFIT

GIB = 2**30


def measure(*arguments):
    started = time.monotonic()
    process = subprocess.Popen([JOBFIT, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"jobfit {arguments[0]} failed")
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main():
    trace = HISTORY / "ctc-sp2.swf.gz"
    if not trace.exists():
        print(f"skipped: there is no {trace}, and real data is not part of the project")
        return
    with tempfile.TemporaryDirectory() as folder:
        _, reading_seconds, _ = measure("import", trace, "--store", f"{folder}/store.db")
        goals = {
            "forecast": (10, ["forecast", trace, "--json"]),
            "a million jobs as SWF": (60, ["synth", trace, "--jobs", 10**6, "-o", f"{folder}/jobs.swf"]),
            "a million jobs as sacct": (60, ["synth", trace, "--jobs", 10**6, "-o", f"{folder}/jobs.txt"]),
        }
        for name, (most_seconds, arguments) in goals.items():
            seconds, cpu_seconds, peak_bytes = measure(*arguments)
            is_met = seconds < most_seconds and peak_bytes < 2 * GIB
            print(
                f"{name}: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU, "
                f"{cpu_seconds / reading_seconds:.1f} times the import's, "
                f"{peak_bytes / GIB:.2f} GiB ({'met' if is_met else 'MISSED'})"
            )


if __name__ == "__main__":
    main()
