"""A forecast as text, as rows for JSON and as a picture."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any, SupportsInt

import numpy as np
import polars as pl

from jobfit.features.forecast.backtest import Score
from jobfit.features.forecast.demand import Measure, Timeline
from jobfit.features.forecast.forecast import Forecast
from jobfit.formats.local_time import local_datetime
from jobfit.render.figures import COLOURS, new_figure
from jobfit.render.table import aligned
from jobfit.render.wording import amount, counted, percent
from jobfit.units import HOUR, printable

_TITLES = {Measure.SUBMISSIONS: "Submissions", Measure.CORE_HOURS: "Core-hours"}
_SUFFIXES = ("", "_low", "_high", "_mean")
_MAX_DRAWN = 8
_HOUR_FORM = "%a %Y-%m-%d %H:%M"


@dataclass(frozen=True, slots=True)
class Report:
    forecasts: Mapping[str | None, Forecast]
    is_by_partition: bool
    window_hours: int
    timeline: Timeline

    def local_time(self, time: SupportsInt) -> datetime:
        return local_datetime(int(time), self.timeline.zone)

    def title(self, partition: str | None) -> str:
        if not self.is_by_partition:
            return "All jobs"
        return "No partition" if partition is None else f"Partition {printable(partition)}"


def hour_frames(report: Report) -> Iterator[pl.DataFrame]:
    for partition, forecast in report.forecasts.items():
        is_quietest = np.zeros(len(forecast.times), bool)
        is_quietest[forecast.quietest(report.window_hours)] = True
        frame = pl.DataFrame(
            {
                "start_time": forecast.times,
                "local_time": [report.local_time(time).isoformat() for time in forecast.times],
            }
        ).with_columns(partition=pl.lit(partition, pl.String))
        for measure in Measure:
            band = forecast.bands.get(measure)
            frame = frame.with_columns(
                (pl.lit(None) if band is None else pl.Series(band[at].round(2))).alias(measure + suffix)
                for at, suffix in enumerate(_SUFFIXES)
            )
        yield frame.with_columns(is_quietest_window=is_quietest)


def forecast_text(report: Report) -> str:
    timeline = report.timeline
    learned = f"Learned from {counted(timeline.observed_hours // 24, 'day')}"
    if outage_hours := int(timeline.is_outage.sum()):
        learned += f", leaving out {counted(outage_hours, 'hour')} of outages"
    lines = [f"Forecast from {report.local_time(timeline.end_time):{_HOUR_FORM} %Z}. {learned}."]
    for partition, forecast in report.forecasts.items():
        if not report.is_by_partition:
            lines += ["", "The first hours: the median, and the range of 80% of such hours"]
            lines += _hour_table(report, forecast)
        lines += ["", f"{report.title(partition)}: expected by day, floods of jobs included"]
        lines += [*_day_table(report, forecast), _window_text(report, forecast)]
    return "\n".join(lines)


def _hour_table(report: Report, forecast: Forecast) -> list[str]:
    rows = [[f"{report.local_time(time):%a %H:%M}"] for time in forecast.times[:24]]
    for band in forecast.bands.values():
        for row, value, low, high in zip(rows, band.value, band.low, band.high, strict=False):
            row += [f"{value:,.0f}", f"{low:,.0f} to {high:,.0f}"]
    return aligned(
        [["Hour", *(text for measure in forecast.bands for text in (_TITLES[measure], "Range"))], *rows],
        left=[0],
    )


def _day_table(report: Report, forecast: Forecast) -> list[str]:
    rows = []
    for day, group in groupby(
        range(len(forecast.times)), lambda at: report.local_time(forecast.times[at]).date()
    ):
        hours = list(group)
        totals = (amount(band.mean[hours].sum()) for band in forecast.bands.values())
        rows.append([f"{day:%a %Y-%m-%d}", str(len(hours)), *totals])
    return aligned([["Day", "Hours", *map(_TITLES.__getitem__, forecast.bands)], *rows], left=[0])


def _window_text(report: Report, forecast: Forecast) -> str:
    window = forecast.quietest(report.window_hours)
    times, means = forecast.times[window], forecast.bands[Measure.SUBMISSIONS].mean
    return (
        f"Quietest {counted(report.window_hours, 'hour')} for maintenance: "
        f"{report.local_time(times[0]):{_HOUR_FORM}} "
        f"to {report.local_time(times[-1] + HOUR):%a %H:%M %Z}, "
        f"with {amount(means[window].sum())} submissions "
        f"expected against {amount(means.mean() * report.window_hours)} on average."
    )


def backtest_text(scores: Sequence[Score]) -> str:
    lines = [f"{counted(scores[0].forecasts, 'forecast')}, each from what was known by then."]
    headings = ["Model", "Mean absolute error", "Under last week's", "In the 80% range"]
    for (measure, hours), group in groupby(scores, lambda score: (score.measure, score.hours_ahead)):
        rows = [
            [
                score.model,
                f"{score.mean_absolute_error:,.2f}",
                percent(score.gain_over_last_week, 1),
                percent(score.coverage, 1),
            ]
            for score in group
        ]
        lines += [
            "",
            f"{_TITLES[measure]} an hour, up to {hours} hours ahead",
            *aligned([headings, *rows], left=[0]),
        ]
    return "\n".join(lines)


def forecast_figure(report: Report) -> Any:
    panels = [
        (partition, forecast, measure)
        for partition, forecast in list(report.forecasts.items())[:_MAX_DRAWN]
        for measure in forecast.bands
    ]
    figure = new_figure(11, 0.6 + 2.4 * len(panels))
    column = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, (partition, forecast, measure) in zip(column, panels, strict=True):
        _draw(axes, report, forecast, measure)
        axes.set_title(f"{report.title(partition)[:60]}: {_TITLES[measure].lower()} an hour", loc="left")
    left_out = len(report.forecasts) - _MAX_DRAWN
    note = f"{counted(left_out, 'smaller partition')} not drawn" if left_out > 0 else None
    figure.legend(*column[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, title=note)
    return figure


def _draw(axes: Any, report: Report, forecast: Forecast, measure: Measure) -> None:
    band, past = forecast.bands[measure], forecast.past[measure][-max(48, len(forecast.times)) :]
    ahead, window = np.arange(len(forecast.times) + 1), forecast.quietest(report.window_hours)
    axes.stairs(past, np.arange(-len(past), 1), baseline=None, color="#666666", label="What came")
    axes.stairs(
        band.high, ahead, baseline=band.low, fill=True, alpha=0.25, color=COLOURS[0], label="80% range"
    )
    axes.stairs(band.value, ahead, baseline=None, color=COLOURS[0], linewidth=1.6, label="Forecast")
    axes.stairs(band.mean, ahead, baseline=None, color=COLOURS[1], label="Mean")
    axes.axvspan(window.start, window.stop, color=COLOURS[2], alpha=0.3, label="Quietest window")
    # One flood in the past would flatten the forecast.
    axes.set_ylim(0, 1.5 * max(band.high.max(), band.mean.max(), 1))
    local_times = {
        at: report.local_time(forecast.times[0] + at * HOUR) for at in range(-len(past), len(ahead))
    }
    ticks = [
        at
        for at, local_time in local_times.items()
        if local_time.hour % (24 if len(local_times) > 100 else 12) == 0
    ]
    axes.set_xticks(ticks, [local_times[at].strftime("%a %H:%M\n%b %d") for at in ticks], fontsize=8)
    axes.set_xlim(-len(past), ahead[-1])
