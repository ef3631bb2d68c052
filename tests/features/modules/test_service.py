import threading
import time
from types import SimpleNamespace

import pytest

from jobfit.features.modules.intake import Intake
from jobfit.features.modules.queries import LoadFilter, count_loads
from jobfit.features.modules.service import LoadSaver
from jobfit.settings import Settings
from jobfit.store.database import Store, StoreError


def test_loads_outlast_a_failing_store_and_count_once(tmp_path):
    log, now = tmp_path / "modules.log", int(time.time())

    def append(name):
        message = f"v=1 user= job= array= host=n time={now}000000 pid={ord(name)} part=0 asked={name},, end"
        with log.open("a") as file:
            file.write(f"{now} n uid=0 {message}\n")

    def rename_table(old, new):
        with store.engine.begin() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    settings = Settings.model_validate({"modules": {"log": str(log)}})
    intake = Intake(100)
    with Store.open(str(tmp_path / "db"), create=True) as store:
        saver = LoadSaver(SimpleNamespace(settings=settings, stopping=threading.Event()), store, intake)
        rename_table("module_loads", "away")
        for name in "ab":
            append(name)
            with pytest.raises(StoreError):
                saver.store_loads()
        rename_table("away", "module_loads")
        saver.store_loads()
        stored = count_loads(store, ["name"], LoadFilter())
    assert sorted(stored.select("name", "loads").iter_rows()) == [("a", 1), ("b", 1)]
    assert intake.counts() == ({"syslog": 2}, {})
