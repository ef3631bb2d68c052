"""What sstat prints of a running job's steps, and their sum."""

from dataclasses import dataclass, field

from jobfit.core.records.request import Trait
from jobfit.formats.values import (
    expand_hosts,
    parse_count,
    parse_duration_seconds,
    parse_size_bytes,
    parse_tres,
)
from jobfit.schedulers.interface import RunningJob

STEP_FIELDS = "JobID,Nodelist,TRESUsageInTot,TRESUsageOutTot"


@dataclass(frozen=True, slots=True)
class Step:
    nodes: list[str]
    cpu_seconds: float
    io_bytes: int | None
    memory_bytes: int | None
    gpu_utilization: float | None


@dataclass(slots=True)
class Totals:
    """sstat forgets a step when it ends, so a job's counters are summed from each step's gains."""

    steps: dict[str, tuple[float, int]] = field(default_factory=dict)
    cpu_seconds: float = 0
    io_bytes: int = 0
    step_changes: int = 0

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
        job.gpu_utilization = min(1, sum(gpu_use))
