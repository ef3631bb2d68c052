"""Goals: a pass over 50,000 running jobs in under a tenth of the sampling interval, and Fit no slower for it.

A pass is all that follows the scheduler's answer: storing, thinning, judging and closing. The jobs are made
up. Each has a day of samples, 1 in 1,000 hangs, and 1 in 100 ends in each round. Reading the answer is timed
apart. Fit is measured before, and then while passes follow one another with no break.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl

from benchmarks.support import fit_calls
from benchmarks.synthetic_dump import END_TIME
from jobfit.features.running.tables import add_round, is_kept, pack
from jobfit.features.running.usage import SAMPLE_SCHEMA
from jobfit.features.running.watch import Watch
from jobfit.schedulers.htcondor import sampling as htcondor
from jobfit.schedulers.htcondor.formats.classad import Ad
from jobfit.schedulers.interface import RunningJob, Sweep
from jobfit.schedulers.slurm import sampling as slurm
from jobfit.schedulers.slurm.sampling import Totals, fill_sample, parse_steps
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.units import DAY, GIB, MIB
from testbed.daemon import PrivateDaemon

SETTINGS = Settings()
INTERVAL = SETTINGS.running.sample_seconds
ROUNDS = int(DAY / INTERVAL)
SAMPLER = SimpleNamespace(may_be_stale=False)


def readings(ids, number):
    elapsed = np.full(len(ids), number * INTERVAL)
    worked = np.where(ids % 1000 == 0, np.minimum(elapsed, DAY - 4000), elapsed)
    noise = np.random.default_rng(number).random(len(ids)) * (worked == elapsed)
    return {
        "elapsed_seconds": elapsed,
        "cpu_seconds": np.floor(3 * worked + 100 * noise),
        "memory_bytes": np.floor(GIB * (1 + noise)),
        "io_bytes": np.floor(1e4 * (worked + noise)),
    }


def sweep(ids, number):
    job = RunningJob(
        source="c", raw_job_id="", job="", start_time=0, user="", elapsed_seconds=0, cpus=4, steps=1
    )
    columns = readings(ids, number)
    return Sweep(
        [
            replace(
                job,
                raw_job_id=str(i),
                job=str(i),
                user=f"u{i % 499}",
                memory_limit_bytes=4 * GIB,
                **dict(zip(columns, values, strict=True)),
            )
            for i, *values in zip(
                ids.tolist(), *(column.tolist() for column in columns.values()), strict=True
            )
        ]
    )


def keep_passing(location, jobs, results):
    os.nice(10)  # As the companion is.
    ids = np.arange(1, jobs + 1)
    with Store.open(location, create=False) as store:
        Watch(store, "", SAMPLER).take(sweep(ids, 0), SETTINGS)
        for number in range(1, ROUNDS):
            if is_kept(number, ROUNDS):
                given = {"id": ids, "round": number, "steps": 1, "suspended": False, **readings(ids, number)}
                frame = pl.DataFrame(dict.fromkeys(SAMPLE_SCHEMA) | given)
                add_round(store, "", number, time.time(), pack(frame), [])
        watch = Watch(store, "", SAMPLER)
        for number in range(ROUNDS, 2 * ROUNDS):
            ids += jobs // 100
            answer = sweep(ids, number)
            wall, cpu = time.monotonic(), time.process_time()
            found = len(watch.take(answer, SETTINGS).suspects)
            peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            results.put((time.monotonic() - wall, time.process_time() - cpu, found, peak_mib))


def reading_seconds(jobs):
    """CPU time to read each scheduler's answer."""
    sampler = slurm.SlurmSampler(lambda: SETTINGS, lambda: SETTINGS.running)
    queued = "c|7|7|RUNNING|1700000000|1:00:00|1-00:00:00|cpu=4,mem=4G,node=1"
    queued += "|u|a|p|normal|1|n1|4G|N/A|N/A|name|(null)|(null)"
    step = "7.0|n1|cpu=01:00:02,energy=0,fs/disk=15055,mem=4657152,pages=1,vmem=8306688|energy=0,fs/disk=1"
    started = time.process_time()
    for _ in range(jobs):
        fill_sample(sampler._job(queued.split("|"), 1.8e9, set), parse_steps(step)["7"], Totals())
    middle = time.process_time()
    values = dict.fromkeys(set(htcondor._ATTRIBUTES[9:]) - set(htcondor.TRAIT_ATTRIBUTES), 2) | {
        "RemoteHost": "slot1_1@n1",
        "JobfitBooking": None,
        "ClusterId": 7,
        "ProcId": 0,
        "Owner": "u",
        "AcctGroup": "a",
    }
    for _ in range(jobs):
        ad = Ad.from_json(values)
        htcondor._fill(htcondor._job("c", ad), ad)
    return middle - started, time.process_time() - middle


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--without-fit", action="store_true")
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, PrivateDaemon(folder, {"policy.mode": "enforce"}) as daemon:
        fit_calls.import_dump(daemon, 10_000, END_TIME)
        requests = Path(folder, "requests")
        fit_calls.write_requests(daemon.store, requests)
        if not options.without_fit:
            daemon.start()
            print("with no passes:", end=" ")
            fit_calls.compare_with_empty_call(daemon, requests)
            Path(folder, "empty.sock").unlink()
        results = context.Queue()
        watcher = context.Process(
            target=keep_passing, args=(daemon.store, options.jobs, results), daemon=True
        )
        watcher.start()
        passes = [results.get(timeout=900) for _ in range(3)]
        if not options.without_fit:
            print("during passes:", end=" ")
            fit_calls.compare_with_empty_call(daemon, requests)
        watcher.kill()
        store_mib = Path(daemon.store).stat().st_size / MIB
    wall, cpu, found, _ = np.median(passes, axis=0)
    slurm_seconds, htcondor_seconds = reading_seconds(options.jobs)
    print(f"a pass over {options.jobs:,} jobs: {wall:.1f} s ({cpu:.1f} s of CPU), {found:.0f} suspects")
    print(f"reading the answer: Slurm {slurm_seconds:.1f} s, HTCondor {htcondor_seconds:.1f} s")
    print(
        f"together {(wall + max(slurm_seconds, htcondor_seconds)) / INTERVAL:.1%} of the interval (goal 10%)"
    )
    print(f"peak memory {passes[-1][3]} MiB; store {store_mib:.0f} MiB")


if __name__ == "__main__":
    main()
