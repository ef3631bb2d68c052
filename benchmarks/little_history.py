"""Does synthetic data help a site with little history? It needs the extra `deep`, and about four minutes.

python -m benchmarks.little_history [forecast] [sizing]
"""

import sys
from collections import Counter
from functools import partial

import polars as pl

from benchmarks.forecast_quality import learn_with_synthetic
from benchmarks.memory_fit import cell, play
from benchmarks.support.traces import WITH_MEMORY
from benchmarks.support.workloads import GOAL_TRACES, Imitator, arrivals, known_at, read_frame
from jobfit.features.forecast.backtest import BASELINE, backtest
from jobfit.features.forecast.demand import Measure, hour_start
from jobfit.features.forecast.models import DEFAULT_MODEL, MODELS, Model
from jobfit.formats.local_time import WEEK
from jobfit.formats.run_frame import runs_in
from jobfit.lab.lstm.model import learn_lstm
from jobfit.replay.score import score_memory
from jobfit.units import HOUR

KINDS = ("bursts", "gan")
GAN_STEPS = 600  # Dozens of passes, through so few jobs.
SUBMITTED = pl.col("submit_time")


def forecast():
    """Three weeks to learn from and four to forecast, at two places in each trace."""
    for name in GOAL_TRACES:
        all_runs, zone = read_frame(name)
        errors = Counter()
        for weeks_before_end in (32, 16):
            cut = hour_start(all_runs["submit_time"].max() - weeks_before_end * WEEK, zone)
            runs = all_runs.filter(SUBMITTED.is_between(cut - 3 * WEEK, cut + 5 * WEEK))
            origins = range(cut, cut + 4 * WEEK, 23 * HOUR)
            imitators = {kind: Imitator(kind, known_at(runs, cut), zone, GAN_STEPS) for kind in KINDS}
            default = MODELS[DEFAULT_MODEL]
            models = {DEFAULT_MODEL: default, "lstm": Model(learn_lstm)} | {
                f"lstm + {kind}": Model(partial(learn_with_synthetic, lambda _, each=each: each, zone))
                for kind, each in imitators.items()
            }
            trials = [(runs, models)] + [
                (pl.concat([each.runs_before(4), runs]), {f"{DEFAULT_MODEL} + {kind}": default})
                for kind, each in imitators.items()
            ]
            found = {
                score.model: score.mean_absolute_error
                for history, compared in trials
                for score in backtest(arrivals(history), zone, origins, compared, [Measure.SUBMISSIONS])
                if score.hours_ahead == 24
            }
            errors.update(found)
        yardstick = errors.pop(BASELINE)
        print(
            f"{name}, under last week's:",
            "; ".join(f"{key} {1 - error / yardstick:.1%}" for key, error in errors.items()),
        )


def sizing():
    """300 finished jobs and ten times as many synthetic ones, scored on the next 1,000 real ones to start."""
    for name in WITH_MEMORY:
        runs, zone = read_frame(name)
        cut = runs["end_time"].sort()[299]
        last = runs["start_time"].filter(runs["start_time"] > cut).sort().head(1000)[-1]
        runs = runs.filter(pl.col("start_time") <= last)
        histories = {"real alone": runs} | {
            kind: pl.concat(
                [Imitator(kind, known_at(runs, cut), zone, GAN_STEPS).runs_before(10, "end_time"), runs]
            )
            for kind in KINDS
        }
        cells = []
        for label, history in histories.items():
            jobs = play(list(runs_in(history.sort("submit_time", maintain_order=True))))
            cells.append(f"{label} {cell(score_memory([job for job in jobs if job.run.start_time > cut]))}")
        print(f"{name}, waste won back at jobs over their booking:", "; ".join(cells))


def main():
    sys.stdout.reconfigure(line_buffering=True)
    for wanted in sys.argv[1:] or ["forecast", "sizing"]:
        {"forecast": forecast, "sizing": sizing}[wanted]()


if __name__ == "__main__":
    main()
