"""Goals: sbatch throughput from four submitters, against no jobfit, of 0.93 for a loop of like jobs, 0.80
where no two are alike, and 0.97 with the daemon stopped.

    python -m benchmarks.sbatch_throughput [--seconds N] [--json]

Each case has its own real cluster with accounting, and they take turns in short blocks. Jobs are held, so
that running them does not compete for the cores. A daemon enforces and follows its cluster. It is frozen
outside its own blocks, so that the work which it puts off slows no other case.

Every sbatch also loads Slurm's Lua cli_filter, on the login node. Each case is run without that too, which
leaves what the controller's host pays.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import time
from collections import defaultdict

import numpy as np

from benchmarks.support.ratios import show_ratio, throughput_ratio
from jobfit.settings import Settings
from testbed.agent import PrivateAgent
from testbed.daemon import PrivateDaemon
from testbed.isolation import as_user, isolate
from testbed.past import ASKED_MIB, teach
from testbed.slurm import PrivateSlurm
from testbed.slurm_conf import BOOKING_CONF

GOALS = {"alike": 0.93, "distinct": 0.80, "stopped": 0.97}
SUBMITTERS = 4
BLOCK_JOBS = 100
NAMES = ("align", "assemble", "blast", "call", "fold", "index", "sort", "trim")
SCRIPT = (
    "#!/bin/bash\n#SBATCH --mail-type=NONE\nmodule load gcc openmpi\n" + "./solve --input data/{0}.h5\n" * 30
)
LOOP = 'while [ "$1" ]; do sbatch -H -t60 -J"$1" --mem="$2" "$3" || exit; shift 3; done >/dev/null 2>&1'
EMPTY_FILTER = "".join(
    f"function slurm_cli_{name}() return 0 end\n" for name in ("setup_defaults", "pre_submit", "post_submit")
)
TIMED_HOOK = """
local time, hook, log = require("posix.time"), slurm_job_submit, assert(io.open("%s", "a"))
log:setvbuf("line")
function slurm_job_submit(...)
    local before = time.clock_gettime(time.CLOCK_MONOTONIC)
    local code = hook(...)
    local after = time.clock_gettime(time.CLOCK_MONOTONIC)
    log:write(string.format("%%d\\n", (after.tv_sec - before.tv_sec) * 1e9 + after.tv_nsec - before.tv_nsec))
    return code
end
"""


class Case:
    def __init__(self, name, stack):
        self.name = name
        self.numbers = itertools.count()
        self.seconds = defaultdict(list)  # Of each block, by whether sbatch had the cli_filter.
        self.daemon = None
        self.cluster = cluster = PrivateSlurm(BOOKING_CONF if name in GOALS else ["CliFilterPlugins=lua"])
        self.hook_log = cluster.folder / "state/hook_nanoseconds"
        cluster.make_folder("scripts")
        lines = (cluster.folder / "slurm.conf").read_text().splitlines(keepends=True)
        cluster.write("unfiltered.conf", "".join(line for line in lines if "CliFilter" not in line))
        if name in GOALS:
            self._start_with_jobfit(stack)
        else:
            cluster.write("cli_filter.lua", EMPTY_FILTER)
            stack.enter_context(cluster)
        stack.callback(cluster.stop, "slurmctld")  # Sooner than cancelling all those jobs.

    def _start_with_jobfit(self, stack):
        # The daemon runs for a quarter of the time, so its rounds are four times as far apart.
        usual = Settings().daemon
        rounds = {f"daemon.{key}": 4 * getattr(usual, key) for key in ("accounting_seconds", "refit_seconds")}
        self.daemon = PrivateDaemon.beside(self.cluster, {"policy.mode": "enforce", **rounds})
        with (self.cluster.folder / "job_submit.lua").open("a") as script:
            script.write(TIMED_HOOK % self.hook_log)
        stack.enter_context(self.cluster)
        stack.enter_context(PrivateAgent(self.cluster)).start()
        teach(self.daemon, [("alice", f"{name}_0") for name in NAMES], count=100)
        # In a session of its own, as a service would be: the kernel shares the CPU out among sessions.
        stack.enter_context(self.daemon).start(prefix=["setsid"]).wait_until_cutting()
        stack.callback(self.signal_daemon, signal.SIGCONT)
        self.signal_daemon(signal.SIGSTOP)

    def signal_daemon(self, number):
        os.killpg(self.daemon.process.pid, number)

    def _next_job(self):
        """Its name, its memory and its script's file."""
        number = next(self.numbers)
        name, memory_mib, word = NAMES[0], ASKED_MIB, str(number)
        if self.name == "distinct":
            name, memory_mib = NAMES[number % len(NAMES)], ASKED_MIB + number
            word = word.translate(str.maketrans("0123456789", "abcdefghij"))
        script = self.cluster.write(f"scripts/{number % BLOCK_JOBS}", SCRIPT.format(word))
        return f"{name}_{number}", str(memory_mib), script

    def run_block(self, has_filter):
        shares = [
            [part for _ in range(BLOCK_JOBS // SUBMITTERS) for part in self._next_job()]
            for _ in range(SUBMITTERS)
        ]
        env = self.cluster.env | (
            {} if has_filter else {"SLURM_CONF": f"{self.cluster.folder}/unfiltered.conf"}
        )
        is_answering = self.name in ("alike", "distinct")
        started = time.perf_counter()
        if is_answering:
            self.signal_daemon(signal.SIGCONT)
        submitters = [
            subprocess.Popen(
                [*as_user("alice"), "sh", "-c", LOOP, "sh", *share], cwd=self.cluster.work, env=env
            )
            for share in shares
        ]
        assert [submitter.wait() for submitter in submitters] == [0] * SUBMITTERS, "a job was rejected"
        if is_answering:
            self.signal_daemon(signal.SIGSTOP)
        self.seconds[has_filter].append(time.perf_counter() - started)

    def results(self, baseline_seconds, daemon_cpu_seconds):
        fields = self.cluster.run("squeue", "-h", "-O", "JobID,admin_comment:").stdout.splitlines()
        hook = np.loadtxt(self.hook_log) / 1000
        return {
            **throughput_ratio(baseline_seconds, self.seconds[True]),
            "goal": GOALS[self.name],
            "without_cli_filter": throughput_ratio(baseline_seconds, self.seconds[False]),
            "hook_microseconds": {
                "median": round(np.median(hook)),
                "mean": round(hook.mean()),
                "p99": round(np.percentile(hook, 99)),
            },
            "daemon_cpu_microseconds": round(
                (self.daemon.cpu_seconds() - daemon_cpu_seconds) / len(fields) * 1e6
            ),
            "jobs": len(fields),
            "tagged": sum("jobfit1:" in field for field in fields),
            "booked": sum(":cut" in field for field in fields),
        }


def measure(seconds):
    order = random.Random(0)
    with contextlib.ExitStack() as stack:
        plain, *others = cases = [Case(name, stack) for name in ("plain", *GOALS)]
        cpu_before = {case: case.daemon.cpu_seconds() for case in others}
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for case in order.sample(cases, len(cases)):
                for has_filter in order.sample((True, False), 2):
                    case.run_block(has_filter)
        baseline = plain.seconds[False]
        return {
            **{case.name: case.results(baseline, cpu_before[case]) for case in others},
            "empty_cli_filter": throughput_ratio(baseline, plain.seconds[True]),
            "plain_jobs_per_second": round(BLOCK_JOBS / np.mean(baseline)),
            "rounds": len(baseline),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=210, help="of submitting, after the clusters have started"
    )
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    isolate()
    found = measure(arguments.seconds)
    if arguments.json:
        print(json.dumps(found, indent=2))
        return
    print(f"no jobfit: {found['plain_jobs_per_second']} jobs/s, in {found['rounds']} rounds")
    print(f"an empty cli_filter alone: {show_ratio(found['empty_cli_filter'])}")
    for name, goal in GOALS.items():
        case, hook = found[name], found[name]["hook_microseconds"]
        print(f"{name}: {show_ratio(case)}, goal {goal:.2f}")
        print(f"    without the cli_filter: {show_ratio(case['without_cli_filter'])}")
        print(
            f"    in the hook: median {hook['median']} us, mean {hook['mean']}, 99th percentile {hook['p99']}"
        )
        print(f"    {case['daemon_cpu_microseconds']} us of the daemon's CPU a job")
        print(f"    of {case['jobs']:,} jobs, {case['tagged']:,} tagged and {case['booked']:,} booked")


if __name__ == "__main__":
    main()
