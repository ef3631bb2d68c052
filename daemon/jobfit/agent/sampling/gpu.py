"""NVIDIA's GPUs and MIG slices, through NVML. Each belongs to the jobs whose processes were last seen on it.

The daemon knows how many GPUs a job holds, and counts as idle those that are not reported busy. So a GPU that
may be busy, and whose owner is not known, is reported for every job.
"""

import contextlib
import ctypes
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from jobfit.agent.sampling.source import Readings, SampledJob, Source

_BUSY = 0.02
_RETRY_SECONDS = 300  # A driver may be loaded after we have started.
_RECENT_SECONDS = 60


@dataclass(slots=True)
class _Device:
    """None is unknown."""

    utilization: float | None = None
    memory_bytes: dict[int, int | None] | None = None  # By process.


@dataclass(slots=True)
class _Use:
    busy_times: dict[str, float] = field(default_factory=dict)  # By device: when it last may have been.
    looks: list[tuple[float, float]] = field(default_factory=list)  # Recent times, and the GPUs in use then.
    look_count: int = 0
    known_count: int = 0
    known_sum: float = 0
    peak_bytes: int = 0


class Gpu(Source):
    is_frequent = True

    def __init__(self) -> None:
        self._nvml: Any = None
        self._next_try_time = -math.inf
        self._devices: dict[str, _Device] = {}
        self._owners: dict[str, dict[SampledJob, set[int]]] = {}  # With their processes on it now.
        self._uses = WeakKeyDictionary[SampledJob, _Use]()

    def prepare(self, jobs: Sequence[SampledJob]) -> None:
        self._devices = dict(self._read_devices()) if self._start() else {}
        is_used = any(device.memory_bytes for device in self._devices.values())
        pids = {job: set(job.pids()) for job in jobs} if is_used else {}
        for name, device in self._devices.items():
            if on_it := set(device.memory_bytes or ()):
                self._owners[name] = {job: own & on_it for job, own in pids.items() if own & on_it}
            else:
                self._owners[name] = {job: set() for job in self._owners.get(name, ()) if job in jobs}

    def read(self, job: SampledJob) -> Readings:
        if not self._devices:
            return {}
        use, now = self._uses.setdefault(job, _Use()), time.monotonic()
        shares: list[float | None] = []
        sizes: list[int | None] = []
        for name, device in self._devices.items():
            owners, processes = self._owners[name], device.memory_bytes
            has_strangers = not owners or bool(set(processes or ()).difference(*owners.values()))
            if job in owners:
                is_shared = len(owners) > 1 or has_strangers
                shares.append(None if is_shared and device.utilization else device.utilization)
                sizes += [None] if processes is None else [processes[pid] for pid in owners[job]]
            if (job in owners or has_strangers) and not _is_idle(device):
                use.busy_times[name] = now
        # With no GPU of its own, it may be what keeps a stranger's busy.
        is_known = None not in shares and (bool(shares) or now not in use.busy_times.values())
        use.look_count += 1
        use.looks = [look for look in use.looks if look[0] > now - _RECENT_SECONDS]
        readings: Readings = {
            "seconds_since_gpus_busy": [round(now - at, 1) for at in use.busy_times.values()]
        }
        if is_known:
            in_use = sum(filter(None, shares))
            use.looks.append((now, in_use))
            use.known_count, use.known_sum = use.known_count + 1, use.known_sum + in_use
            readings["gpus_in_use"] = round(sum(look[1] for look in use.looks) / len(use.looks), 3)
        if 2 * use.known_count > use.look_count:
            readings["mean_gpus_in_use"] = round(use.known_sum / use.known_count, 3)
        if None not in sizes and (shares or is_known):
            readings["gpu_memory_bytes"] = size = sum(filter(None, sizes))
            use.peak_bytes = max(use.peak_bytes, size)
        if use.peak_bytes or "gpu_memory_bytes" in readings:
            readings["peak_gpu_memory_bytes"] = use.peak_bytes
        return readings

    def _start(self) -> bool:
        if self._nvml is None and time.monotonic() >= self._next_try_time:
            self._next_try_time = time.monotonic() + _RETRY_SECONDS
            try:
                ctypes.CDLL("libnvidia-ml.so.1")
            except OSError:
                return False
            import pynvml  # It is large, and neither the guard nor a node with no GPU needs it.

            with contextlib.suppress(pynvml.NVMLError_DriverNotLoaded):
                pynvml.nvmlInit()
                self._nvml = pynvml
        return self._nvml is not None

    def _read_devices(self) -> Iterator[tuple[str, _Device]]:
        nvml = self._nvml
        for index in range(nvml.nvmlDeviceGetCount()):
            gpu = self._ask(nvml.nvmlDeviceGetHandleByIndex, index)
            mig_mode = gpu and self._ask(nvml.nvmlDeviceGetMigMode, gpu)
            if not mig_mode or mig_mode[0] != nvml.NVML_DEVICE_MIG_ENABLE:
                yield str(index), self._read_device(gpu) if gpu else _Device()
                continue
            for place in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
                with contextlib.suppress(nvml.NVMLError_NotFound):
                    piece = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, place)
                    yield f"{index}:{place}", self._read_device(piece)

    def _read_device(self, handle: Any) -> _Device:
        nvml = self._nvml
        rates = self._ask(nvml.nvmlDeviceGetUtilizationRates, handle)
        device = _Device(None if rates is None else rates.gpu / 100)
        if (computing := self._ask(nvml.nvmlDeviceGetComputeRunningProcesses, handle)) is not None:
            drawing = self._ask(nvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or []
            device.memory_bytes = {process.pid: process.usedGpuMemory for process in computing + drawing}
            if rates is None and not device.memory_bytes:
                device.utilization = 0  # A MIG slice tells no utilization, but nothing is on this one.
        return device

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        """None where it is not supported, not permitted, or the GPU is lost."""
        try:
            return function(*arguments)
        except self._nvml.NVMLError:
            return None


def _is_idle(device: _Device) -> bool:
    return device.utilization is not None and device.utilization <= _BUSY
