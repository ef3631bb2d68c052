"""The one configuration file."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jobfit.errors import JobfitError
from jobfit.settings.agent import AgentSettings
from jobfit.settings.daemon import DaemonSettings
from jobfit.settings.dask import DaskSettings
from jobfit.settings.engine import LearningSettings, SizingSettings
from jobfit.settings.forecast import ForecastSettings
from jobfit.settings.history import HistorySettings
from jobfit.settings.htcondor import HTCondorSettings
from jobfit.settings.modules import ModuleSettings
from jobfit.settings.plugin import PluginSettings
from jobfit.settings.policy import PatternSettings, PolicySettings
from jobfit.settings.profiles import ProfileSettings
from jobfit.settings.running import RunningSettings
from jobfit.settings.section import Section
from jobfit.settings.slurm import SlurmSettings

DEFAULT_PATH = Path("/etc/jobfit/jobfit.toml")


class Settings(Section):
    daemon: DaemonSettings = DaemonSettings()
    policy: PolicySettings = PolicySettings()
    sizing: SizingSettings = SizingSettings()
    learning: LearningSettings = LearningSettings()
    history: HistorySettings = HistorySettings()
    slurm: SlurmSettings = SlurmSettings()
    plugin: PluginSettings = PluginSettings()
    agent: AgentSettings = AgentSettings()
    htcondor: HTCondorSettings = HTCondorSettings()
    modules: ModuleSettings = ModuleSettings()
    profiles: ProfileSettings = ProfileSettings()
    running: RunningSettings = RunningSettings()
    forecast: ForecastSettings = ForecastSettings()
    dask: DaskSettings = DaskSettings()
    patterns: PatternSettings = PatternSettings()


def load_settings(path: Path | None = None, overrides: Mapping[str, object] | None = None) -> Settings:
    """Read `path`, else $JOBFIT_CONFIG, else the default file if it exists.

    `overrides` come from flags, as {"policy.mode": "advise"}; a value of None is a flag not given.
    """
    if path is None and (named := os.environ.get("JOBFIT_CONFIG")):
        path = Path(named)
    if path is None and os.access(DEFAULT_PATH, os.F_OK):
        path = DEFAULT_PATH
    tables = _read_toml(path) if path else {}
    _validate(tables, str(path))
    for key, value in (overrides or {}).items():
        if value is not None:
            section, name = key.split(".")
            tables.setdefault(section, {})[name] = value
    return _validate(tables, "command line")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise JobfitError(f"cannot read the configuration {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise JobfitError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise JobfitError(f"{path}: {error}") from None


def _validate(tables: dict[str, Any], source: str) -> Settings:
    try:
        return Settings.model_validate(tables)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            unknown = fault["type"] == "extra_forbidden"
            cause = "no such key (`jobfit config` lists them)" if unknown else fault["msg"]
            faults.append(f"{'.'.join(map(str, fault['loc']))}: {cause.removeprefix('Value error, ')}")
        raise JobfitError(f"{source}: {'; '.join(faults)}") from None
