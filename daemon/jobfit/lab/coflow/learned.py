"""The learned policy: a flow's key is the logarithm of its coflow's bottleneck, plus weighted features."""

import numpy as np

from jobfit.arrays import Floats
from jobfit.lab.coflow.fabric import Demand, Fabric
from jobfit.lab.coflow.features import COFLOW_FEATURES, FLOW_FEATURES, features_of
from jobfit.lab.coflow.network import Network
from jobfit.lab.coflow.policies import Queueing


class Learned(Queueing):
    """Its action, as each coflow arrives, is that coflow's weights. Training adds `noise` to explore."""

    def __init__(self, network: Network, coflows: int, noise: Floats | None = None) -> None:
        super().__init__()
        self._network = network
        self._weights = np.zeros((coflows, len(FLOW_FEATURES))) if noise is None else noise.copy()
        self._is_new = np.ones(coflows, bool)
        self.states = np.zeros((coflows, len(COFLOW_FEATURES)))

    def keys(self, fabric: Fabric, demand: Demand) -> Floats:
        features = features_of(fabric, demand)
        rows = self._is_new[demand.coflows].nonzero()[0]
        if len(rows):
            new = demand.coflows[rows]
            self._is_new[new] = False
            self.states[new] = features.coflows[rows]
            self._weights[new] += self._network.output(features.coflows[rows])
        weights = self._weights[demand.coflows].T.take(demand.row, axis=1)
        keys: Floats = np.log(demand.bottlenecks)[demand.row] + np.einsum("kf,kf->f", weights, features.flows)
        keys -= keys.min()
        return keys
