"""Traffic as arrays, one element a flow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jobfit.arrays import Floats, Indices

MEGABYTE = 1e6
GIGABIT_BYTES = 1e9 / 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Trace:
    """Each host has one port that sends and one that receives. Every coflow has a flow."""

    host_names: Sequence[str]
    coflow_names: Sequence[str]
    coflow: Indices
    source: Indices
    destination: Indices
    size_bytes: Floats
    arrival_seconds: Floats
    port_bytes_per_second: float = GIGABIT_BYTES

    def coflow_arrival_seconds(self) -> Floats:
        """A coflow arrives with its first flow."""
        first = np.full(len(self.coflow_names), np.inf)
        np.minimum.at(first, self.coflow, self.arrival_seconds)
        return first

    def bottlenecks(self) -> tuple[Indices, Floats]:
        """Each coflow's busiest port, and the seconds it needs there. Receiving ports follow sending ones."""
        hosts = len(self.host_names)
        ports = np.concatenate([self.source, self.destination + hosts])
        uses, use = np.unique(np.tile(self.coflow, 2) * 2 * hosts + ports, return_inverse=True)
        seconds = np.bincount(use, np.tile(self.size_bytes, 2)) / self.port_bytes_per_second
        coflow, port = np.divmod(uses, 2 * hosts)
        # Of equals, the port that others use most: that makes the lower bound tighter.
        order = np.lexsort((-np.bincount(port, seconds)[port], -seconds, coflow))
        busiest = order[np.searchsorted(coflow[order], np.arange(len(self.coflow_names)))]
        return port[busiest], seconds[busiest]
