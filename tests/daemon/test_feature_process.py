"""A feature's process follows the configuration, and its death is nothing to the daemon."""

import multiprocessing
import time

import pytest

from jobfit.daemon.feature_process import FeatureProcess
from jobfit.features.forecast import CAPABILITY
from jobfit.settings import load_settings
from testbed.isolation import wait_until


@pytest.fixture
def forecast():
    reports = []
    process = FeatureProcess("features.forecast", CAPABILITY.processes[0], lambda event: None, reports.append)
    yield process, reports
    process.configure(None)
    process.supervisor.wait_until_stopped(time.monotonic() + 60)


def settings(tmp_path, forecast):
    (tmp_path / "jobfit.toml").touch()
    quiet = {"daemon.store": str(tmp_path / "jobfit.db"), "daemon.scheduler": "none"}
    return load_settings(tmp_path / "jobfit.toml", quiet | {"forecast.enabled": forecast})


def test_a_process_is_replaced_when_killed_and_stops_when_turned_off(forecast, tmp_path):
    process, reports = forecast
    others = set(multiprocessing.active_children())

    def running():
        return set(multiprocessing.active_children()) - others

    process.configure(settings(tmp_path, forecast=True))
    (first,) = wait_until(running, "the process to start")
    first.kill()
    wait_until(lambda: any("ended with code" in (report.error or "") for report in reports), "the report")
    wait_until(lambda: running() - {first}, "another process")

    process.configure(settings(tmp_path, forecast=False))
    wait_until(lambda: not running(), "the process to stop")
