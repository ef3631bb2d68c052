"""Keeping an evicted job's output files, which its next run would write over."""

import contextlib
import logging
import os
from collections.abc import Iterable

from jobfit.agent.commands import run_command
from jobfit.agent.errors import AgentError
from jobfit.agent.kernel import User, read_process, user_of

log = logging.getLogger(__name__)

STDOUT, STDERR = 1, 2


def first_process(pids: Iterable[int], starter_name: str) -> int | None:
    """The one that the scheduler's process of this name has started, and waits for."""
    own = set(pids)
    for pid in sorted(own):
        with contextlib.suppress(OSError):
            parent = read_process(pid).parent
            if parent not in own and read_process(parent).name == starter_name:
                return pid
    return None


class Outputs:
    """The files that a job's first process has open. It need not live until they are copied."""

    def __init__(self, pid: int, *descriptors: int) -> None:
        self._paths: set[str] = set()
        self._user, self._starter = User(0, 0, []), 0
        with contextlib.suppress(OSError):
            self._user, self._starter = user_of(pid), read_process(pid).parent
            self._paths = {os.readlink(f"/proc/{pid}/fd/{number}") for number in descriptors}  # noqa: PTH115

    async def keep(self, *skipped_endings: str) -> None:
        """With their owner's rights, and by the starter's view of the files, since ours is read-only."""
        script = '[ ! -f "$1" ] || [ ! -s "$1" ] || exec cp -- "$1" "$1.evicted"'
        for path in self._paths:
            if self._user.uid and path.startswith("/") and not path.endswith(skipped_endings):
                copy = ("sh", "-c", script, "sh", f".{path}")
                try:
                    await run_command(copy, {"PATH": os.defpath}, self._user, f"/proc/{self._starter}/root")
                except AgentError as error:
                    log.warning("the output %r of an evicted job was not kept: %s", path, error)
