"""`jobfit setup` on real Slurm, HTCondor and Lmod, in folders of the tests' own."""

import json
import os
import pwd
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from jobfit.errors import JobfitError
from jobfit.schedulers.check import Verdict
from jobfit.settings import load_settings
from jobfit.setup.checks.chain import examine
from jobfit.setup.plans import htcondor as htcondor_plan
from jobfit.setup.plans import lmod as lmod_plan
from jobfit.setup.plans import service
from jobfit.setup.programs import find_lmod
from testbed.daemon import PrivateDaemon
from testbed.isolation import add_user, wait_until
from tests.support.history_files import jobfit
from tests.support.htcondor_pools import KINDS, private_pool
from tests.support.tagged_jobs import needs_users

SITE_SCRIPT = """\
function slurm_job_submit(job, partitions, uid)
    job.comment = "the site was here"
    return slurm.SUCCESS
end
function slurm_job_modify(job, record, partitions, uid)
    return slurm.SUCCESS
end
return slurm.SUCCESS
"""
ME = pwd.getpwuid(os.getuid()).pw_name


@pytest.fixture(autouse=True)
def keep_off_the_host(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "UNIT_FOLDERS", (tmp_path / "units",))
    monkeypatch.setattr(service, "BOOTED", tmp_path / "no-systemd")
    monkeypatch.setattr(lmod_plan, "PROFILE_FOLDER", tmp_path / "profile.d")
    monkeypatch.setattr(lmod_plan, "PACKAGED_HOOK", tmp_path / "packaged")
    monkeypatch.setenv("JOBFIT_CONFIG", str(tmp_path / "jobfit.toml"))


def enter(monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)


def setup(*arguments):
    return json.loads(jobfit("setup", *arguments, "--json"))


def is_empty(plan):
    return not plan["files"] and not plan["commands"]


@pytest.fixture(scope="module")
def cluster(start_slurm):
    return start_slurm()


@pytest.fixture
def has_unit(tmp_path):
    (tmp_path / "units").mkdir()
    (tmp_path / "units/jobfit.service").touch()
    add_user("fitter")


@pytest.mark.usefixtures("has_unit")
def test_slurm_is_shown_then_set_up_beside_the_sites_own_hooks(cluster, tmp_path, monkeypatch):
    cluster.write("job_submit.lua", SITE_SCRIPT)
    cluster.write("site-epilog", f"#!/bin/sh\ntouch {cluster.work}/ended-$SLURM_JOB_ID\n", 0o755)
    cluster.configure(["JobSubmitPlugins=lua", "EpilogSlurmctld={folder}/site-epilog"])
    daemon = PrivateDaemon(cluster.folder, {"plugin.deadline_milliseconds": 3000}, cluster.env)
    enter(monkeypatch, daemon.env)
    edited = [cluster.folder / name for name in ("job_submit.lua", "jobfit.toml", "slurm.conf")]
    before = [path.read_text() for path in edited]

    shown = jobfit("setup", "slurm", "--daemon-user", "fitter")
    assert f"  -EpilogSlurmctld={cluster.folder}/site-epilog\n" in shown
    assert f"  +EpilogSlurmctld={cluster.folder}/jobfit/epilog\n" in shown
    assert [path.read_text() for path in edited] == before
    assert not (cluster.folder / "jobfit").exists()

    done = setup("slurm", "--daemon-user", "fitter", "--apply")
    assert [Path(path).read_text() for path in done["backups"]] == before
    assert "User=fitter\n" in (tmp_path / "units/jobfit.service.d/50-setup.conf").read_text()
    if os.getuid() == 0:  # Else every user is SlurmUser.
        assert "Admin" in cluster.run("sacctmgr", "-nP", "show", "user", "fitter").stdout
    again = setup("slurm")
    assert is_empty(again)
    assert again["next_steps"] == ["Restart slurmctld: `systemctl restart slurmctld`."]

    cluster.restart("slurmctld")
    assert setup("slurm")["next_steps"] == []
    with daemon.start():
        daemon.wait_for(lambda status: status.cluster, "the site to be read")
        job_id = cluster.sbatch(user="alice")
        job = cluster.wait_for(job_id)
        assert (job["Comment"], job["AdminComment"][:8]) == ("the site was here", "jobfit1:")
        wait_until((cluster.work / f"ended-{job_id}").exists, "the site's own epilog")

        checks = examine(load_settings(), (), print)
        assert [check for check in checks if check.is_fault] == []
        assert [check.verdict for check in checks if check.name == "upgrade"] == [Verdict.OK]
        older = load_settings(None, {"daemon.scheduler_release": "21.08.8"})
        (upgrade,) = (check for check in examine(older, (), print) if check.name == "upgrade")
        assert (upgrade.verdict, "gone from 21.08.8 to" in upgrade.text) == (Verdict.NOTE, True)

    (cluster.folder / "jobfit/plugin.lua").write_text("-- of an older release")
    *_, stale = (check for check in examine(load_settings(), (), print) if check.name == "upgrade")
    assert "are not those of this jobfit" in stale.text
    assert setup("slurm")["commands"] == [["touch", str(edited[0])]]

    edited[1].write_text(before[1])  # As after a purge. The site's epilog must not be forgotten.
    setup("slurm", "--apply")
    assert load_settings().plugin.site_epilog == f"{cluster.folder}/site-epilog"

    edited[0].write_text(SITE_SCRIPT)
    edited[2].write_text(before[2].replace("JobSubmitPlugins=lua", ""))
    with pytest.raises(JobfitError, match="is not in use, and its rules would come into force"):
        setup("slurm", "--apply")


@needs_users
@pytest.mark.usefixtures("has_unit")
def test_running_jobs_are_sampled_only_as_slurm_user(cluster, tmp_path, monkeypatch):
    enter(monkeypatch, cluster.env | {"JOBFIT_CONFIG": str(tmp_path / "jobfit.toml")})
    (tmp_path / "jobfit.toml").write_text("modules.listen = '127.0.0.1:1'\n")
    (cluster.folder / "job_submit.lua").unlink(missing_ok=True)
    cluster.configure([])

    setup("slurm", "--daemon-user", "fitter", "--apply")
    assert not load_settings().running.enabled
    (note,) = setup("slurm")["notes"]
    assert "`jobfit setup slurm --daemon-user slurm --apply`" in note

    done = setup("slurm", "--daemon-user", "slurm", "--apply")
    assert (load_settings().running.enabled, done["notes"]) == (True, [])
    assert any("jobfit setup lmod" in step for step in done["next_steps"])

    config = tmp_path / "jobfit.toml"
    config.write_text(config.read_text().replace("enabled = true", "enabled = false"))
    assert is_empty(setup("slurm"))  # Now it is the admin's own choice.


@pytest.mark.htcondor
@pytest.mark.parametrize("kind", KINDS)
def test_htcondor_is_set_up(kind, monkeypatch):
    with private_pool(kind=kind, execute=False) as pool:
        if os.getuid() != 0 and kind == "23.9":
            pytest.skip("only root can submit the first job of another user")
        enter(monkeypatch, pool.env)
        home = SimpleNamespace(pw_name=add_user("fitter").pw_name, pw_dir=pool.work)
        monkeypatch.setattr(htcondor_plan, "daemon_user", lambda name: home)
        assert not is_empty(setup("htcondor"))
        assert not (pool.config_dir / "99-jobfit.conf").exists()

        setup("htcondor", "--apply")
        assert is_empty(setup("htcondor"))
        daemon = load_settings().daemon
        assert (daemon.scheduler, daemon.scheduler_release) == ("htcondor", str(pool.release))
        pool.restart("ap1")
        assert "fitter" in pool.run("condor_config_val", "-schedd", "QUEUE_SUPER_USERS").stdout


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

    assert not is_empty(setup(*options))
    assert "jobfit:" not in module_list()
    setup(*options, "--apply")
    assert "daemon: 127.0.0.1:1 took no report" in module_list()
    assert load_settings().modules.listen == "127.0.0.1:1"
    assert is_empty(setup(*options))

    folder.rename(tmp_path / "gone")
    assert module_list().strip() == "No modules loaded"


@pytest.mark.parametrize("scheduler", ["slurm", "htcondor"])
def test_without_the_scheduler_it_says_where_to_run(scheduler, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(JobfitError, match=r"is not on PATH.*run this on the"):
        setup(scheduler, "--apply")
    assert list(tmp_path.iterdir()) == []
