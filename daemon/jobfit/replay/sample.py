"""A synthetic history, for the demo and for tests: a few users whose jobs cover every profile."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import PeakKind, Run, State
from jobfit.units import DAY, GIB, HOUR, MIB, MINUTE

START_TIME = 1_735_689_600  # The start of 2025, UTC.
_SECONDS_A_JOB = 30 * DAY / 3000


@dataclass(frozen=True, slots=True)
class Kind:
    """One user's jobs of one kind. A job's name is `name`, then a number."""

    user: str
    account: str
    name: str
    cpus: int
    memory_gib: int
    limit_hours: int
    peak_gib: float
    peak_spread: float  # In log units.
    run_seconds: int
    busy_cores: float
    disk_mib_per_second: float = 0.1
    max_in_burst: int = 12
    failure_share: float = 0.02


KINDS = (
    Kind("ada", "chem", "md_run_", 8, 64, 24, 3.0, 0.05, 6 * HOUR, 7.8),
    Kind("ada", "chem", "plot_", 1, 8, 1, 0.3, 0.1, 40, 0.9, max_in_burst=25),
    Kind("bo", "bio", "assemble_", 4, 128, 48, 40.0, 0.2, 9 * HOUR, 3.1, max_in_burst=4),
    Kind("bo", "bio", "align_sample", 4, 32, 8, 6.0, 0.12, 2 * HOUR, 3.7, max_in_burst=30),
    Kind("chen", "climate", "stage_data_", 2, 16, 6, 0.8, 0.15, HOUR, 0.3, disk_mib_per_second=120),
    Kind("chen", "climate", "regrid_", 2, 24, 4, 21.5, 0.04, 50 * MINUTE, 1.9),
    Kind("dara", "physics", "jupyter_", 4, 32, 8, 1.5, 0.6, 5 * HOUR, 0.02, max_in_burst=2),
    Kind("dara", "physics", "sweep_", 1, 8, 4, 0.9, 0.03, 25 * MINUTE, 1.0, max_in_burst=60),
    Kind("eli", "bio", "nf-QUANT_(sample", 6, 36, 8, 7.0, 0.1, 20 * MINUTE, 4.5, max_in_burst=20),
    Kind("eli", "bio", "try_", 2, 16, 2, 1.0, 0.8, 10 * MINUTE, 1.0, max_in_burst=3, failure_share=0.45),
)


def sample_history(jobs: int = 3000, seed: int = 0) -> list[Run]:
    """By submit time, about a hundred a day. The same seed gives the same history."""
    chance = random.Random(seed)
    runs: list[Run] = []
    time = float(START_TIME)
    while len(runs) < jobs:
        kind = chance.choice(KINDS)
        count = min(chance.randint(1, kind.max_in_burst), jobs - len(runs))
        runs += _burst(kind, count, len(runs), int(time), chance)
        time += count * (1 + chance.expovariate(1 / _SECONDS_A_JOB))
    return runs


def _burst(kind: Kind, count: int, jobs_before: int, time: int, chance: random.Random) -> Iterator[Run]:
    # Siblings share an input, which now and then is much larger than usual.
    scale = chance.lognormvariate(0, kind.peak_spread / 2) * (1.6 if chance.random() < 0.02 else 1)
    asked_bytes, limit_seconds = kind.memory_gib * GIB, kind.limit_hours * HOUR
    for index in range(count):
        number = jobs_before + index + 1
        start = time + index + int(chance.expovariate(1 / MINUTE)) + index // 8 * kind.run_seconds // 2
        elapsed = max(1, min(limit_seconds, int(kind.run_seconds * chance.lognormvariate(0, 0.2))))
        peak_bytes = (
            int(kind.peak_gib * GIB * scale * chance.lognormvariate(0, kind.peak_spread)) // MIB * MIB
        )
        state = State.TIMEOUT if elapsed == limit_seconds else State.COMPLETED
        if peak_bytes >= asked_bytes:
            state, peak_bytes = State.OUT_OF_MEMORY, asked_bytes
        elif chance.random() < kind.failure_share:
            state, elapsed = State.FAILED, max(1, int(elapsed * chance.random()))
        peak_kind = PeakKind.LOWER_BOUND if state is State.OUT_OF_MEMORY else PeakKind.MEASURED
        disk_bytes = int(kind.disk_mib_per_second * MIB * elapsed / 2)
        yield Run(
            raw_job_id=str(number),
            job_id=str(number),
            submit_time=time + index,
            user=kind.user,
            account=kind.account,
            partition="batch",
            name=f"{kind.name}{number}{')' if '(' in kind.name else ''}",
            state=state,
            exit_code=int(state is State.FAILED),
            start_time=start,
            end_time=start + elapsed,
            elapsed_seconds=elapsed,
            time_limit_seconds=limit_seconds,
            nodes=1,
            cpus=kind.cpus,
            tasks=1,
            gpus=0,
            requested_memory_bytes=asked_bytes,
            memory_kind=MemoryKind.PER_NODE,
            peak_memory_bytes=peak_bytes,
            peak_node_memory_bytes=peak_bytes,
            peak_kind=peak_kind,
            peak_node_kind=peak_kind,
            cpu_seconds=round(elapsed * kind.busy_cores * chance.uniform(0.95, 1)),
            disk_read_bytes=disk_bytes,
            disk_write_bytes=disk_bytes,
        )
