"""Thousands of real jobs under faults: none may be lost, and memory must stay flat. It needs root."""

import argparse
import itertools
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from jobfit.units import MIB
from testbed import faults
from testbed.isolation import isolate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--jobs-per-second", type=float, default=10)
    parser.add_argument("--log", type=Path, help="where to keep the logs of the daemon and the agents")
    arguments = parser.parse_args()
    isolate()

    # The jobs run on the controller's own cores, where 20 ms would leave many of them undecided.
    settings = {"plugin.deadline_milliseconds": 200}
    growing_families, most_faults = arguments.jobs // 20 + 1, arguments.jobs // 80 + 1
    site = faults.running_site(arguments.jobs_per_second, growing_families, most_faults, settings)
    with site as (cluster, daemon, stream), ExitStack() as at_end:
        if arguments.log:
            at_end.callback(lambda: arguments.log.write_text(faults.logs(cluster, daemon)))
        # A restart would hide a leak, so the faults that restart the daemon all come in the first pass.
        order = itertools.chain(faults.RESTARTING_FAULTS, itertools.cycle(faults.OTHER_FAULTS))
        inflicted, memory = 0, []
        started = time.monotonic()
        with stream:
            while len(stream.jobs) < arguments.jobs:
                fault = next(order)
                faults.inflict(fault, cluster, daemon, stream, jobs=20)
                stream.wait_for_more(60)
                inflicted += 1
                if inflicted >= len(faults.RESTARTING_FAULTS):
                    memory.append(daemon.resident_bytes(lasting_only=True) // MIB)
                print(f"{len(stream.jobs):>6} jobs, after {fault.__name__}", *memory[-1:], flush=True)
        counts, wrong = stream.settle()
        print(f"{inflicted} faults in {time.monotonic() - started:.0f} s; {dict(sorted(counts.items()))}")
        print(f"MiB held by the daemon and its worker, over one unbroken run: {memory}")
        print(f"tracebacks in the logs: {faults.logs(cluster, daemon).count('Traceback')}")
        time.sleep(30)  # For the daemon to read the last of accounting.
        print(daemon.run("status").stdout, daemon.run("report").stdout)
        print(f"{len(wrong)} jobs were refused, lost, stranded or run twice", *wrong[:20], sep="\n")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
