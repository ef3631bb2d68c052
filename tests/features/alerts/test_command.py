import json

from typer.testing import CliRunner

from jobfit.core.records.run import Run, State
from jobfit.features.alerts.command import ALERTS, app
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import GIB, HOUR

WHOLE_NODE = {"cpus": 32, "busy": 32, "memory": 256, "peak": 200, "nodes": 1, "limit": 3}
ONE_GPU = {"gpus": 1, "gpu_utilization": 0.9, "cpus": 8, "busy": 8, "memory": 64, "peak": 50}
# Each user is named for the one alert that their job raises.
JOBS = {
    "good": {},
    "good_on_two_nodes": {"nodes": 2, "cpus": 64, "busy": 64},
    "needs_the_memory_of_two": {"nodes": 2, "memory": 500, "peak": 400},
    "good_with_gpus": {"gpus": 4, "gpu_utilization": 0.9},
    "unknown": {"gpus": 4, "busy": None, "peak": None},
    "zero_gpu": ONE_GPU | {"gpu_utilization": 0},
    "low_gpu": ONE_GPU | {"gpu_utilization": 0.1},
    "gpu_fragmentation": ONE_GPU | {"gpus": 2, "nodes": 2},
    "cores_per_gpu": ONE_GPU | {"cpus": 32},
    "memory_per_gpu": ONE_GPU | {"memory": 256},
    "gpu_time_limit": ONE_GPU | {"limit": 72},
    "zero_cpu": {"busy": 0.01},
    "serial": {"busy": 1},
    "low_cpu": {"busy": 4},
    "cpu_fragmentation": {"nodes": 4},
    "excess_memory": {"peak": 4},
    "time_limit": {"limit": 72},
}


def run_of(number, user, busy, memory, peak, limit, **fields):
    return Run(
        **{"raw_job_id": str(number), "job_id": str(number), "user": user, "state": State.COMPLETED} | fields,
        elapsed_seconds=2 * HOUR,
        time_limit_seconds=limit * HOUR,
        cpu_seconds=busy and busy * 2 * HOUR,
        requested_memory_bytes=memory * GIB,
        peak_memory_bytes=peak and peak * GIB,
    )


def test_each_habit_raises_its_own_alert_and_good_use_raises_none(tmp_path):
    path = str(tmp_path / "jobfit.db")
    with Store.open(path, create=True) as store:
        add_runs(
            store,
            [run_of(number, user, **WHOLE_NODE | own) for number, (user, own) in enumerate(JOBS.items())],
        )
    found = json.loads(CliRunner().invoke(app, ["--store", path, "--json"], catch_exceptions=False).stdout)
    assert [(row["alert"], row["user"]) for row in found] == [(name, name) for name in ALERTS]
    assert (found[0]["hours"], found[0]["unit"], found[0]["largest_job_id"]) == (2, "GPU-hours", "5")
    assert "core-hours" in CliRunner().invoke(app, ["--store", path]).stdout
