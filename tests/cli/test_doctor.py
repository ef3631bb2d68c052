"""What `jobfit doctor` makes of the daemon's own status."""

import pytest

from jobfit.cli.doctor import _daemon_checks
from jobfit.errors import JobfitError
from jobfit.rpc.client import Client
from jobfit.settings import Settings
from jobfit.v1.admin_pb2 import StatusResponse


@pytest.fixture
def unserved(tmp_path):
    return Settings.model_validate({"daemon": {"socket": tmp_path / "jobfit.sock"}})


def test_the_daemons_own_advice_keeps_its_capitals(monkeypatch, unserved):
    def refuse(_):
        raise JobfitError("no right to use /run/a; b.sock; join SlurmUser's group")

    monkeypatch.setattr(Client, "status", refuse)
    (check,) = _daemon_checks(unserved, is_rest_sound=True, tell=print)
    assert (check.text, check.mend) == ("no right to use /run/a; b.sock", "Join SlurmUser's group.")


@pytest.mark.parametrize("is_rest_sound", [True, False])
def test_a_fault_that_only_the_daemon_sees_gets_time_to_pass(monkeypatch, unserved, is_rest_sound):
    holds = iter([[{"rule": "no_promise", "text": "as before the restart"}], []])
    monkeypatch.setattr(
        Client, "status", lambda _: StatusResponse(tag_field="admin_comment", holds=next(holds))
    )
    checks = _daemon_checks(unserved, is_rest_sound=is_rest_sound, tell=print)
    assert any(check.is_fault for check in checks) != is_rest_sound


def test_a_failing_task_that_does_not_read_the_scheduler_is_not_waited_for(monkeypatch, unserved):
    tasks = iter([[{"name": "module_listener", "error": "the port is taken"}], []])
    monkeypatch.setattr(Client, "status", lambda _: StatusResponse(tasks=next(tasks)))
    checks = _daemon_checks(unserved, is_rest_sound=True, tell=print)
    assert "the port is taken" in checks[-1].text
