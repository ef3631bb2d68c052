"""Histories with known kinds of job, and commands run in this process."""

import json
import random
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from jobfit.core.records.run import Run, State
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import GIB, HOUR, MIB

# Elapsed seconds, CPUs, CPU efficiency and peak memory.
KINDS = {
    "test": (20, 1, 0.9, 20 * MIB),
    "mpi": (10 * HOUR, 128, 0.95, 60 * GIB),
    "blast": (HOUR / 2, 8, 0.03, 2 * GIB),
    "assembly": (60 * HOUR, 1, 0.95, 300 * GIB),
}


def made_up_runs(count=400, kinds=KINDS, seed=0, **fields):
    """Each job is named for its kind."""
    chance = random.Random(seed)
    runs = []
    for number in range(count):
        name = chance.choice(list(kinds))
        seconds, cpus, efficiency, peak_bytes = kinds[name]
        elapsed, submitted = round(seconds * chance.lognormvariate(0, 0.3)), 1_700_000_000 + number * 600
        run = Run(
            raw_job_id=str(number + 1),
            job_id=str(number + 1),
            user=f"{name}-user{number % 3}",
            name=name,
            partition="main",
            state=State.COMPLETED,
            submit_time=submitted,
            start_time=submitted,
            end_time=submitted + elapsed,
            elapsed_seconds=elapsed,
            nodes=1,
            cpus=cpus,
            cpu_seconds=elapsed * cpus * efficiency * chance.uniform(0.95, 1.05),
            peak_memory_bytes=round(peak_bytes * chance.lognormvariate(0, 0.3)),
        )
        runs.append(replace(run, **fields))
    return runs


def store_of(path, runs):
    with Store.open(str(path), create=True) as store:
        add_runs(store, runs)
    return path


def printed(app, *arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def printed_json(app, *arguments):
    return json.loads(printed(app, *arguments, "--json"), parse_constant=pytest.fail)
