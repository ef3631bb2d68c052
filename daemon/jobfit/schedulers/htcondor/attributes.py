"""What we write on a job, as ClassAd text. Memory is in MiB and disk in KiB, as HTCondor's own are."""

from jobfit.core.records.decision import Decision, Mode
from jobfit.core.records.request import Memory
from jobfit.core.tag import Tag
from jobfit.schedulers.htcondor.formats.classad_syntax import literal
from jobfit.schedulers.htcondor.formats.jobs import Grant
from jobfit.units import KIB, MIB, show_bytes


def decision_text(decision: Decision) -> str:
    """JobfitDecision. No request refers to it, so it splits no autocluster."""
    return literal(
        {
            "Id": decision.decision_id,
            "RequestedMemory": _mib(decision.request.memory),
            "ExpectedMemory": _units(decision.expected_peak_bytes, MIB),
            "AdvisedMemory": _mib(decision.grant),
            "AdvisedDisk": _units(decision.disk_grant_bytes, KIB),
            "EstimateSeconds": decision.estimate_seconds,
            "Advice": _advice(decision) or None,
        }
    )


def grant_for(tag: Tag, disk_bytes: int | None, asked_disk_bytes: int | None, earlier: Grant) -> Grant:
    is_resized = tag.held != tag.original and not tag.is_final
    return Grant(
        memory_mib=_mib(tag.held) if is_resized else None,
        memory_from_mib=_mib(tag.original) if is_resized else earlier.memory_from_mib,
        disk_kib=_units(disk_bytes, KIB),
        disk_from_kib=_units(asked_disk_bytes, KIB) if disk_bytes else earlier.disk_from_kib,
        is_left=tag.is_final,
    )


def _advice(decision: Decision) -> str:
    """It says what would do, and not what was done, so that it stays true after an undo or a rescue."""
    if decision.mode is Mode.OBSERVE or decision.control_group:
        return ""
    sizes = (("memory", decision.grant and decision.grant.unit_bytes), ("disk", decision.disk_grant_bytes))
    parts = [f"{show_bytes(size)} of {kind} should do" for kind, size in sizes if size]
    return "; ".join([*parts, *(reason.text for reason in (*decision.warnings, *decision.advice))])


def _mib(memory: Memory | None) -> int | None:
    return _units(memory.unit_bytes, MIB) if memory else None


def _units(size_bytes: int | None, unit_bytes: int) -> int | None:
    return -(-size_bytes // unit_bytes) if size_bytes else None
