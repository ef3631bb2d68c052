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
from jobfit.features.forecast.outlook import Outlook
from jobfit.formats.local_time import local_moment
from jobfit.render.figures import COLOURS, new_figure
from jobfit.render.table import aligned
from jobfit.render.wording import amount, counted, percent
from jobfit.units import HOUR, printable

_TITLES = {Measure.SUBMISSIONS: "Submissions", Measure.CORE_HOURS: "Core-hours"}
_SUFFIXES = ("", "_low", "_high", "_mean")
_MOST_DRAWN = 8
_HOUR_FORM = "%a %Y-%m-%d %H:%M"


@dataclass(frozen=True, slots=True)
class Shown:
    outlooks: Mapping[str | None, Outlook]
    is_by_partition: bool
    window_hours: int
    timeline: Timeline

    def moment(self, time: SupportsInt) -> datetime:
        return local_moment(int(time), self.timeline.zone)

    def title(self, partition: str | None) -> str:
        if not self.is_by_partition:
            return "All jobs"
        return "No partition" if partition is None else f"Partition {printable(partition)}"


def hour_frames(shown: Shown) -> Iterator[pl.DataFrame]:
    for partition, outlook in shown.outlooks.items():
        is_quietest = np.zeros(len(outlook.times), bool)
        is_quietest[outlook.quietest(shown.window_hours)] = True
        frame = pl.DataFrame(
            {
                "start_time": outlook.times,
                "local_time": [shown.moment(time).isoformat() for time in outlook.times],
            }
        ).with_columns(partition=pl.lit(partition, pl.String))
        for measure in Measure:
            band = outlook.bands.get(measure)
            frame = frame.with_columns(
                (pl.lit(None) if band is None else pl.Series(band[at].round(2))).alias(measure + suffix)
                for at, suffix in enumerate(_SUFFIXES)
            )
        yield frame.with_columns(is_quietest_window=is_quietest)


def forecast_text(shown: Shown) -> str:
    timeline = shown.timeline
    learned = f"Learned from {counted(timeline.observed_hours // 24, 'day')}"
    if outage_hours := int(timeline.is_outage.sum()):
        learned += f", leaving out {counted(outage_hours, 'hour')} of outages"
    lines = [f"Forecast from {shown.moment(timeline.end_time):{_HOUR_FORM} %Z}. {learned}."]
    for partition, outlook in shown.outlooks.items():
        if not shown.is_by_partition:
            lines += ["", "The first hours: the median, and the range of 80% of such hours"]
            lines += _hour_table(shown, outlook)
        lines += ["", f"{shown.title(partition)}: expected by day, floods of jobs included"]
        lines += [*_day_table(shown, outlook), _window_text(shown, outlook)]
    return "\n".join(lines)


def _hour_table(shown: Shown, outlook: Outlook) -> list[str]:
    rows = [[f"{shown.moment(time):%a %H:%M}"] for time in outlook.times[:24]]
    for band in outlook.bands.values():
        for row, value, low, high in zip(rows, band.value, band.low, band.high, strict=False):
            row += [f"{value:,.0f}", f"{low:,.0f} to {high:,.0f}"]
    return aligned(
        [["Hour", *(text for measure in outlook.bands for text in (_TITLES[measure], "Range"))], *rows],
        left=[0],
    )


def _day_table(shown: Shown, outlook: Outlook) -> list[str]:
    rows = []
    for day, group in groupby(range(len(outlook.times)), lambda at: shown.moment(outlook.times[at]).date()):
        hours = list(group)
        totals = (amount(band.mean[hours].sum()) for band in outlook.bands.values())
        rows.append([f"{day:%a %Y-%m-%d}", str(len(hours)), *totals])
    return aligned([["Day", "Hours", *map(_TITLES.__getitem__, outlook.bands)], *rows], left=[0])


def _window_text(shown: Shown, outlook: Outlook) -> str:
    window = outlook.quietest(shown.window_hours)
    times, means = outlook.times[window], outlook.bands[Measure.SUBMISSIONS].mean
    return (
        f"Quietest {counted(shown.window_hours, 'hour')} for maintenance: "
        f"{shown.moment(times[0]):{_HOUR_FORM}} "
        f"to {shown.moment(times[-1] + HOUR):%a %H:%M %Z}, with {amount(means[window].sum())} submissions "
        f"expected against {amount(means.mean() * shown.window_hours)} on average."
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


def forecast_figure(shown: Shown) -> Any:
    panels = [
        (partition, outlook, measure)
        for partition, outlook in list(shown.outlooks.items())[:_MOST_DRAWN]
        for measure in outlook.bands
    ]
    figure = new_figure(11, 0.6 + 2.4 * len(panels))
    column = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, (partition, outlook, measure) in zip(column, panels, strict=True):
        _draw(axes, shown, outlook, measure)
        axes.set_title(f"{shown.title(partition)[:60]}: {_TITLES[measure].lower()} an hour", loc="left")
    left_out = len(shown.outlooks) - _MOST_DRAWN
    note = f"{counted(left_out, 'smaller partition')} not drawn" if left_out > 0 else None
    figure.legend(*column[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, title=note)
    return figure


def _draw(axes: Any, shown: Shown, outlook: Outlook, measure: Measure) -> None:
    band, past = outlook.bands[measure], outlook.past[measure][-max(48, len(outlook.times)) :]
    ahead, window = np.arange(len(outlook.times) + 1), outlook.quietest(shown.window_hours)
    axes.stairs(past, np.arange(-len(past), 1), baseline=None, color="#666666", label="What came")
    axes.stairs(
        band.high, ahead, baseline=band.low, fill=True, alpha=0.25, color=COLOURS[0], label="80% range"
    )
    axes.stairs(band.value, ahead, baseline=None, color=COLOURS[0], linewidth=1.6, label="Forecast")
    axes.stairs(band.mean, ahead, baseline=None, color=COLOURS[1], label="Mean")
    axes.axvspan(window.start, window.stop, color=COLOURS[2], alpha=0.3, label="Quietest window")
    # One flood in the past would flatten the forecast.
    axes.set_ylim(0, 1.5 * max(band.high.max(), band.mean.max(), 1))
    moments = {at: shown.moment(outlook.times[0] + at * HOUR) for at in range(-len(past), len(ahead))}
    ticks = [at for at, moment in moments.items() if moment.hour % (24 if len(moments) > 100 else 12) == 0]
    axes.set_xticks(ticks, [moments[at].strftime("%a %H:%M\n%b %d") for at in ticks], fontsize=8)
    axes.set_xlim(-len(past), ahead[-1])
