"""A real cluster with the plugin, the epilog and the daemon."""

from jobfit.rpc.client import Client
from jobfit.tag import find_tag
from jobfit.v1.fit_pb2 import FitRequest
from testbed.daemon import QUICK, PrivateDaemon
from testbed.past import ASKED_MIB
from testbed.slurm_conf import PLUGIN_CONF

# The deadline is long because tests share their machine.
ENFORCE = {**QUICK, "policy.mode": "enforce", "plugin.deadline_milliseconds": 3000}


def start_cluster(start_slurm, settings=ENFORCE, conf=(), **options):
    """Gives the cluster, and its daemon, not yet started."""
    daemons = []
    cluster = start_slurm(
        (*PLUGIN_CONF, *conf),
        prepare=lambda new: daemons.append(PrivateDaemon.beside(new, settings)),
        **options,
    )
    return cluster, daemons[0]


def fit(daemon, **fields):
    request = {"user": b"alice", "name": b"sim", "memory_per_node_mib": ASKED_MIB, "time_limit_minutes": 60}
    with Client(daemon.socket) as client:
        return client.fit(FitRequest(**{**request, **fields}))


def tag_of(cluster, job_id):
    return find_tag(cluster.job(job_id).get("AdminComment"))
