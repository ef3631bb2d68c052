"""A real cluster with the plugin, an agent on each node, and the daemon."""

from jobfit.core.tag import find_tag
from jobfit.rpc.client import Client
from jobfit.v1.fit_pb2 import FitRequest
from testbed.agent import PrivateAgent
from testbed.daemon import QUICK, PrivateDaemon
from testbed.past import ASKED_MIB
from testbed.slurm_conf import BOOKING_CONF, NODE

# The deadline is long because tests share their machine.
ENFORCE = {**QUICK, "policy.mode": "enforce", "plugin.deadline_milliseconds": 3000}


def start_cluster(start_slurm, settings=ENFORCE, conf=(), **options):
    """Gives the cluster, whose `agents` run, by node; and its daemon, not yet started."""
    daemons = []
    cluster = start_slurm(
        (*BOOKING_CONF, *conf),
        prepare=lambda new: daemons.append(PrivateDaemon.beside(new, settings)),
        **options,
    )
    nodes = (NODE, *options.get("more_nodes", ()))
    cluster.agents = {node: start_slurm.keep(PrivateAgent(cluster, node)).start() for node in nodes}
    return cluster, daemons[0]


def fit(daemon, **fields):
    request = {
        "carries_request": True,
        "hides_soft_limit": True,
        "user": b"alice",
        "name": b"sim",
        "memory_per_node_mib": ASKED_MIB,
        "time_limit_minutes": 60,
    }
    with Client(daemon.socket) as client:
        return client.fit(FitRequest(**{**request, **fields}))


def tag_of(cluster, job_id):
    return find_tag(cluster.job(job_id).get("AdminComment"))
