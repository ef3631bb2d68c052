"""Whether the Lmod hook, and its ways to the daemon, work on this host."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from jobfit.features.modules.settings import ModuleSettings
from jobfit.settings import Settings
from jobfit.setup.check import Check, Severity
from jobfit.setup.files import read_text
from jobfit.setup.programs import find_lmod

SELINUX_ENFORCE = Path("/sys/fs/selinux/enforce")
_TIMEOUT_SECONDS = 30
_INSTALL = "Run `jobfit setup lmod`, or on a node with no Python, lmod/install (docs/modules.md)."
_MENDS = {
    "daemon": "Check `daemon` in the hook's config.lua against modules.listen, and that munged runs here.",
    "syslog": "Install rsyslog/node.conf and restart rsyslog, or take syslog_socket out of config.lua.",
}


def module_checks(settings: Settings) -> list[Check]:
    """A login node's configuration does not say whether the site uses the hook."""
    modules = settings.of(ModuleSettings)
    if modules.enabled:
        return [*_collector_log(modules), *_selinux(modules), *_hook(is_expected=True)]
    return list(_hook(is_expected=False)) if settings.users.server and find_lmod() else []


def _collector_log(settings: ModuleSettings) -> Iterator[Check]:
    if not settings.log:
        return
    try:
        Path(settings.log).open("rb").close()
    except FileNotFoundError:
        text = f"{settings.log} is not there: no load has come since it was rotated, or none ever has"
        yield Check("collector", Severity.NOTE, text, "Load a module on a node, and look again.")
    except OSError as error:
        text = f"cannot read {settings.log}: {error.strerror}"
        yield Check(
            "collector", Severity.FAULT, text, "Set fileGroup in collector.conf to the daemon's group."
        )
    else:
        yield Check("collector", Severity.OK, f"{settings.log} can be read")


def _selinux(settings: ModuleSettings) -> Iterator[Check]:
    if settings.log and read_text(SELINUX_ENFORCE) == "1":
        text = "SELinux is enforcing, and lets rsyslog use the collector's port only if that is labelled"
        fix = "Unless loads arrive, run `semanage port -a -t syslogd_port_t -p tcp 9819` on each host."
        yield Check("selinux", Severity.NOTE, text, fix)


def _hook(*, is_expected: bool) -> Iterator[Check]:
    """Lmod itself is asked, since only it knows which SitePackage.lua it runs."""
    lmod = find_lmod()
    if lmod is None:
        yield Check(
            "lmod", Severity.NOTE, "this host has no Lmod", "Check the hook where modules are loaded."
        )
        return
    try:
        printed = subprocess.run(
            [lmod, "sh", "list"],
            env={**os.environ, "JOBFIT": "doctor"},
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        ).stderr.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        yield Check("lmod", Severity.FAULT, f"cannot run Lmod: {error}", "See whether `module list` works.")
        return
    lines = re.findall(r"^jobfit: (ok|fault) (\w+): (.*)", printed, re.MULTILINE)
    if is_expected and not lines:
        yield Check("lmod", Severity.FAULT, "Lmod's SitePackage.lua does not run the hook", _INSTALL)
    for verdict, way, text in lines:
        mend = None if verdict == "ok" else _MENDS.get(way, _INSTALL)
        yield Check("lmod", Severity(verdict), f"{way}: {text}", mend)
