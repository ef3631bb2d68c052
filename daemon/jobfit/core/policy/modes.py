"""Which mode a job is under, and whether it falls in the control group."""

import zlib

from jobfit.core.records.decision import Mode
from jobfit.core.records.request import Request, Trait
from jobfit.settings.policy import PolicySettings

_MILDEST_FIRST = list(Mode)


def mode_for(request: Request, settings: PolicySettings) -> Mode:
    if Trait.OPTED_OUT in request.traits:
        return Mode.OBSERVE
    chosen = settings.user_modes.get(request.user) or settings.account_modes.get(request.account or "")
    if chosen:
        return chosen
    if not settings.partition_modes:
        return settings.mode
    names = (request.partition or "").split(",")
    return min(
        (settings.partition_modes.get(name, settings.mode) for name in names), key=_MILDEST_FIRST.index
    )


def in_control_group(decision_id: str, settings: PolicySettings) -> bool:
    """Drawn from the decision id, so a job keeps its side, and raising the share only adds jobs."""
    return zlib.crc32(decision_id.encode()) / 2**32 >= settings.enforce_share
