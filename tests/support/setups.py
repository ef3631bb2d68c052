"""Running `jobfit setup` in folders of a test's own."""

import json

from jobfit.setup import service
from tests.support.history_files import jobfit


def keep_off_the_host(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "UNIT_FOLDERS", (tmp_path / "units",))
    monkeypatch.setattr(service, "BOOTED", tmp_path / "no-systemd")
    monkeypatch.setenv("JOBFIT_CONFIG", str(tmp_path / "jobfit.toml"))


def enter(monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)


def set_up(*arguments):
    return json.loads(jobfit("setup", *arguments, "--json"))


def is_empty(plan):
    return not plan["files"] and not plan["commands"]
