"""jobfit forecast"""

import sys
import time
from dataclasses import asdict, dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Literal

import polars as pl
import typer

from jobfit.errors import JobfitError
from jobfit.features.forecast.backtest import backtest, rolling_origins
from jobfit.features.forecast.demand import WEEK_HOURS, Arrivals, arrival_columns, hour_start
from jobfit.features.forecast.forecast import (
    by_partition,
    forecast_start,
    make_forecast,
    measures_of,
    timeline_of,
)
from jobfit.features.forecast.models import MODELS, Model
from jobfit.features.forecast.report import Report, backtest_text, forecast_figure, forecast_text, hour_frames
from jobfit.features.forecast.settings import ForecastSettings
from jobfit.history.filters import end_flag
from jobfit.history.options import Workload
from jobfit.history.selection import site_zone, submitted_frames, swf_header
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.terminal import print_json, progress_bar
from jobfit.registry import hooks
from jobfit.render.export import write_json
from jobfit.render.figures import check_figure_path, save_figure
from jobfit.units import DAY

app = CommandApp()

_MAX_YEARS_AFTER = 100  # Each hour up to -E is held in memory.


@dataclass(frozen=True, kw_only=True)
class _History(Workload):
    end: Annotated[str | None, end_flag("Forecast from then, with what was known by then.")] = None


@app.command("forecast")
def forecast_command(
    *,
    hours: Annotated[int, typer.Option(min=1, max=WEEK_HOURS, help="How far ahead.")] = WEEK_HOURS,
    per_partition: Annotated[bool, typer.Option("--by-partition", help="Forecast each partition.")] = False,
    window_hours: Annotated[
        int | None,
        typer.Option(min=1, max=WEEK_HOURS, help="Of the quietest window. Overrides forecast.window_hours."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Also draw it: .png, .svg or .html.")
    ] = None,
    as_json: JsonOption = False,
    model_name: Annotated[
        Literal["habits", "last-week", "week-mean", "lightgbm", "lstm"],
        typer.Option("--model", help="lstm needs the extra `deep`."),
    ] = "habits",
    is_backtest: Annotated[
        bool, typer.Option("--backtest", help="Instead, score the models on this history's last weeks.")
    ] = False,
    history: _History,
) -> None:
    """Forecast submissions and core-hours by the hour, and name the quietest window for maintenance.

    A file is forecast from its end, and the store from now.
    """
    if is_backtest and (plot or per_partition):
        raise JobfitError("--backtest takes neither --plot nor --by-partition; -r picks a partition")
    if window_hours and window_hours > hours:
        raise JobfitError(f"a window of {window_hours} hours does not fit in a forecast of {hours}")
    window_hours = window_hours or min(hours, history.settings.of(ForecastSettings).window_hours)
    check_figure_path(plot)
    check_outputs([plot], history.inputs())
    models = dict(MODELS)
    if model_name not in models:
        models[model_name] = _registered_model(model_name)

    table = pl.concat(map(arrival_columns, submitted_frames(history)))
    zone = site_zone(history, swf_header(history.files))
    end_time = forecast_start(table, zone, None if history.files else int(time.time()))
    if history.wanted.end_time is not None:
        if history.wanted.end_time > end_time + _MAX_YEARS_AFTER * 365 * DAY:
            raise JobfitError(f"-E {history.end} is over {_MAX_YEARS_AFTER} years after the history's end")
        end_time = hour_start(history.wanted.end_time + 1, zone)  # sacct's users end a day at 23:59:59.
    jobs = Arrivals.of(table)
    if is_backtest:
        _backtest(jobs, zone, min(end_time, forecast_start(table, zone)), models, as_json)
        return

    timeline = timeline_of(jobs, end_time, zone)
    parts = by_partition(table, timeline) if per_partition else {None: jobs}
    with progress_bar("Forecasting", None):
        forecasts = {
            name: make_forecast(timeline, part, hours, models[model_name]) for name, part in parts.items()
        }
    report = Report(forecasts, per_partition, window_hours, timeline)
    if plot:
        save_figure(forecast_figure(report), plot, "Forecast of demand")
    if as_json:
        write_json(hour_frames(report), sys.stdout.buffer)
    else:
        print(forecast_text(report))


def _registered_model(name: str) -> Model:
    for learn in hooks(lambda each: each.forecast_models.get(name)):
        return Model(learn)
    raise JobfitError(f"this build of jobfit has no model {name}")


def _backtest(
    jobs: Arrivals, zone: tzinfo | None, end_time: int, models: dict[str, Model], as_json: bool
) -> None:
    origins = rolling_origins(jobs, end_time)
    with progress_bar("Backtesting", len(origins)) as advance:
        scores = backtest(jobs, zone, origins, models, measures_of(jobs), advance=advance)
    if as_json:
        print_json([asdict(score) for score in scores])
    else:
        print(backtest_text(scores))
