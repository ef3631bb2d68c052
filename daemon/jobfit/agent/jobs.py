"""What the agent knows of a job on its node. It is kept in a file, so that a restart loses nothing."""

import json
import logging
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

from jobfit.units import MIB

log = logging.getLogger(__name__)

_BOOKING = re.compile(r"([nc])([1-9]\d{0,11}):([1-9]\d{0,11})", re.ASCII)


@dataclass(frozen=True, slots=True)
class Booking:
    """A request and the smaller size that stands for it, in MiB per node or per CPU."""

    is_per_cpu: bool
    request_mib: int
    booked_mib: int

    def __str__(self) -> str:
        return f"{'c' if self.is_per_cpu else 'n'}{self.request_mib}:{self.booked_mib}"

    def request_bytes(self, allocated_bytes: int) -> int:
        """What was asked for, on a node where Slurm has allocated this much."""
        if self.is_per_cpu:
            return allocated_bytes // MIB * self.request_mib // self.booked_mib * MIB
        return self.request_mib * MIB


def parse_booking(text: str) -> Booking | None:
    match = _BOOKING.fullmatch(text)
    is_lower = match and int(match[3]) < int(match[2])
    return Booking(match[1] == "c", int(match[2]), int(match[3])) if match and is_lower else None


@dataclass(slots=True)
class Step:
    allocated_bytes: int
    asked_bytes: int | None = None  # What its srun asked for, before the cli_filter scaled it.


@dataclass(slots=True, kw_only=True)
class Job:
    name: str  # Its id, or from Slurm 26.05 its SLUID. On HTCondor, the name of its cgroup.
    run_id: int  # Tells a requeued job's runs apart.
    start_time: float  # By the monotonic clock.
    booked_bytes: int = 0  # 0 until it is known.
    booking: Booking | None = None
    nodes: int = 1
    asks_requeue: bool = False
    steps: dict[str, Step] = field(default_factory=dict)

    is_claimed: bool = False  # The job has said what it asked for.
    is_confirmed: bool = False  # The controller has.
    has_false_claim: bool = False
    unconfirmed_bytes: int | None = None  # Until then, it waits at this size.
    is_trusted: bool = False  # The controller has been away for too long to wait for.
    has_own_limits: bool = False  # slurmd has set hard limits by itself.

    allowance_bytes: int | None = None
    outside_bytes: int = 0  # Its use outside its largest step, when the allowance was last written.
    is_waiting: bool = False
    is_suspended: bool = False
    waited_seconds: float = 0.0
    added_minutes: int = 0  # To its time limit.
    is_evicted: bool = False

    # For rebooking, on Slurm.
    peak_bytes: int = 0
    earlier_peak_bytes: int = 0  # At this age:
    measured_age_seconds: float = 0.0
    raw_id: str = ""
    is_resizing: bool = False  # Its memory may have changed. Its limits stay until the controller has said.
    resized_bytes: int | None = None  # What Slurm has written into its cgroup.
    was_shrink_sent: bool = False
    is_rebooked: bool = False

    @property
    def request_bytes(self) -> int:
        return max(self.booked_bytes, self.booking.request_bytes(self.booked_bytes) if self.booking else 0)

    def step_request_bytes(self, step: Step) -> int:
        if step.asked_bytes:
            return min(self.request_bytes, step.asked_bytes)
        return self.request_bytes if self.booking or self.is_resizing else step.allocated_bytes


class JobFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)

    def load(self) -> dict[str, Job]:
        jobs = {}
        for path in self._folder.glob("*.json"):
            try:
                fields = json.loads(path.read_bytes())
                fields["booking"] = fields["booking"] and Booking(**fields["booking"])
                fields["steps"] = {name: Step(**step) for name, step in fields["steps"].items()}
                # Another release may have written it.
                jobs[path.stem] = Job(
                    **{key: fields[key] for key in fields.keys() & Job.__annotations__.keys()}
                )
            except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
                log.warning(
                    "%s cannot be read (%s); the scheduler is asked about that job again", path, error
                )
        return jobs

    def save(self, job: Job) -> None:
        part = self._folder / f"{job.name}.part"
        try:
            part.write_text(json.dumps(asdict(job)))
            part.replace(part.with_suffix(".json"))
        except OSError as error:
            log.warning("job %s: cannot write %s: %s", job.name, part, error.strerror)

    def remove(self, name: str) -> None:
        (self._folder / f"{name}.json").unlink(missing_ok=True)


class Enforcer(Protocol):
    """How jobs are found, measured and slowed.

    A job can end at any moment, so any call about one may raise OSError.
    """

    is_held_by_kernel: bool

    def find_jobs(self) -> dict[str, int]:
        """Each job's run id, by its name."""
        ...

    def apply(self, job: Job) -> bool:
        """Brings the job's limits in line with what is known of it. False while a step is still starting."""
        ...

    def used_bytes(self, job: Job) -> int: ...

    def pids(self, job: Job) -> dict[str, list[int]]:
        """The user's processes, by step."""
        ...

    def was_killed_by_kernel(self, job: Job) -> bool:
        """For want of memory on the node, and not at the job's own limit."""
        ...

    def kill(self, job: Job) -> None: ...

    def forget(self, job: Job) -> None: ...
