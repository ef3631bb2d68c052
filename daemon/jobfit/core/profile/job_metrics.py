"""What can be measured of a finished job, and in which units."""

from typing import NamedTuple


class Unit(NamedTuple):
    """Powers of each. A count, such as of CPUs, has no unit."""

    joules: int = 0
    bytes: int = 0
    seconds: int = 0

    def times(self, other: "Unit", power: int = 1) -> "Unit":
        return Unit(*(own + power * others for own, others in zip(self, other, strict=True)))

    @property
    def symbol(self) -> str:
        if self == WATTS:
            return "W"

        def side(sign: int) -> list[str]:
            powers = zip("JBs", (sign * power for power in self), strict=True)
            return [symbol + (f"^{power}" if power > 1 else "") for symbol, power in powers if power > 0]

        above, below = "·".join(side(1)), side(-1)
        return "/".join([above or "1", *below]) if below else above


NO_UNIT, JOULES, BYTES, SECONDS = Unit(), Unit(joules=1), Unit(bytes=1), Unit(seconds=1)
WATTS = JOULES.times(SECONDS, -1)


class Metric(NamedTuple):
    field: str  # Of a Run.
    title: str
    unit: Unit
    sacct_names: tuple[str, ...] = ()


METRICS = {
    "cpu_time": Metric("cpu_seconds", "CPU time", SECONDS, ("TotalCPU", "AveCPU")),
    "mean_memory": Metric("mean_memory_bytes", "mean memory", BYTES, ("AveRSS",)),
    "peak_memory": Metric("peak_memory_bytes", "peak memory", BYTES, ("MaxRSS",)),
    "disk_read": Metric("disk_read_bytes", "disk read", BYTES, ("AveDiskRead",)),
    "disk_write": Metric("disk_write_bytes", "disk write", BYTES, ("AveDiskWrite",)),
    "energy": Metric("energy_joules", "energy", JOULES, ("ConsumedEnergy", "ConsumedEnergyRaw")),
    "cpus": Metric("cpus", "CPUs", NO_UNIT, ("AllocCPUS", "NCPUS")),
    "elapsed": Metric("elapsed_seconds", "elapsed time", SECONDS, ("ElapsedRaw",)),
    "gpu_use": Metric("gpu_utilization", "GPU use", NO_UNIT),
    "gpus": Metric("gpus", "GPUs", NO_UNIT),
    "nodes": Metric("nodes", "nodes", NO_UNIT, ("NNodes",)),
    "tasks": Metric("tasks", "tasks", NO_UNIT, ("NTasks",)),
    "requested_memory": Metric("requested_memory_bytes", "requested memory", BYTES, ("ReqMem",)),
    "time_limit": Metric("time_limit_seconds", "time limit", SECONDS, ("Timelimit",)),
}
# Names for common expressions, with their titles.
SHORTHANDS = {
    "cpu_efficiency": ("cpu_time / (elapsed * cpus)", "CPU efficiency"),
    "memory_efficiency": ("peak_memory / requested_memory", "memory efficiency"),
    "disk_rate": ("(disk_read + disk_write) / elapsed", "disk rate"),
    "power": ("energy / elapsed", "power"),
}
