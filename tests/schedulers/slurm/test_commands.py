import pytest

from jobfit.schedulers.interface import SchedulerError
from jobfit.schedulers.slurm.commands import run_command
from jobfit.schedulers.slurm.settings import SlurmSettings

SETTINGS = SlurmSettings()


def test_text_passes_as_it_is_and_bad_bytes_are_replaced():
    assert run_command(["printf", "%s\\351\\r\\n", "$(a) `b`"], SETTINGS) == "$(a) `b`\ufffd\r\n"
    assert run_command(["cat"], SETTINGS, "雪") == "雪"


def test_the_callers_preferences_are_dropped_and_its_cluster_is_kept(monkeypatch):
    for name in ("SACCT_FORMAT", "SQUEUE_USERS", "SLURM_TIME_FORMAT", "SLURM_CLUSTERS", "SLURM_CONF"):
        monkeypatch.setenv(name, "mine")
    lines = run_command(["env"], SETTINGS).splitlines()
    assert [line for line in lines if line.endswith("=mine")] == ["SLURM_CONF=mine"]
    assert "SLURM_TIME_FORMAT=%s" in lines


def test_a_failure_says_each_thing_once():
    with pytest.raises(SchedulerError, match=r"^sh failed: no route; gave up$"):
        run_command(["sh", "-c", "(echo no route; echo no route; echo gave up) >&2; exit 1"], SETTINGS)


def test_a_missing_command_is_named():
    with pytest.raises(SchedulerError, match="no-such-squeue is not on PATH"):
        run_command(["no-such-squeue"], SETTINGS)


def test_a_wrapper_that_hangs_is_ended():
    with pytest.raises(SchedulerError, match=r"did not answer within 0\.2 s"):
        run_command(["sh", "-c", "sleep 1000; true"], SlurmSettings(timeout_seconds=0.2))
