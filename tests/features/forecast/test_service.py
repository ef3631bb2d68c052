import re
import subprocess
import sys
import time
from datetime import datetime, timedelta

import pytest

from jobfit.features.forecast import service as forecast
from jobfit.settings import Settings
from jobfit.settings.daemon import DaemonSettings
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from testbed.daemon import PrivateDaemon
from testbed.isolation import is_isolated, wait_until
from tests.support.made_up_site import OSLO, site_runs


def fill(store, days):
    with Store.open(str(store), create=True) as opened:
        add_runs(opened, site_runs(days, start=datetime.now(OSLO) - timedelta(days=days)))


@pytest.mark.skipif(not is_isolated(), reason="the metrics port needs a private network")
def test_the_daemon_exports_the_forecast(tmp_path):
    with PrivateDaemon(tmp_path, {"forecast.enabled": True, "forecast.window_hours": 6}) as daemon:
        fill(daemon.store, 21)
        before = time.time()
        daemon.start()
        text = wait_until(
            lambda: "jobfit_forecast_start" in (text := daemon.metrics()) and text, "the forecast", 240
        )
        values = {
            name: float(value) for name, value in re.findall(r"^jobfit_forecast_(\S+) (\S+)$", text, re.M)
        }
        assert before - 3600 < values["start_timestamp_seconds"] <= time.time()
        start, end = (
            values[f'quietest_window_timestamp_seconds{{edge="{edge}"}}'] for edge in ("start", "end")
        )
        assert end - start == 6 * 3600
        assert values['core_hours{hours_ahead="23",statistic="mean"}'] > 0
        week = sum(values[f'daily_submissions{{days_ahead="{day}"}}'] for day in range(7))
        in_partitions = sum(value for name, value in values.items() if name.startswith("partition_daily_sub"))
        # The history ends now, and so differs from run to run. A week of it has about 520 jobs.
        assert 200 < week < 1300
        assert 200 < in_partitions < 1300


def test_the_waiting_process_loads_no_heavy_library():
    check = f"import sys, {forecast.__name__}; print({{'polars', 'sqlalchemy', 'numpy'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


class Listener:
    def __init__(self, settings):
        self.settings = settings
        self.figures = {}

    def publish(self, *figures):
        self.figures |= {figure.name: figure.values for figure in figures}


def test_too_little_history_is_no_fault_and_leaves_no_old_forecast(tmp_path, monkeypatch):
    monkeypatch.setattr(forecast, "run_in_child", lambda niceness, function, *arguments: function(*arguments))
    fill(tmp_path / "long.db", 15)
    fill(tmp_path / "short.db", 3)
    context = Listener(Settings(daemon=DaemonSettings(store=str(tmp_path / "long.db"))))
    exporter = forecast._Exporter(context)
    exporter.refresh()
    assert len(context.figures["forecast_submissions"]) == 24 * 4
    assert 0 <= exporter.seconds_to_wait() <= 3600

    context.settings = Settings(daemon=DaemonSettings(store=str(tmp_path / "short.db")))
    exporter.refresh()
    assert not any(context.figures.values())
    assert exporter.seconds_to_wait() == 300
