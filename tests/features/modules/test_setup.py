"""`jobfit setup lmod` with real Lmod."""

import os
import pwd
import subprocess
from pathlib import Path

import pytest

from jobfit.features.modules import setup as lmod_plan
from jobfit.settings import load_settings
from jobfit.setup.programs import find_lmod
from testbed.sack import stand_in_sackd
from tests.support.setups import is_empty, keep_off_the_host, set_up

ME = pwd.getpwuid(os.getuid()).pw_name


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    keep_off_the_host(tmp_path, monkeypatch)
    monkeypatch.setattr(lmod_plan, "PROFILE_FOLDER", tmp_path / "profile.d")
    monkeypatch.setattr(lmod_plan, "PACKAGED_HOOK", tmp_path / "packaged")


@pytest.mark.parametrize("has_site_package", [True, False])
def test_lmod_runs_the_hook_and_survives_its_loss(tmp_path, monkeypatch, has_site_package):
    monkeypatch.delenv("LMOD_PACKAGE_PATH", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / "site/jobfit"
    options = ["lmod", "--daemon-user", ME, "--daemon", "127.0.0.1:1"]
    (tmp_path / "jobfit.toml").write_text(f"modules.munge_socket = '{tmp_path}/munge'\n")
    if has_site_package:
        folder.parent.mkdir()
        folder.with_name("SitePackage.lua").write_text("local site = {}\nreturn site\n")
        monkeypatch.setenv("LMOD_PACKAGE_PATH", str(folder.parent))
    else:
        options += ["--folder", folder]

    def module_list():
        script = (
            f'for file in {tmp_path}/profile.d/*.sh; do [ ! -e "$file" ] || . "$file"; done; "$0" sh list'
        )
        argv = ["env", "JOBFIT=doctor", "sh", "-c", script, find_lmod()]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stderr

    assert not is_empty(set_up(*options))
    assert "jobfit:" not in module_list()
    set_up(*options, "--apply")
    assert "daemon: 127.0.0.1:1 took no report" in module_list()
    assert (load_settings().modules.listen, load_settings().users.listen) == ("127.0.0.1:1", "")
    assert is_empty(set_up(*options))

    folder.rename(tmp_path / "gone")
    assert module_list().strip() == "No modules loaded"


def test_under_auth_slurm_the_hook_reports_through_rsyslog_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    monkeypatch.setenv("SLURM_SACK_SOCKET", "sack.socket")
    with stand_in_sackd(Path("sack.socket")):
        done = set_up("lmod", "--folder", tmp_path / "hook", "--apply")
        assert is_empty(set_up("lmod", "--folder", tmp_path / "hook"))
    config = (tmp_path / "hook/config.lua").read_text()
    assert "    daemon = nil," in config and 'syslog_socket = "/run/jobfit-modules/log"' in config
    assert "through rsyslog alone" in done["next_steps"][0]
    assert (load_settings().modules.listen, load_settings().modules.log) == (
        "",
        "/var/log/jobfit/modules.log",
    )


@pytest.mark.parametrize("enforce", ["0", "1"])
def test_doctor_names_selinux_where_it_is_enforcing(tmp_path, monkeypatch, enforce):
    (tmp_path / "jobfit.toml").write_text(f"modules.log = '{tmp_path}/modules.log'\n")
    (tmp_path / "enforce").write_text(enforce)
    monkeypatch.setattr(lmod_plan, "SELINUX_ENFORCE", tmp_path / "enforce")
    names = [check.name for check in lmod_plan.module_checks(load_settings())]
    assert names.count("selinux") == int(enforce)
