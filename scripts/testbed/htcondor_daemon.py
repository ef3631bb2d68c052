"""A private pool with jobfit's configuration and its daemon, and a made-up past to book by."""

import contextlib
import itertools
import time

from jobfit.agent.htcondor import config as node_config
from jobfit.schedulers.htcondor.formats.classad import Ad
from jobfit.schedulers.htcondor.formats.runs import runs_of
from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_text
from jobfit.settings import Settings, load_settings
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from testbed.daemon import QUICK, PrivateDaemon
from testbed.isolation import wait_until

ASKED_MIB = 4096
ASKED_DISK_KIB = 8 << 20
ASKS = (f"request_memory = {ASKED_MIB}", f"request_disk = {ASKED_DISK_KIB}")
_clusters = itertools.count(1_000_000)


def set_up_node(pool):
    """The execute node's own configuration. Memory is polled, against the limit that a cgroup would have."""
    site = f"JOBFIT_AGENT_FOLDER = {pool.folder}\nMEMORY_EXCEEDED = (MemoryUsage > JobfitLimit) is true\n"
    pool.write("config.d/20-node.conf", site)
    schedds = [f"{name}@localhost" for name in pool.schedds]
    wait_seconds = Settings().agent.max_wait_seconds
    pool.write(f"config.d/{node_config.FILE_NAME}", node_config.node_file_text(schedds, wait_seconds))
    speak_as_agent(pool)


def speak_as_agent(pool, *, is_closed=False, evictions="", expiry=10**10):
    """Outside a guest there are no cgroups, so a real agent would make no promise."""
    record = f'[State = "cgroups"; Closed = {is_closed}; Evictions = [{evictions}]]'
    pool.write("slots.part", f"{expiry} {record}\n").replace(pool.folder / "slots.ad")


def evict(pool, job_id):
    """Once it runs, and the schedd knows that it does."""

    def run_in_its_slot():
        found = pool.run(
            "condor_status", "-constraint", f'JobId == "{job_id}"', "-af", "JobfitRun"
        ).stdout.strip()
        return found.startswith("run_") and found

    wait_until(lambda: pool.job(job_id).get("NumJobStarts"), f"job {job_id} to start")
    run = wait_until(run_in_its_slot, f"the slot of job {job_id}")
    speak_as_agent(pool, evictions=f'{run} = "jobfit: out of memory"')


def wait_for_promise(pool, is_kept=True):
    def advertised():
        return pool.run(
            "condor_status", "slot1@localhost", "-af", "JobfitPromise", check=False
        ).stdout.strip()

    wait_until(lambda: advertised() == str(is_kept).lower(), f"the slot's promise to be {is_kept}")


@contextlib.contextmanager
def fitted(pool, settings):
    """Starts the pool. Gives its daemon, not yet started, which acts as the user jobfit."""
    names = [f"{name}@localhost" for name in pool.schedds] if len(pool.schedds) > 1 else []
    defaults = {**QUICK, "daemon.scheduler": "htcondor", "htcondor.schedds": names}
    with PrivateDaemon(pool.folder, defaults | settings, pool.env) as daemon:
        pool.write(f"config.d/{FILE_NAME}", plugin_text(load_settings(daemon.config)))
        set_up_node(pool)
        with pool, daemon:
            if "startd" in pool.daemons:
                wait_for_promise(pool)
            daemon.env |= pool.enrol("jobfit")
            yield daemon


def past_ads(user, name, count=40):
    """Jobs of one family, an hour apart, that asked for ASKS and used about 100 MiB of each."""
    now = int(time.time())
    for number in range(count):
        submit, cluster = now - 3600 * (count - number + 1), next(_clusters)
        yield {
            "ClusterId": cluster,
            "ProcId": 0,
            "GlobalJobId": f"ap1@localhost#{cluster}.0#{submit}",
            "Owner": user,
            "Cmd": f"/home/{user}/{name}",
            "JobStatus": 4,
            "ExitCode": 0,
            "QDate": submit,
            "JobCurrentStartDate": submit,
            "CompletionDate": submit + 3000,
            "RemoteWallClockTime": 3000.0,
            "RemoteUserCpu": 2990.0,
            "NumJobStarts": 1,
            "RequestCpus": 1,
            "RequestMemory": ASKED_MIB,
            "RequestDisk": ASKED_DISK_KIB,
            "ResidentSetSize_RAW": (100 + number % 5) * 1024,
            "DiskUsage_RAW": 100 * 1024,
        }


def teach(daemon, user, *names):
    with Store.open(daemon.store, create=True) as store:
        for name in names:
            add_runs(store, (run for ad in past_ads(user, name) for run in runs_of(Ad.from_json(ad))))
