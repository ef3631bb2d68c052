"""Idle GPUs, and the hangs that only an agent's readings show."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

from jobfit.features.running import zombies_command
from jobfit.units import HOUR, KIB
from tests.features.running.made_up import busy, findings, job


@pytest.fixture
def zombies(tmp_path):
    def run(*rows, as_text=False):
        pl.concat(rows, how="diagonal").write_csv(tmp_path / "samples.csv")
        arguments = [str(tmp_path / "samples.csv"), "--all", *([] if as_text else ["--json"])]
        result = CliRunner().invoke(zombies_command.app, arguments, catch_exceptions=False)
        return result.stdout if as_text else {item["job"]: item for item in json.loads(result.stdout)}

    return run


def test_idle_gpus_are_listed_whatever_the_cpus_do(zombies):
    rows = (
        job("one_core", (480, 1), gpus=4, gpu_utilization=0, time_limit_seconds=10 * HOUR),
        job("notebook", (5, 1), (175, 0), gpus=1, gpu_utilization=0, group="notebook"),
        job("hung", (60, 1), (120, 0), group="other"),
        job("training", (480, 1), gpus=4, gpu_utilization=0.25),
        job("unknown", (480, 1), gpus=4),
        job("no_gpu", (480, 1), gpus=0, gpu_utilization=0),
        job("young", (45, 1), gpus=1, gpu_utilization=0),
        job("ended", (480, 1), gpus=4, gpu_utilization=0, state="completed"),
        job("suspended", (480, 0), gpus=1, gpu_utilization=0, state="suspended"),
    )
    found = zombies(*rows)
    assert {name: (item["kind"], item["excuse"]) for name, item in found.items()} == {
        "one_core": ("idle_gpu", None),
        "notebook": ("idle_gpu", None),
        "hung": ("hung", None),
    }
    figures = ("idle_gpus", "gpu_hours_lost", "gpu_hours_at_stake", "core_hours_lost")
    assert [found["one_core"][name] for name in figures] == [4, 32, 8, 0]
    assert "2 jobs with idle GPUs: 35.0 GPU-hours lost" in zombies(*rows, as_text=True)


def test_some_gpus_are_told_by_their_own_columns_or_by_a_count(zombies):
    each = job("each", (120, 1), gpus=4).with_columns(
        gpu0_utilization=0.9, gpu1_utilization=0.0, gpu2_utilization=0.01, gpu3_utilization=None
    )
    found = zombies(each, job("counted", (120, 1), gpus=4, idle_gpus=3, gpu_utilization=0.2))
    assert {name: (item["idle_gpus"], item["gpu_hours_lost"]) for name, item in found.items()} == {
        "each": (2, 4),
        "counted": (3, 6),
    }


def test_loading_data_is_excused_for_as_long_as_the_siblings_take(zombies):
    def loads(name, minutes, for_hours, **more):
        return job(
            name, (minutes, 1), gpus=2, gpu_utilization=lambda at: 0.9 * (at > for_hours * HOUR), **more
        )

    siblings = [loads(f"done{number}", 300, 2, state="completed") for number in range(3)]
    found = zombies(
        *siblings, loads("loading", 110, 9), loads("stuck", 240, 9), loads("other", 110, 9, group="h")
    )
    assert {name: item["excuse"] for name, item in found.items()} == {
        "loading": "usual_gpu_pause",
        "stuck": None,
        "other": None,
    }


def test_spinning_is_no_progress_unless_something_else_moves():
    def spins(name, **more):
        return job(name, (180, 8), spin_seconds=lambda at: max(0, at - 2 * HOUR), **more)

    others = (spins("writes", written_bytes=lambda at: 5 * KIB * at), spins("gpu", gpus=2, idle_gpus=1))
    assert findings(busy(5), spins("deadlock"), *others) == {"deadlock": "zombie"}


def test_polling_is_told_from_slow_work_by_what_it_moves():
    def slow(name, read=4 * KIB, **more):
        readings = {"io_bytes": lambda at: read * at, "written_bytes": 0} | more
        return job(name, (10, 0.2), (120, 0.02), **readings)

    assert findings(
        busy(9),
        slow("polls"),
        slow("reads", read=200 * KIB),
        slow("downloads", network_bytes=lambda at: 5 * KIB * at),
        slow("starved", cpu_stall_seconds=lambda at: 0.9 * at),
    ) == {"polls": "zombie", "starved": "starved"}
