"""What the agent needs of this node's slurm.conf, cgroup.conf and TaskProlog. It has no file of its own."""

import glob
import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from jobfit.agent.errors import AgentError
from jobfit.agent.node import AgentConfig, SamplingConfig
from jobfit.units import MIB

# With this, Slurm's own limit is out of the way, and with no agent a job is only slowed at its booking.
LIFTED_RAM_PERCENT = 100_000
# `jobfit-agent setup` leaves the site's own line in a comment of this form.
SITE_LINE_PREFIX = "# Before jobfit: "

_PAIR = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|(\S+))')
_INCLUDE = re.compile(r"\s*include\s+(\S+)", re.IGNORECASE)
_MAX_INCLUDE_DEPTH = 8
_PERL = "/usr/bin/perl"  # The TaskProlog calls us with it.
_PROLOG_MARK = "\n# jobfit-task-prolog\n"


@dataclass(frozen=True, slots=True)
class Limits:
    """What Slurm writes into a cgroup."""

    max_bytes: int
    high_bytes: int
    swap_bytes: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class CgroupRules:
    """The site's own rules for a job's limits. Percentages are cgroup.conf's."""

    mount: Path
    is_lifted: bool
    constrains_ram: bool
    constrains_swap: bool
    allowed_ram_percent: float
    allowed_swap_percent: float
    max_ram_percent: float
    max_swap_percent: float
    min_ram_bytes: int

    def max_ram_bytes(self, real_bytes: int) -> int:
        return int(real_bytes * self.max_ram_percent / 100)

    def limits(self, size_bytes: int, real_bytes: int, swap_counts_ram: bool) -> Limits:
        """Those that Slurm would set for a job or step of this size, on a node with this RealMemory."""
        max_ram = self.max_ram_bytes(real_bytes)
        hard = max(self.min_ram_bytes, min(max_ram, int(size_bytes * self.allowed_ram_percent / 100)))
        high = min(hard, max(self.min_ram_bytes, size_bytes))
        if not self.constrains_swap:
            return Limits(hard, high, None)
        swap = int(size_bytes * self.allowed_swap_percent / 100)
        both = min(hard + swap, max_ram + int(real_bytes * self.max_swap_percent / 100))
        return Limits(hard, high, both if swap_counts_ram else max(0, both - hard))


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeConfig(AgentConfig):
    cgroup_conf: Path
    spool: Path
    cgroups: CgroupRules | None  # None where Slurm sets no limit.
    fault: str | None  # One of heartbeat.FAULTS.
    tag_field: str
    rebook_after_seconds: int  # 0 where no job is rebooked.


def find_slurm_conf() -> Path:
    if named := os.environ.get("SLURM_CONF"):
        return Path(named).absolute()
    built_in = Path(shutil.which("scontrol") or "/usr/bin/scontrol").resolve().parents[1] / "etc"
    # slurmd keeps the files of a configless site in the last.
    for folder in (Path("/etc/slurm"), built_in, Path("/run/slurm/conf")):
        if (folder / "slurm.conf").exists():
            return folder / "slurm.conf"
    raise AgentError("there is no slurm.conf in /etc/slurm or /run/slurm/conf; name it in SLURM_CONF")


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise AgentError(f"cannot read {path}: {error.strerror}") from None


def read_pairs(path: Path, cluster: str = "", depth: int = 0) -> dict[str, str]:
    """The settings of one of Slurm's files and of those that it includes, with keys in lower case."""
    if depth > _MAX_INCLUDE_DEPTH:
        raise AgentError(f"{path}: Include is nested more than {_MAX_INCLUDE_DEPTH} deep")
    pairs: dict[str, str] = {}
    for line in re.sub(r"#.*", "", read_text(path)).splitlines():
        if included := _INCLUDE.match(line):
            cluster = pairs.get("clustername", cluster)
            pattern = Path(glob.escape(str(path.parent)), included[1].replace("%c", cluster))
            for name in sorted(glob.glob(str(pattern))):  # noqa: PTH207
                pairs |= read_pairs(Path(name), cluster, depth + 1)
        else:
            pairs |= {key.lower(): quoted or plain for key, quoted, plain in _PAIR.findall(line)}
    return pairs


def load_config(node: str) -> NodeConfig:
    slurm_conf = find_slurm_conf()
    slurm = read_pairs(slurm_conf)
    cgroup_conf = slurm_conf.with_name("cgroup.conf")
    uses_cgroups = "cgroup" in slurm.get("taskplugin", "") and cgroup_conf.exists()
    cgroups = _cgroup_rules(cgroup_conf) if uses_cgroups else None
    prolog = Path(slurm.get("taskprolog", "/"))
    named = _prolog_settings(prolog)
    settings = named or _prolog_settings(slurm_conf.parent / "jobfit/task-prolog")
    elsewhere = re.search(r"cli_filter_lua_path=([^,]+)", slurm.get("clifilterparameters", ""), re.IGNORECASE)
    cli_filter = Path(elsewhere[1]) if elsewhere else slurm_conf.with_name("cli_filter.lua")

    fault = None
    if cgroups and not (cgroups.mount / "cgroup.controllers").exists():
        fault, cgroups = "cgroup_v1", None
    elif cgroups and not cgroups.constrains_ram:
        fault, cgroups = "swap_only", None
    elif cgroups and not cgroups.is_lifted:
        fault = "hard_limit"
    elif not named or not os.access(prolog, os.X_OK):
        fault = "no_task_prolog"
    elif "lua" not in slurm.get("clifilterplugins", "") or not _has_filter(cli_filter, prolog.parent):
        fault = "no_cli_filter"
    elif not os.access(_PERL, os.X_OK):
        fault = "no_perl"
    # Slurm resizes only a job that has an extern step.
    has_extern = re.search("contain|x11|runinjob", slurm.get("prologflags", ""), re.IGNORECASE)
    munge_socket = re.search(r"(?:^|socket=)(/[^,]+)", slurm.get("authinfo", ""))
    spool = slurm.get("slurmdspooldir", "/var/spool/slurmd")
    return NodeConfig(
        node=node,
        cgroup_conf=cgroup_conf,
        spool=Path(spool.replace("%n", node).replace("%h", os.uname().nodename.partition(".")[0])),
        cgroups=cgroups,
        fault=fault,
        tag_field="comment" if settings.get("tag_field") == "comment" else "admin_comment",
        rebook_after_seconds=int(_number(settings, "rebook_after_seconds", 0, prolog)) if has_extern else 0,
        folder=Path(settings.get("folder", "/run/jobfit-agent")),
        max_wait_seconds=int(_number(settings, "max_wait_seconds", 14_400, prolog)),
        heartbeat_seconds=max(1, int(_number(settings, "heartbeat_seconds", 60, prolog))),
        sampling=SamplingConfig(
            server=settings.get("server", ""),
            sample_seconds=_number(settings, "sample_seconds", 60, prolog),
            cluster=slurm.get("clustername", ""),
            daemon_uid=int(_number(settings, "daemon_uid", 0, prolog)),
            munge_socket=Path(munge_socket[1]) if munge_socket else SamplingConfig().munge_socket,
        ),
    )


def _cgroup_rules(path: Path) -> CgroupRules | None:
    pairs = read_pairs(path)
    ram, swap = (
        pairs.get(key, "").lower() in ("yes", "true", "up", "1")
        for key in ("constrainramspace", "constrainswapspace")
    )
    if not (ram or swap) or pairs.get("cgroupplugin") == "disabled":
        return None
    allowed = _number(pairs, "allowedramspace", 100, path)
    is_lifted = allowed >= LIFTED_RAM_PERCENT
    if is_lifted:
        saved = re.findall(
            rf"(?im)^{SITE_LINE_PREFIX}[^#\n]*?AllowedRAMSpace\s*=\s*([^\s#]+)", read_text(path)
        )
        allowed = _number({"allowedramspace": saved[-1]} if saved else {}, "allowedramspace", 100, path)
    return CgroupRules(
        mount=Path(pairs.get("cgroupmountpoint", "/sys/fs/cgroup")),
        is_lifted=is_lifted,
        constrains_ram=ram,
        constrains_swap=swap,
        allowed_ram_percent=allowed,
        allowed_swap_percent=_number(pairs, "allowedswapspace", 0, path),
        max_ram_percent=_number(pairs, "maxrampercent", 100, path),
        max_swap_percent=_number(pairs, "maxswappercent", 100, path),
        min_ram_bytes=int(_number(pairs, "minramspace", 30, path)) * MIB,
    )


def _number(pairs: dict[str, str], key: str, default: float, path: Path) -> float:
    text = pairs.get(key)
    if text is None:
        return default
    if not re.fullmatch(r"\d{1,12}\.?\d*|\.\d+", text, re.ASCII):
        raise AgentError(f"{path}: {key} is {text!r}, which is not a number")
    return float(text)


def _prolog_settings(path: Path) -> dict[str, str]:
    """Empty unless the file is jobfit's TaskProlog."""
    block = (
        read_text(path).partition(_PROLOG_MARK)[2].partition("# END SETTINGS")[0] if path.is_file() else ""
    )
    try:
        return {name: value for word in shlex.split(block, True) for name, _, value in [word.partition("=")]}
    except ValueError as error:
        raise AgentError(f"{path}: its settings cannot be read ({error}); write it again") from None


def _has_filter(script: Path, own_folder: Path) -> bool:
    files = (script, own_folder / "sbatch_and_srun.lua", own_folder / "srun.lua")
    return all(map(Path.is_file, files)) and "sbatch_and_srun.lua" in read_text(script)
