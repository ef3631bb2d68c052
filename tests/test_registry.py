"""The registry names code in strings, which no type checker follows."""

import json
import re
import shutil
from pathlib import Path

import pytest

import jobfit
from jobfit.registry import capabilities, load
from testbed.daemon import PrivateDaemon

HISTORY = "JobID|User|Submit|Start|End|State|AllocCPUS|ReqMem|MaxRSS\n" + "".join(
    f"{day}|ann|2025-03-0{day}T10:00:00|2025-03-0{day}T10:00:00|2025-03-0{day}T11:00:00|COMPLETED|1|8G|1G\n"
    for day in range(1, 10)
)


@pytest.mark.parametrize(("folder", "capability"), dict(capabilities()).items(), ids=dict(capabilities()))
def test_all_that_a_capability_names_exists(folder, capability):
    names = re.findall(r"'([\w.]+:\w+)'", repr(capability))
    names += [f"{command.module}:app" for command in capability.commands if ":" not in command.module]
    assert names
    for name in names:
        assert load(folder, name) is not None


def test_jobfit_works_with_every_feature_and_study_deleted(tmp_path):
    package = shutil.copytree(Path(jobfit.__file__).parent, tmp_path / "source" / "jobfit")
    for layer in ("features", "lab"):
        shutil.rmtree(package / layer)
    registry = package / "registry.py"
    registry.write_text(re.sub(r'    "(features|lab)\.\w+",\n', "", registry.read_text()))
    (tmp_path / "history.txt").write_text(HISTORY)

    daemon = PrivateDaemon(tmp_path)
    daemon.env["PYTHONPATH"] = str(package.parent)
    daemon.settings = {key: value for key, value in daemon.settings.items() if key.startswith("daemon.")}
    daemon.configure({})
    commands = daemon.run("--help").stdout
    assert "replay" in commands and "zombies" not in commands
    tables = daemon.run("config").stdout
    assert "[policy]" in tables and "[running]" not in tables
    assert json.loads(daemon.run("replay", tmp_path / "history.txt", "--json").stdout)["jobs"] == 9
    with daemon.start():
        assert daemon.status().ready
        daemon.run("store", "erase", "--user", "ann")
