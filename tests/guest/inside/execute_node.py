"""Runs in a guest of 1,700 MiB, with an HTCondor pool of one node of 1,024 MiB.

Every command is slow here, so tests read the jobs' event logs, and a transform books in the daemon's place.
"""

import os
import re
import signal
from pathlib import Path

import pytest

from jobfit.agent.htcondor import config as node_config
from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_text
from jobfit.settings import load_settings
from testbed import guest
from testbed.agent import PoolAgent
from testbed.htcondor import PrivatePool, releases
from testbed.slurm import hog
from tests.support.booked_jobs import grow, wait

CGROUPS = Path("/sys/fs/cgroup/system.slice/condor.service")
CASES = Path(__file__).with_name("cases")
CONF = (
    "MEMORY = 1024",
    "BASE_CGROUP = htcondor",
    "DISABLE_SWAP_FOR_JOB = true",
    "MEMORY_EXCEEDED = (MemoryUsage > JobfitLimit) is true",
    "NEGOTIATOR_INTERVAL = 3",
    "SCHEDD_INTERVAL = 5",
    "UPDATE_INTERVAL = 20",
    "POLLING_INTERVAL = 5",
    "STARTER_UPDATE_INTERVAL = 5",
    "SHADOW_QUEUE_UPDATE_INTERVAL = 60",
    "PID_SNAPSHOT_INTERVAL = 60",
)
AS_THE_DAEMON = """
JOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) TEST
JOB_TRANSFORM_TEST @=end
  REQUIREMENTS ProcId >= 0 && Booked > 0
  EVALMACRO request RequestMemory
  SET JobfitBooking [Memory = $(MY.Booked); Request = $(request); Schedd = "ap1@localhost"]
@end
"""
VIEW = """
limits=/sys/fs/cgroup/$(sed 's/0:://; s,/[^/]*[.]scope$,,' /proc/self/cgroup)
cat $limits/memory.max $limits/memory.swap.max; ulimit -m; ulimit -v
grep '^RequestMemory =' $_CONDOR_JOB_AD; env | grep -i memory
"""


@pytest.fixture(scope="module")
def pool():
    guest.prepare_cgroups()
    (CGROUPS / "daemons").mkdir(parents=True, exist_ok=True)
    (CGROUPS / "daemons/cgroup.procs").write_text(str(os.getpid()))
    (CGROUPS / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    pool = PrivatePool(releases()[-1], CONF)
    settings = load_settings(overrides={"policy.mode": "enforce"})
    pool.write(f"config.d/{FILE_NAME}", plugin_text(settings))
    pool.write(f"config.d/{node_config.FILE_NAME}", node_config.node_file_text(["ap1@localhost"], 600))
    pool.write("config.d/99-test.conf", AS_THE_DAEMON)
    with pool, PoolAgent(pool) as pool.agent:
        pool.agent.start()
        yield pool


@pytest.fixture(autouse=True)
def agent(pool):
    wait(lambda: pool.agent.advertised("JobfitPromise") == "true", "the node to keep the promise")
    start = len(pool.agent.log())
    pool.agent.logged = lambda text: wait(
        lambda: text in pool.agent.log()[start:], f"the agent to log {text!r}"
    )
    yield pool.agent
    print(pool.agent.log()[start:])


class Job:
    """It runs in a folder of its own, which keeps its `out`, `err` and `events`."""

    def __init__(self, pool, name, script, request_mib, booking_mib=0):
        """One with no booking has opted out."""
        self.folder = pool.make_folder(f"work/{name}", 0o777)
        word = "undefined" if booking_mib else '"off"'
        self.row = f"{pool.script(script)} {self.folder} {request_mib} {booking_mib} {word}"

    def read(self, name):
        return (self.folder / name).read_text()

    def reached(self, size_mib):
        wait((self.folder / f"at.{size_mib}").exists, f"{self.folder.name} to hold {size_mib} MiB")

    def go(self, *sizes_mib):
        for size_mib in sizes_mib:
            (self.folder / f"at.{size_mib}.go").touch()

    def logged(self, pattern):
        return wait(
            lambda: re.search(pattern, self.read("events")), f"{pattern} from {self.folder.name}", 400
        )

    def ending(self):
        return self.logged(r"[Nn]ormal termination \(.*\)|Job was held")[0]

    def slots_mib(self):
        return list(map(int, re.findall(r"\n\tMemory = (\d+)", self.read("events"))))

    def files(self):
        paths = (path for path in self.folder.rglob("*") if path.is_file() and path.name != "events")
        return {str(path.relative_to(self.folder)): path.read_text() for path in paths}


def submit(pool, *jobs, lines=()):
    description = (
        "executable = $(program)\ninitialdir = $(folder)\noutput = out\nerror = err\nlog = events",
        "request_disk = 1000\nrequest_memory = $(request)\n+Booked = $(booking)\n+Jobfit = $(word)",
        *lines,
        "queue program, folder, request, booking, word from (",
        *(job.row for job in jobs),
        ")\n",
    )
    pool.run("condor_submit", pool.write("work/jobs.sub", "\n".join(description)), user="alice")


def kernel_kills():
    return int(Path("/proc/vmstat").read_text().partition("\noom_kill ")[2].split()[0])


def test_a_booked_job_ends_as_its_opted_out_twin_does(pool):
    # Starts and page faults are slow here, so cases share a job, and hold 200 MiB in place of 600.
    run_case = f'sh -c "$(sed s/600/200/ {CASES}/$case.sh)"; echo "$case $?"'
    cases = f"touch task.input; for case in skip mkdir task vsize; do {run_case}; done"
    scripts = {"cases": cases, "moved": f"{VIEW}mkdir inbox; touch inbox/item; exec sh {CASES}/moved.sh"}
    booked, twins = (
        {
            name: Job(pool, f"{name}-{booking_mib}", script, 850, booking_mib)
            for name, script in scripts.items()
        }
        for booking_mib in (110, 0)
    )
    # One at a time, so that the node has memory to spare.
    submit(pool, *booked.values(), *twins.values(), lines=["request_cpus = 16"])
    for job in (*booked.values(), *twins.values()):
        job.ending()
    for name in scripts:
        assert (booked[name].ending(), booked[name].files()) == (twins[name].ending(), twins[name].files())
        assert (booked[name].slots_mib(), twins[name].slots_mib()) == ([128], [896]), name
    assert booked["cases"].read("out") == "skip 0\nmkdir 0\ntask 0\ndone\nvsize 0\n"
    assert booked["cases"].read("skip.result") == "row1\nrow2\nrow3\n"
    assert booked["moved"].ending() == "Normal termination (return value 3)"
    assert booked["moved"].read("out").startswith(f"{896 * 2**20}\n0\n")


def test_no_job_gets_more_than_its_request_or_forges_one(pool):
    greedy = Job(pool, "greedy", f"exec {hog(330, 200)}", 256, 110)
    forgery = (
        '+JobfitBooking = [Memory = 110; Request = 850; Schedd = "ap1@localhost"]',
        "+Requirements = true\n+_condor_RequestMemory = 128",
    )
    forger = Job(pool, "forger", VIEW, 850)
    submit(pool, greedy)
    submit(pool, forger, lines=forgery)
    assert (greedy.ending(), greedy.slots_mib()) == ("Job was held", [128])
    assert "Code 34" in greedy.read("events")
    forger.ending()
    assert int(forger.read("out").split()[0]) == forger.slots_mib()[0] * 2**20 == 896 * 2**20
    assert "released" not in greedy.read("events")


def test_a_shortage_closes_the_node_and_is_resolved_by_waiting(pool, agent):
    kills = kernel_kills()
    lender = Job(pool, "lender", grow("at", 600), 640)
    borrower = Job(pool, "borrower", f"{grow('at', 1)}; {hog(480, 0)}; echo finished", 850, 110)
    submit(pool, lender, borrower)
    lender.reached(600)
    borrower.reached(1)
    agent.logged("booked at 128 of 896")
    borrower.go(1)
    agent.logged("waits for memory")
    wait(lambda: agent.advertised("Start || JobfitPromise") == "false", "the node to close")
    assert borrower.read("out") == ""
    lender.go(600)
    assert lender.ending() == borrower.ending() == "Normal termination (return value 0)"
    assert (borrower.read("out"), borrower.slots_mib(), kernel_kills()) == ("finished\n", [128], kills)


def test_an_evicted_job_is_requeued_in_full_and_keeps_its_first_output(pool):
    lender = Job(pool, "owner", grow("at", 1, 850), 896)
    script = f"[ -e at.650 ] && echo second && exit; echo first; {grow('at', 1, 650)}; echo carried on"
    borrower = Job(pool, "guest", script, 850, 110)
    submit(pool, lender, borrower)
    lender.reached(1)
    borrower.go(1)  # Its overdraft closes the node, so the lender must be there first.
    borrower.reached(650)
    lender.go(1)
    borrower.logged("jobfit: out of memory: evicted because localhost ran short")
    lender.reached(850)
    lender.go(850)
    assert (lender.ending(), lender.slots_mib()) == ("Normal termination (return value 0)", [896])
    borrower.logged(r"Normal termination \(return value 0\)")
    assert borrower.slots_mib() == [128, 896]
    assert (borrower.read("out.evicted"), borrower.read("out")) == ("first\n", "second\n")


def test_with_the_agent_dead_a_booked_job_runs_on_and_a_new_one_gets_its_request(pool, agent):
    running = Job(pool, "survivor", grow("at", 1, 200), 850, 110)
    submit(pool, running)
    running.reached(1)
    agent.logged("booked at 128 of 896")
    agent.stop(signal.SIGKILL)
    running.go(1)
    running.reached(200)
    wait(lambda: agent.advertised("JobfitPromise") == "false", "the promise to be withdrawn")
    later = Job(pool, "later", "true", 850, 110)
    submit(pool, later)
    later.ending()
    refused = agent.run("remove", "--apply", check=False)
    running.go(200)
    assert running.ending() == "Normal termination (return value 0)"
    assert (running.slots_mib(), later.slots_mib()) == ([128], [896])
    assert (refused.returncode, "booked jobs still run" in refused.stderr) == (3, True)
