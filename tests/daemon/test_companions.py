"""A companion follows the configuration, and its death is nothing to the daemon."""

import multiprocessing

import pytest

from jobfit.daemon.companion_keeper import Companions
from jobfit.settings import load_settings
from testbed.isolation import wait_until


@pytest.fixture
def companions():
    reports = []
    companions = Companions(lambda event: None, reports.append)
    yield companions, reports
    companions.configure(None)
    companions.wait_until_stopped()


def settings(tmp_path, forecast):
    (tmp_path / "jobfit.toml").touch()
    quiet = {"daemon.store": str(tmp_path / "jobfit.db"), "daemon.scheduler": "none"}
    return load_settings(tmp_path / "jobfit.toml", quiet | {"forecast.enabled": forecast})


def test_a_companion_is_replaced_when_killed_and_stops_when_turned_off(companions, tmp_path):
    companions, reports = companions
    others = set(multiprocessing.active_children())

    def running():
        return set(multiprocessing.active_children()) - others

    companions.configure(settings(tmp_path, forecast=True))
    (first,) = wait_until(running, "the companion to start")
    first.kill()
    wait_until(lambda: any("ended with code" in (report.error or "") for report in reports), "the report")
    wait_until(lambda: running() - {first}, "another companion")

    companions.configure(settings(tmp_path, forecast=False))
    wait_until(lambda: not running(), "the companion to stop")
