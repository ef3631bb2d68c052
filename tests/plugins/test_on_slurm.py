"""The plugin inside a real slurmctld, talking to a real gRPC server."""

import shutil

import pytest

from jobfit.core.records.site import Site
from jobfit.rpc.submission import to_request
from jobfit.schedulers.slurm.setup.plugin_files import write_plugin_files
from jobfit.settings import load_settings
from jobfit.settings.policy import PatternSettings
from jobfit.v1.fit_pb2 import FitRequest
from testbed.isolation import wait_until
from tests.plugins.fitter import Fitter, tag

CUT = tag("n4000:500:t0:cut")
CONF = ["JobSubmitPlugins=lua", "ScronParameters=enable", "GresTypes=gpu"]


def install(cluster, field="admin_comment"):
    overrides = {
        "daemon.socket": cluster.folder / "fit.sock",
        "plugin.deadline_milliseconds": 5000,
        "slurm.tag_field": field,
    }
    return write_plugin_files(cluster.folder, load_settings(None, overrides))


@pytest.fixture(scope="module")
def cluster(start_slurm):
    return start_slurm(CONF, prepare=install)


@pytest.fixture
def fitter(cluster):
    with Fitter(cluster.folder / "fit.sock") as server:
        yield server


@pytest.fixture
def in_comment(cluster):
    """The running controller takes the new setting by itself."""
    install(cluster, "comment")
    yield
    install(cluster)


def sbatch(cluster, *options, **how):
    return cluster.run(
        "sbatch", "--parsable", "--hold", *options, user="alice", **{"stdin": "#!/bin/sh\n", **how}
    )


def present(request):
    return {field.name: value for field, value in request.ListFields()}


def test_a_job_is_cut_and_tagged_and_its_user_told(cluster, fitter):
    fitter.answer(tag("n4000:500:t20:cut"), "jobfit: 100% sure, %s")
    result = sbatch(cluster, "--mem=4000", "--time=60")
    assert result.stderr == "sbatch: jobfit: 100% sure, %s\n"
    job = cluster.job(str(int(result.stdout)))
    assert (job["MinMemoryNode"], job["TimeMin"], job["TimeLimit"]) == ("500M", "00:20:00", "01:00:00")
    assert job["AdminComment"] == tag("n4000:500:t20:cut")


def test_a_bare_request_is_sent_bare_and_its_default_is_cut_per_cpu(cluster, fitter):
    fitter.answer(tag("c1000:200:t0:cut"))
    job_id = cluster.sbatch(
        script='[ "$SLURM_MEM_PER_CPU $SLURM_JOBFIT_REQUEST" = "200 c1000" ]', user="alice"
    )
    [asked] = map(present, fitter.requests)
    assert set(asked) == {
        "user",
        "account",
        "name",
        "script",
        "script_size_bytes",
        "cpus",
        "tag_field",
        "carries_request",
        "hides_soft_limit",
        "can_repeat",
    }
    assert (asked["user"], asked["account"]) == (b"alice", b"science")
    assert cluster.wait_for(job_id)["JobState"] == "COMPLETED"


@pytest.mark.parametrize("export", ["ALL", "NONE", "HOME"])
def test_the_request_reaches_the_job_whatever_it_exports(cluster, fitter, export):
    fitter.answer(CUT)
    script = '[ "$SLURM_JOBFIT_REQUEST" = n4000:requeue ]'
    inherited = {"SLURM_JOBFIT_REQUEST": "n900000"}
    job_id = cluster.sbatch("--mem=4000", "--requeue", f"--export={export}", script=script, env=inherited)
    assert cluster.wait_for(job_id)["JobState"] == "COMPLETED"


def test_with_no_daemon_an_inherited_request_is_emptied(cluster):
    job_id = cluster.sbatch(script='[ -z "$SLURM_JOBFIT_REQUEST" ]', env={"SLURM_JOBFIT_REQUEST": "n900000"})
    assert cluster.wait_for(job_id)["JobState"] == "COMPLETED"


def test_the_daemon_can_tell_a_job_that_may_spread_over_nodes(cluster, fitter):
    for options in (["-n4"], ["-n4", "-N1"]):
        sbatch(cluster, *options)
    assert [to_request(asked, Site(), PatternSettings()).max_nodes for asked in fitter.requests] == [4, None]


def test_a_scripts_arguments_reach_the_daemon(cluster, fitter):
    cluster.run("sbatch", "--hold", cluster.write("job.sh", "#!/bin/sh\n"), "--size", "10", user="alice")
    assert fitter.requests[-1].arguments == b"--size 10"


def test_every_option_reaches_the_daemon(cluster, fitter):
    script = "#!/bin/sh\n#SBATCH --deadline=now+9days\n"
    options = """-Jalign -pmain -Ascience --qos=normal --comment=rule -N1-2 -n4 -c3 --ntasks-per-node=4
        --mem-per-cpu=2G -t1-0 --time-min=30 --no-requeue --array=1-9%2 --dependency=singleton
        --exclusive --reservation=r --gpus-per-node=a100:2"""
    sbatch(
        cluster, *options.split(), stdin=script, env={"LOADEDMODULES": "gcc/12", "JOBFIT": "off"}, check=False
    )
    sbatch(cluster, "--gpus=2", "--gpus-per-task=1", "--mem-per-gpu=1G", check=False)
    asked, gpus = map(present, fitter.requests)
    assert asked.pop("tres_per_node").endswith(b"gpu:a100:2")
    assert asked.pop("tres_per_task", b"cpu=3") == b"cpu=3"  # Slurm 24.11 repeats -c there.
    assert asked == present(
        FitRequest(
            user=b"alice",
            account=b"science",
            partition=b"main",
            qos=b"normal",
            name=b"align",
            comment=b"rule",
            script=script.encode(),
            script_size_bytes=len(script),
            modules=b"gcc/12",
            user_choice=b"off",
            nodes=1,
            tasks=4,
            cpus=12,
            cpus_per_task=3,
            tasks_per_node=4,
            memory_per_cpu_mib=2048,
            time_limit_minutes=1440,
            time_min_minutes=30,
            requeue=False,
            array=b"1-9%2",
            dependency=b"singleton",
            exclusive=True,
            in_reservation=True,
            has_deadline=True,
            node_count_is_range=True,
            max_nodes=2,
            carries_request=True,
            takes_gres=True,
            hides_soft_limit=True,
            can_repeat=True,
            tag_field="admin_comment",
        )
    )
    assert all(b"gpu" in gpus[field] for field in ("tres_per_job", "tres_per_task", "memory_per_tres"))


@pytest.mark.parametrize(("command", "script"), [("srun", b"/bin/echo"), ("salloc", b"")])
def test_interactive_jobs_are_advised_and_tagged(cluster, fitter, command, script):
    fitter.answer(tag("n4000:4000:t0:kept"), "jobfit: ask for less")
    result = cluster.run(command, "--mem=4000", "/bin/echo", "two words", user="alice")
    assert (result.stdout, f"{command}: jobfit: ask for less" in result.stderr) == ("two words\n", True)
    assert fitter.requests[0].interactive and fitter.requests[0].script.startswith(script)
    assert "only accessible for batch jobs" not in cluster.log()


def test_a_heterogeneous_job_is_recognised_and_never_cut(cluster, fitter):
    fitter.answer(CUT)
    script = "#!/bin/sh\n#SBATCH --mem=4000\n#SBATCH hetjob\n#SBATCH --mem=4000\ntrue\n"
    job_id = sbatch(cluster, stdin=script).stdout.strip()
    assert [asked.heterogeneous for asked in fitter.requests] == [True, True]
    assert cluster.run("squeue", "-h", "--noconvert", "-j", job_id, "-o%m").stdout.split() == ["4000M"] * 2


@pytest.mark.skipif(not shutil.which("scrontab"), reason="this Debian's Slurm comes without scrontab")
def test_a_scrontab_job_is_recognised_and_never_cut(cluster, fitter):
    fitter.answer(CUT)
    table = cluster.write("crontab", "#SCRON --mem=4000 -J nightly\n0 0 1 1 * true\n")
    cluster.run("scrontab", table, user="alice")
    listed = cluster.run("squeue", "-h", "--noconvert", "--name=nightly", "-o%m").stdout
    cluster.run("scrontab", "-r", user="alice")
    [asked] = fitter.requests
    assert (asked.from_scrontab, asked.heterogeneous, listed) == (True, False, "4000M\n")


def test_bad_input_goes_through(cluster, fitter):
    fitter.answer(CUT)
    name = "%s%n%99999d \"'\n\udcff\udcfe"
    script = "#!/bin/sh\ntrue\n".ljust(4 * 2**20 - 1, "#")
    job_id = sbatch(cluster, "--mem=4000", f"-J{name}", stdin=script).stdout.strip()
    assert cluster.job(job_id)["MinMemoryNode"] == "500M"
    assert fitter.requests[0].name == name.encode(errors="surrogateescape")
    sbatch(cluster, "--test-only", "--mem=4000", check=False)
    sbatch(cluster, "--export=NONE", "--mem=0", "--time=0", "--comment=" + "x" * 1024)
    assert len(fitter.requests) == 3


def test_with_no_daemon_a_job_is_untouched_and_the_doctor_learns_why(cluster):
    result = sbatch(cluster, "--mem=4000")
    job = cluster.job(result.stdout.strip())
    assert (result.stderr, job["MinMemoryNode"], "AdminComment" in job) == ("", "4000M", False)
    told = cluster.run("sbatch", "--test-only", "--wrap=true", env={"JOBFIT": "doctor"}).stderr
    assert f"jobfit: doctor: {cluster.folder}/fit.sock: " in told


def test_a_refit_of_a_job_that_has_started_changes_nothing(cluster, fitter):
    fitter.answer(tag("n4000:4000:t0:kept"))
    array = cluster.sbatch("--mem=4000", "--array=1-2%1", script="sleep 600", user="alice")
    cluster.wait_for(f"{array}_1", "RUNNING")
    update = ["scontrol", "update", f"JobId={array}", "MinMemoryNode=500", f"AdminComment={CUT}"]
    assert f"{array}_1" in cluster.run(*update, check=False).stderr.replace("[", "")  # 26.05 prints 7_[1].
    running, waiting = cluster.job(f"{array}_1"), cluster.job(f"{array}_2")
    assert (running["MinMemoryNode"], running["AdminComment"]) == ("4000M", tag("n4000:4000:t0:kept"))
    assert (waiting["MinMemoryNode"], waiting["AdminComment"]) == ("500M", CUT)
    cluster.run("scancel", array)


def test_a_tag_that_a_user_supplies_is_removed_even_with_no_daemon(cluster, in_comment):
    forged = tag("n900000:500:t0:cut")
    job_id = sbatch(cluster, "--mem=500", f"--comment=mine {forged}").stdout.strip()
    assert cluster.job(job_id)["Comment"] == "mine"
    cluster.scontrol("update", f"JobId={job_id}", f"Comment=new {forged}", user="alice")
    assert cluster.job(job_id)["Comment"] == "new"


def test_a_users_new_comment_keeps_the_true_tag(cluster, fitter, in_comment):
    fitter.answer(CUT)
    job_id = sbatch(cluster, "--mem=4000", "--comment=mine").stdout.strip()
    assert (cluster.job(job_id)["Comment"], "AdminComment" in cluster.job(job_id)) == (f"mine {CUT}", False)
    cluster.scontrol("update", f"JobId={job_id}", f"Comment=new {tag('n900000:500:t0:cut')}", user="alice")
    assert cluster.job(job_id)["Comment"] == f"new {CUT}"


@pytest.mark.parametrize("damage", ["missing", "garbled"])
def test_the_controller_starts_and_takes_jobs_when_our_files_are_damaged(start_slurm, damage):
    def prepare(cluster):
        install(cluster)
        ours = cluster.folder / "jobfit"
        if damage == "missing":
            shutil.rmtree(ours)
        else:
            (ours / "grpc.lua").write_text("this is not Lua")

    cluster = start_slurm(CONF, accounting=False, prepare=prepare)
    assert cluster.job(cluster.sbatch("--hold", "--mem=4000"))["MinMemoryNode"] == "4000M"
    wait_until(lambda: "jobfit: cannot" in cluster.log(), "a line in the log")
