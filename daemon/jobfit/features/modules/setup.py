"""`jobfit setup lmod`, and the doctor's checks that the hook works on this host."""

import os
import re
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from jobfit.errors import JobfitError
from jobfit.features.modules.settings import ModuleSettings
from jobfit.options.common import ConfigOption, JsonOption
from jobfit.rpc.sack import Sack
from jobfit.schedulers.templates import templates
from jobfit.section import split_address
from jobfit.settings import Settings
from jobfit.setup import lua_edit
from jobfit.setup.check import Check, Severity
from jobfit.setup.command import ApplyOption, UserOption, carry_out
from jobfit.setup.files import read_text
from jobfit.setup.own_config import OwnConfig
from jobfit.setup.plan import Plan
from jobfit.setup.programs import find_lmod, output_of
from jobfit.setup.service import daemon_user, plan_reload

PACKAGED_HOOK = Path("/usr/share/jobfit/lmod")  # jobfit-node's. Its config.lua is a link into /etc.
PROFILE_FOLDER = Path("/etc/profile.d")

_DEFAULT_PORT = 9818
_COLLECTOR_LOG = "/var/log/jobfit/modules.log"  # As rsyslog/collector.conf has it.
_NODE_SYSLOG_SOCKET = "/run/jobfit-modules/log"  # As rsyslog/node.conf has it.
SELINUX_ENFORCE = Path("/sys/fs/selinux/enforce")
_TIMEOUT_SECONDS = 30
_INSTALL = "Run `jobfit setup lmod`, or on a node with no Python, lmod/install (docs/modules.md)."
_REMEDIES = {
    "daemon": "Check `daemon` in the hook's config.lua against modules.listen, and that munged runs here.",
    "syslog": "Install rsyslog/node.conf and restart rsyslog, or take syslog_socket out of config.lua.",
}


def plan_lmod(
    config: OwnConfig,
    user_name: str | None,
    site_package: Path | None,
    folder: Path | None,
    address: str | None,
) -> Plan:
    site_package = site_package.absolute() if site_package else _site_package_in_use()
    folder = (folder or _usual_folder(site_package)).absolute()
    plan = Plan()
    options = _choose_ways(plan, config, address, user_name)
    texts = _hook_texts(folder, options)
    hook_config = texts.pop("config.lua")
    if loopback := re.search(r'^ *daemon = . host = "(127\.[\d.]+|::1)"', hook_config, re.MULTILINE):
        plan.notes.append(f"{loopback[1]} is a loopback address. For other hosts, give --daemon HOST:PORT.")
    plan.write(folder / "config.lua", hook_config)
    if folder != PACKAGED_HOOK:
        for name, text in texts.items():
            plan.write(folder / name, text, is_our_code=True)
    if site_package:
        _add_to_site_package(plan, site_package, folder / "hook.lua")
    else:
        _name_our_site_package(plan, folder)
    if plan.files:
        needs = "jobfit-node and the same changes" if folder == PACKAGED_HOOK else "the same files"
        plan.next_steps.append(f"Give each host where modules are loaded {needs}, unless it shares them.")
    if config.add_to(plan):
        plan_reload(plan)
    return plan


def _site_package_in_use() -> Path | None:
    """None if it is the one that came with Lmod."""
    lmod = find_lmod()
    if lmod is None:
        raise JobfitError("this host has no Lmod; name the SitePackage.lua of the nodes with --site-package")
    printed = output_of([lmod, "sh", "--config"], "name the file with --site-package")
    found = re.search(r"^Site Pkg location +(/.*?) *$", printed, re.MULTILINE)
    return Path(found[1]) if found else None


def _usual_folder(site_package: Path | None) -> Path:
    if (PACKAGED_HOOK / "hook.lua").exists():
        return PACKAGED_HOOK
    if site_package is None:
        return Path("/etc/jobfit/lmod")
    # Every node can read that file, and so what lies beside it.
    return site_package.parent if _is_ours(site_package) else site_package.with_name("jobfit")


def _is_ours(site_package: Path) -> bool:
    return read_text(site_package) == _hook_source("SitePackage.lua").read_text()


def _hook_source(name: str) -> Path:
    return templates().parent / "lmod" / name


def _choose_ways(plan: Plan, config: OwnConfig, address: str | None, user_name: str | None) -> list[str]:
    """The options of lmod/install."""
    modules = config.settings.of(ModuleSettings)
    by_syslog = ["--syslog-socket", _NODE_SYSLOG_SOCKET]
    if not (address or modules.listen) and Sack(config.settings.daemon.cluster).is_served():
        if not modules.log:
            config.set({"modules.log": _COLLECTOR_LOG})
            plan.next_steps.append(
                "This site has auth/slurm in place of munge, so the hook reports through rsyslog alone. "
                "Set that up on this host and on the nodes (docs/modules.md)."
            )
        return ["--no-daemon", *by_syslog]
    host, port = _choose_address(config, address)
    return [
        *("--daemon", f"{host}:{port}", "--daemon-uid", str(daemon_user(user_name).pw_uid)),
        *("--munge-socket", str(config.settings.users.munge_socket)),
        *(by_syslog if modules.log else ["--no-syslog"]),
    ]


def _choose_address(config: OwnConfig, address: str | None) -> tuple[str, int]:
    """Where nodes reach the daemon. A daemon that has no listener is given one there."""
    listen = config.settings.of(ModuleSettings).listen
    try:
        host, port = split_address(address or listen or f"0.0.0.0:{_DEFAULT_PORT}")
    except ValueError as error:
        raise JobfitError(f"--daemon: {error}") from None
    if not listen:
        bound = f"[{host}]" if ":" in host else host
        # users.listen would otherwise follow it.
        config.set({"modules.listen": f"{bound}:{port}", "users.listen": config.settings.users.listen})
    return (socket.gethostname() if host in ("0.0.0.0", "::") else host), port


def _hook_texts(folder: Path, options: list[str]) -> dict[str, str]:
    """What lmod/install would leave in `folder`, by name."""
    with tempfile.TemporaryDirectory() as scratch:
        if (present := read_text(folder / "config.lua")) is not None:
            Path(scratch, "config.lua").write_bytes(present.encode(errors="surrogateescape"))
        install = ["sh", str(_hook_source("install")), *options, scratch]
        output_of(install, "give the daemon's address with --daemon")
        texts = {path.name: read_text(path) or "" for path in sorted(Path(scratch).iterdir())}
    if (folder / "SitePackage.lua").exists():
        del texts["SitePackage.lua"]
    return texts


def _add_to_site_package(plan: Plan, site_package: Path, hook: Path) -> None:
    script = read_text(site_package)
    if script is None:
        raise JobfitError(f"there is no {site_package}; leave --site-package out if the site has none")
    if not re.fullmatch(r"[\w/.+@ -]+", str(hook)):
        raise JobfitError(f"{hook.parent} has an odd character in its name; name another with --folder")
    runs_hook_beside_it = _is_ours(site_package) and site_package.parent == hook.parent
    if not runs_hook_beside_it and not lua_edit.has_string(script, f'"{hook}"'):
        line = f'pcall(dofile, "{hook}")\n'
        plan.write(site_package, lua_edit.with_last_statements(script, line, site_package))


def _name_our_site_package(plan: Plan, folder: Path) -> None:
    head = "# Written by `jobfit setup`. A SitePackage.lua of the site's own comes first.\n"
    quoted = shlex.quote(str(folder))
    sh = f'[ -n "${{LMOD_PACKAGE_PATH-}}" ] || export LMOD_PACKAGE_PATH={quoted}\n'
    csh = f"if (! $?LMOD_PACKAGE_PATH) setenv LMOD_PACKAGE_PATH {quoted}\n"
    plan.write(PROFILE_FOLDER / "zz-jobfit.csh", head + csh)
    if plan.write(PROFILE_FOLDER / "zz-jobfit.sh", head + sh):
        plan.notes.append(
            "Lmod runs no SitePackage.lua of the site's here. If it has one, give --site-package."
        )
        plan.next_steps.append("Log in again, so that LMOD_PACKAGE_PATH is set.")


def lmod(
    apply: ApplyOption = False,
    site_package: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The site's SitePackage.lua. Default: ask Lmod.")
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="For the hook. Default: jobfit-node's, else beside SitePackage.lua."
        ),
    ] = None,
    daemon: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where nodes reach the daemon. Default: this host."),
    ] = None,
    user: UserOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """The hook that reports module loads, and the daemon's listener. On the daemon's host."""
    carry_out(plan_lmod(OwnConfig(config), user, site_package, folder, daemon), apply, as_json)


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
    for severity, way, text in lines:
        remedy = None if severity == "ok" else _REMEDIES.get(way, _INSTALL)
        yield Check("lmod", Severity(severity), f"{way}: {text}", remedy)
