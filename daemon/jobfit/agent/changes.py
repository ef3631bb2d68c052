"""What `jobfit-agent setup` and `remove` do to a node. Each change is printed, and made only with `apply`."""

import contextlib
import difflib
import os
import shutil
import subprocess
from pathlib import Path

from jobfit.agent.errors import AgentError

_UNIT = "jobfit-agent.service"


def change_file(path: Path, before: str, text: str, apply: bool) -> bool:
    """False if it is so already."""
    if before == text:
        return False
    diff = difflib.unified_diff(
        before.splitlines(), text.splitlines(), str(path), str(path), lineterm="", n=1
    )
    print("\n".join(diff).encode(errors="replace").decode())
    if apply:
        target = path.resolve()
        part = target.with_name(f".{target.name}.jobfit")
        try:
            part.write_bytes(text.encode(errors="surrogateescape"))
            part.chmod(0o644)
            if target.exists():
                shutil.copymode(target, part)
                os.chown(part, target.stat().st_uid, target.stat().st_gid)
            part.replace(target)
        except OSError as error:
            with contextlib.suppress(OSError):
                part.unlink()
            raise AgentError(f"cannot write {path}: {error.strerror}") from None
    return True


def start_unit(apply: bool, scheduler_daemon: str) -> None:
    if _has_unit():
        _systemctl(apply, "enable", _UNIT)
        _systemctl(apply, "restart", _UNIT)
    else:
        print(f"There is no systemd unit here: run `jobfit-agent run` as root, before {scheduler_daemon}.")


def stop_unit(apply: bool) -> None:
    if _has_unit():
        _systemctl(apply, "disable", "--now", _UNIT)


def _has_unit() -> bool:
    if not Path("/run/systemd/system").is_dir():
        return False
    return subprocess.run(["systemctl", "cat", _UNIT], capture_output=True).returncode == 0


def _systemctl(apply: bool, *words: str) -> None:
    print("systemctl", *words, flush=True)
    if apply and subprocess.run(["systemctl", "--quiet", *words]).returncode:
        raise AgentError(f"`systemctl {' '.join(words)}` failed; see `journalctl -u {_UNIT}`")
