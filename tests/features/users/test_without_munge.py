"""Users' commands on a site with auth/slurm: on the real sackd, where this machine's Slurm has one."""

import json
import os
import signal
import socket
import threading
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import grpc
import polars as pl
import pytest

from jobfit.errors import JobfitError
from jobfit.features.running.tables import WatchedJob, add_watched, pack, save_watched
from jobfit.features.running.usage import usage_of_rows
from jobfit.features.users.checks import user_checks
from jobfit.rpc.sack import Sack
from jobfit.rpc.sealed import CALLER_KEY_LABEL, SERVICE, _ask_with_sack, _send, ask_daemon
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.v1.user_pb2 import JobsRequest, JobsResponse, Sealed
from testbed.daemon import JOBFIT, PrivateDaemon
from testbed.isolation import as_reader, free_port, is_isolated, wait_until
from testbed.past import OPTIONS, teach
from testbed.sack import stand_in_sackd
from testbed.slurm import PrivateSlurm, has_auth_slurm
from tests.features.running.made_up import job as made_up_job

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(not is_isolated() or os.getuid() != 0, reason="needs root, for several users"),
]
CODE = grpc.StatusCode


@pytest.fixture(scope="module")
def site():
    cluster, port = PrivateSlurm(accounting=False, munge=not has_auth_slurm()), free_port()
    with ExitStack() as stack:
        stack.callback(cluster.close)
        if has_auth_slurm():
            cluster.start("sackd")
        else:
            cluster.env["SLURM_SACK_SOCKET"] = str(cluster.folder / "sack.socket")
            stack.enter_context(stand_in_sackd(cluster.folder / "sack.socket"))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(
            "SLURM_SACK_SOCKET", cluster.env["SLURM_SACK_SOCKET"]
        )
        address = f"127.0.0.1:{port}"
        no_munge = {"users.munge_socket": str(cluster.folder / "absent")}
        daemon = stack.enter_context(PrivateDaemon(cluster.folder, {"users.listen": address, **no_munge}))
        teach(daemon, [("alice", "secret_project"), ("bob", "sim"), ("root", "secret_project")])
        login = {"users.server": address, "users.daemon_user": "root", **no_munge}
        login_config = PrivateDaemon(cluster.make_folder("login"), login).config
        daemon.start()
        wait_until(lambda: 'task="user_listener"' in daemon.metrics(), "the listener")
        yield SimpleNamespace(cluster=cluster, daemon=daemon, port=port, address=address, config=login_config)


def run_as(site, user, *arguments):
    return site.cluster.run(*as_reader(user), JOBFIT, *arguments, "--config", site.config)


def settings_with(**users):
    return Settings.model_validate({"users": {"daemon_user": "root", **users}})


def code_of(site, method, request):
    with grpc.insecure_channel(site.address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary(f"/{SERVICE}/{method}")(request.SerializeToString(), timeout=60)
        except grpc.RpcError as error:
            return error.code()
    return CODE.OK


def test_each_user_sees_their_own_jobs_and_gets_their_own_advice(site):
    listed = json.loads(run_as(site, "alice", "jobs", "--json").stdout)
    assert [job["user"] for job in listed] == ["alice"] * 60
    with pytest.raises(RuntimeError, match="you have no such job"):
        run_as(site, "bob", "explain", listed[0]["job_id"])
    script = site.cluster.write("sim", f"#!/bin/sh\n#SBATCH {' '.join(OPTIONS)}\n./simulate\n")
    assert run_as(site, "bob", "advise", script).stdout.startswith("#SBATCH --mem=")


def test_a_user_sees_the_phases_of_their_own_jobs_among_their_own(site):
    samples = usage_of_rows(made_up_job("any", (60, 1))).samples
    unknown = dict.fromkeys(("account", "partition", "memory_limit_bytes", "time_limit_seconds"))
    now = time.time()
    usual = unknown | {"time": now, "end_time": now, "source": "", "start_time": 1, "group": "g", "cpus": 1}
    jobs = [
        WatchedJob(**usual, raw_job_id=name, job=name, user=user, state="timeout")
        for name, user in (("1", "alice"), ("2", "alice"), ("3", "bob"))
    ]
    with Store.open(site.daemon.store, create=False) as store:
        add_watched(store, "", jobs)
        for job in jobs:
            job.samples = pack(samples.with_columns(id=pl.lit(job.id)))
        save_watched(store, jobs, now)
    (found,) = json.loads(run_as(site, "alice", "phases", "-j", "1", "--json").stdout)["jobs"]
    assert [(case["job"], case["state"]) for case in found["similar"]] == [("2", "timeout")]
    for user in ("bob", "nobody"):
        with pytest.raises(RuntimeError, match="no sampled job matches"):
            run_as(site, user, "phases", "-j", "1")


def test_nothing_of_a_question_or_its_answer_can_be_read_on_the_way(site):
    seen = []

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                seen.append(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def relay():
        with listener.accept()[0] as caller, socket.create_connection(("127.0.0.1", site.port)) as daemon:
            threading.Thread(target=copy, args=(caller, daemon), daemon=True).start()
            copy(daemon, caller)

    with socket.create_server(("127.0.0.1", port := free_port())) as listener:
        threading.Thread(target=relay, daemon=True).start()
        question = JobsRequest(names=["secret_project"])
        answer = ask_daemon(settings_with(), f"127.0.0.1:{port}", "Jobs", question, JobsResponse)
    assert answer.json_lines.count(b"secret_project") == 60
    traffic = b"".join(seen)
    assert len(traffic) > 1000
    assert b"secret_project" not in traffic and b"jobfit reply" not in traffic


def test_a_call_serves_once_unchanged_and_for_its_own_method(site):
    sent = {}

    def send(method, request):
        sent[method] = request
        if method == "Jobs":
            changed = Sealed(
                daemon_key=request.daemon_key, box=request.box[:-1] + bytes([request.box[-1] ^ 1])
            )
            assert code_of(site, "Jobs", changed) is CODE.UNAUTHENTICATED
        return _send(channel, method, request)

    with grpc.insecure_channel(site.address, [("grpc.enable_http_proxy", 0)]) as channel:
        assert _ask_with_sack(send, Sack(""), 0, "Jobs", b"Jobs\n")
        # The first message may come again, but it brings a new key, which the old call does not fit.
        assert code_of(site, "ExchangeKeys", sent["ExchangeKeys"]) is CODE.OK
        assert code_of(site, "Jobs", sent["Jobs"]) is CODE.UNAUTHENTICATED
        with pytest.raises(grpc.RpcError, match="made for something else"):
            _ask_with_sack(send, Sack(""), 0, "Explain", b"Jobs\n")
    wait_until(lambda: '{at="users",cause="replayed"} 1.0' in site.daemon.metrics(), "the count")


def test_a_token_that_is_not_a_signed_key_for_the_daemon_is_refused(site):
    sack, key = Sack(""), CALLER_KEY_LABEL + os.urandom(32)
    good, other = sack.sign(key, 0), sack.sign(key[:-1], 0)
    mixed = good.rpartition(b".")[0] + b"." + other.rpartition(b".")[2]
    bad = [b"", b"a.b.c", good + b"\0", mixed, other, sack.sign(key, 1), sack.sign(os.urandom(32), 0)]
    codes = [code_of(site, "ExchangeKeys", Sealed(credential=token)) for token in bad]
    assert codes == [CODE.UNAUTHENTICATED] * len(bad)
    assert code_of(site, "ExchangeKeys", Sealed(credential=good)) is CODE.OK


def test_nothing_is_sent_unless_the_daemons_user_answers(site):
    def answer_as_root(method, request):
        assert method == "ExchangeKeys"
        return SimpleNamespace(credentials=[Sack("").sign(b"", 0)])

    with pytest.raises(JobfitError, match=r"does not run as users\.daemon_user"):
        _ask_with_sack(answer_as_root, Sack(""), 4242, "Jobs", b"Jobs\n")
    (check,) = user_checks(settings_with(server=site.address, daemon_user=""))
    assert check.is_fault and "set users.daemon_user" in check.text
    assert not user_checks(settings_with(server=site.address))[0].is_fault


def test_users_and_the_lmod_hook_are_turned_on_apart_and_may_share_a_port(site):
    def served():
        methods = {"Jobs", "ReportLoads"}
        return {name for name in methods if code_of(site, name, Sealed()) is CODE.UNAUTHENTICATED}

    assert served() == {"Jobs"}
    for users, expected in ((site.address, {"Jobs", "ReportLoads"}), ("", {"ReportLoads"})):
        site.daemon.configure({"modules.listen": site.address, "users.listen": users})
        site.daemon.send(signal.SIGHUP)
        wait_until(lambda expected=expected: served() == expected, f"the port to serve {expected}")


def test_the_keys_of_release_0_1_0_still_count():
    old = {"listen": "0.0.0.0:9818", "server": "head:9818", "daemon_user": "990", "munge_socket": "/m"}
    assert Settings.model_validate({"modules": old}).users.model_dump(mode="json") == old
    assert Settings.model_validate({"modules": old, "users": {"listen": ""}}).users.listen == ""
