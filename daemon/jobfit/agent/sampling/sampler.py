"""The sampler's process: it finds the jobs, has each source read them, and fills the outbox."""

import contextlib
import logging
import math
import os
import random
import resource
import select
import signal
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from jobfit.agent.errors import AgentError
from jobfit.agent.kernel import set_oom_score
from jobfit.agent.node import AgentConfig
from jobfit.agent.sampling import cpu, disk, gpu, memory, network, pressure, spin
from jobfit.agent.sampling.reports import Outbox
from jobfit.agent.sampling.source import Readings, SampledJob, Source

log = logging.getLogger(__name__)

SOURCES = (cpu.Cpu, memory.Memory, pressure.Pressure, disk.Disk, network.Network, spin.Spin, gpu.Gpu)

FindJobs = Callable[[], list[SampledJob]]

_LOOKS_IN_A_SAMPLE = 12
_MIN_LOOK_SECONDS = 0.5
_PATIENCE_SECONDS = 5  # For a source. One that hangs is waited for only once.
# A peak is not passed on unless the job's memory was read in at least this share of the looks that were due.
_MIN_COVERED_SHARE = 0.8
_RESTART_SECONDS = 10
_NICENESS = 10


def start(config: AgentConfig, lock: int, make_finder: Callable[[], FindJobs]) -> None:
    """Forks, and returns at once. The child ends when this process ends or starts again."""
    own_end, guards_end = os.pipe()
    if os.fork():
        os.close(own_end)
        return
    try:
        os.close(lock)
        os.close(guards_end)
        os.nice(_NICENESS)
        set_oom_score([os.getpid()], 0)  # The guard's is the lowest there is.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # A driver can crash the process that calls it, so this one only starts the next.
        while pid := os.fork():
            os.waitpid(pid, 0)
            if select.select([own_end], [], [], _RESTART_SECONDS)[0]:
                return
            log.warning("the sampler has ended, and starts again")
        threading.Thread(target=_end_with, args=[own_end], daemon=True).start()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        outbox = Outbox(config)
        threading.Thread(target=outbox.send_for_ever, daemon=True).start()
        Sampler(make_finder(), outbox, config.sampling.sample_seconds).run()
    except Exception:
        log.exception("the sampler has failed")
    finally:
        os._exit(0)


def _end_with(descriptor: int) -> NoReturn:
    os.read(descriptor, 1)
    os._exit(0)


class Reader:
    """The thread of one source."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._jobs: Sequence[SampledJob] = ()
        self._readings: dict[SampledJob, Readings] = {}
        self._fault = ""
        self._asked, self._done = threading.Event(), threading.Event()
        self._done.set()
        threading.Thread(target=self._work, daemon=True).start()

    def ask(self, jobs: Sequence[SampledJob]) -> bool:
        """False while it is still at the last question."""
        if is_free := self._done.is_set():
            self._jobs = jobs
            self._done.clear()
            self._asked.set()
        return is_free

    def answer(self, deadline: float) -> dict[SampledJob, Readings]:
        if self._done.wait(max(0, deadline - time.monotonic())):
            return self._readings
        self._note_fault("it does not answer")
        return {}

    def _work(self) -> None:
        while self._asked.wait():
            self._asked.clear()
            self._readings = {}
            try:
                self.source.prepare(self._jobs)
                for job in self._jobs:
                    with contextlib.suppress(OSError):
                        self._readings[job] = self.source.read(job)
            except Exception as error:
                self._note_fault(str(error))
            self._done.set()

    def _note_fault(self, fault: str) -> None:
        if fault != self._fault:
            log.warning("the samples lack %s: %s", type(self.source).__name__.lower(), fault)
        self._fault = fault


@dataclass(slots=True)
class _History:
    job: SampledJob
    is_seen_from_start: bool
    step_changes: int = 0
    looks: int = 0
    latest: Readings = field(default_factory=dict)  # Of each reading, whenever it was last known.


class Sampler:
    def __init__(self, find_jobs: FindJobs, outbox: Outbox, sample_seconds: float) -> None:
        self._find_jobs = find_jobs
        self._outbox = outbox
        self._sample_seconds = sample_seconds
        self._look_seconds = min(sample_seconds, max(_MIN_LOOK_SECONDS, sample_seconds / _LOOKS_IN_A_SAMPLE))
        self._readers = [Reader(source()) for source in SOURCES]
        self._histories: dict[tuple[str, int], _History] = {}
        self._found_time = -math.inf
        self._fault = ""

    def run(self) -> NoReturn:
        # So that agents that start together do not report together.
        sample_time = time.monotonic() + random.SystemRandom().uniform(0, self._sample_seconds)
        while True:
            started = time.monotonic()
            if is_due := started >= sample_time:
                sample_time = started + self._sample_seconds - self._look_seconds / 2
            try:
                self.look(is_due)
                self._fault = ""
            except (AgentError, OSError) as error:
                if str(error) != self._fault:
                    log.warning("jobs are not sampled: %s", error)
                self._fault = str(error)
            self._rest(started + self._look_seconds)

    def _rest(self, until: float) -> None:
        """Not past a job's end, since its peak should reach the daemon before accounting's does."""
        folders = [history.job.cgroup for history in self._histories.values() if history.job.cgroup]
        while (seconds := until - time.monotonic()) > 0:
            time.sleep(min(1, seconds))
            if not all(map(os.path.exists, folders)):
                return

    def look(self, is_sample: bool) -> None:
        jobs, now = self._follow_jobs(), time.time()
        if not jobs:
            return
        for job in jobs if is_sample else ():
            job.read_members()
        asked = [each for each in self._readers if (is_sample or each.source.is_frequent) and each.ask(jobs)]
        deadline = time.monotonic() + _PATIENCE_SECONDS
        answers = [reader.answer(deadline) for reader in asked]
        sample = {}
        for history in self._histories.values():
            readings: Readings = {"steps": history.step_changes, "first_time": round(history.job.first_time)}
            for answer in answers:
                readings |= answer.get(history.job, {})
            history.looks += "memory_bytes" in readings
            history.latest |= readings
            sample[history.job.name] = readings
        if is_sample:
            self._outbox.add(now, False, sample)

    def _follow_jobs(self) -> list[SampledJob]:
        found = {(job.name, job.run_id): job for job in self._find_jobs()}
        now = time.monotonic()
        was_watching, self._found_time = (
            now - self._found_time < self._sample_seconds + _PATIENCE_SECONDS,
            now,
        )
        ended = [self._histories.pop(key) for key in self._histories.keys() - found.keys()]
        if whole := {history.job.name: history.latest for history in ended if self._is_whole(history)}:
            self._outbox.add(time.time(), True, whole)
        for key, job in found.items():
            history = self._histories.setdefault(key, _History(job, was_watching))
            history.step_changes += len(history.job.steps ^ job.steps)
            # Sources keep what they know of a job by this object.
            history.job.cgroup, history.job.descendants = job.cgroup, job.descendants
            history.job.steps = job.steps
        return [history.job for history in self._histories.values()]

    def _is_whole(self, history: _History) -> bool:
        seconds = time.time() - history.job.first_time
        is_covered = history.looks >= _MIN_COVERED_SHARE * seconds / self._look_seconds
        return history.is_seen_from_start and is_covered and seconds >= self._sample_seconds
