"""Asking this node's startd, and telling it. The agent calls no other daemon."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from jobfit.agent.commands import run_command
from jobfit.agent.errors import AgentError
from jobfit.agent.fallback import PATIENCE_SECONDS
from jobfit.agent.htcondor.config import CGROUP_MOUNT, WANTED_SETTINGS, added_attributes, parse_settings
from jobfit.agent.kernel import user_of
from jobfit.agent.node import AgentConfig

_COLUMNS = (
    *(
        "Name",
        "JobfitRun",
        "JobId",
        "State",
        'regexp("_condor_RequestMemory", unparse(WithinResourceLimits))',
    ),
    *("Memory", "TotalMemory", "int(JobfitBooking.Request)"),
)


@dataclass(frozen=True, slots=True)
class Slot:
    name: str
    run: str | None  # How the startd's configuration names the run in it, if there is one.
    job_id: str
    state: str
    takes_bookings: bool  # HTCondor 25 needs a restart for that.
    memory_mib: int
    node_mib: int
    request_mib: int  # 0 unless its job has a booking.


async def read_settings() -> dict[str, str]:
    """As the running startd has them."""
    settings = await _dump(WANTED_SETTINGS)
    added = added_attributes(settings)
    return settings | (await _dump("|".join(sorted(added))) if added else {})


async def _dump(names: str) -> dict[str, str]:
    argv = (
        "condor_config_val",
        "-startd",
        "-expand",
        "-dump",
        rf"(^STARTD\.|^)({names})$",
    )  # A leading ^ means something else.
    return parse_settings(await run_command(argv))


def cgroup_of_jobs(settings: Mapping[str, str]) -> Path | None:
    """It is beside the startd's own. None if the startd is not root, and so may be unable to make any."""
    try:
        pid = int(settings["PID"])
        own = Path(f"/proc/{pid}/cgroup").read_text().rpartition("0::/")[2].strip()
        is_root = user_of(pid).uid == 0
    except (OSError, KeyError, ValueError):
        raise AgentError("the startd's process cannot be found on this node") from None
    return CGROUP_MOUNT / Path(own).parent / settings["BASE_CGROUP"].strip("/") if is_root else None


async def read_slots(settings: Mapping[str, str]) -> list[Slot]:
    try:
        address = Path(settings["STARTD_ADDRESS_FILE"]).read_text().split()[0]
    except (OSError, KeyError, IndexError):
        raise AgentError("the startd has left no address in its STARTD_ADDRESS_FILE") from None
    printed = await run_command(("condor_status", "-direct", address, "-af:t", *_COLUMNS))
    rows = (line.split("\t") for line in printed.splitlines())
    return [_slot(*row) for row in rows if len(row) == len(_COLUMNS)]


def _slot(name: str, run: str, job_id: str, state: str, takes_bookings: str, *sizes: str) -> Slot:
    memory_mib, node_mib, request_mib = (int(size) if size.isdecimal() else 0 for size in sizes)
    return Slot(
        name,
        run if run.startswith("run_") else None,
        job_id,
        state,
        takes_bookings == "true",
        memory_mib,
        node_mib,
        request_mib,
    )


def slot_of(cgroup_name: str, slots: list[Slot]) -> Slot | None:
    """A job's cgroup is named after the execute folder and the slot."""
    name = cgroup_name.removesuffix(".slice")
    return next((slot for slot in slots if name.endswith(f"_{slot.name}")), None)


def ad_path(config: AgentConfig) -> Path:
    return config.folder / "slots.ad"


def advertise(config: AgentConfig, values: Mapping[str, str | int], evictions: Mapping[str, str]) -> None:
    """One line: the uptime until which it holds, and the record that the startd shows as JobfitAgent."""
    expiry = int(time.clock_gettime(time.CLOCK_BOOTTIME)) + PATIENCE_SECONDS
    record = f"[{_fields(values)}; Evictions = [{_fields(evictions)}]]"
    part = ad_path(config).with_suffix(".part")
    part.write_text(f"{expiry} {record}\n")
    part.chmod(0o644)
    part.replace(ad_path(config))


def _fields(values: Mapping[str, str | int]) -> str:
    return "; ".join(f"{name} = {json.dumps(value)}" for name, value in values.items())
