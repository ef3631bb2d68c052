"""The GPU predictor beside "as its last run". No trace here has GPUs, so real memory and CPU use stand in.

A job is predicted from those that had ended at its submit. Only jobs with the record that steering asks for
are scored on the bound. No constant was chosen on these traces.
"""

import heapq
from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.support.traces import SIZED_TRACES, read_trace
from jobfit.core.engine.endings import request_of
from jobfit.core.family import group_keys
from jobfit.core.gpu import GpuHistory
from jobfit.core.groups import busy_gpus
from jobfit.core.policy.gpus import MIN_SUCCESSES

MARGIN = 1.15


def as_gpu_run(run):
    use = min(1, (run.cpu_seconds or 0) / run.elapsed_seconds / (run.cpus or 1))
    return replace(run, gpus=1, gpu_utilization=use, peak_gpu_memory_bytes=run.peak_memory_bytes)


def score(name):
    runs = [as_gpu_run(run) for run in read_trace(name) if run.elapsed_seconds and run.end_time]
    history, running, last_bytes, last_use = GpuHistory(), [], {}, {}
    highest_bytes = defaultdict(int)
    found = defaultdict(list)
    for number, run in enumerate(sorted(runs, key=lambda run: run.submit_time)):
        while running and running[0][0] < run.submit_time:
            *_, ended, request, keys = heapq.heappop(running)
            history.add_run(request, keys, ended, ended.end_time)
            if ended.peak_memory_bytes:
                last_bytes[keys.name] = ended.peak_memory_bytes
                highest_bytes[keys.name] = max(highest_bytes[keys.name], ended.peak_memory_bytes)
            if (use := busy_gpus(ended)) is not None:
                last_use[keys.name] = use
        keys = group_keys(request := request_of(run, None))
        heapq.heappush(running, (run.end_time, number, run, request, keys))
        predicted = history.predict(request, keys)
        if predicted and predicted.busy_gpus and (use := busy_gpus(run)) is not None:
            found["use"].append(np.abs([predicted.busy_gpus.typical - use, last_use[keys.name] - use]))
        if predicted and (memory := predicted.memory_bytes) and (peak := run.peak_memory_bytes):
            found["memory"].append(np.abs(np.log([memory.typical / peak, last_bytes[keys.name] / peak])))
            if predicted.successes >= MIN_SUCCESSES:
                found["bound"].append([memory.bound / peak, MARGIN * highest_bytes[keys.name] / peak])
    if found["bound"] and found["use"]:
        print(
            "{}: use off by {:.3f}/{:.3f}; memory by {:.2f}x/{:.2f}x; of {} jobs, {:.2%}/{:.2%} over a "
            "bound that is "
            "{:.2f}x/{:.2f}x their peak".format(
                name,
                *np.mean(found["use"], axis=0),
                *np.exp(np.mean(found["memory"], axis=0)),
                len(found["bound"]),
                *np.mean(np.array(found["bound"]) < 1, axis=0),
                *np.median(found["bound"], axis=0),
            )
        )


if __name__ == "__main__":
    print("jobfit/its last run; or, for the bound, its highest peak + 15%")
    for trace in SIZED_TRACES:
        score(trace)
