"""The whole chain on a site that hides all it can, with auth/slurm and step managers where Slurm has them."""

import json
import shutil
from pathlib import Path

import pytest

from jobfit.formats.values import parse_size_bytes
from testbed.agent import PrivateAgent
from testbed.daemon import JOBFIT, PrivateDaemon
from testbed.isolation import add_user, as_reader, free_port, wait_until
from testbed.past import ASKED_MIB, OPTIONS, teach
from testbed.slurm import has_auth_slurm, hog, slurm_version
from testbed.slurm_conf import BOOKING_CONF
from tests.daemon.live import ENFORCE, tag_of
from tests.support.tagged_jobs import needs_users

pytestmark = needs_users


@pytest.fixture(scope="module")
def site(start_slurm):
    conf = [
        *BOOKING_CONF,
        "PrivateData=accounts,events,jobs,nodes,partitions,reservations,usage,users",
        "SchedulerParameters=time_min_as_soft_limit,bf_interval=1,sched_interval=1,batch_sched_delay=0",
    ]
    if slurm_version() >= (24, 5):
        conf += ["SlurmctldParameters=enable_stepmgr", "PrologFlags=Contain"]
    daemons = []

    def prepare(cluster):
        with (cluster.folder / "slurmdbd.conf").open("a") as file:
            file.write("PrivateData=accounts,events,jobs,reservations,usage,users\n")
        own = cluster.make_folder("own")
        settings = {
            "daemon.store": str(own / "jobfit.db"),
            "daemon.socket": str(own / "jobfit.sock"),
            "daemon.socket_group": "",
            "users.listen": f"127.0.0.1:{free_port()}",
            "users.daemon_user": "fitter",
            "users.munge_socket": str(cluster.folder / "munge.sock"),
        }
        daemons.append(PrivateDaemon.beside(cluster, ENFORCE | settings))

    cluster = start_slurm(conf, prepare=prepare, munge=not has_auth_slurm())
    daemon = daemons[0]
    add_user("fitter")
    cluster.run("sacctmgr", "-i", "add", "user", "fitter", "account=root", "adminlevel=admin")
    teach(daemon, [("alice", "sim")])
    for path in (cluster.folder / "own", *(cluster.folder / "own").iterdir()):
        shutil.chown(path, "fitter")
    with PrivateAgent(cluster).start(), daemon.start(prefix=as_reader("fitter")):
        shutil.chown(daemon.socket, group=add_user(cluster.slurm_user).pw_gid)
        daemon.wait_until_cutting()
        yield cluster, daemon


def test_a_job_is_booked_sees_its_request_is_learned_and_is_shown_to_its_owner_alone(site):
    cluster, daemon = site
    learned = daemon.status().runs_learned
    script = f"echo $SLURM_MEM_PER_NODE; srun --mem=3000 {hog(200)}"
    job_id = cluster.sbatch("-Jsim", *OPTIONS, script=script, user="alice")
    job = cluster.wait_for(job_id, "COMPLETED")
    assert parse_size_bytes(job["MinMemoryNode"]) == tag_of(cluster, job_id).held_unit_bytes < 1000 * 2**20
    assert Path(job["StdOut"]).read_text().split()[0] == str(ASKED_MIB)
    assert job["TimeMin"] == "N/A" or slurm_version() < (24, 5)
    daemon.wait_for(lambda status: status.runs_learned > learned, "the run to be learned")

    def listed(user):
        argv = (JOBFIT, "jobs", "-j", job_id, "--json", "--server", daemon.settings["users.listen"])
        return json.loads(cluster.run(*as_reader(user), *argv, env=daemon.env).stdout)

    assert [run["peak_memory_bytes"] >= 200 * 2**20 for run in listed("alice")] == [True]
    assert listed("bob") == []


def test_doctor_finds_no_fault_and_undo_restores_anothers_job(site):
    cluster, daemon = site
    job_id = cluster.sbatch("-Jsim", *OPTIONS, "--hold", user="alice")
    wait_until(lambda: tag_of(cluster, job_id).is_cut, "its booking")
    checks = json.loads(cluster.run(*as_reader("fitter"), JOBFIT, "doctor", "--json", env=daemon.env).stdout)
    assert {"agents", "listener", "slurm_rights"} <= {check["name"] for check in checks["checks"]}
    cluster.run(*as_reader("fitter"), JOBFIT, "undo", env=daemon.env)
    assert cluster.job(job_id)["MinMemoryNode"] == f"{ASKED_MIB}M"
