"""How much energy will this job take? Only where the site's accounting measures it."""

import math
from dataclasses import dataclass, field
from statistics import median_low

from jobfit.core.family import Kinship
from jobfit.core.recent import Recent
from jobfit.core.records.request import Request
from jobfit.core.records.run import Run

_MOST_GROUPS = 20_000
_KEPT_RUNS = 3


@dataclass(slots=True)
class _Group:
    """The latest runs, oldest first."""

    joules: tuple[float, ...] = ()
    watts: tuple[float, ...] = ()  # Of those with a known runtime.


def _keys(request: Request, kin: Kinship, partition: str | None) -> tuple[str, ...]:
    """Narrowest first. Power is the hardware's more than the user's, so the wider ones span users."""
    place = f"|{partition}|{request.nodes}"
    same_request = kin.request.removeprefix(kin.user)
    return kin.shape + place, same_request + place, f"{request.cpus}c,{request.gpus}g{place}", f"|{partition}"


@dataclass(slots=True)
class EnergyRecord:
    """Figures are for one node."""

    groups: Recent[_Group] = field(default_factory=lambda: Recent(_MOST_GROUPS))

    def add_run(self, request: Request, kin: Kinship, run: Run) -> None:
        if not run.trusted_energy_joules:
            return
        joules = run.trusted_energy_joules / (run.nodes or request.nodes)
        seconds = run.trusted_elapsed_seconds
        for key in _keys(request, kin, run.partition or request.partition):
            group = self.groups.touch(key, _Group)
            group.joules = (*group.joules[1 - _KEPT_RUNS :], joules)
            if seconds:
                group.watts = (*group.watts[1 - _KEPT_RUNS :], joules / seconds)

    def joules(
        self, request: Request, kin: Kinship, partition: str | None, estimate_seconds: int | None
    ) -> float | None:
        """Of several partitions, the first that has any history is assumed."""
        if not self.groups.entries:
            return None
        for name in partition.split(",") if partition else (None,):
            for closeness, key in enumerate(_keys(request, kin, name)):
                if group := self.groups.get(key):
                    return _node_joules(group, estimate_seconds, is_like=closeness == 0) * request.nodes
        return None


def _node_joules(group: _Group, estimate_seconds: int | None, *, is_like: bool) -> float:
    joules = median_low(group.joules)
    if not (group.watts and estimate_seconds):
        return joules
    by_power = median_low(group.watts) * estimate_seconds
    # The two err in different ways. Other jobs' runtimes say little of this one's.
    return math.sqrt(joules * by_power) if is_like else by_power
