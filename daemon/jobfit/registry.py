"""The folders that add commands and settings to jobfit. Deleting one takes the folder and its line here.

Each declares a `CAPABILITY` in its `__init__.py`. That names its code and imports none of it, so that
`jobfit --help` and the daemon load only what they use.
"""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

FOLDERS = (
    "replay",
    "history",
    "cli",
    "schedulers.slurm",
    "schedulers.htcondor",
    "features.advise",
    "features.report",
    "features.modules",
    "features.profiles",
    "features.running",
    "features.forecast",
    "lab.synth",
    "lab.coflow",
)


class Group(Enum):
    """The headings of `jobfit --help`, in order."""

    TRY = "Try it"
    INSTALL = "Install it"
    OPERATE = "Operate it"
    JOBS = "Look at jobs"
    CLUSTER = "Explain the cluster"
    LAB = "Lab"


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    group: Group
    module: str  # In the same folder. Its `app` is the command.
    summary: str


@dataclass(frozen=True, slots=True)
class Capability:
    commands: tuple[Command, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)  # By table, as "module:Class".


def capabilities() -> Iterator[tuple[str, Capability]]:
    for folder in FOLDERS:
        yield folder, importlib.import_module(f"jobfit.{folder}").CAPABILITY


def load(folder: str, name: str) -> Any:
    """What a capability names as "module:attribute"."""
    return pkgutil.resolve_name(f"jobfit.{folder}.{name}")
