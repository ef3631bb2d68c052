"""What the learned policy sees. Every figure is a ratio, so it fits any fabric and any scale of traffic."""

from typing import NamedTuple

import numpy as np

from jobfit.coflow.fabric import Demand, Fabric
from jobfit.coflow.trace import Floats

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

    coflows = np.empty((len(loads), len(COFLOW_FEATURES)))
    coflows[:, 0] = np.log(work / 2 / bottlenecks)
    coflows[:, 1] = np.log(claims_met / crowding)
    coflows[:, 2] = np.log(longest_queue / bottlenecks)
    coflows[:, 3] = (place + 0.5) / len(loads) - 0.5
    coflows[:, 4] = np.log(crowding)

    bottleneck, port_loads = bottlenecks[row], demand.port_loads()
    flows = np.empty((len(FLOW_FEATURES), len(row)))
    flows[0] = 1
    flows[1:4] = coflows.T[:3].take(row, axis=1)
    flows[4] = 1 - np.maximum(*port_loads) / bottleneck
    flows[5] = 1 - np.minimum(*port_loads) / bottleneck
    flows[6] = 1 - np.maximum(queued.take(demand.sending), queued.take(demand.receiving)) / longest_queue[row]
    flows[7] = fabric.remaining[demand.flows] / bottleneck
    flows[8] = np.log((1 + claims[sender] + claims[receiver]) / (1 + 2 * crowding))
    return Features(coflows, flows)
