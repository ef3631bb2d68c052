"""Running jobs on Slurm: one squeue for the list, then sstat at a set pace for those with no agent."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from jobfit.core.policy.opt_out import OPT_OUT_WORDS, word_in_comment
from jobfit.core.records.request import Trait
from jobfit.core.tag import find_tag
from jobfit.formats.values import (
    count_gpus,
    count_gres_gpus,
    expand_hosts,
    parse_count,
    parse_duration_seconds,
    parse_size_bytes,
    parse_tres,
)
from jobfit.schedulers.interface import (
    FromAgents,
    RunKey,
    RunningJob,
    SamplingLimits,
    SchedulerError,
    Stop,
    Sweep,
)
from jobfit.schedulers.slurm.agents import read_agents
from jobfit.schedulers.slurm.commands import complaint, new_separator, read_bytes, run_process, split_records
from jobfit.schedulers.slurm.settings import SlurmSettings
from jobfit.settings import Settings

log = logging.getLogger(__name__)

_STEP_FIELDS = "JobID,Nodelist,TRESUsageInTot,TRESUsageOutTot"
_JOB_FIELDS = (
    *("Cluster", "JobID", "JobArrayID", "State", "StartTime", "TimeUsed", "TimeLimit", "tres-alloc"),
    *("UserName", "Account", "Partition", "QOS", "BatchFlag", "NodeList", "MinMemory"),
    *("tres-per-job", "tres-per-node"),
    *("Name", "comment", "admin_comment"),
)
_MAX_BATCH = 100
# More calls than this in a row that time out, and the controller is left in peace until the next sweep.
_MAX_FAILURES = 3


@dataclass(frozen=True, slots=True)
class Step:
    nodes: list[str]
    cpu_seconds: float
    io_bytes: int | None
    memory_bytes: int | None
    gpu_utilization: float | None
    holds_gpu_memory: bool


@dataclass(slots=True)
class Totals:
    """sstat forgets a step when it ends, so a job's counters are summed from each step's gains."""

    steps: dict[str, tuple[float, int]] = field(default_factory=dict)
    cpu_seconds: float = 0
    io_bytes: int = 0
    step_changes: int = 0
    has_shown_gpu_use: bool = False

    def add(self, steps: dict[str, Step]) -> None:
        now = {name: (step.cpu_seconds, step.io_bytes or 0) for name, step in steps.items()}
        for name, (cpu_seconds, io_bytes) in now.items():
            cpu_before, io_before = self.steps.get(name, (0, 0))
            # A step's sum falls when a process leaves it, and that is a sign of life too.
            self.step_changes += cpu_seconds < cpu_before or io_bytes < io_before
            self.cpu_seconds += max(0, cpu_seconds - cpu_before)
            self.io_bytes += max(0, io_bytes - io_before)
        self.step_changes += len(now.keys() ^ self.steps.keys())
        self.steps = now


def parse_steps(printed: str) -> dict[str, dict[str, Step]]:
    """By job, then by step. A line that cannot be read leaves its step unseen."""
    steps: dict[str, dict[str, Step]] = {}
    for line in printed.splitlines():
        try:
            name, nodes, used, written = line.split("|")
            tres, out = parse_tres(used), parse_tres(written)
            cpu_seconds = parse_duration_seconds(tres.get("cpu", ""))
            moved = [parse_size_bytes(side.get("fs/disk", ""), 1) for side in (tres, out)]
            gpu_percent = parse_count(tres.get("gres/gpuutil", ""))
            if cpu_seconds is not None:
                job_id, _, step = name.partition(".")
                steps.setdefault(job_id, {})[step] = Step(
                    expand_hosts(nodes),
                    cpu_seconds,
                    None if moved == [None, None] else sum(filter(None, moved)),
                    parse_size_bytes(tres.get("mem", ""), 1),
                    None if gpu_percent is None else gpu_percent / 100,
                    bool(parse_size_bytes(tres.get("gres/gpumem", ""), 1)),
                )
        except ValueError:
            continue
    return steps


def fill_sample(job: RunningJob, steps: dict[str, Step], totals: Totals) -> None:
    totals.add(steps)
    # The extern step is on every node, but sees what ssh starts there only under pam_slurm_adopt.
    seen = {node for name, step in steps.items() if name != "extern" for node in step.nodes}
    # One part of a heterogeneous job may wait while another works.
    job.nodes_seen = 0 if Trait.HETEROGENEOUS in job.traits else len(seen)
    job.cpu_seconds, job.steps = totals.cpu_seconds, totals.step_changes
    if any(step.io_bytes is not None for step in steps.values()):
        job.io_bytes = totals.io_bytes
    job.memory_bytes = sum(step.memory_bytes or 0 for step in steps.values()) or None
    if gpu_use := [step.gpu_utilization for step in steps.values() if step.gpu_utilization is not None]:
        totals.has_shown_gpu_use |= any(gpu_use)
        # A MIG slice shows no use, however hard it works.
        if totals.has_shown_gpu_use or not any(step.holds_gpu_memory for step in steps.values()):
            job.gpu_utilization = min(1, sum(gpu_use))


@lru_cache(maxsize=32_768)
def _hosts(node_list: str) -> tuple[str, ...]:
    return tuple(expand_hosts(node_list))


@cache
def _shared(traits: frozenset[Trait]) -> frozenset[Trait]:
    """One object for all the jobs that have these."""
    return traits


class SlurmSampler:
    may_be_stale = False

    def __init__(self, settings: Callable[[], Settings], limits: Callable[[], SamplingLimits]) -> None:
        self._settings = settings
        self._limits = limits
        self._totals: dict[RunKey, Totals] = {}
        self._next_call_time = 0.0
        self._is_refused = False

    def sweep(self, from_agents: FromAgents = list) -> Sweep:
        sweep = Sweep(self._list())
        self._totals = {job.key: self._totals[job.key] for job in sweep.jobs if job.key in self._totals}
        running = from_agents([job for job in sweep.jobs if not job.suspended])
        size = max(1, min(_MAX_BATCH, int(self._limits().jobs_per_second)))
        failures = 0
        for start in range(0, len(running), size):
            try:
                self._measure(running[start : start + size])
                failures = 0
            except SchedulerError as error:
                sweep.faults.append(str(error))
                if (failures := failures + 1) == _MAX_FAILURES:
                    break
        return sweep

    def look_again(self, job: RunningJob, from_agents: FromAgents = list) -> RunningJob | None:
        same = [now for now in self._list(f"--jobs={job.job}") if now.key == job.key]
        if from_agents(same):
            self._measure(same)
        return same[0] if same else None

    def stop(self, job: RunningJob, how: Stop) -> str | None:
        # By ARRAYID_TASKID: the last task's own id is that of the whole array.
        argv = ["scontrol", "requeuehold", job.job] if how == "hold" else ["scancel", job.job]
        result = run_process(argv, self._settings().of(SlurmSettings))
        return complaint(result) if result.returncode or b"error" in result.stderr else None

    def _list(self, *selection: str) -> list[RunningJob]:
        between = new_separator()
        printed = read_bytes(
            [
                *("squeue", "--noheader", "--all", "--local", "--array", "--noconvert", "--sort=i"),
                *("--states=running,suspended,stopped", *selection),
                f"--Format={','.join(f'{name}:{between}' for name in _JOB_FIELDS)},JobID:{between}.",
            ],
            self._settings().of(SlurmSettings),
        )
        now, short_nodes = time.time(), cache(self._nodes_with_waiting_jobs)
        try:
            # Jobs share most of their texts, such as users' and partitions' names.
            texts: dict[str, str] = {}
            return [
                self._job(
                    [texts.setdefault(text, text) for text in line.split(between)[:-1]], now, short_nodes
                )
                for line in split_records(printed, f"{between}.\n", "replace")
            ]
        except ValueError as error:
            raise SchedulerError(f"cannot read what squeue printed: {error}") from None

    def _nodes_with_waiting_jobs(self) -> set[str]:
        agents = read_agents(self._settings().of(SlurmSettings))
        live = (agent for agent in agents if agent.status == "live")
        return {agent.node for agent in live if agent.heartbeat and agent.heartbeat.waiting_jobs}

    def _job(self, values: list[str], now: float, short_nodes: Callable[[], set[str]]) -> RunningJob:
        fields = {
            name: "" if value == "(null)" else value for name, value in zip(_JOB_FIELDS, values, strict=True)
        }
        tres = parse_tres(fields["tres-alloc"])
        tag = find_tag(fields[self._settings().of(SlurmSettings).tag_field])
        elapsed = max(0, now - int(fields["StartTime"]))
        limit = parse_duration_seconds(fields["TimeLimit"])
        # Time suspended does not count against the limit.
        suspended_seconds = max(0, elapsed - (parse_duration_seconds(fields["TimeUsed"]) or 0))
        limit_bytes, is_booked = parse_size_bytes(tres.get("mem", "")), False
        if tag and tag.is_cut and tag.original and tag.held_unit_bytes and limit_bytes:
            is_booked = parse_size_bytes(fields["MinMemory"]) == tag.held_unit_bytes
            if is_booked:
                limit_bytes = limit_bytes * tag.original.unit_bytes // tag.held_unit_bytes
        nodes = parse_count(tres.get("node", "")) or 1
        traits = {
            Trait.OPTED_OUT: word_in_comment(fields["comment"]) in OPT_OUT_WORDS,
            Trait.INTERACTIVE: fields["BatchFlag"] == "0",
            Trait.HETEROGENEOUS: "+" in fields["JobArrayID"],
        }
        return RunningJob(
            source=fields["Cluster"],
            raw_job_id=fields["JobID"],
            job=fields["JobArrayID"],
            start_time=int(fields["StartTime"]),
            user=fields["UserName"],
            account=fields["Account"] or None,
            partition=fields["Partition"] or None,
            qos=fields["QOS"] or None,
            name=fields["Name"],
            comment=fields["comment"] or None,
            decision_id=tag.decision_id if tag else None,
            traits=_shared(frozenset(trait for trait, holds in traits.items() if holds)),
            cpus=parse_count(tres.get("cpu", "")),
            # The first is empty where AccountingStorageTRES lacks gres/gpu.
            gpus=count_gpus(tres)
            or count_gres_gpus(fields["tres-per-job"])
            or count_gres_gpus(fields["tres-per-node"]) * nodes,
            nodes=nodes,
            hosts=_hosts(fields["NodeList"]),
            memory_limit_bytes=limit_bytes,
            time_limit_seconds=limit and limit + suspended_seconds,
            elapsed_seconds=elapsed,
            # One that waits for memory is as still as one that hangs.
            suspended=fields["State"] != "RUNNING" or (is_booked and fields["NodeList"] in short_nodes()),
        )

    def _measure(self, jobs: Sequence[RunningJob]) -> None:
        settings = self._settings()
        if self._is_refused and settings.agent.listen:
            return
        time.sleep(max(0, self._next_call_time - time.monotonic()))
        # An array's id alone would ask about every one of its tasks.
        ids = (job.job if job.job.startswith(f"{job.raw_job_id}_") else job.raw_job_id for job in jobs)
        started = time.monotonic()
        try:
            result = run_process(
                ["sstat", "-anP", "--noconvert", f"--format={_STEP_FIELDS}", f"--jobs={','.join(ids)}"],
                settings.of(SlurmSettings),
            )
        finally:
            self._next_call_time = started + len(jobs) / self._limits().jobs_per_second
        steps = parse_steps(result.stdout.decode(errors="replace"))
        now = time.time()
        for job in jobs:
            job.elapsed_seconds = max(job.elapsed_seconds, now - job.start_time)
            if own := steps.get(job.raw_job_id) or steps.get(job.job):
                fill_sample(job, own, self._totals.setdefault(job.key, Totals()))
        self._is_refused = b"Invalid user id" in result.stderr
        if self._is_refused and settings.agent.listen:
            log.info("sstat answers only root and SlurmUser, so only jobs on nodes with an agent are sampled")
        elif self._is_refused:
            raise SchedulerError(
                "sstat shows other users' jobs only to root and SlurmUser; run the daemon as SlurmUser, "
                "set agent.listen for agents' samples, or set running.enabled to false"
            )
        elif not steps and (result.returncode or b"Unable to contact" in result.stderr):
            raise SchedulerError(f"sstat failed: {complaint(result)}")
