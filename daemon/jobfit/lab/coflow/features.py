"""What the learned policy sees. Every figure is a ratio, so it fits any fabric and any scale of traffic."""

from typing import NamedTuple

import numpy as np

from jobfit.arrays import Floats
from jobfit.lab.coflow.fabric import Demand, Fabric

COFLOW_FEATURES = ("spread", "contention", "delay", "place", "crowding")
FLOW_FEATURES = (
    "constant",
    "spread",
    "contention",
    "delay",
    "busier_port_slack",
    "lighter_port_slack",
    "queue_slack",
    "flow_share",
    "port_contention",
)


class Features(NamedTuple):
    coflows: Floats  # By coflow and feature.
    flows: Floats  # By feature and flow.


def features_of(fabric: Fabric, demand: Demand) -> Features:
    loads, bottlenecks, row = demand.loads, demand.bottlenecks, demand.row
    sender, receiver = fabric.sender[demand.flows], fabric.receiver[demand.flows]
    work = loads.sum(axis=1)

    # A coflow claims its bottleneck port in full, and a port with half that load by a quarter.
    claims = np.square(loads / bottlenecks[:, None]).sum(axis=0)
    claims_met = loads @ claims / work
    crowding = claims_met.mean()

    # What each coflow would wait for at each port, if the smallest bottleneck went first.
    order = np.argsort(bottlenecks, kind="stable")
    place = np.argsort(order)
    queued = loads[order].cumsum(axis=0)[place] * (loads > 0)
    longest_queue = queued.max(axis=1)

    of_coflows = {
        "spread": np.log(work / 2 / bottlenecks),
        "contention": np.log(claims_met / crowding),
        "delay": np.log(longest_queue / bottlenecks),
        "place": (place + 0.5) / len(loads) - 0.5,
        "crowding": np.full(len(loads), np.log(crowding)),
    }
    bottleneck, port_loads = bottlenecks[row], demand.port_loads()
    longer_queue = np.maximum(queued.take(demand.sending), queued.take(demand.receiving))
    of_flows = {
        "constant": np.ones(len(row)),
        **{name: of_coflows[name].take(row) for name in ("spread", "contention", "delay")},
        "busier_port_slack": 1 - np.maximum(*port_loads) / bottleneck,
        "lighter_port_slack": 1 - np.minimum(*port_loads) / bottleneck,
        "queue_slack": 1 - longer_queue / longest_queue[row],
        "flow_share": fabric.remaining[demand.flows] / bottleneck,
        "port_contention": np.log((1 + claims[sender] + claims[receiver]) / (1 + 2 * crowding)),
    }
    return Features(
        coflows=np.column_stack([of_coflows[name] for name in COFLOW_FEATURES]),
        flows=np.array([of_flows[name] for name in FLOW_FEATURES]),
    )
