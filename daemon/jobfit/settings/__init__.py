"""The one configuration file."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ValidationError, create_model, model_validator

from jobfit.errors import JobfitError
from jobfit.registry import capabilities, load
from jobfit.section import Section
from jobfit.settings.agent import AgentSettings
from jobfit.settings.daemon import DaemonSettings
from jobfit.settings.dask import DaskSettings
from jobfit.settings.engine import LearningSettings, SizingSettings
from jobfit.settings.gpus import GpuSettings
from jobfit.settings.history import HistorySettings
from jobfit.settings.policy import PatternSettings, PolicySettings
from jobfit.settings.prices import PriceSettings
from jobfit.settings.profiles import ProfileSettings
from jobfit.settings.users import UserSettings, with_keys_from_modules
from jobfit.units import MIB, show_bytes

DEFAULT_PATH = Path("/etc/jobfit/jobfit.toml")
_MAX_FILE_BYTES = MIB
_MAX_FAULTS_TOLD = 20
# a.b.c and so on. tomllib needs memory by the square of such a key's length.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")


class _CommonTables(Section):
    daemon: DaemonSettings = DaemonSettings()
    policy: PolicySettings = PolicySettings()
    sizing: SizingSettings = SizingSettings()
    learning: LearningSettings = LearningSettings()
    history: HistorySettings = HistorySettings()
    agent: AgentSettings = AgentSettings()
    users: UserSettings = UserSettings()
    profiles: ProfileSettings = ProfileSettings()
    gpus: GpuSettings = GpuSettings()
    prices: PriceSettings = PriceSettings()
    dask: DaskSettings = DaskSettings()
    patterns: PatternSettings = PatternSettings()


_OWN_TABLES = {
    load(folder, name): table
    for folder, capability in capabilities()
    for table, name in capability.settings.items()
}
if TYPE_CHECKING:
    _AllTables = _CommonTables
else:
    _AllTables = create_model(
        "AllTables", __base__=_CommonTables, **{table: (kind, kind()) for kind, table in _OWN_TABLES.items()}
    )
_Table = TypeVar("_Table", bound=Section)


class Settings(_AllTables):
    @model_validator(mode="before")
    @classmethod
    def _read_moved_keys(cls, tables: object) -> object:
        return with_keys_from_modules(tables) if isinstance(tables, dict) else tables

    def of(self, kind: type[_Table]) -> _Table:
        """A table that a feature or a scheduler owns."""
        table: _Table = getattr(self, _OWN_TABLES[kind])
        return table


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
    too_deep = JobfitError(f"{path}: it is nested far deeper than any setting")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
        if len(text) > _MAX_FILE_BYTES:
            raise JobfitError(f"{path} is over the limit of {show_bytes(_MAX_FILE_BYTES)}")
        if _DEEP_KEY.search(text):
            raise too_deep
        return tomllib.loads(text)
    except OSError as error:
        raise JobfitError(f"cannot read the configuration {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise JobfitError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise JobfitError(f"{path}: {error}") from None


def _validate(tables: dict[str, Any], source: str) -> Settings:
    try:
        return Settings.model_validate(tables)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:_MAX_FAULTS_TOLD]:
            unknown = fault["type"] == "extra_forbidden"
            cause = "no such key (`jobfit config` lists them)" if unknown else fault["msg"]
            faults.append(f"{'.'.join(map(str, fault['loc']))}: {cause.removeprefix('Value error, ')}")
        raise JobfitError(f"{source}: {'; '.join(faults)}") from None
