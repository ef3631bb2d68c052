"""The folders that add something to jobfit. Deleting one takes the folder and its line here.

Each declares a `CAPABILITY` in its `__init__.py`. That names its code and imports none of it, so that
`jobfit --help` and the daemon load only what they use.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

FOLDERS = (
    "replay",
    "history",
    "formats",
    "cli",
    "schedulers.slurm",
    "schedulers.htcondor",
    "features.advise",
    "features.report",
    "features.users",
    "features.web",
    "features.mail",
    "features.modules",
    "features.profiles",
    "features.running",
    "features.alerts",
    "features.forecast",
    "lab.synth",
    "lab.coflow",
    "lab.lstm",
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
    module: str  # In the same folder. Its `app` is the command, unless another is named as "module:app".
    summary: str
    is_heavy: bool = (
        False  # It then yields the CPU to the controller and the daemon, whose host it may share.
    )


@dataclass(frozen=True, slots=True)
class Process:
    """A child of the daemon. It runs while the daemon is the one acting, and is replaced if it ends."""

    name: str
    run: str  # Takes a daemon.feature_process.ProcessContext.
    is_wanted: Callable[[Any], bool]  # Takes the settings.


@dataclass(frozen=True, slots=True)
class HistoryFormat:
    """`read` takes a formats.source.Text and a formats.reading.Reading.

    It gives frames of runs (formats.run_frame), or None if the text's `head` is not of this format.
    """

    title: str  # For "FILE is not ...".
    read: str
    is_tried_last: bool = False  # It would take another format's files for its own.


@dataclass(frozen=True, slots=True)
class Capability:
    """Code is named as "module:attribute", within the folder."""

    commands: tuple[Command, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)  # A Section, by the name of its table.
    setup_commands: Mapping[str, str] = field(default_factory=dict)  # A function, by NAME in `setup NAME`.
    checks: str | None = None  # For `doctor`. Takes the settings, and gives a list of setup.check.Check.
    tasks: str | None = None  # Starts tasks in the daemon's worker. Takes a schedulers.tasks.TaskContext.
    # A store.upkeep.Upkeep, so that `store prune` and `store erase` reach its tables.
    upkeep: str | None = None
    processes: tuple[Process, ...] = ()
    formats: tuple[HistoryFormat, ...] = ()
    log_importer: str | None = None  # For files that hold no jobs. A history.files.LogImporter.
    # Methods of user.proto, for a feature whose port users.listen shares. Takes a ProcessContext and a Store.
    user_methods: str | None = None
    # More methods for users, by name. Each takes a history.viewer.Viewer and a request's bytes.
    user_calls: Mapping[str, str] = field(default_factory=dict)
    # Takes a store, clusters and a job's id. Gives its samples, or with no id each running job's latest.
    job_samples: str | None = None
    forecast_models: Mapping[str, str] = field(default_factory=dict)  # A learner, by NAME in `--model NAME`.
    job_modules: str | None = None  # Takes a store and a cluster. Gives a frame of job_id, user and module.
    # Its table of settings, if it samples running jobs. `doctor` looks at `enabled` there.
    sampling_table: str | None = None
    scheduler: str | None = None  # A schedulers.interface.Scheduler. daemon.scheduler names its folder.
    import_needs_start: bool = False  # The scheduler keeps years of history, so `import` asks for -S.


def capabilities() -> Iterator[tuple[str, Capability]]:
    for folder in FOLDERS:
        yield folder, importlib.import_module(f"jobfit.{folder}").CAPABILITY


def load(folder: str, name: str) -> Any:
    """What a capability names as "module:attribute"."""
    return pkgutil.resolve_name(f"jobfit.{folder}.{name}")


def hooks(pick: Callable[[Capability], str | None]) -> list[Any]:
    """One field of every capability that has it, loaded: `hooks(lambda each: each.checks)`."""
    return [load(folder, name) for folder, capability in capabilities() if (name := pick(capability))]


def sampling_tables() -> list[str]:
    return [capability.sampling_table for _, capability in capabilities() if capability.sampling_table]


def scheduler_names() -> list[str]:
    """The first is the default."""
    return [folder.rpartition(".")[2] for folder, capability in capabilities() if capability.scheduler]
