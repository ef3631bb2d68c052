"""What a run had booked, and how far it went over that."""

from dataclasses import dataclass

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import Run
from jobfit.core.tag import TagState, find_tag


@dataclass(frozen=True, slots=True)
class Booking:
    """Sizes are the whole job's."""

    requested_bytes: int
    booked_bytes: int
    overdraft_bytes: int | None  # At its peak, which counts only up to the request. None with no peak.


def booking_of(run: Run) -> Booking | None:
    """None unless jobfit gave the run less than its request."""
    tag, booked_bytes, nodes = find_tag(run.tag), run.requested_memory_bytes, run.nodes or 1
    # Accounting may show the first attempt of a requeued job with the tag of the second.
    if not (tag and tag.original and booked_bytes and (tag.is_cut or tag.state is TagState.RESCUED)):
        return None
    requested_bytes = tag.original.job_bytes(nodes, run.cpus or 1)
    if booked_bytes >= requested_bytes:
        return None
    # On HTCondor a job has its whole slot, which may be larger than what it was cut to.
    booked_bytes = run.provisioned_memory_bytes or booked_bytes
    overdrafts = []
    if peak_bytes := run.trusted_peak_memory_bytes:
        overdrafts.append(min(peak_bytes, requested_bytes) - booked_bytes)
    # One node of several may be over its share while the job as a whole is not.
    has_even_shares = tag.original.kind is MemoryKind.PER_NODE
    if has_even_shares and run.peak_node_memory_bytes and "peak_node_memory_bytes" not in run.doubted:
        overdrafts.append(min(run.peak_node_memory_bytes, requested_bytes // nodes) - booked_bytes // nodes)
    return Booking(requested_bytes, booked_bytes, max(0, *overdrafts) if overdrafts else None)
