"""Fitting the daemon's systemd unit to a site, by drop-in files."""

import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.settings import DEFAULT_PATH
from jobfit.setup.files import read_text
from jobfit.setup.plan import Plan

# The admin's own comes first, and takes the drop-ins.
UNIT_FOLDERS = (Path("/etc/systemd/system"), Path("/usr/lib/systemd/system"))
BOOTED = Path("/run/systemd/system")  # There while systemd runs this host.

_PACKAGE_USER = "jobfit"
_UNIT = "jobfit.service"
_SYSTEMD_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def user_in_service() -> str | None:
    """The one that the last set-up named."""
    found = re.search(r"^User=(.+)$", read_text(_drop_in()) or "", re.MULTILINE)
    return found[1] if found else None


def daemon_user(named: str | None) -> pwd.struct_passwd:
    name = named or user_in_service() or _PACKAGE_USER
    try:
        return pwd.getpwnam(name)
    except KeyError:
        raise JobfitError(
            f"there is no user {name!r} for the daemon; install the package, or name one with --daemon-user"
        ) from None


def environment_lines(config: Path, command: str, variable: str) -> list[str]:
    """So that the service finds the scheduler's `command`, and the configurations, as this shell does."""
    values = {"JOBFIT_CONFIG": str(config)} if config != DEFAULT_PATH else {}
    if program := shutil.which(command):
        folder = str(Path(program).absolute().parent)
        if folder not in _SYSTEMD_PATH:
            values["PATH"] = ":".join((folder, *_SYSTEMD_PATH))
    if value := os.environ.get(variable):
        values[variable] = value
    return [f"Environment={_quoted(f'{name}={value}')}" for name, value in values.items()]


def plan_service(plan: Plan, user: str, lines: Sequence[str], *, config_changed: bool) -> None:
    if not _has_unit():
        plan.next_steps.append(f"There is no {_UNIT} here, so start `jobfit serve` as {user} yourself.")
        return
    head = ["# Written by `jobfit setup`. Your own lines belong in `systemctl edit jobfit`.", "[Service]"]
    changed = plan.write(_drop_in(), "\n".join([*head, f"User={user}", *lines, ""]))
    if not BOOTED.is_dir():
        return
    is_active = _is("active")
    if changed or not is_active:
        plan.commands.append(["systemctl", "daemon-reload"])
    if not _is("enabled"):
        plan.commands.append(["systemctl", "enable", _UNIT])
    if changed or config_changed or not is_active:
        plan.commands.append(["systemctl", "restart", _UNIT])


def plan_reload(plan: Plan) -> None:
    if BOOTED.is_dir() and _is("active"):
        plan.commands.append(["systemctl", "reload", _UNIT])
    else:
        plan.next_steps.append("Start the daemon, or send it SIGHUP.")


def _quoted(text: str) -> str:
    """For a unit file, in which % begins a specifier."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


def _has_unit() -> bool:
    return any((folder / _UNIT).exists() for folder in UNIT_FOLDERS)


def _drop_in() -> Path:
    return UNIT_FOLDERS[0] / f"{_UNIT}.d/50-setup.conf"


def _is(state: str) -> bool:
    return subprocess.run(["systemctl", f"is-{state}", _UNIT], capture_output=True).returncode == 0
