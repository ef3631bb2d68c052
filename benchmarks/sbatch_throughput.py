"""Goals: sbatch throughput from four submitters of at least 0.80 of no plugin, with 99% of jobs answered, and
at least 0.95 with the daemon stopped, dead or missing.

Each case has its own real cluster with accounting, and they take turns. The daemon enforces, with its default
deadline, and follows its cluster. Jobs are held, so that running them does not compete for the same cores.
The cases with jobfit have its cli_filter too, which every sbatch loads.
"""

import argparse
import contextlib
import random
import signal
import statistics
import subprocess
import time

from testbed.agent import PrivateAgent
from testbed.daemon import PrivateDaemon
from testbed.isolation import as_user, isolate
from testbed.past import OPTIONS, teach
from testbed.slurm import PrivateSlurm
from testbed.slurm_conf import BOOKING_CONF

SUBMITTERS = 4
NAMES = ("align", "assemble", "blast", "call", "fold", "index", "sort", "trim")
SCRIPT = (
    "#!/bin/bash\n#SBATCH --mail-type=NONE\n" + "module load gcc openmpi; ./solve --input data/part.h5\n" * 20
)
EMPTY_RULES = "function slurm_job_submit() return 0 end\nfunction slurm_job_modify() return 0 end\n"
EMPTY_FILTER = "".join(
    f"function slurm_cli_{name}() return 0 end\n" for name in ("setup_defaults", "pre_submit", "post_submit")
)
GOALS = {
    "no plugin": None,
    "an empty Lua script": None,
    "and a cli_filter": None,
    "daemon answering": 0.80,
    "daemon stopped": 0.95,
    "daemon dead": 0.95,
    "daemon missing": 0.95,
}


def start(case, stack):
    conf = [] if case == "no plugin" else ["JobSubmitPlugins=lua"]
    if case.startswith("daemon"):
        conf = BOOKING_CONF
    elif case == "and a cli_filter":
        conf.append("CliFilterPlugins=lua")
    cluster = PrivateSlurm(conf)
    cluster.write("job.sh", SCRIPT)
    if not case.startswith("daemon"):
        cluster.write("job_submit.lua", EMPTY_RULES)
        cluster.write("cli_filter.lua", EMPTY_FILTER)
        return stack.enter_context(cluster)
    daemon = PrivateDaemon.beside(cluster, {"policy.mode": "enforce"})
    stack.enter_context(cluster)
    stack.enter_context(PrivateAgent(cluster)).start()
    if case != "daemon missing":
        teach(daemon, [("alice", name) for name in NAMES], count=200)
        # In a session of its own, as a service would be: the kernel shares the CPU out among sessions.
        stack.enter_context(daemon).start(prefix=["setsid"]).wait_until_cutting()
    if case == "daemon stopped":
        daemon.send(signal.SIGSTOP)
    elif case == "daemon dead":
        daemon.stop(signal.SIGKILL)
    return cluster


def jobs_per_second(cluster, jobs):
    names = [NAMES[number % len(NAMES)] for number in range(jobs // SUBMITTERS)]
    loop = (
        f'for name; do sbatch --hold {" ".join(OPTIONS)} -J "$name" ../job.sh || exit; done >/dev/null 2>&1'
    )
    argv = [*as_user("alice"), "sh", "-c", loop, "sh", *names]
    started = time.perf_counter()
    submitters = [subprocess.Popen(argv, cwd=cluster.work, env=cluster.env) for _ in range(SUBMITTERS)]
    assert [submitter.wait() for submitter in submitters] == [0] * SUBMITTERS, "a job was rejected"
    return len(names) * SUBMITTERS / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--jobs", type=int, default=400, help="in each round of each case")
    arguments = parser.parse_args()
    isolate()
    rates = {case: [] for case in GOALS}
    order = random.Random(0)
    with contextlib.ExitStack() as stack:
        clusters = {case: start(case, stack) for case in GOALS}
        for _ in range(arguments.rounds):
            for case in order.sample(list(GOALS), len(GOALS)):
                rates[case].append(jobs_per_second(clusters[case], arguments.jobs))
        fields = (
            clusters["daemon answering"].run("squeue", "-h", "-O", "JobID,admin_comment:").stdout.splitlines()
        )

    for case, goal in GOALS.items():
        ratios = [rate / plain for rate, plain in zip(rates[case], rates["no plugin"], strict=True)]
        low, median, high = statistics.quantiles(ratios, n=4)
        print(
            f"{case:<20} {statistics.median(rates[case]):4.0f} jobs/s  ratio {median:.2f} "
            f"(quartiles {low:.2f} to {high:.2f})" + (f"  goal {goal:.2f}" if goal else "")
        )
    answered = sum("jobfit1:" in field for field in fields)
    print(f"answered: {answered / len(fields):.2%} of {len(fields):,} jobs (goal 99%)")
    print(f"booked: {sum(':cut' in field for field in fields):,}")


if __name__ == "__main__":
    main()
