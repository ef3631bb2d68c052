"""The workload of Li et al.'s DeepCS study. docs/coflow.md says which details are ours."""

from enum import IntEnum

import numpy as np

from jobfit.lab.coflow.trace import GIGABIT_BYTES, MEGABYTE, Trace

HOSTS = 32
LOADS = (0.2, 0.4, 0.6, 0.8)
_LONE_SHARE = 0.2
_NARROW_SHARE = 0.6
_WIDE_FROM = 16
_WIDEST = 50
_SIZE_BYTES = (10 * MEGABYTE, 100 * MEGABYTE)


class Purpose(IntEnum):
    """Part of the seed, so that no seed can make a policy be judged on traffic that it was trained on."""

    JUDGING = 0
    TRAINING = 1


def draw_workload(
    load: float,
    coflows: int,
    seed: int,
    *,
    hosts: int = HOSTS,
    port_bytes_per_second: float = GIGABIT_BYTES,
    purpose: Purpose = Purpose.JUDGING,
) -> Trace:
    """`load` is the share of all sending ports' capacity that is offered. A lone flow is a coflow of one."""
    random = np.random.default_rng([purpose, seed])
    widths = np.where(
        random.random(coflows) < _NARROW_SHARE,
        random.integers(1, _WIDE_FROM, coflows),
        random.integers(_WIDE_FROM, _WIDEST + 1, coflows),
    )
    widths[random.random(coflows) < _LONE_SHARE] = 1
    coflow = np.repeat(np.arange(coflows), widths)
    shares = random.exponential(size=len(coflow))
    shares /= np.bincount(coflow, shares)[coflow]
    gap_seconds = sum(_SIZE_BYTES) / 2 / (load * hosts * port_bytes_per_second)
    source = random.integers(hosts, size=len(coflow))
    return Trace(
        host_names=[str(host) for host in range(hosts)],
        coflow_names=[str(number + 1) for number in range(coflows)],
        coflow=coflow,
        source=source,
        destination=(source + random.integers(1, hosts, len(coflow))) % hosts,
        size_bytes=random.uniform(*_SIZE_BYTES, coflows)[coflow] * shares,
        arrival_seconds=random.exponential(gap_seconds, coflows).cumsum()[coflow],
        port_bytes_per_second=port_bytes_per_second,
    )
