"""Users, coordinators and admins of a real Slurm: on a login node, under Passenger, and by mail."""

import json
import os
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from jobfit.agent.slurm.heartbeat import BY_CGROUPS, Heartbeat
from jobfit.features.mail.letters import last_week, week_span
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from testbed.daemon import JOBFIT, PrivateDaemon
from testbed.isolation import as_reader, free_port, wait_until
from tests.support.mail_server import mail_server
from tests.support.wasteful_jobs import WEEK, week_of_jobs

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="needs root, for several users")
MONDAY = week_span(Settings(), last_week(Settings(), time.time()))[0]
RUNS = week_of_jobs(MONDAY, names=("alice", "bob", "carol"), bo_name="nf-TRAIN (1)")
MODULES = Path("/usr/lib/apache2/modules")
PREFIX = "/pun/sys/jobfit"


@pytest.fixture(scope="module")
def site(start_slurm):
    """alice coordinates science, which has lab below it. carol, in another account, is an operator."""
    cluster = start_slurm(users=("alice", "bob", "carol"))
    for change in (
        "add account lab parent=science",
        "add coordinator account=science names=alice",
        "modify user carol set AdminLevel=Operator",
    ):
        cluster.run("sacctmgr", "-i", *change.split())
    smtp = start_slurm.keep(mail_server())
    munge = {"users.munge_socket": str(cluster.folder / "munge.sock")}
    mail = {"mail.enabled": True, "mail.sender": "hpc@example.org", "mail.smtp": smtp.address}
    daemon = start_slurm.keep(
        PrivateDaemon.beside(cluster, {"users.listen": f"127.0.0.1:{free_port()}", **munge, **mail})
    )
    with Store.open(daemon.store, create=True) as store:
        this_week = replace(RUNS[2], raw_job_id="99", job_id="99", end_time=MONDAY + WEEK)
        add_runs(store, [*RUNS, this_week])
    printed = daemon.run("setup", "users", "--daemon-user", "root").stdout
    login = PrivateDaemon(cluster.make_folder("login"), munge)
    login.run(*printed.split("`")[-2].split()[1:])
    daemon.start()
    wait_until(lambda: 'task="user_listener"' in daemon.metrics(), "the listener")
    return SimpleNamespace(cluster=cluster, daemon=daemon, login=login, smtp=smtp)


def run_as(site, user, *arguments):
    return site.cluster.run(*as_reader(user), JOBFIT, *arguments, "--config", site.login.config).stdout


def test_the_daemon_mails_users_and_coordinators_and_a_user_stops_theirs(site):
    wait_until(lambda: len(site.smtp.recipients) == 3, "the mails")
    assert site.smtp.recipients == ["bob", "alice", "alice"]
    assert site.smtp.mails["alice"]["Subject"].startswith("Account lab")
    run_as(site, "bob", "mail", "--stop")
    assert "To: bob" not in site.daemon.run("mail").stdout


def test_on_a_login_node_a_user_sees_their_own_and_a_coordinator_their_accounts(site):
    def names(user, *options):
        return [row["name"] for row in json.loads(run_as(site, user, "report", "--json", *options))["rows"]]

    assert (names("bob"), names("alice"), names("alice", "-u", "carol")) == (["bob"], ["bob", "alice"], [])
    listed = json.loads(run_as(site, "alice", "jobs", "--json"))
    assert {job["user"] for job in listed} == {"alice", "bob"}
    assert json.loads(run_as(site, "bob", "advise", "--json"))["steps"][0]["runs"] == 5


@contextmanager
def passenger(site, user):
    """As OnDemand has it: a web server of the user's own, with the app below a prefix."""
    folder, port = site.cluster.make_folder(f"pun-{user}", 0o777), free_port()
    app = site.cluster.folder / "app"
    site.login.run("setup", "ondemand", "--folder", app, "--apply")
    lines = [
        *(
            f"LoadModule {name}_module {MODULES}/mod_{name}.so"
            for name in ("mpm_event", "authz_core", "passenger")
        ),
        f"Listen 127.0.0.1:{port}",
        "ServerName localhost",
        f"PidFile {folder}/pid\nErrorLog {folder}/log\nDocumentRoot {folder}",
        "PassengerRoot /usr/lib/ruby/vendor_ruby/phusion_passenger/locations.ini",
        f"PassengerInstanceRegistryDir {folder}\nPassengerUserSwitching off\nPassengerDefaultUser {user}",
        "PassengerDisableSecurityUpdateCheck on\nPassengerDisableAnonymousTelemetry on",
        "PassengerPython /usr/bin/python3\nPassengerLoadShellEnvvars off\nPassengerStartTimeout 200",
        f"<Location {PREFIX}>\nPassengerBaseURI {PREFIX}\nPassengerAppRoot {app}\n</Location>",
    ]
    (folder / "conf").write_text("\n".join(lines) + "\n")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        try:
            response = opener.open(f"http://127.0.0.1:{port}{PREFIX}{path}", timeout=240)
        except urllib.error.HTTPError as error:
            response = error
        except urllib.error.URLError:
            assert server.poll() is None, (folder / "log").read_text()
            return None
        assert response.status != 500, (folder / "log").read_text()
        return response.status, response.read().decode()

    argv = [*as_reader(user), "/usr/sbin/apache2", "-f", folder / "conf", "-DFOREGROUND"]
    with subprocess.Popen(argv, env=site.cluster.env, cwd=folder, start_new_session=True) as server:
        try:
            wait_until(lambda: get("/none"), "Passenger")
            yield get
        finally:
            server.terminate()


@pytest.mark.skipif(not (MODULES / "mod_passenger.so").exists(), reason="needs libapache2-mod-passenger")
def test_under_passenger_each_sees_what_slurm_lets_them_and_hears_that_the_daemon_is_down(site):
    with passenger(site, "carol") as get:
        assert "No node is overdrawn now" in get("/cluster?days=30")[1]
        node = site.cluster.run("sinfo", "-hNo", "%N").stdout.split()[0]
        overdrawn = Heartbeat(int(time.time()) + WEEK, BY_CGROUPS, overdraft_mib=1536)
        site.cluster.scontrol("update", f"NodeName={node}", f"Comment={overdrawn}")
        assert "1.5 GiB" in get("/cluster?days=1")[1]
    with passenger(site, "bob") as get:
        status, page = get("")
        assert status == 200 and "Jobs of bob" in page and "--cpus-per-task=1" in page
        assert f'href="{PREFIX}/job?name={RUNS[1].job_id}"' in page
        assert get(f"/job?name={RUNS[1].job_id}")[0] == 200
        others = (f"/job?name={RUNS[0].job_id}", "/job?name=1", "/cluster", "/account?name=lab")
        assert [status for status, _ in set(map(get, others))] == [404]
        site.daemon.stop()
        status, page = get("/")
        assert status == 503 and "jobfit is not answering" in page
