"""A private pool with jobfit's configuration and its daemon, and a made-up past to cut by."""

import contextlib
import itertools
import time

from jobfit.schedulers.htcondor.formats.classad import Ad
from jobfit.schedulers.htcondor.formats.runs import runs_of
from jobfit.schedulers.htcondor.plugin import FILE_NAME, plugin_text
from jobfit.settings import load_settings
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from testbed.daemon import QUICK, PrivateDaemon

ASKED_MIB = 4096
ASKED_DISK_KIB = 8 << 20
ASKS = (f"request_memory = {ASKED_MIB}", f"request_disk = {ASKED_DISK_KIB}")
_clusters = itertools.count(1_000_000)


@contextlib.contextmanager
def fitted(pool, settings):
    """Starts the pool. Gives its daemon, not yet started, which acts as the user jobfit."""
    names = [f"{name}@localhost" for name in pool.schedds] if len(pool.schedds) > 1 else []
    defaults = {**QUICK, "daemon.scheduler": "htcondor", "htcondor.schedds": names}
    with PrivateDaemon(pool.folder, defaults | settings, pool.env) as daemon:
        pool.write(f"config.d/{FILE_NAME}", plugin_text(load_settings(daemon.config)))
        with pool, daemon:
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
