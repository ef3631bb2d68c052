"""What a run had booked, and how far it went over that."""

from dataclasses import dataclass

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import Run
from jobfit.core.tag import TagState, find_tag


@dataclass(frozen=True, slots=True)
class Booking:
    """Sizes are the whole job's."""

    requested_bytes: int
    booked_bytes: int  # At its end.
    overdraft_bytes: int | None  # At its peak, which counts only up to the request. None with no peak.
    # Over its whole run. They differ from those two only if it was rebooked while it ran.
    mean_booked_bytes: int
    mean_overdraft_bytes: int

    @property
    def was_rebooked(self) -> bool:
        return self.mean_booked_bytes != self.booked_bytes


def booking_of(run: Run) -> Booking | None:
    """None unless jobfit gave the run less than its request."""
    tag, first_bytes, nodes = find_tag(run.tag), run.requested_memory_bytes, run.nodes or 1
    # Accounting may show the first attempt of a requeued job with the tag of the second.
    if not (tag and tag.original and first_bytes and (tag.is_cut or tag.state is TagState.RESCUED)):
        return None
    requested_bytes = tag.original.job_bytes(nodes, run.cpus or 1)
    last_bytes, last_share = first_bytes, 1.0
    if tag.held and run.resized_seconds is not None and run.elapsed_seconds:
        last_bytes = min(first_bytes, tag.held.job_bytes(nodes, run.cpus or 1))
        last_share = min(1.0, run.resized_seconds / run.elapsed_seconds)
    if last_bytes >= requested_bytes:
        return None
    if run.provisioned_memory_bytes:  # A job has its whole slot, which may be larger than its booking.
        first_bytes = last_bytes = run.provisioned_memory_bytes

    def overdraft(booked_bytes: int) -> int | None:
        overdrafts = []
        if peak_bytes := run.trusted_peak_memory_bytes:
            overdrafts.append(min(peak_bytes, requested_bytes) - booked_bytes)
        # One node of several may be over its share while the job as a whole is not.
        has_even_shares = tag.original and tag.original.kind is MemoryKind.PER_NODE
        if has_even_shares and run.peak_node_memory_bytes and "peak_node_memory_bytes" not in run.doubted:
            overdrafts.append(
                min(run.peak_node_memory_bytes, requested_bytes // nodes) - booked_bytes // nodes
            )
        return max(0, *overdrafts) if overdrafts else None

    def mean(first: int, last: int) -> int:
        return last + round((first - last) * (1 - last_share))

    last_overdraft = overdraft(last_bytes)
    mean_overdraft = mean(overdraft(first_bytes) or 0, last_overdraft or 0)
    return Booking(requested_bytes, last_bytes, last_overdraft, mean(first_bytes, last_bytes), mean_overdraft)
