"""Running a scheduler's commands, and the agent's other waits."""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Mapping, Sequence

from jobfit.agent.errors import AgentError
from jobfit.agent.kernel import User

_COMMAND_SECONDS = 30


async def run_command(
    argv: Sequence[str],
    environment: Mapping[str, str] | None = None,
    user: User | None = None,
    cwd: str | None = None,
) -> str:
    """Not by asyncio's subprocesses, which cannot be cancelled cleanly while they start."""
    try:
        async with asyncio.timeout(_COMMAND_SECONDS):
            with (
                os.fdopen(os.memfd_create("stdout"), "w+b") as stdout,
                os.fdopen(os.memfd_create("stderr"), "w+b") as stderr,
                subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env=environment,
                    cwd=cwd,
                    user=user and user.uid,
                    group=user and user.gid,
                    extra_groups=user and user.groups,
                ) as process,
            ):
                await _wait_or_kill(process)
                stdout.seek(0)
                stderr.seek(0)
                printed, complaint = stdout.read(), stderr.read()
    except OSError as error:  # A time-out is one too.
        raise AgentError(f"{argv[0]}: {error.strerror or 'no answer'}") from None
    if process.returncode:
        raise AgentError(f"{argv[0]}: {' '.join((complaint or printed).decode(errors='replace').split())}")
    return os.fsdecode(printed)


async def _wait_or_kill(process: subprocess.Popen[bytes]) -> None:
    pause_seconds = 0.003
    try:
        while process.poll() is None:
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(0.1, 1.3 * pause_seconds)
    finally:
        process.kill()


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
