"""What jobfit did to a job, from its ad. An ad holds no tag, so one is made from its attributes."""

import re
import zlib
from dataclasses import dataclass

from jobfit.agent.htcondor.config import EVICTION_SUBCODE
from jobfit.core.tag import REHEARSAL_ID, Tag, TagState
from jobfit.schedulers.htcondor.formats import jobs
from jobfit.schedulers.htcondor.formats.classad import Ad
from jobfit.units import MIB

TAG_ATTRIBUTES = (
    *("ClusterId", "Owner", "JobStatus", "LastJobStatus", "NumShadowStarts", "NumJobCompletions"),
    *("NumHolds", "NumHoldsByReason", "RequestMemory", "MemoryProvisioned"),
    *("HoldReasonCode", "HoldReasonSubCode", "LastHoldReasonCode", "LastHoldReasonSubCode"),
    *("JobfitDecision", "JobfitBooking", "JobfitEvicted"),
)
# Release 0.1.0 cut a job's memory and disk, and reran it if it then failed. Histories hold such jobs.
CUT_ATTRIBUTES = ("JobfitGrant", "JobfitRescued", "JobfitOriginalDisk", "DiskProvisioned")
EVICTION = (jobs.HELD_BY_MACHINE, EVICTION_SUBCODE)

_DECISION_ID = re.compile(r"[0-9a-f]{16}")
# The names, in NumHoldsByReason, of the holds after which a cut job was rerun.
_RERUN_HOLDS = (
    *("JobOutOfResources", "StartdHeldJob", "TransferInputError", "TransferOutputError"),
    *("JobPolicy", "SystemPolicy"),
)


@dataclass(frozen=True, slots=True)
class Booking:
    """JobfitBooking, or the JobfitGrant of a cut. Sizes are in MiB."""

    memory_mib: int | None = None
    request_mib: int | None = None
    is_left: bool = False  # Not to be booked again.


def is_old_cut(ad: Ad) -> bool:
    return ad.values.get("jobfitbooking") is None and ad.values.get("jobfitgrant") is not None


def booking_of(ad: Ad) -> Booking:
    name, request = ("JobfitGrant", "MemoryFrom") if is_old_cut(ad) else ("JobfitBooking", "Request")
    record = ad.record(name)
    return Booking(record.number("Memory") or None, record.number(request) or None, record.flag("Left"))


def decision_prefix(ad: Ad) -> str:
    """Binds a decision id to attributes that never change, so that one copied from another job is void."""
    job = f"{jobs.owner_of(ad)}/{jobs.required(ad, 'ClusterId')}"
    return f"{zlib.crc32(job.encode()) & 0xFFFF:04x}"


def had_small_slot(ad: Ad) -> bool:
    """Its latest slot was smaller than its user asked for, by our doing."""
    pairs = [("MemoryProvisioned", booking_of(ad).request_mib)]
    if is_old_cut(ad):
        pairs.append(("DiskProvisioned", ad.record("JobfitGrant").number("DiskFrom")))
    return any(asked and (ad.number(name) or asked) < asked for name, asked in pairs)


def tag_of(ad: Ad) -> Tag | None:
    decision = ad.record("JobfitDecision")
    decision_id = decision.text("Id") or ""
    is_own = _DECISION_ID.fullmatch(decision_id) and decision_id.startswith(decision_prefix(ad))
    if not is_own and decision_id != REHEARSAL_ID:
        return None
    original, booking = jobs.node_memory(decision.number("RequestedMemory")), booking_of(ad)
    kept = Tag(decision_id, original, original.unit_bytes if original else 0, 0, TagState.KEPT)
    if final_state := _state_of_cut(ad, booking) if is_old_cut(ad) else _state_of_booking(ad, booking):
        return kept.restored(final_state)
    if original is None or not booking.memory_mib or booking.memory_mib < 0:
        return kept
    held_bytes = booking.memory_mib * MIB
    state = TagState.CUT if held_bytes < original.unit_bytes else TagState.KEPT
    return Tag(decision_id, original, held_bytes, 0, state)


def _state_of_booking(ad: Ad, booking: Booking) -> TagState | None:
    """Where the schedd holds an evicted job and then releases it, only the hold's codes tell."""
    holds = (
        (ad.number(f"{last}HoldReasonCode"), ad.number(f"{last}HoldReasonSubCode")) for last in ("", "Last")
    )
    if booking.memory_mib and (ad.flag("JobfitEvicted") or EVICTION in holds):
        return TagState.RESCUED
    return TagState.UNDONE if booking.is_left else None


def _state_of_cut(ad: Ad, cut: Booking) -> TagState | None:
    holds, exits = jobs.earlier_faults(ad)
    has_failed = holds and any(map(ad.record("NumHoldsByReason").number, _RERUN_HOLDS))
    is_cut = 0 < (cut.memory_mib or 0) < (cut.request_mib or 0) or ad.record("JobfitGrant").number("Disk")
    was_cut = is_cut if (ad.number("NumShadowStarts") or 0) > 1 else had_small_slot(ad)
    if was_cut and (has_failed or exits or ad.flag("JobfitRescued")):
        return TagState.RESCUED
    return TagState.UNDONE if cut.is_left or holds or exits else None
