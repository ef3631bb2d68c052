"""A run as rows: a flow, a stretch of time, and its rate throughout."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from jobfit.arrays import Floats, Indices
from jobfit.lab.coflow.fabric import Step
from jobfit.lab.coflow.trace import Trace

_FRAME_ROWS = 100_000
_SAME_RATE = 1e-9
# Flows, and the start, end and share of a port of each.
_Stretches = tuple[Indices, Floats, Floats, Floats]


def schedule_frames(trace: Trace, steps: Iterable[Step]) -> Iterator[pl.DataFrame]:
    """In order of end. Flows are numbered from 1, in the trace's order."""
    hosts, coflows = pl.Series(trace.host_names), pl.Series(trace.coflow_names)

    def frame(parts: list[_Stretches]) -> pl.DataFrame:
        flows, starts, ends, shares = map(np.concatenate, zip(*parts, strict=True))
        columns = {
            "flow": flows + 1,
            "coflow": coflows.gather(trace.coflow[flows]),
            "source": hosts.gather(trace.source[flows]),
            "destination": hosts.gather(trace.destination[flows]),
            "start_seconds": starts,
            "end_seconds": ends,
            "bytes_per_second": shares * trace.port_bytes_per_second,
        }
        return pl.DataFrame(columns).sort("end_seconds", "flow")

    parts: list[_Stretches] = []
    rows = 0
    for part in _stretches(len(trace.coflow), steps):
        if rows >= _FRAME_ROWS:
            yield frame(parts)
            parts, rows = [], 0
        parts.append(part)
        rows += len(part[0])
    yield frame(parts)


def _stretches(flow_count: int, steps: Iterable[Step]) -> Iterator[_Stretches]:
    """Joins the steps over which a flow's rate stays the same."""
    starts, ends, shares, next_shares = np.zeros((4, flow_count))
    sending = np.empty(0, np.intp)
    for step in steps:
        flows = step.rates.flows
        next_shares[flows] = step.rates.shares
        over = sending[np.abs(next_shares[sending] - shares[sending]) > _SAME_RATE * shares[sending]]
        yield over, starts[over], ends[over], shares[over]
        shares[over] = 0
        begun = flows[shares[flows] == 0]
        starts[begun], shares[begun] = step.start_seconds, next_shares[begun]
        ends[flows] = np.minimum(step.start_seconds + step.sending_seconds, step.end_seconds)
        next_shares[flows] = 0
        sending = flows
    yield sending, starts[sending], ends[sending], shares[sending]
