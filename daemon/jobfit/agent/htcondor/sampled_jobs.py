"""The jobs that the sampler reads: what each of the startd's starters has started, named by its slot."""

import asyncio
import contextlib
import os
import re
from collections import defaultdict
from pathlib import Path

from jobfit.agent import cgroup
from jobfit.agent.htcondor import startd
from jobfit.agent.kernel import read_file, read_process
from jobfit.agent.sampling.source import SampledJob

_SLOT = re.compile(rb"\0-a\0(slot[0-9_]+)\0")


class SampledJobs:
    def __init__(self) -> None:
        self._startd = 0
        self._parents: dict[int, int] = {}

    def __call__(self) -> list[SampledJob]:
        alive = {int(name) for name in os.listdir("/proc") if name.isdecimal()}  # noqa: PTH208
        if self._startd not in alive:
            self._startd = int(asyncio.run(startd.read_settings()).get("PID", 0))
        children = defaultdict(list)
        for pid in alive:
            with contextlib.suppress(OSError, ValueError):
                parent = self._parents.get(pid, 0)
                children[parent if parent in alive else read_process(pid).parent].append(pid)
        self._parents = {pid: parent for parent, pids in children.items() for pid in pids}
        jobs = []
        # A pilot's own starters are further down, and so are part of it.
        for starter in children[self._startd]:
            with contextlib.suppress(OSError):
                if children[starter] and (slot := _SLOT.search(read_file(f"/proc/{starter}/cmdline"))):
                    pids = list(children[starter])
                    for pid in pids:
                        pids += children[pid]
                    jobs.append(
                        SampledJob(slot[1].decode(), starter, _cgroup_of(slot[1].decode(), pids), pids)
                    )
        return jobs


def _cgroup_of(slot: str, pids: list[int]) -> str | None:
    """It is named after the execute folder and the slot. Docker's jobs have none of that name."""
    match = re.match(rf".*?_{slot}@[^/]*", cgroup.name_of(pids[-1]))
    return (
        f"{cgroup.MOUNT}/{match[0]}"
        if match and Path(cgroup.MOUNT, match[0], "memory.stat").exists()
        else None
    )
