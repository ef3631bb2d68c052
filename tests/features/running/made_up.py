"""Made-up jobs, as rows of a samples file."""

import numpy as np
import polars as pl

from jobfit.features.running.rule import assess
from jobfit.features.running.sample_files import JOB_NUMBERS, JOB_TEXTS, READINGS
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.usage import usage_of_rows

SCHEMA = dict.fromkeys(JOB_TEXTS, pl.String) | dict.fromkeys((*JOB_NUMBERS, *READINGS), pl.Float64)


def job(name, *stages, every=180, updates=1, **columns):
    """Stages are (minutes, cores). CPU time moves at one sample in `updates`. A column may be f(elapsed)."""
    cores = np.concatenate([np.full(round(minutes * 60 / every), rate, float) for minutes, rate in stages])
    places = np.arange(len(cores) + 1)
    elapsed, cpu = places * every, np.append(0, np.cumsum(cores * every))
    given = {"job": name, "group": "g", "cpus": 1, "elapsed_seconds": elapsed}
    given |= {"cpu_seconds": np.floor(cpu[places // updates * updates])}
    given |= {key: list(map(value, elapsed)) if callable(value) else value for key, value in columns.items()}
    lengthened = {
        key: list(value) if isinstance(value, list | np.ndarray) else [value] * len(elapsed)
        for key, value in (dict.fromkeys(SCHEMA) | given).items()
    }
    return pl.DataFrame(lengthened, SCHEMA, strict=False)


def busy(count, minutes=240, **options):
    return pl.concat(job(f"busy{number}", (minutes, 1), **options) for number in range(count))


def findings(*rows, **settings):
    """Each quiet job's excuse, or "zombie"."""
    quiet = assess(usage_of_rows(pl.concat(rows)), RunningSettings(**settings)).filter("is_quiet")
    return dict(quiet.select("job", pl.col("excuse").fill_null("zombie")).iter_rows())
