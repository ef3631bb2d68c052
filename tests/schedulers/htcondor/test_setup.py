"""`jobfit setup htcondor` on a real pool."""

import os
from types import SimpleNamespace

import pytest

from jobfit.errors import JobfitError
from jobfit.schedulers.htcondor import setup as htcondor_plan
from jobfit.settings import load_settings
from testbed.isolation import add_user
from tests.support.htcondor_pools import KINDS, private_pool
from tests.support.setups import enter, is_empty, keep_off_the_host, set_up


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    keep_off_the_host(tmp_path, monkeypatch)


@pytest.mark.htcondor
@pytest.mark.parametrize("kind", KINDS)
def test_htcondor_is_set_up(kind, monkeypatch):
    with private_pool(kind=kind, execute=False) as pool:
        if os.getuid() != 0 and kind == "23.9":
            pytest.skip("only root can submit the first job of another user")
        enter(monkeypatch, pool.env)
        home = SimpleNamespace(pw_name=add_user("fitter").pw_name, pw_dir=pool.work)
        monkeypatch.setattr(htcondor_plan, "daemon_user", lambda name: home)
        assert not is_empty(set_up("htcondor"))
        assert not (pool.config_dir / "99-jobfit.conf").exists()

        set_up("htcondor", "--apply")
        assert is_empty(set_up("htcondor"))
        daemon = load_settings().daemon
        assert (daemon.scheduler, daemon.scheduler_release) == ("htcondor", str(pool.release))
        pool.restart("ap1")
        assert "fitter" in pool.run("condor_config_val", "-schedd", "QUEUE_SUPER_USERS").stdout


def test_without_the_scheduler_it_says_where_to_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(JobfitError, match=r"is not on PATH.*run this on the"):
        set_up("htcondor", "--apply")
    assert list(tmp_path.iterdir()) == []
