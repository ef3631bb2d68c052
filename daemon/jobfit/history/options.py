"""The flags of a command that reads a history: which files or store, and which jobs of it."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated

import typer

from jobfit.errors import JobfitError
from jobfit.history.filters import Filters, start_flag
from jobfit.options.groups import OptionGroup
from jobfit.options.store import StoreOptions
from jobfit.store.runs import RunFilter
from jobfit.units import listed

FilesArgument = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="FILE", help="History files or folders, or - for standard input.", show_default=False
    ),
]
ColumnsOption = Annotated[
    str | None,
    typer.Option("--columns", metavar="LIST", help="The columns of a file with no header (sacct -n)."),
]
DelimiterOption = Annotated[
    str | None,
    typer.Option("--delimiter", metavar="TEXT", help="The file's delimiter, if it is not found unaided."),
]
TimeZoneOption = Annotated[
    str | None,
    typer.Option(
        "--time-zone", metavar="ZONE", help="Of times that state none. Overrides history.time_zone."
    ),
]
RiskBudgetOption = Annotated[
    str | None,
    typer.Option(
        "--risk-budget",
        metavar="SHARE",
        help="The share of jobs that may outgrow their booking: 0.5% or 0.005. Overrides sizing.risk_budget.",
    ),
]

_MAX_FILES_NAMED = 3


# A group's flags are listed from its last base to its first, so what comes first in --help is a base.
@dataclass(frozen=True, kw_only=True)
class _Files(OptionGroup):
    files: FilesArgument = None
    columns: ColumnsOption = None
    delimiter: DelimiterOption = None
    time_zone: TimeZoneOption = None


@dataclass(frozen=True, kw_only=True)
class _RiskBudget(OptionGroup):
    risk_budget: RiskBudgetOption = None


@dataclass(frozen=True, kw_only=True)
class Sources(StoreOptions, _Files):
    def overrides(self) -> dict[str, object]:
        return super().overrides() | {"history.time_zone": self.time_zone}

    def inputs(self) -> list[Path | None]:
        return [*super().inputs(), *(self.files or ())]

    def title(self) -> str:
        names = [path.name or str(path) for path in self.files or ()]
        return listed(names, _MAX_FILES_NAMED) or "the store"


@dataclass(frozen=True, kw_only=True)
class History(Sources, Filters):
    @cached_property
    def wanted(self) -> RunFilter:
        return self.run_filter(self.settings)


@dataclass(frozen=True, kw_only=True)
class SizingHistory(History, _RiskBudget):
    """For a command that runs the engine over it."""

    def overrides(self) -> dict[str, object]:
        share = None if self.risk_budget is None else _parse_risk_budget(self.risk_budget)
        return super().overrides() | {"sizing.risk_budget": share}


@dataclass(frozen=True, kw_only=True)
class Workload(History):
    """For a command that learns when work arrives, which single jobs cannot show."""

    start: Annotated[str | None, start_flag("Learn from jobs submitted since.")] = None
    job_ids: None = field(default=None, init=False)


def _parse_risk_budget(text: str) -> float:
    with suppress(ValueError):
        share = round(float(text.removesuffix("%")) / (100 if text.endswith("%") else 1), 12)
        if 0 < share < 1:
            return share
    raise JobfitError(f"--risk-budget {text!r} is not a share such as 0.5% or 0.005")
