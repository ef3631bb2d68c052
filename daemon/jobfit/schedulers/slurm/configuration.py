"""The running controller's configuration, which need not be what slurm.conf says now."""

import pwd
import re
from dataclasses import dataclass
from pathlib import Path

from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.commands import run_command
from jobfit.schedulers.slurm.settings import SlurmSettings

# A key that may be given several times is printed as Key[0], Key[1].
_SETTING = re.compile(r"^(\w+)(?:\[\d+\])? *= ?(.*)$", re.MULTILINE)
_UNSET = frozenset({"", "(null)", "(null type)"})


@dataclass(frozen=True, slots=True)
class Configuration:
    _values: dict[str, list[str]]

    @classmethod
    def read(cls, settings: SlurmSettings) -> "Configuration":
        return cls.parse(run_command(["scontrol", "show", "config"], settings))

    @classmethod
    def parse(cls, printed: str) -> "Configuration":
        values: dict[str, list[str]] = {}
        for key, value in _SETTING.findall(printed):
            if value.strip() not in _UNSET:
                values.setdefault(key, []).append(value.strip())
        if "ClusterName" not in values or "SLURM_VERSION" not in values:
            raise SchedulerError(f"`scontrol show config` names no cluster or version: {printed[:200]!r}")
        return cls(values)

    def every(self, key: str) -> list[str]:
        return self._values.get(key, [])

    def text(self, key: str) -> str:
        return next(iter(self.every(key)), "")

    def options(self, key: str) -> frozenset[str]:
        """The items of a list with commas, in lower case."""
        return frozenset(item.strip() for item in self.text(key).lower().split(",") if item.strip())

    def plugin(self, key: str) -> str:
        """Such as `cgroup` for jobacct_gather/cgroup. Newer releases print no name for `none`."""
        return self.text(key).rpartition("/")[2] or "none"

    @property
    def release(self) -> tuple[int, ...]:
        """Such as (25, 5, 4)."""
        return tuple(map(int, re.findall(r"\d+", self.text("SLURM_VERSION"))[:3]))

    @property
    def slurm_user(self) -> pwd.struct_passwd | None:
        """None where this host does not know the user."""
        try:
            return pwd.getpwnam(self.text("SlurmUser").partition("(")[0])
        except KeyError:
            return None

    def is_slurm_user(self, uid: int) -> bool:
        """To the controller, root is as good as SlurmUser."""
        return uid == 0 or self.text("SlurmUser").endswith(f"({uid})")

    @property
    def folder(self) -> Path:
        return Path(self.text("SLURM_CONF")).parent

    def runs_lua(self, key: str) -> bool:
        """Such as JobSubmitPlugins, in which Slurm takes `lua` or `job_submit/lua`."""
        return any(name.rpartition("/")[2] == "lua" for name in self.options(key))

    @property
    def cli_filter_script(self) -> Path:
        named = re.search(r"cli_filter_lua_path=([^,]+)", self.text("CliFilterParameters"), re.IGNORECASE)
        return Path(named[1]) if named else self.folder / "cli_filter.lua"

    @property
    def is_configless(self) -> bool:
        return "enable_configless" in self.options("SlurmctldParameters")

    @property
    def has_accounting(self) -> bool:
        return self.plugin("AccountingStorageType") == "slurmdbd"

    @property
    def enforces_limits(self) -> bool:
        return bool(self.options("AccountingStorageEnforce") & {"limits", "safe", "all"})

    @property
    def schedules_memory(self) -> bool:
        return self.plugin("SelectType") != "linear" and "MEMORY" in self.text("SelectTypeParameters").upper()

    @property
    def constrains_memory(self) -> bool:
        """By the controller's cgroup.conf. A node may have another."""
        return "cgroup" in self.text("TaskPlugin") and self.text("ConstrainRAMSpace") == "yes"

    @property
    def has_soft_limit_flag(self) -> bool:
        return "time_min_as_soft_limit" in self.options("SchedulerParameters")

    @property
    def knows_soft_limits(self) -> bool:
        return self.release >= (23, 11) and self.plugin("SchedulerType") == "backfill"

    @property
    def has_step_managers(self) -> bool:
        return "enable_stepmgr" in self.options("SlurmctldParameters")

    @property
    def backup_controllers(self) -> list[str]:
        return [host.partition("(")[0] for host in self.every("SlurmctldHost")[1:]]

    @property
    def peaks_include_cache(self) -> bool:
        return (
            self.plugin("JobAcctGatherType") == "cgroup"
            and self.plugin("CgroupPlugin") != "v1"
            and not (self.release >= (25, 11) and "no_file_cache" in self.options("JobAcctGatherParams"))
        )

    @property
    def peak_method(self) -> str:
        gatherer = self.plugin("JobAcctGatherType")
        words = [gatherer, *sorted(self.options("JobAcctGatherParams") & {"noshared", "usepss"})]
        if gatherer == "cgroup":
            words.append("with-cache" if self.peaks_include_cache else "without-cache")
            # Where the kernel keeps a peak, Slurm reads it from 24.11 on. Before, it took samples.
            words.append("kernel-peak" if self.release >= (24, 11) else "sampled")
        return ",".join(words)


def release_of(version: str) -> tuple[int, ...]:
    """(22, 5) for Slurm's 22.05.8, and for pyslurm's 22.5.3."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])
