"""Goal: a day ahead, an error 30% under last week's and no worse than the LSTM's, covering 75 to 85%.

    python -m benchmarks.forecast_quality [models] [window] [deep]

`deep` needs the extra of that name, and takes about four minutes.
"""

import sys
from functools import partial

import numpy as np
import polars as pl

from benchmarks.support.workloads import GOAL_TRACES, Imitator, arrivals, known_at, read_frame
from jobfit.features.forecast.backtest import backtest, rolling_origins
from jobfit.features.forecast.demand import HISTORY_SECONDS, Measure, Timeline, hour_start
from jobfit.features.forecast.forecast import make_forecast
from jobfit.features.forecast.models import DEFAULT_MODEL, MODELS, Model
from jobfit.formats.local_time import WEEK
from jobfit.lab.lstm.model import learn_lstm
from jobfit.units import HOUR

SYNTHETIC_SETS = 5


def show(name, scores):
    for score in scores:
        line = (
            f"{name} {score.measure} {score.hours_ahead} h {score.model}: "
            f"error {score.mean_absolute_error:.2f}, "
            f"{score.gain_over_last_week:.1%} under last week's, covers {score.coverage:.1%}, "
            f"mean over actual {score.mean_over_actual:.2f}"
        )
        if score.model == DEFAULT_MODEL and score.hours_ahead == 24:
            is_met = score.gain_over_last_week >= 0.3 and 0.75 <= score.coverage <= 0.85
            line += " (met)" if is_met else " (MISSED)"
        print(line)


def all_origins(jobs, zone):
    return rolling_origins(jobs, hour_start(int(jobs.submit_time[-1]), zone))


def models(name, runs, zone):
    jobs = arrivals(runs)
    show(name, backtest(jobs, zone, all_origins(jobs, zone), MODELS, list(Measure)))


def window(name, runs, zone):
    """What came in the four hours that were named, as a share of the week's average."""
    jobs = arrivals(runs)
    origins = all_origins(jobs, zone)
    inside = average = 0
    for origin in range(origins[0], origins[-1] - WEEK, WEEK):
        found = make_forecast(Timeline(jobs, origin, zone), jobs, 168, MODELS[DEFAULT_MODEL])
        start = int(found.times[found.quietest(4)][0])
        inside += len(jobs.between(start, start + 4 * HOUR).submit_time)
        average += len(jobs.between(origin, origin + WEEK).submit_time) * 4 / 168
    print(f"{name}: the quietest window had {inside / average:.0%} of the average submissions")


def gan_at(runs, zone, time):
    return Imitator("gan", known_at(runs.filter(pl.col("submit_time") >= time - HISTORY_SECONDS), time), zone)


def learn_with_synthetic(imitator_at, zone, series):
    imitator = imitator_at(series.end_time)
    sets = []
    for seed in range(SYNTHETIC_SETS):
        jobs = arrivals(imitator.runs(seed=seed))
        timeline = Timeline(jobs, hour_start(int(np.max(jobs.submit_time)), zone), zone)
        sets.append(timeline.series(jobs, Measure.SUBMISSIONS))
    return learn_lstm(series, sets)


def deep(name, runs, zone):
    """The last 16 weeks, with every model trained once, before them."""
    jobs = arrivals(runs)
    origins = all_origins(jobs, zone)[-16 * 168 // 23 :]
    compared = MODELS | {
        "lstm": Model(learn_lstm),
        "lstm with the GAN's jobs": Model(partial(learn_with_synthetic, partial(gan_at, runs, zone), zone)),
        "lstm on absolute error": Model(partial(learn_lstm, absolute_loss=True)),
    }
    scores = backtest(jobs, zone, origins, compared, [Measure.SUBMISSIONS], retrain_seconds=17 * WEEK)
    show(name, [score for score in scores if score.hours_ahead == 24])


def main():
    sys.stdout.reconfigure(line_buffering=True)
    parts = {part.__name__: part for part in (models, window, deep)}
    for name in GOAL_TRACES:
        runs, zone = read_frame(name)
        for wanted in sys.argv[1:] or ["models", "window"]:
            parts[wanted](name, runs, zone)


if __name__ == "__main__":
    main()
