"""What a job's ad says of who it is, what it asked for, and how it was held. Faults raise BadAd."""

from typing import NamedTuple

from jobfit.core.records.request import Memory, MemoryKind
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd, Unevaluable
from jobfit.units import MIB

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
ID_ATTRIBUTES = ("ClusterId", "ProcId", "Owner", "GlobalJobId")
NAME_ATTRIBUTES = ("Cmd", "DAGNodeName", "JobBatchName")
LIMIT_ATTRIBUTES = ("AllowedExecuteDuration", "AllowedJobDuration")

HELD_BY_MACHINE, OUT_OF_RESOURCES = 21, 34  # Codes of holds.
# Holds that say nothing against a job, by code, with their names in NumHoldsByReason.
_CHOSEN_HOLDS = {1: "UserRequest", 15: "SubmittedOnHold", 16: "SpoolingInput"}

_MAX_NAME_LENGTH = 512
_HELD_BY_USER_POLICY = 3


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
    return name[:_MAX_NAME_LENGTH]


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


def current_hold(ad: Ad) -> tuple[int, int | None] | None:
    """The code and subcode of the hold that it is in, or was removed from, unless that was chosen."""
    status = ad.number("JobStatus")
    if status != HELD and not (status == REMOVED and ad.number("LastJobStatus") in (HELD, None)):
        return None
    prefix = "" if ad.number("HoldReasonCode") else "Last"
    code = ad.number(f"{prefix}HoldReasonCode")
    return (code, ad.number(f"{prefix}HoldReasonSubCode")) if code and code not in _CHOSEN_HOLDS else None


def earlier_faults(ad: Ad) -> tuple[int, int]:
    """Its holds and its exits, but for chosen holds and for the one that it is in."""
    reasons = ad.record("NumHoldsByReason")
    holds = (ad.number("NumHolds") or 0) - sum(reasons.number(name) or 0 for name in _CHOSEN_HOLDS.values())
    hold = current_hold(ad)
    if hold and (ad.number("NumShadowStarts") or 0) <= 1:
        holds = 0  # The schedd and the shadow may both count one hold.
    has_exited = ad.number("JobStatus") == COMPLETED or (hold and hold[0] == _HELD_BY_USER_POLICY)
    return max(0, holds - bool(hold)), max(0, (ad.number("NumJobCompletions") or 0) - bool(has_exited))
