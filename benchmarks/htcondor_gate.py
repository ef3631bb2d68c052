"""The gate's speed on each release: submit to fitted, a cluster of 5,000, autoclusters, and condor_submit.

Goals: a median under 1 s, the cluster within the gate, and at least 0.9 of a plain schedd's throughput.
"""

import argparse
import re
import signal
import statistics
import time

from testbed.htcondor import PrivatePool, releases
from testbed.htcondor_daemon import ASKS, fitted, teach
from testbed.isolation import isolate, wait_until

CONF = ["CONDOR_FSYNC = true", *(f"NEGOTIATOR_{name} = 1" for name in ("INTERVAL", "CYCLE_DELAY"))]
WAITS = "requirements = TARGET.NeverMatches is true"
SETTINGS = {"policy.mode": "enforce", "daemon.accounting_seconds": 10, "daemon.refit_seconds": 30}


def submit(pool, count=1):
    """Gives the last job's id, and the seconds that condor_submit took."""
    text = "\n".join(["executable = /bin/true", "batch_name = sim", *ASKS, WAITS, f"queue {count}\n"])
    started = time.perf_counter()
    printed = pool.run("condor_submit", "-terse", "-", user="alice", stdin=text).stdout
    return printed.split()[-1], time.perf_counter() - started


def seconds_to_fit(pool, count=1):
    """From the end of condor_submit. It reads the schedd's journal, which costs the schedd nothing."""
    with (pool.folder / "ap1/job_queue.log").open() as journal:
        journal.seek(0, 2)
        job_id, _ = submit(pool, count)
        started, text = time.perf_counter(), ""
        granted = re.compile(rf"^103 {re.escape(job_id)} JobfitBooking \[(?![^\n]*Until)", re.MULTILINE)
        while not granted.search(text := text[-200:] + journal.read()):
            if time.perf_counter() - started > 60:
                raise TimeoutError(f"job {job_id} was not fitted")
            time.sleep(0.005)
        return time.perf_counter() - started


def autoclusters(pool):
    """Of the jobs in the queue, which it then empties. The schedd sorts them when it negotiates."""

    def sorted_in():
        ids = pool.run("condor_q", "-allusers", "-af", "AutoClusterId").stdout.split()
        return set(ids) if all(map(str.isdigit, ids)) else None

    pool.run("condor_reschedule")
    count = len(wait_until(sorted_in, "a negotiation"))
    pool.remove_all()
    return count


def throughput_ratio(plain, pool, rounds, submissions, count):
    """A round on the fitted pool lasts until its daemon is idle, so that it does not slow the plain one's."""
    ratios = []
    for _ in range(rounds):
        seconds = [sum(submit(each, count)[1] for _ in range(submissions)) for each in (plain, pool)]
        ratios.append(seconds[0] / seconds[1])
        seconds_to_fit(pool)
    return statistics.median(ratios)


def measure(release, rounds):
    print(f"HTCondor {release}")
    pool = PrivatePool(release, CONF, quick=False)
    with PrivatePool(release, CONF, quick=False) as plain, fitted(pool, SETTINGS) as daemon:
        for _ in range(4):
            submit(pool)
            time.sleep(1)
        print(f"  autoclusters of 4 similar submissions, with the daemon dead: {autoclusters(pool)}")
        teach(daemon, "alice", "sim")
        daemon.start().wait_until_cutting()
        latencies = []
        for number in range(20):
            time.sleep(number / 80)  # At every phase of the daemon's polling.
            submit(plain)
            latencies.append(seconds_to_fit(pool))
        print(f"  submit to fitted: median {statistics.median(latencies):.2f} s, most {max(latencies):.2f} s")
        print(f"  autoclusters of those 20 submissions: {autoclusters(pool)}, plain {autoclusters(plain)}")
        for each in (plain, pool):
            each.stop("negotiator", signal.SIGQUIT)
            each.stop("startd", signal.SIGQUIT)
        print(f"  throughput, one job a submission: {throughput_ratio(plain, pool, rounds, 20, 1):.2f}")
        print(f"  throughput, 500 jobs a submission: {throughput_ratio(plain, pool, rounds, 1, 500):.2f}")
        seconds = seconds_to_fit(pool, 5000)
        fitted_time = time.time()
        journal = (pool.folder / "ap1/job_queue.log").read_text()
        # A job's gate runs from when the schedd takes it in, and it takes in the first well before the last.
        deadline = int(
            re.findall(r"^103 \d+\.0 Job(?:CoolDown|fitBooking).*?(\d{10})", journal, re.MULTILINE)[-1]
        )
        spare_seconds = deadline + 1 - fitted_time
        print(f"  a cluster of 5,000: fitted in {seconds:.2f} s, {spare_seconds:.1f} s before its deadline")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    isolate()
    for release in releases():
        measure(release, rounds)
    if not releases():
        print("skipped: run scripts/get-htcondor first")


if __name__ == "__main__":
    main()
