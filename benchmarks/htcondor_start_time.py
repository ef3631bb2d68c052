"""What the gate costs in start time, under HTCondor's default timers. It mostly waits: a minute for each job.

Like pools get a job at the same moments: a plain one, one with the daemon, and one whose daemon is dead.
"""

import argparse
import contextlib
import random
import statistics
import time

from testbed.htcondor import PrivatePool, releases
from testbed.htcondor_daemon import ASKS, fitted, teach
from testbed.isolation import isolate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10)
    jobs = parser.parse_args().jobs
    isolate()
    if not releases():
        print("skipped: run scripts/get-htcondor first")
        return
    with contextlib.ExitStack() as stack:
        pools = {}
        for release in releases():
            pools[release, "plain"] = stack.enter_context(PrivatePool(release, quick=False))
            for kind in ("fitted", "daemon dead"):
                pool = pools[release, kind] = PrivatePool(release, quick=False)
                settings = {
                    "policy.mode": "enforce",
                    "daemon.accounting_seconds": 10,
                    "daemon.refit_seconds": 30,
                }
                daemon = stack.enter_context(fitted(pool, settings))
                if kind == "fitted":
                    teach(daemon, "alice", "sim")
                    daemon.start().wait_until_cutting()
        chance = random.Random(1)
        job_ids = {key: [] for key in pools}
        for _ in range(jobs):
            time.sleep(chance.uniform(25, 75))
            for key, pool in pools.items():
                job_ids[key].append(pool.submit(*ASKS, name="sim"))
        for (release, kind), pool in pools.items():
            ads = [pool.wait_for(job_id) for job_id in job_ids[release, kind]]
            waits = sorted(ad["JobStartDate"] - ad["QDate"] for ad in ads)
            median, mean = statistics.median(waits), statistics.mean(waits)
            print(f"{release} {kind:<12} median {median:.0f} s, mean {mean:.0f} s: {waits}")


if __name__ == "__main__":
    main()
