"""`jobfit setup slurm` on a real cluster."""

import os
import pwd
import shutil
from pathlib import Path

import pytest

from jobfit.cli.doctor import examine
from jobfit.errors import JobfitError
from jobfit.schedulers.interface import Trial
from jobfit.settings import load_settings
from jobfit.setup.check import Severity
from testbed.agent import PrivateAgent
from testbed.daemon import QUICK, PrivateDaemon
from testbed.isolation import add_user, wait_until
from tests.support.history_files import jobfit
from tests.support.setups import enter, is_empty, keep_off_the_host, set_up
from tests.support.tagged_jobs import needs_users, new_tag, submit_tagged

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
SITE_FILTER = """\
function slurm_cli_setup_defaults(options, is_early) return slurm.SUCCESS end
function slurm_cli_pre_submit(options, offset)
    options["job-name"] = "filtered"
    return slurm.SUCCESS
end
function slurm_cli_post_submit(offset, job_id, step_id) return slurm.SUCCESS end
"""
SOFT = "JobAcctGatherParams=NoShared"  # In the place of the test cluster's OverMemoryKill.


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    keep_off_the_host(tmp_path, monkeypatch)


@pytest.fixture(scope="module")
def started(start_slurm):
    return start_slurm()


@pytest.fixture
def cluster(started):
    """As it was before jobfit. Each test gives it its own slurm.conf."""
    yield started
    started.cancel_all()
    started.configure([])
    shutil.rmtree(started.folder / "jobfit", ignore_errors=True)
    for name in ("job_submit.lua", "cli_filter.lua"):
        (started.folder / name).unlink(missing_ok=True)


def restart(cluster):
    cluster.restart("slurmctld")
    cluster.restart("slurmd")


def output_of_job(cluster, script):
    job_id = cluster.sbatch(script=script, user="alice")
    job = cluster.wait_for(job_id)
    assert job["JobState"] == "COMPLETED"
    return job, Path(job["StdOut"]).read_text()


def faults():
    return {check.name: check.text for check in examine(load_settings(), Trial(), print) if check.is_fault}


@pytest.fixture
def has_unit(tmp_path):
    (tmp_path / "units").mkdir()
    (tmp_path / "units/jobfit.service").touch()
    add_user("fitter")


@pytest.mark.usefixtures("has_unit")
def test_slurm_is_set_up_beside_the_sites_own_hooks_and_then_removed(cluster, tmp_path, monkeypatch):
    folder = cluster.folder
    cluster.write("job_submit.lua", SITE_SCRIPT)
    cluster.write("cli_filter.lua", SITE_FILTER)
    cluster.write("site-prolog", "#!/bin/sh\necho export SITE=here\n", 0o755)
    cluster.configure(
        ["JobSubmitPlugins=lua", "CliFilterPlugins=lua", "TaskProlog={folder}/site-prolog", SOFT]
    )
    daemon = PrivateDaemon(folder, {**QUICK, "plugin.deadline_milliseconds": 3000}, cluster.env)
    enter(monkeypatch, daemon.env)
    edited = [folder / name for name in ("job_submit.lua", "cli_filter.lua", "slurm.conf")]
    before, config_before = [path.read_text() for path in edited], daemon.config.read_text()

    shown = jobfit("setup", "slurm", "--daemon-user", "fitter", "--files-copied")
    assert f"  -TaskProlog={folder}/site-prolog\n  +TaskProlog={folder}/jobfit/task-prolog\n" in shown
    assert "a copy made before it will not do" in shown
    assert [path.read_text() for path in edited] == before
    assert not (folder / "jobfit").exists()

    done = set_up("slurm", "--daemon-user", "fitter", "--apply")
    assert [Path(path).read_text() for path in done["backups"]] == [*before[:2], config_before]
    assert "User=fitter\n" in (tmp_path / "units/jobfit.service.d/50-setup.conf").read_text()
    if os.getuid() == 0:  # Else every user is SlurmUser.
        assert "Admin" in cluster.run("sacctmgr", "-nP", "show", "user", "fitter").stdout
    assert is_empty(set_up("slurm"))

    # What was copied after the first step is final.
    done = set_up("slurm", "--files-copied", "--apply")
    assert [file["path"] for file in done["files"]] == [str(folder / "slurm.conf")]
    again = set_up("slurm")
    assert is_empty(again)
    assert "`systemctl restart slurmctld`, then `scontrol reconfigure`" in again["next_steps"][0]

    restart(cluster)
    assert set_up("slurm")["next_steps"] == []
    with daemon.start(), PrivateAgent(cluster).start() as agent:
        daemon.wait_for(lambda status: status.cluster, "the site to be read")
        job, output = output_of_job(cluster, "echo $SITE")
        assert (job["Comment"], job["JobName"], output) == ("the site was here", "filtered", "here\n")
        assert job["AdminComment"].startswith("jobfit1:")

        checks = examine(load_settings(), Trial(), print)
        assert [check for check in checks if check.is_fault] == []
        assert [check.verdict for check in checks if check.name == "upgrade"] == [Severity.OK]
        older = load_settings(None, {"daemon.scheduler_release": "21.08.8"})
        (upgrade,) = (check for check in examine(older, Trial(), print) if check.name == "upgrade")
        assert (upgrade.verdict, "gone from 21.08.8 to" in upgrade.text) == (Severity.NOTE, True)

        (folder / "jobfit/srun.lua").write_text("-- of an older release")
        *_, stale = (check for check in examine(load_settings(), Trial(), print) if check.name == "upgrade")
        assert "are not those of this jobfit" in stale.text
        update = set_up("slurm")
        assert update["commands"] == [["touch", str(edited[0])]]
        assert "on every node and login host" in update["next_steps"][0]

        daemon.config.write_text(config_before)  # As after a purge. The site's prolog must not be forgotten.
        set_up("slurm", "--apply")
        assert load_settings().plugin.site_task_prolog == f"{folder}/site-prolog"

        booked = submit_tagged(cluster, new_tag())
        with pytest.raises(JobfitError, match=rf"\({booked}\) were booked .* run `jobfit undo`"):
            set_up("slurm", "--remove", "--apply")
        daemon.run("undo")
        with pytest.raises(JobfitError, match="an agent still runs on node1"):
            set_up("slurm", "--remove", "--apply")
        agent.stop()
        assert "set up on node1 and not removed" in set_up("slurm", "--remove")["notes"][0]
        jobfit("setup", "node", "--node", "node1", "--remove", "--apply")
        assert agent.heartbeat() is None

    set_up("slurm", "--remove", "--apply")
    assert [path.read_text() for path in edited] == before
    assert is_empty(set_up("slurm", "--remove"))
    restart(cluster)
    shutil.rmtree(folder / "jobfit")
    job, output = output_of_job(cluster, "srun printenv SITE")
    assert (job["Comment"], job["JobName"], output) == ("the site was here", "filtered", "here\n")
    assert "AdminComment" not in job


@pytest.mark.usefixtures("has_unit")
def test_jobs_run_on_hosts_that_have_no_copy_yet_and_removal_leaves_a_plain_site_as_it_was(
    cluster, monkeypatch
):
    cluster.configure([SOFT])
    enter(monkeypatch, PrivateDaemon(cluster.folder, {}, cluster.env).env)
    before = (cluster.folder / "slurm.conf").read_text()
    steps = set_up("slurm", "--daemon-user", "fitter", "--apply")["next_steps"]
    assert f"Copy {cluster.folder}/jobfit and {cluster.folder}/cli_filter.lua to the same place" in steps[2]
    assert (cluster.folder / "slurm.conf").read_text() == f"{before}JobSubmitPlugins=lua\n"

    for name in ("cli_filter.lua", "jobfit/task-prolog", "jobfit/srun.lua"):
        (cluster.folder / name).unlink()
    restart(cluster)
    assert output_of_job(cluster, "srun echo ran")[1] == "ran\n"

    set_up("slurm", "--files-copied", "--apply")
    restart(cluster)
    assert output_of_job(cluster, "srun echo ran")[1] == "ran\n"
    set_up("slurm", "--remove", "--apply")
    assert (cluster.folder / "slurm.conf").read_text() == before
    # Until Slurm has read that, it goes on needing the files.
    assert output_of_job(cluster, "srun echo ran")[1] == "ran\n"
    assert not is_empty(set_up("slurm", "--files-copied"))


@pytest.mark.usefixtures("has_unit")
def test_the_task_prolog_that_is_chained_is_the_one_that_slurm_conf_has_now(cluster, monkeypatch):
    enter(monkeypatch, PrivateDaemon(cluster.folder, {}, cluster.env).env)
    for conf, chained in ((["TaskProlog=/on/the/nodes"], "/on/the/nodes"), ([], "")):
        cluster.configure(conf)
        set_up("slurm", "--daemon-user", "fitter", "--apply")
        assert load_settings().plugin.site_task_prolog == chained

    shutil.copy(cluster.folder / "jobfit/task-prolog", cluster.folder / "copy-of-ours")
    cluster.configure(["TaskProlog={folder}/copy-of-ours"])
    set_up("slurm", "--files-copied", "--apply")
    assert load_settings().plugin.site_task_prolog == ""


@pytest.mark.usefixtures("has_unit")
def test_a_configless_site_is_told_what_slurm_does_not_send(cluster, monkeypatch):
    cluster.configure(["SlurmctldParameters=enable_configless"])
    enter(monkeypatch, PrivateDaemon(cluster.folder, {}, cluster.env).env)
    step = set_up("slurm", "--daemon-user", "fitter")["next_steps"][2]
    assert step.startswith(f"Copy {cluster.folder}/jobfit to") and "Configless" in step


@pytest.mark.usefixtures("has_unit")
@pytest.mark.parametrize("name", ["job_submit.lua", "cli_filter.lua"])
def test_a_script_that_is_not_in_use_is_not_brought_into_force(cluster, monkeypatch, name):
    enter(monkeypatch, PrivateDaemon(cluster.folder, {}, cluster.env).env)
    cluster.write(name, "-- an experiment\n")
    with pytest.raises(JobfitError, match=f"{name} is not in use, and its rules would come into force"):
        set_up("slurm", "--daemon-user", "fitter", "--apply")
    assert not (cluster.folder / "jobfit").exists()


@pytest.mark.usefixtures("has_unit")
def test_a_site_that_enforced_with_release_0_1_0_is_upgraded(cluster, monkeypatch):
    folder = cluster.folder
    site_epilog = cluster.write(
        "site epilog", f"#!/bin/sh\ntouch {cluster.work}/ended-$SLURM_JOB_ID\n", 0o755
    )
    old_keys = {"plugin.scontrol": "/usr/bin/scontrol", "plugin.site_epilog": str(site_epilog)}
    settings = {**QUICK, **old_keys, "policy.mode": "enforce", "plugin.deadline_milliseconds": 3000}
    daemon = PrivateDaemon.beside(cluster, settings)
    for name in ("cli_filter.lua", "jobfit/task-prolog", "jobfit/srun.lua"):
        (folder / name).unlink()
    head = f"#!/bin/sh\n# jobfit-epilog tag_field=admin_comment\nsite_epilog='{site_epilog}'\n"
    cluster.write("jobfit/epilog", f'{head}exec "$site_epilog"\n', 0o755)
    cluster.configure(["JobSubmitPlugins=lua", "EpilogSlurmctld={folder}/jobfit/epilog", SOFT])
    enter(monkeypatch, daemon.env)
    go = cluster.work / "go"
    running = submit_tagged(cluster, new_tag(), script=f"until [ -e {go} ]; do sleep 1; done")
    cluster.scontrol("release", running)
    cluster.wait_for(running, "RUNNING")
    waiting = submit_tagged(cluster, new_tag())

    with daemon.start():
        daemon.wait_for(lambda status: "of jobfit 0.1.0" in str(status.holds), "the daemon to only advise")
        assert faults().keys() == {"epilog", "task_prolog", "cli_filter", "agents"}
        daemon.run("undo")
        assert cluster.job(waiting)["MinMemoryNode"] == "4000M"
        with pytest.raises(
            JobfitError, match=rf"\({running}\) were cut by jobfit 0.1.0.* `jobfit undo`, wait"
        ):
            set_up("slurm", "--daemon-user", "fitter", "--apply")
        go.touch()
        cluster.wait_for(running, "COMPLETED")

        set_up("slurm", "--daemon-user", "fitter", "--apply")
        assert f'EpilogSlurmctld="{site_epilog}"\n' in (folder / "slurm.conf").read_text()
        assert "scontrol" not in daemon.config.read_text() and "epilog" not in daemon.config.read_text()
        set_up("slurm", "--files-copied", "--apply")
        (folder / "jobfit/epilog").unlink()
        restart(cluster)
        with PrivateAgent(cluster).start():
            daemon.run("resume")
            daemon.wait_until_cutting()
            assert faults() == {}
            cluster.scontrol("release", waiting)
            cluster.wait_for(waiting, "COMPLETED")
            wait_until((cluster.work / f"ended-{waiting}").exists, "the site's own epilog")


@needs_users
@pytest.mark.usefixtures("has_unit")
def test_agents_are_told_where_to_send_their_samples(cluster, tmp_path, monkeypatch):
    enter(monkeypatch, cluster.env | {"JOBFIT_CONFIG": str(tmp_path / "jobfit.toml")})
    (tmp_path / "jobfit.toml").write_text("modules.listen = '127.0.0.1:1'\n")

    set_up("slurm", "--daemon-user", "fitter", "--files-copied", "--apply")
    prolog = cluster.folder / "jobfit/task-prolog"
    assert (load_settings().running.enabled, load_settings().agent.listen) == (True, "0.0.0.0:9820")
    assert "\nserver=127.0.0.1:9820\n" in prolog.read_text()

    done = set_up("slurm", "--daemon-user", "slurm", "--apply")
    assert f"\ndaemon_uid={pwd.getpwnam('slurm').pw_uid}\n" in prolog.read_text()
    assert any("jobfit setup lmod" in step for step in done["next_steps"])

    config = tmp_path / "jobfit.toml"
    config.write_text(config.read_text().replace('"0.0.0.0:9820"', '""'))
    assert is_empty(set_up("slurm"))  # Now it is the admin's own choice.


def test_without_the_scheduler_it_says_where_to_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(JobfitError, match=r"is not on PATH.*run this on the"):
        set_up("slurm", "--apply")
    assert list(tmp_path.iterdir()) == []
