"""A made-up past, so that the daemon has something to book by."""

import time
from dataclasses import replace

from jobfit.core.records.run import PeakKind, Run, State
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import MIB

ASKED_MIB = 4000
OPTIONS = (f"--mem={ASKED_MIB}", "--time=60")


def past_runs(user, name, count=60, peak_mib=100, first_id=1_000_000, asked_mib=ASKED_MIB):
    """Runs of one family, an hour apart, that asked for OPTIONS and used far less."""
    now = int(time.time())
    for number in range(count):
        submit, peak = now - 3600 * (count - number), (peak_mib + number % 5) * MIB
        run = Run(raw_job_id=str(first_id + number), job_id=str(first_id + number), user=user, name=name)
        yield replace(
            run,
            account="science",
            partition="main",
            state=State.COMPLETED,
            submit_time=submit,
            start_time=submit,
            end_time=submit + 600,
            elapsed_seconds=600,
            time_limit_seconds=3600,
            nodes=1,
            cpus=1,
            cpu_seconds=590,
            requested_memory_bytes=asked_mib * MIB,
            peak_memory_bytes=peak,
            peak_node_memory_bytes=peak,
            peak_kind=PeakKind.MEASURED,
            peak_node_kind=PeakKind.MEASURED,
        )


def teach(daemon, families, count=60, first_id=1_000_000, **sizes):
    """`families` are pairs of user and job name."""
    with Store.open(daemon.store, create=True) as store:
        for index, (user, name) in enumerate(families, start=1):
            add_runs(store, past_runs(user, name, count, first_id=first_id + index * count, **sizes))
