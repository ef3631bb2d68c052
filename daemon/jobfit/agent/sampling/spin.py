"""Whether a job's busy threads only wait, as the ranks of a deadlocked MPI job do.

The kernel's profiler shows where each running thread is, some 100 times in half a second, and what its
registers hold. A thread spins if it stays in a library that waits by polling, or goes round a few states and
does no arithmetic. Nothing is stopped or traced, and only hashes of the registers are kept.
"""

import contextlib
import ctypes
import mmap
import os
import re
import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from jobfit.agent.kernel import read_file
from jobfit.agent.sampling.cpu import parse_stat
from jobfit.agent.sampling.source import Readings, SampledJob, Source

_PROBE_SECONDS, _PERIOD_NANOSECONDS = 0.5, 5_000_000
_MIN_STATES = 5  # With fewer, what was last found of a thread stands.
_MAX_REMEMBERED = 512
# An interpreter that computes repeats some hundreds of states, since its numbers are in memory.
_MAX_LOOP_STATES, _MIN_LOOP_SAMPLES = 20, 50
_WORKING_CORES = 0.05  # Of all the threads that do not spin.
_MAX_PROBES = 1024
_POLLING = re.compile(
    rb"/(mca_\w+|lib(mpi(ch|fort|cxx)?|open-pal|uc[mpst]|fabric|psm2?|pmix|event|hwloc|ibverbs|mlx5|[gi]?omp5?|nccl"
    rb"|cuda)([-_][\w.-]+)?)\.so"
)
_SYSTEM = re.compile(rb"\[vdso\]|/(libc|libpthread|librt|ld)[-.][^/]*$")  # Those libraries call these.
_CODE = re.compile(rb"\n([0-9a-f]+)-([0-9a-f]+) r.x(.*)")

# See perf_event_open(2). For each machine: the call's number, and the mask of its general registers.
_MACHINES = {"x86_64": (298, 0xFF00FF), "aarch64": (241, 0xFFFFFFFF)}
# The profiler does not show floating-point registers. So these instructions show work: on x86 the arithmetic
# of SSE and AVX, and on Arm all of SIMD and floating point.
_ARITHMETIC = {
    "x86_64": rb"([\x66\xf2\xf3]?[\x40-\x4f]?\x0f|\xc5.|\xc4..|\x62...)[\x51\x58\x59\x5c\x5e]"
    rb"|(\xc4..|\x62...)[\x96-\xbf]",
    "aarch64": rb"...[\x0e\x0f\x1e\x1f\x2e\x2f\x4e\x4f\x5e\x5f\x6e\x6f\x7e\x7f]",
}
_ATTRIBUTES, _RECORD, _HEAD = struct.Struct("IIQQQ8xQ32xQ8x"), struct.Struct("I2xHQ"), struct.Struct("1024xQ")
_SOFTWARE, _TASK_CLOCK, _ADDRESS_AND_REGISTERS, _USER_ONLY, _CLOSE_ON_EXEC, _SAMPLE = 1, 1, 0x1001, 0x60, 8, 9
_RING_BYTES = 5 * mmap.PAGESIZE
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(slots=True)
class _Thread:
    pid: int
    cpu_seconds: float = 0
    gained_seconds: float = 0
    is_running: bool = False
    spins: bool = False
    states: set[int] = field(default_factory=set)
    loop: dict[int, int] = field(default_factory=dict)  # Its latest states and their addresses, while few.
    loop_samples: int = 0


@dataclass(slots=True)
class _Threads:
    by_id: dict[int, _Thread] = field(default_factory=dict)
    children_seconds: float = 0
    time: float = field(default_factory=time.monotonic)
    spin_seconds: float = 0


class Spin(Source):
    def __init__(self) -> None:
        self._jobs = WeakKeyDictionary[SampledJob, _Threads]()

    def prepare(self, jobs: Sequence[SampledJob]) -> None:
        known = [self._jobs.setdefault(job, _Threads()) for job in jobs]
        forked_seconds = [_update(threads, job.pids()) for threads, job in zip(known, jobs, strict=True)]
        running = [each for threads in known for each in threads.by_id.items() if each[1].is_running]
        _probe(dict(running[:_MAX_PROBES]))
        now = time.monotonic()
        for threads, forked in zip(known, forked_seconds, strict=True):
            seconds, threads.time = now - threads.time, now
            worked = forked + sum(each.gained_seconds for each in threads.by_id.values() if not each.spins)
            spun = sum(each.gained_seconds for each in threads.by_id.values() if each.spins)
            only_spins = worked < min(_WORKING_CORES * seconds, spun)
            threads.spin_seconds = threads.spin_seconds + seconds if only_spins else 0

    def read(self, job: SampledJob) -> Readings:
        return {"spin_seconds": round(self._jobs[job].spin_seconds, 1)}


def _update(threads: _Threads, pids: list[int]) -> float:
    """Gives the CPU seconds of the processes that have ended since the last time."""
    before, threads.by_id, children_seconds = threads.by_id, {}, 0.0
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for thread_id in map(int, os.listdir(f"/proc/{pid}/task")):  # noqa: PTH208
                state, seconds, children = parse_stat(read_file(f"/proc/{pid}/task/{thread_id}/stat"))
                thread = threads.by_id[thread_id] = before.get(thread_id) or _Thread(pid)
                thread.gained_seconds, thread.cpu_seconds = seconds - thread.cpu_seconds, seconds
                thread.is_running = state == b"R"
                thread.spins &= thread.is_running
                children_seconds += children * (thread_id == pid)
    gained, threads.children_seconds = children_seconds - threads.children_seconds, children_seconds
    return abs(gained)


def _probe(threads: dict[int, _Thread]) -> None:
    with contextlib.ExitStack() as stack:
        rings = {}
        for thread_id in threads:
            with contextlib.suppress(ProcessLookupError):
                rings[thread_id] = stack.enter_context(_open_ring(thread_id))
        time.sleep(_PROBE_SECONDS if rings else 0)
        found = {thread_id: list(_states(ring)) for thread_id, ring in rings.items()}
    for thread_id, states in found.items():
        if len(states) >= _MIN_STATES:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                threads[thread_id].spins = _spins(threads[thread_id], states)


def _spins(thread: _Thread, states: list[tuple[int, int]]) -> bool:
    """A state is an address, and a hash of that with the registers."""
    new = {state: address for address, state in states if state not in thread.states}
    thread.states = {*new, *(thread.states if len(thread.states) < _MAX_REMEMBERED else ())}
    thread.loop |= {state: address for address, state in states}
    thread.loop_samples += len(states)
    if len(thread.loop) > _MAX_LOOP_STATES:
        thread.loop, thread.loop_samples = {}, 0
    code = _CODE.findall(b"\n" + Path(f"/proc/{thread.pid}/maps").read_bytes())
    polling, system = (
        [range(int(start, 16), int(end, 16)) for start, end, name in code if names.search(name)]
        for names in (_POLLING, _SYSTEM)
    )
    if any(address in span for span in polling for address, _ in states):
        return all(any(address in span for span in polling + system) for address in new.values())
    return thread.loop_samples >= _MIN_LOOP_SAMPLES and not _may_compute(thread.pid, thread.loop.values())


def _may_compute(pid: int, addresses: Iterable[int]) -> bool:
    arithmetic = re.compile(_ARITHMETIC[os.uname().machine], re.DOTALL)
    try:
        with Path(f"/proc/{pid}/mem").open("rb", 0) as memory:
            return any(arithmetic.match(os.pread(memory.fileno(), 8, address)) for address in addresses)
    except (OSError, OverflowError):
        return True


def _open_ring(thread_id: int) -> mmap.mmap:
    call, registers = _MACHINES[os.uname().machine]
    attributes = _ATTRIBUTES.pack(
        _SOFTWARE,
        _ATTRIBUTES.size,
        _TASK_CLOCK,
        _PERIOD_NANOSECONDS,
        _ADDRESS_AND_REGISTERS,
        _USER_ONLY,
        registers,
    )
    # The kernel may write to it.
    buffer = ctypes.create_string_buffer(attributes)
    descriptor = _libc.syscall(call, buffer, *map(ctypes.c_long, (thread_id, -1, -1, _CLOSE_ON_EXEC)))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"perf_event_open: {os.strerror(ctypes.get_errno())}")
    try:
        return mmap.mmap(descriptor, _RING_BYTES)
    finally:
        os.close(descriptor)


def _states(ring: mmap.mmap) -> Iterator[tuple[int, int]]:
    """Nothing is marked as read, so the kernel stops when the ring is full."""
    records = ring[mmap.PAGESIZE : mmap.PAGESIZE + _HEAD.unpack_from(ring)[0]]
    start = 0
    while start + _RECORD.size <= len(records):
        kind, size, address = _RECORD.unpack_from(records, start)
        if kind == _SAMPLE:
            yield address, hash(records[start : start + size])
        start += size or len(records)
