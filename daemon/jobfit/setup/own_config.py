"""Setting keys in jobfit.toml, with the admin's comments and order kept."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from jobfit.settings import DEFAULT_PATH, Settings, load_settings
from jobfit.setup.files import read_text
from jobfit.setup.plan import Plan

_BYTE_ORDER_MARK = "\ufeff"


class OwnConfig:
    def __init__(self, path: Path | None) -> None:
        """The file need not exist yet."""
        self.path = (path or Path(os.environ.get("JOBFIT_CONFIG") or DEFAULT_PATH)).absolute()
        text = read_text(self.path)
        self.settings = Settings() if text is None else load_settings(self.path)
        self._mark = _BYTE_ORDER_MARK if text and text.startswith(_BYTE_ORDER_MARK) else ""
        self._document = tomlkit.parse((text or "").removeprefix(self._mark))

    def set(self, values: Mapping[str, object]) -> None:
        """Such as {"daemon.scheduler": "slurm"}. A key that has that value, if only by default, is left."""
        for key, value in values.items():
            section, name = key.split(".")
            if getattr(getattr(self.settings, section), name) != value:
                self._document.setdefault(section, {})[name] = value
                self.settings = Settings.model_validate(tomllib.loads(self._document.as_string()))

    def take_out(self, key: str) -> str:
        """The value that a retired key had, which no setting holds."""
        section, name = key.split(".")
        table = self._document.get(section, {})
        if name not in table:
            return ""
        value = str(table[name])
        del table[name]
        return value

    def add_to(self, plan: Plan) -> bool:
        """False if the file needs no change."""
        return plan.write(self.path, self._mark + self._document.as_string())
