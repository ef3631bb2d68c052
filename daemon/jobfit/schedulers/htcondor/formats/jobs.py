"""What a job's ad says of who it is, what it asked for, and what jobfit did to it. Faults raise BadAd."""

import re
import zlib
from dataclasses import dataclass
from typing import NamedTuple

from jobfit.core.records.request import Memory, MemoryKind
from jobfit.core.tag import REHEARSAL_ID, Tag, TagState
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd, Unevaluable
from jobfit.units import MIB

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
ID_ATTRIBUTES = ("ClusterId", "ProcId", "Owner", "GlobalJobId")
NAME_ATTRIBUTES = ("Cmd", "DAGNodeName", "JobBatchName")
LIMIT_ATTRIBUTES = ("AllowedExecuteDuration", "AllowedJobDuration")
TAG_ATTRIBUTES = (
    *("ClusterId", "Owner", "JobStatus", "LastJobStatus", "NumShadowStarts", "NumJobCompletions"),
    *("NumHolds", "NumHoldsByReason", "RequestMemory", "MemoryProvisioned", "DiskProvisioned"),
    *("HoldReasonCode", "HoldReasonSubCode", "LastHoldReasonCode", "LastHoldReasonSubCode"),
    *("JobfitDecision", "JobfitGrant", "JobfitRescued"),
)

# Holds that say nothing against a job, by code, with their names in NumHoldsByReason.
CHOSEN_HOLDS = {1: "UserRequest", 15: "SubmittedOnHold", 16: "SpoolingInput"}

_LONGEST_NAME = 512
_HELD_BY_USER_POLICY = 3
_DECISION_ID = re.compile(r"[0-9a-f]{16}")
# The names, in NumHoldsByReason, of the holds that the schedd's configuration may release.
_FAILURES = (
    *("JobOutOfResources", "StartdHeldJob", "TransferInputError", "TransferOutputError"),
    *("JobPolicy", "SystemPolicy"),
)


class JobIds(NamedTuple):
    schedd: str  # Empty where the ad does not say.
    cluster: int
    proc: int

    @property
    def job_id(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @property
    def raw_job_id(self) -> str:
        """Each schedd numbers its jobs from 1."""
        return f"{self.schedd}#{self.job_id}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Grant:
    """JobfitGrant. A size that is taken back leaves its `from`, since a slot may have been made for it."""

    memory_mib: int | None = None
    memory_from_mib: int | None = None
    disk_kib: int | None = None
    disk_from_kib: int | None = None
    is_left: bool = False  # Not to be fitted again.

    @property
    def is_cut(self) -> bool:
        return self.disk_kib is not None or 0 < (self.memory_mib or 0) < (self.memory_from_mib or 0)

    def fields(self) -> dict[str, object]:
        return {
            "Memory": self.memory_mib,
            "MemoryFrom": self.memory_from_mib,
            "Disk": self.disk_kib,
            "DiskFrom": self.disk_from_kib,
            "Left": self.is_left or None,
        }


def grant_of(ad: Ad) -> Grant:
    grant = ad.record("JobfitGrant")
    return Grant(
        memory_mib=grant.number("Memory"),
        memory_from_mib=grant.number("MemoryFrom"),
        disk_kib=grant.number("Disk"),
        disk_from_kib=grant.number("DiskFrom"),
        is_left=grant.flag("Left"),
    )


def required(ad: Ad, name: str) -> int:
    value = ad.number(name)
    if value is None:
        raise BadAd(f"{name} is {'undefined' if name.lower() in ad.values else 'missing'}")
    return value


def owner_of(ad: Ad) -> str:
    if not (owner := ad.text("Owner")):
        raise BadAd("Owner is missing or undefined")
    return owner


def job_ids(ad: Ad) -> JobIds:
    schedd = (ad.text("GlobalJobId") or "").partition("#")[0]
    return JobIds(schedd, required(ad, "ClusterId"), required(ad, "ProcId"))


def describe_ad(ad: Ad) -> str:
    """Names even a bad one, as far as it can."""
    try:
        return f"job {required(ad, 'ClusterId')}.{required(ad, 'ProcId')}"
    except BadAd:
        return "an ad"


def job_name(ad: Ad) -> str:
    """A DAG gives all its nodes one batch name."""
    name = ad.text("DAGNodeName") or ad.text("JobBatchName") or (ad.text("Cmd") or "").rpartition("/")[2]
    return name[:_LONGEST_NAME]


def time_limit_seconds(ad: Ad) -> int | None:
    return min(filter(None, (amount(ad, name) for name in LIMIT_ATTRIBUTES)), default=None)


def amount(ad: Ad, name: str) -> int | None:
    """Above zero, or unknown. A request may depend on the machine, or on a function that we lack."""
    try:
        value = ad.number(name)
    except Unevaluable:
        return None
    return value if value and value > 0 else None


def node_memory(mib: int | None) -> Memory | None:
    return Memory(MemoryKind.PER_NODE, mib * MIB) if mib and mib > 0 else None


def decision_prefix(ad: Ad) -> str:
    """Binds a decision id to attributes that never change, so that one copied from another job is void."""
    job = f"{owner_of(ad)}/{required(ad, 'ClusterId')}"
    return f"{zlib.crc32(job.encode()) & 0xFFFF:04x}"


def ran_cut(ad: Ad, grant: Grant) -> bool:
    """Its latest slot was smaller than its user asked for, by our doing."""
    pairs = (("MemoryProvisioned", grant.memory_from_mib), ("DiskProvisioned", grant.disk_from_kib))
    return any(asked and (ad.number(name) or asked) < asked for name, asked in pairs)


def current_hold(ad: Ad) -> tuple[int, int | None] | None:
    """The code and subcode of the hold that it is in, or was removed from, unless that was chosen."""
    status = ad.number("JobStatus")
    if status != HELD and not (status == REMOVED and ad.number("LastJobStatus") in (HELD, None)):
        return None
    prefix = "" if ad.number("HoldReasonCode") else "Last"
    code = ad.number(f"{prefix}HoldReasonCode")
    return (code, ad.number(f"{prefix}HoldReasonSubCode")) if code and code not in CHOSEN_HOLDS else None


def earlier_faults(ad: Ad) -> tuple[int, int]:
    """Its holds and its exits, but for chosen holds and for the one that it is in. Either ends a grant."""
    reasons = ad.record("NumHoldsByReason")
    holds = (ad.number("NumHolds") or 0) - sum(reasons.number(name) or 0 for name in CHOSEN_HOLDS.values())
    hold = current_hold(ad)
    if hold and (ad.number("NumShadowStarts") or 0) <= 1:
        holds = 0  # The schedd and the shadow may both count one hold.
    has_exited = ad.number("JobStatus") == COMPLETED or (hold and hold[0] == _HELD_BY_USER_POLICY)
    return max(0, holds - bool(hold)), max(0, (ad.number("NumJobCompletions") or 0) - bool(has_exited))


def tag_of(ad: Ad) -> Tag | None:
    """The schedd rescues a job with no daemon, so the state is read from the job's counters."""
    decision = ad.record("JobfitDecision")
    decision_id = decision.text("Id") or ""
    is_own = _DECISION_ID.fullmatch(decision_id) and decision_id.startswith(decision_prefix(ad))
    if not is_own and decision_id != REHEARSAL_ID:
        return None
    original, grant = node_memory(decision.number("RequestedMemory")), grant_of(ad)
    kept = Tag(decision_id, original, original.unit_bytes if original else 0, 0, TagState.KEPT)
    holds, exits = earlier_faults(ad)
    has_failed = holds and any(map(ad.record("NumHoldsByReason").number, _FAILURES))
    was_cut = grant.is_cut if (ad.number("NumShadowStarts") or 0) > 1 else ran_cut(ad, grant)
    if was_cut and (has_failed or exits or ad.flag("JobfitRescued")):
        return kept.restored(TagState.RESCUED)
    if grant.is_left or holds or exits:
        return kept.restored(TagState.UNDONE)
    if original is None or not grant.memory_mib or grant.memory_mib < 0:
        return kept
    held_bytes = grant.memory_mib * MIB
    state = TagState.CUT if held_bytes < original.unit_bytes else TagState.KEPT
    return Tag(decision_id, original, held_bytes, 0, state)
