"""A week in which three users each run five jobs of ten hours."""

from jobfit.core.records.run import PeakKind, Run, State
from jobfit.units import DAY, GIB, HOUR

MONDAY = 1_741_564_800  # 2025-03-10, in UTC.
WEEK = 7 * DAY


def week_of_jobs(monday, ada_gib=64, names=("ada", "bo", "cy"), bo_name="train"):
    """The first wastes memory, the second cores and GPUs, and the third is booked at 20 of 100 GiB."""
    kinds = [
        {"name": "align", "cpus": 2, "requested_memory_bytes": ada_gib * GIB, "peak_memory_bytes": 4 * GIB},
        {"name": bo_name, "cpus": 16, "requested_memory_bytes": 8 * GIB, "peak_memory_bytes": 6 * GIB}
        | {"cpu_seconds": 10 * HOUR, "gpus": 4, "gpu_utilization": 0.25, "energy_joules": 7_200_000},
        {"name": "secret", "cpus": 2, "requested_memory_bytes": 20 * GIB, "peak_memory_bytes": 10 * GIB}
        | {"account": "other"},
    ]
    runs = []
    for day in range(5):
        for at, (user, kind) in enumerate(zip(names, kinds, strict=True)):
            start = monday + day * DAY + HOUR
            number = start // DAY * 10 + at
            usual = {"account": "lab", "partition": "main", "nodes": 1, "cpu_seconds": 20 * HOUR}
            runs.append(
                Run(
                    raw_job_id=str(number),
                    job_id=str(number),
                    user=user,
                    tag=f"jobfit1:{number:016x}:n102400:20480:t0:cut" if at == 2 else None,
                    state=State.COMPLETED,
                    submit_time=start,
                    start_time=start,
                    end_time=start + 10 * HOUR,
                    elapsed_seconds=10 * HOUR,
                    time_limit_seconds=48 * HOUR,
                    peak_kind=PeakKind.MEASURED,
                    **usual | kind,
                )
            )
    return runs
