"""An execute node's configuration: our file in it, and whether the rest lets the node keep the promise."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from jobfit.agent.errors import AgentError
from jobfit.agent.node import AgentConfig, SamplingConfig

FILE_NAME = "99-jobfit-node.conf"
EVICTION_SUBCODE = 7102  # Of a hold by the machine, whose code is 21.
CGROUP_MOUNT = Path("/sys/fs/cgroup")

KEEPS_PROMISE = "cgroups"
# Every other state of the agent is a fault: what is wrong, and how to fix it.
FAULTS = {
    "no_startd": ("its startd does not answer its agent", "See the agent's log on the node."),
    "no_cgroups": (
        "it does not run jobs under cgroup v2",
        "Boot it with cgroup v2, start HTCondor as root, and leave BASE_CGROUP set.",
    ),
    "slot_size_policy": (
        "its own policy goes by the slot's Memory, which would make the booking a hard limit",
        "Write JobfitLimit for Memory there, as in MEMORY_EXCEEDED = (MemoryUsage > JobfitLimit) is true."
        " The agent's log names the setting.",
    ),
    "consumption_policy": (
        "it sizes slots by a consumption policy",
        "Round requests with MODIFY_REQUEST_EXPR_REQUESTMEMORY instead.",
    ),
    "old_startd": (
        "its slots still go by RequestMemory alone",
        "Run `condor_restart -peaceful -startd`. If the site sets WithinResourceLimits, take that out.",
    ),
    "overridden": (
        f"its startd has not read {FILE_NAME}, or a later file overrides it",
        "Run `jobfit-agent setup --apply`, and restart the startd. The agent's log names the setting.",
    ),
}

# The settings of these names, for any slot, decide whether a job may start or go on, or limit it.
_POLICY = re.compile(
    r"(SLOT(_TYPE_)?\d+_)?(START|PREEMPT|WANT_HOLD|SUSPEND|WITHINRESOURCELIMITS)(_VANILLA)?"
    r"|STARTER_RLIMIT_AS|CGROUP_HARD_MEMORY_LIMIT_EXPR"
)
# What the agent reads, besides the attributes that these lists name. The startd gives settings one by one.
WANTED_SETTINGS = (
    rf"{_POLICY.pattern}|(SLOT\w+_)?(WANT_HOLD_SUBCODE|CONSUMPTION_POLICY|STARTD_ATTRS|STARTD_EXPRS)"
    r"|STARTD_(JOB_ATTRS|JOB_HAS_REQUEST_ATTRS|ADDRESS_FILE)"
    r"|CGROUP_MEMORY_LIMIT_POLICY|BASE_CGROUP|PID|JOBFIT_\w+"
)
_EVICTING = re.compile(r"(SLOT(_TYPE_)?\d+_)?(PREEMPT|WANT_HOLD|WANT_HOLD_SUBCODE)(_VANILLA)?")
_SLOT_SIZES = {"MEMORY", "TOTALSLOTMEMORY", "MEMORYPROVISIONED"}
_NAMES = re.compile(r'"(?:\\.|[^"\\])*"|([A-Za-z_]\w*)')
_HEARTBEAT_SECONDS = 30


def node_file_text(schedds: Iterable[str], max_wait_seconds: int) -> str:
    pieces = {
        "SCHEDDS": ", ".join(f'"{name}"' for name in sorted(schedds)),
        "MAX_WAIT_SECONDS": str(max_wait_seconds),
        "EVICTION_SUBCODE": str(EVICTION_SUBCODE),
    }
    template = Path(__file__).with_name("node.conf").read_text()
    return re.sub(r"@([A-Z_]+)@", lambda match: pieces[match[1]], template)


def run_now(*argv: str) -> str:
    if not shutil.which(argv[0]):
        raise AgentError(f"{argv[0]} is not on PATH; add the folder of HTCondor's commands to it")
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentError(f"cannot run {argv[0]}: {error}") from None
    if done.returncode:
        raise AgentError(f"{argv[0]}: {' '.join((done.stderr or done.stdout).split())}")
    return done.stdout


def parse_settings(dump: str) -> dict[str, str]:
    """What `condor_config_val -dump` prints, with names in upper case, as the startd sees them."""
    pairs = re.findall(r"^([\w.]+) = ?(.*)", dump, re.MULTILINE)
    settings = {name.upper(): value.strip() for name, value in pairs}
    own = {name.removeprefix("STARTD."): value for name, value in settings.items() if name[:7] == "STARTD."}
    return settings | own


def read_files() -> dict[str, str]:
    """The settings in the node's files, which the startd may not have read yet."""
    return parse_settings(run_now("condor_config_val", "-subsystem", "STARTD", "-dump", "-expand"))


def load_config(node: str | None, settings: Mapping[str, str]) -> AgentConfig:
    if "JOBFIT_AGENT_FOLDER" not in settings:
        raise AgentError(f"HTCondor's configuration lacks {FILE_NAME}; run `jobfit-agent setup --apply`")
    server = settings.get("JOBFIT_SERVER", "")
    if not re.fullmatch(r"(\S+:[0-9]{1,5})?", server):
        raise AgentError(f"HTCondor's JOBFIT_SERVER is {server!r}, which is not HOST:PORT")
    return AgentConfig(
        node=node or os.uname().nodename.partition(".")[0],
        folder=Path(settings["JOBFIT_AGENT_FOLDER"]),
        max_wait_seconds=_whole_number(settings, "JOBFIT_MAX_WAIT_SECONDS", ""),
        heartbeat_seconds=_HEARTBEAT_SECONDS,
        sampling=SamplingConfig(
            server=server,
            sample_seconds=max(1, _whole_number(settings, "JOBFIT_SAMPLE_SECONDS", "60")),
            daemon_uid=_whole_number(settings, "JOBFIT_DAEMON_UID", "0"),
            munge_socket=Path(settings.get("JOBFIT_MUNGE_SOCKET") or SamplingConfig().munge_socket),
        ),
    )


def _whole_number(settings: Mapping[str, str], name: str, default: str) -> int:
    text = settings.get(name, default)
    if not re.fullmatch(r"[0-9]{1,10}", text):
        raise AgentError(f"HTCondor's {name} is {text!r}, which is not a whole number")
    return int(text)


def find_fault(settings: Mapping[str, str]) -> tuple[str, str] | None:
    """One of FAULTS, and the setting that causes it."""
    limit_policy = settings.get("CGROUP_MEMORY_LIMIT_POLICY") or "hard"
    needed = {
        "CGROUP_MEMORY_LIMIT_POLICY": limit_policy != "hard",
        "STARTD_JOB_HAS_REQUEST_ATTRS": _is_true(settings.get("STARTD_JOB_HAS_REQUEST_ATTRS", "")),
        "STARTD_JOB_ATTRS": "JobfitBooking" in settings.get("STARTD_JOB_ATTRS", ""),
        "STARTD_ATTRS": "JobfitLimit" in settings.get("STARTD_ATTRS", ""),
    }
    needed |= {
        name: "JobfitEviction" in value
        for name, value in settings.items()
        if value and _EVICTING.fullmatch(name)
    }
    if lacking := [name for name, is_met in needed.items() if not is_met]:
        return "overridden", lacking[0]
    for name, value in sorted(settings.items()):
        if name.endswith("CONSUMPTION_POLICY") and _is_true(value):
            return "consumption_policy", name
        is_in_use = name != "CGROUP_HARD_MEMORY_LIMIT_EXPR" or limit_policy == "custom"
        if _POLICY.fullmatch(name) and is_in_use and _names_in(value, settings) & _SLOT_SIZES:
            return "slot_size_policy", name
    if not settings.get("BASE_CGROUP") or not (CGROUP_MOUNT / "cgroup.controllers").exists():
        return "no_cgroups", "BASE_CGROUP"
    return None


def _is_true(value: str) -> bool:
    return value.lower() in ("true", "t", "yes", "1")


def added_attributes(settings: Mapping[str, str]) -> set[str]:
    """Those that the site adds to a slot's ad."""
    lists = (value for name, value in settings.items() if name.endswith(("STARTD_ATTRS", "STARTD_EXPRS")))
    return {name for name in re.findall(r"\w+", " ".join(lists).upper()) if not name.startswith("JOBFIT")}


def _names_in(expression: str, settings: Mapping[str, str]) -> set[str]:
    """The attributes that it refers to, also through the site's own."""
    added = added_attributes(settings)
    found: set[str] = set()
    pending = [expression]
    while pending:
        new = set(_NAMES.findall(pending.pop().upper())) - found
        found |= new
        pending += [settings.get(name, "") for name in new & added]
    return found
