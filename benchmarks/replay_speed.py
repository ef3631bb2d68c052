"""Goal: on hpc2n, retraining included, the replay gets through as many jobs a second as the daemon answers
Fit calls; ten times the jobs take at most twelve times as long, under 4 GiB. Needs lua5.1 and luaposix.

    python -m benchmarks.replay_speed
"""

import resource
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.support.fit_calls import call, write_requests
from benchmarks.support.traces import HISTORY, read_trace
from jobfit.core.engine.endings import request_of
from jobfit.core.engine.snapshot import dump_engine, load_engine
from jobfit.core.events import Submitted
from jobfit.replay.driver import learn_history, replay
from jobfit.replay.score import score_memory
from jobfit.settings import Settings
from jobfit.units import GIB, KIB, MIB
from testbed.daemon import PrivateDaemon


def timed(work, *arguments):
    """CPU seconds: all of this work is on one thread."""
    started = time.process_time()
    result = work(*arguments)
    return result, time.process_time() - started


def fit_calls_per_second():
    """One call at a time through the plugin's own client, as slurmctld makes them."""
    with tempfile.TemporaryDirectory() as folder, PrivateDaemon(folder, {"policy.mode": "enforce"}) as daemon:
        daemon.run("import", HISTORY / "mason.sacct.gz")
        daemon.start()
        requests = Path(folder, "requests")
        write_requests(daemon.store, requests)
        ((milliseconds, _),) = call(requests, daemon.socket)
    return 1000 / milliseconds.mean()


def first_start(name, runs):
    engine, seconds = timed(learn_history, runs, Settings())
    snapshot = dump_engine(engine)
    _, load_seconds = timed(load_engine, snapshot, Settings())
    now = engine.state.now
    events = [Submitted(now, now, f"{n:016x}", request_of(run, None)) for n, run in enumerate(runs[-3000:])]
    decisions = statistics.median(timed(engine.handle, event)[1] for event in events)
    print(
        f"{name}: learning {len(runs):,} runs takes {seconds:.1f} s; "
        f"a snapshot of {len(snapshot) / MIB:.1f} MiB loads in {load_seconds:.2f} s; "
        f"a decision takes {decisions * 1e6:.0f} us (median)",
        flush=True,
    )


def main():
    first_start("mason", read_trace("mason"))
    runs = read_trace("hpc2n")
    _, tenth_seconds = timed(replay, runs[: len(runs) // 10], Settings())
    jobs, seconds = timed(replay, runs, Settings())
    assert score_memory(jobs).jobs == 0, "its used memory only repeats the request, so nothing can be scored"
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * KIB
    rate, fit_rate = len(runs) / seconds, fit_calls_per_second()
    print(f"replay {rate:,.0f} jobs/s, Fit {fit_rate:,.0f} calls/s: ratio {rate / fit_rate:.2f} (goal 1)")
    print(f"ten times the jobs take {seconds / tenth_seconds:.1f} times as long (goal 12)")
    print(f"peak memory {peak_bytes / GIB:.2f} GiB (goal 4)")
    first_start("hpc2n", runs[-100_000:])


if __name__ == "__main__":
    main()
