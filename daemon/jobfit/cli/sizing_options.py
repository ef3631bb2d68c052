"""What `replay` and `advise` share: both run the engine over a history."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from jobfit.cli.history_options import load_runs, progress_bar
from jobfit.errors import JobfitError
from jobfit.records.run import Run
from jobfit.settings import Settings, load_settings
from jobfit.store.runs import RunFilter

RiskBudgetOption = Annotated[
    str | None,
    typer.Option(
        "--risk-budget",
        metavar="SHARE",
        help="The share of jobs that may be cut too far: 0.5% or 0.005. Overrides sizing.risk_budget.",
    ),
]


def sizing_settings(
    config: Path | None, store: str | None, time_zone: str | None, risk_budget: str | None
) -> Settings:
    share = None if risk_budget is None else _share(risk_budget)
    overrides = {"daemon.store": store, "history.time_zone": time_zone, "sizing.risk_budget": share}
    return load_settings(config, overrides)


def _share(text: str) -> float:
    with suppress(ValueError):
        share = round(float(text.removesuffix("%")) / (100 if text.endswith("%") else 1), 12)
        if 0 < share < 1:
            return share
    raise JobfitError(f"--risk-budget {text!r} is not a share such as 0.5% or 0.005")


def load_some_runs(
    files: Sequence[Path] | None,
    settings: Settings,
    wanted: RunFilter,
    columns: str | None,
    delimiter: str | None,
) -> list[Run]:
    runs = load_runs(files, settings, wanted, columns=columns, delimiter=delimiter)
    if not runs:
        raise JobfitError(
            "the history holds no jobs" if wanted == RunFilter() else "no job passes the filters"
        )
    return runs


@contextmanager
def done_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """A progress bar that is told how much is done in all."""
    shown = 0
    with progress_bar(description, total) as advance:

        def show(done: int) -> None:
            nonlocal shown
            advance(done - shown)
            shown = done

        yield show
