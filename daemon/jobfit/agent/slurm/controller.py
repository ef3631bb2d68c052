"""Everything that the agent asks of slurmctld, through Slurm's own commands. No job's start waits for it."""

import asyncio
import contextlib
import os
import re
import secrets
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache

from jobfit.agent.commands import run_command
from jobfit.agent.errors import AgentError
from jobfit.agent.jobs import Booking
from jobfit.agent.kernel import node_memory
from jobfit.agent.slurm.config import NodeConfig
from jobfit.agent.slurm.heartbeat import RESERVATION_PREFIX, Heartbeat, find_heartbeat, put_heartbeat
from jobfit.core.records.request import MemoryKind
from jobfit.core.tag import Tag, find_notes, find_tag, rebooked_tag
from jobfit.units import MIB

# A reservation's life, so that a node opens again whatever becomes of the agent. It is long, since each
# change to a reservation makes backfill start again.
CLOSED_SECONDS = 1800

_COMMANDS_AT_ONCE = 4
_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "State", "MinMemory", "NumNodes", "tres-alloc", "Requeue"),
    *("UserID", "TimeLimit", "STDOUT", "STDERR", "StartTime", "NodeList"),
)
_FIELD_KEYS = {"admin_comment": "AdminComment", "comment": "Comment"}
# Each of these would filter or reshape what a command prints.
_PREFERENCES = ("SQUEUE_", "SCONTROL_", "SINFO_", "SCANCEL_", "SLURM_CLUSTERS", "SLURM_JSON", "SLURM_YAML")
_LIMITS_BY_REAL_MEMORY_RELEASE = (23, 2)  # Before, slurmd went by the memory that it found.
_SWAP_WITHOUT_RAM_RELEASE = (23, 2, 6)
_SHRINKING_RELEASE = (26, 5)


@dataclass(slots=True)
class NodeFacts:
    """What the controller knows of this node. Until it has answered, the kernel's memory stands in."""

    real_bytes: int  # What cgroup.conf's percentages are of.
    scheduled_bytes: int
    swap_counts_ram: bool  # Older releases write RAM and swap together into memory.swap.max.
    can_shrink_jobs: bool
    cluster_nodes: int = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class JobRecord:
    raw_id: str
    address: str  # An array's last task has the id of the whole array, so a task goes by ARRAY_TASK.
    state: str
    memory_mib: int  # Per node or per CPU.
    node_bytes: int  # On its average node.
    nodes: int
    node_list: str
    cpus: int
    start_time: int
    uid: str
    has_time_limit: bool
    may_requeue: bool
    logs: dict[str, str]  # By scontrol's keys.
    tag_field: str

    @property
    def is_per_node(self) -> bool:
        return self.node_bytes == self.memory_mib * MIB

    @property
    def is_rebooked(self) -> bool:
        return self.is_per_node and rebooked_tag(self.tag_field, self.node_bytes) is not None

    @property
    def tag(self) -> Tag | None:
        return rebooked_tag(self.tag_field, self.node_bytes) if self.is_rebooked else find_tag(self.tag_field)

    @property
    def booking(self) -> Booking | None:
        """None also where someone else has set its memory since, as that is a new request."""
        tag = self.tag
        if not (tag and tag.is_cut and tag.original):
            return None
        is_per_cpu, request_mib = tag.original.kind is MemoryKind.PER_CPU, tag.original.unit_bytes // MIB
        booked_mib, peak = tag.held_unit_bytes // MIB, find_notes(self.tag_field).peak
        if not (self.is_rebooked or booked_mib == self.memory_mib):
            return None
        if self.is_rebooked and is_per_cpu and peak and peak.start_time != self.start_time:
            # It was requeued with its memory per node, and may have more of its CPUs on each now.
            booked_mib = min(booked_mib, max(1, self.memory_mib * self.nodes // self.cpus))
        return Booking(is_per_cpu, request_mib, booked_mib) if 0 < booked_mib < request_mib else None


@dataclass(frozen=True, slots=True)
class StepRecord:
    start_time: int | None  # None unless it runs.
    node_bytes: int


@cache
def _environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_PREFERENCES)}
    return kept | {"SLURM_TIME_FORMAT": "%s", "LC_ALL": "C"}


def _scontrol_now(*words: str) -> str:
    if not shutil.which("scontrol"):
        raise AgentError("scontrol is not on PATH; add the folder of Slurm's commands to it")
    try:
        argv = ["scontrol", *words]
        return subprocess.run(argv, capture_output=True, text=True, env=_environment(), timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentError(f"cannot run scontrol: {error}") from None


def own_node_name() -> str:
    host = os.uname().nodename.partition(".")[0]
    return next(iter(_scontrol_now("show", "aliases", host).split()), host)


@cache  # The fallback then has it, even if scontrol is what the agent fails for.
def slurm_release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", _scontrol_now("--version"))[:3]))


class Controller:
    def __init__(self, config: NodeConfig) -> None:
        self.release = slurm_release()
        # A restarted agent must not take the node for larger than it is, and so free the jobs that wait.
        self._sizes_path = config.path("sizes")
        try:
            real_bytes, scheduled_bytes = map(int, self._sizes_path.read_text().split())
        except (OSError, ValueError):
            real_bytes = scheduled_bytes = node_memory()[0] // MIB * MIB
        self.facts = NodeFacts(
            real_bytes,
            scheduled_bytes,
            swap_counts_ram=self.release < _SWAP_WITHOUT_RAM_RELEASE,
            can_shrink_jobs=self.release >= _SHRINKING_RELEASE,
        )
        self._node = config.node
        self._tag_field = config.tag_field
        self._turns = asyncio.Semaphore(_COMMANDS_AT_ONCE)

    async def run(self, *argv: str) -> str:
        async with self._turns:
            return await run_command(argv, _environment() | {"SLURMD_NODENAME": self._node})

    async def job(self, name: str) -> JobRecord | None:
        """None if the controller has no such job."""
        # squeue does not quote, but no job can hold a separator that is drawn after it was made.
        between, after = (f"|{secrets.token_hex(8)}|" for _ in range(2))
        names = (*_FIELDS, "JobID" if name.isdecimal() else "SLUID")
        columns = ",".join([*(f"{field}:{between}" for field in names), f"{self._tag_field}:{after}"])
        options = ("--noheader", "--all", "--local", "--states=all", "--noconvert")
        try:
            printed = await self.run("squeue", *options, f"--jobs={name}", f"--Format={columns}")
        except AgentError as error:
            if "Invalid job id" in str(error):
                return None
            raise
        rows = (line.split(between) for line in printed.split(f"{after}\n"))
        record = next((_record(row) for row in rows if len(row) == len(names) + 1 and row[-2] == name), None)
        if record and record.state == "RESIZING":  # It shows some of its old memory, and some of its new.
            raise AgentError("its size is changing")
        return record

    async def steps(self, record: JobRecord) -> list[StepRecord]:
        """Those of srun, on any node."""
        lines = (await self.run("scontrol", "--oneliner", "show", "step", record.raw_id)).splitlines()
        own = re.compile(rf"StepId={record.address}\.(?!batch |extern )")
        return [_step(line) for line in lines if own.match(line)]

    async def node_index(self, record: JobRecord) -> int:
        if record.nodes == 1:
            return 0
        names = (await self.run("scontrol", "show", "hostnames", record.node_list)).split()
        if self._node not in names:
            raise AgentError(f"{self._node} is not among its nodes")
        return names.index(self._node)

    async def update_job(self, record: JobRecord, tag_field: str, *settings: str) -> None:
        tagging = f"{_FIELD_KEYS[self._tag_field]}={tag_field}"
        await self.run("scontrol", "update", f"JobId={record.address}", *settings, tagging)

    async def read_node(self) -> str:
        """Notes its memory, and gives its Comment."""
        shown = await self.run("scontrol", "show", "node", self._node)
        sizes = dict(reversed(re.findall(r" (RealMemory|MemSpecLimit)=(\d+)", shown.partition("Reason=")[0])))
        if "RealMemory" not in sizes:
            raise AgentError(f"Slurm has no node {self._node}; name this one with --node")
        real_bytes = int(sizes["RealMemory"]) * MIB
        self.facts.scheduled_bytes = real_bytes - int(sizes.get("MemSpecLimit", 0)) * MIB
        if self.release >= _LIMITS_BY_REAL_MEMORY_RELEASE:
            self.facts.real_bytes = real_bytes
        with contextlib.suppress(OSError):
            self._sizes_path.write_text(f"{self.facts.real_bytes} {self.facts.scheduled_bytes}")
        found = re.search(r"^ +Comment=(.*)", shown, re.MULTILINE)
        return found[1] if found and found[1] != "(null)" else ""

    async def beat(self, heartbeat: Heartbeat | None) -> None:
        comment = put_heartbeat(await self.read_node(), heartbeat)
        await self.run("scontrol", "update", f"NodeName={self._node}", f"Comment={comment}")

    async def withdraw(self) -> None:
        """Says that the agent has stopped. A node that is down still counts by the state in its word."""
        if last := find_heartbeat(await self.read_node()):
            await self.beat(Heartbeat(0, last.state))

    async def count_nodes(self) -> None:
        counts = await self.run("sinfo", "--noheader", "--all", "--local", "--format=%D")
        self.facts.cluster_nodes = sum(map(int, re.findall(r"\d+", counts)))

    async def slurmd_start_time(self) -> int | None:
        """None while it does not answer."""
        try:
            found = re.search(r"Boot time *= *(\d+)", await self.run("scontrol", "show", "slurmd"))
        except AgentError:
            return None
        return int(found[1]) if found else None

    async def close_node(self) -> None:
        """By a reservation. A drain would hide the reason of a later one, and could lift another's."""
        name, end = f"ReservationName={RESERVATION_PREFIX}{self._node}", f"EndTime=now+{CLOSED_SECONDS}"
        try:
            what = (f"Nodes={self._node}", "Users=root", "Flags=IGNORE_JOBS,OVERLAP")
            await self.run("scontrol", "create", "reservation", name, "StartTime=now", end, *what)
        except AgentError:
            await self.run("scontrol", "update", name, end)

    async def open_node(self) -> None:
        try:
            await self.run("scontrol", "delete", f"ReservationName={RESERVATION_PREFIX}{self._node}")
        except AgentError as error:
            if "reservation is invalid" not in str(error):
                raise


def _record(row: list[str]) -> JobRecord:
    *values, _, tag_field = ("" if value == "(null)" else value for value in row)
    fields = dict(zip(_FIELDS, values, strict=True))
    task, nodes = fields["ArrayTaskID"], max(1, _leading_number(fields["NumNodes"]))
    return JobRecord(
        raw_id=fields["JobID"],
        address=f"{fields['ArrayJobID']}_{task}" if task.isdecimal() else fields["JobID"],
        state=fields["State"],
        memory_mib=_mib(fields["MinMemory"]),
        node_bytes=_mib(_resource(fields["tres-alloc"], "mem")) * MIB // nodes,
        nodes=nodes,
        node_list=fields["NodeList"],
        cpus=max(1, _leading_number(_resource(fields["tres-alloc"], "cpu"))),
        start_time=_leading_number(fields["StartTime"]),
        uid=fields["UserID"],
        has_time_limit=fields["TimeLimit"][:1].isdecimal(),
        may_requeue=fields["Requeue"] != "0",
        logs={"StdOut": fields["STDOUT"], "StdErr": fields["STDERR"]},
        tag_field=tag_field,
    )


def _step(line: str) -> StepRecord:
    started = re.search(r" StartTime=(\d+) .*?State=RUNNING ", line)
    resources = line.rpartition(" TRES=")[2]  # The step's name comes before it.
    nodes = max(1, _leading_number(_resource(resources, "node")))
    return StepRecord(int(started[1]) if started else None, _mib(_resource(resources, "mem")) * MIB // nodes)


def _resource(resources: str, name: str) -> str:
    """The text from its amount on."""
    return f",{resources}".partition(f",{name}=")[2]


def _leading_number(text: str) -> int:
    found = re.match(r"\d+", text)
    return int(found[0]) if found else 0


def _mib(size: str) -> int:
    found = re.match(r"(\d+\.?\d*)([MGTP]?)", size)
    return round(float(found[1]) * 1024 ** "MGTP".index(found[2] or "M")) if found else 0
