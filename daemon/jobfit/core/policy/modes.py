"""Which mode a job is under, and whether it falls in the control group."""

import zlib
from typing import Protocol

from jobfit.core.records.decision import Mode
from jobfit.core.records.request import Request, Trait
from jobfit.settings.policy import PolicySettings

_MILDEST_FIRST = list(Mode)
# What Slurm gives a job that names no QOS, where its user has no default one.
_STOCK_QOS = "normal"


class Placed(Protocol):
    """A request, a run, or a job as the queue shows it. Several partitions or QOS are joined by commas."""

    @property
    def user(self) -> str | None: ...
    @property
    def account(self) -> str | None: ...
    @property
    def qos(self) -> str | None: ...
    @property
    def partition(self) -> str | None: ...


def mode_for(request: Request, settings: PolicySettings) -> Mode:
    mode = configured_mode(request, settings)
    return Mode.OBSERVE if Trait.OPTED_OUT in request.traits and mode is not Mode.OFF else mode


def configured_mode(job: Placed, settings: PolicySettings) -> Mode:
    """A job that may end up in several partitions or QOS gets the mildest of their modes."""
    if chosen := settings.user_modes.get(job.user or "") or _in_any_case(settings.account_modes, job.account):
        return chosen
    if not (settings.partition_modes or settings.qos_modes):
        return settings.mode
    modes = (
        _in_any_case(settings.qos_modes, qos) or settings.partition_modes.get(partition, settings.mode)
        for qos in (job.qos or _STOCK_QOS).split(",")
        for partition in (job.partition or "").split(",")
    )
    return min(modes, key=_MILDEST_FIRST.index)


def enforces(settings: PolicySettings, partition: str | None = None) -> bool:
    """Whether some job in this partition, or in any, would be under enforce mode."""
    modes = [settings.mode, *settings.partition_modes.values()]
    if partition:
        modes = [settings.partition_modes.get(partition, settings.mode)]
    outranking = (settings.qos_modes, settings.account_modes, settings.user_modes)
    return Mode.ENFORCE in modes or any(Mode.ENFORCE in each.values() for each in outranking)


def _in_any_case(modes: dict[str, Mode], name: str | None) -> Mode | None:
    """The scheduler takes `-A Physics` for the account physics."""
    name = (name or "").lower()
    return next((mode for key, mode in modes.items() if key.lower() == name), None)


def in_control_group(decision_id: str, settings: PolicySettings) -> bool:
    """Drawn from the decision id, so a job keeps its side, and raising the share only adds jobs."""
    return zlib.crc32(decision_id.encode()) / 2**32 >= settings.enforce_share
