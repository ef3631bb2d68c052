"""Ports and users inside `scripts/isolated`, shared safely by all the processes in there."""

import fcntl
import os
import pwd
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

SCRIPT = Path(__file__).resolve().parents[1] / "isolated"
# Below the range from which the kernel picks the ports of outgoing connections.
_FIRST_PORT = 20000
_FIRST_UID = 42000
USERS_GID = 100
T = TypeVar("T")


def is_isolated() -> bool:
    folder = os.environ.get("JOBFIT_ISOLATED")
    return (
        folder is not None
        and Path(folder, "passwd").exists()
        and Path(folder, "passwd").samefile("/etc/passwd")
    )


def private_folder() -> Path:
    if not is_isolated():
        raise RuntimeError("a private cluster must be kept off the network: run this under scripts/isolated")
    return Path(os.environ["JOBFIT_ISOLATED"])


def isolate() -> None:
    """Start this program again under `scripts/isolated`, unless it is there already."""
    if not is_isolated():
        os.execv(SCRIPT, [str(SCRIPT), sys.executable, *sys.orig_argv[1:]])


def free_port() -> int:
    """A port that no other caller gets."""
    with (private_folder() / "ports").open("ab") as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        os.write(ledger.fileno(), b".")
        return _FIRST_PORT + os.fstat(ledger.fileno()).st_size


def add_user(name: str) -> pwd.struct_passwd:
    """Give a name a uid, if it has none. The host's own files are untouched."""
    with (private_folder() / "passwd").open("a+") as passwd:
        fcntl.flock(passwd, fcntl.LOCK_EX)
        passwd.seek(0)
        names = [line.partition(":")[0] for line in passwd]
        if name not in names:
            # Without root there is one uid, and Slurm knows it by its first name.
            uid, gid = (
                (_FIRST_UID + len(names), USERS_GID) if os.getuid() == 0 else (os.getuid(), os.getgid())
            )
            passwd.write(f"{name}:x:{uid}:{gid}::/tmp:/bin/sh\n")
    return pwd.getpwnam(name)


def as_user(user: str | None) -> list[str]:
    """The words to put before a command so that this user runs it."""
    options = become(user)
    return ["setpriv", *options, "env", f"USER={user}", f"LOGNAME={user}", "HOME=/tmp"] if options else []


def as_reader(user: str) -> list[str]:
    """Like `as_user`, for jobfit itself: the checkout and its Python may be in root's home."""
    setpriv, *rest = as_user(user)
    return [setpriv, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", *rest]


def become(user: str | None) -> list[str]:
    """setpriv's options for that. Without root there is only one user."""
    if user is None or os.getuid() != 0:
        return []
    entry = add_user(user)
    return [f"--reuid={entry.pw_uid}", f"--regid={entry.pw_gid}", "--clear-groups"]


def wait_until(condition: Callable[[], T | None], what: str, timeout_seconds: float = 90) -> T:
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout_seconds
    pause_seconds = 0.02
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_seconds:.0f} s for {what}")
        time.sleep(pause_seconds)
        pause_seconds = min(pause_seconds * 1.5, 0.3)
    return result
