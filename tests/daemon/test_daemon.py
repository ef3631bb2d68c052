"""The real daemon, with no scheduler."""

import json
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import tempfile
import time
import urllib.request
from contextlib import closing
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from prometheus_client.parser import text_string_to_metric_families

from jobfit.core.tag import TagState, find_tag
from jobfit.rpc.client import Client
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import MIB
from jobfit.v1.fit_pb2 import FitRequest, FitResponse
from testbed.daemon import PrivateDaemon
from testbed.isolation import free_port, is_isolated, wait_until
from testbed.past import ASKED_MIB, OPTIONS, past_runs, teach
from tests.daemon.live import fit

pytestmark = pytest.mark.skipif(not is_isolated(), reason="needs scripts/isolated, for its ports")


def new_daemon():
    settings = {"policy.mode": "advise", "daemon.snapshot_events": 100}
    settings |= {"policy.qos_modes.urgent": "off", "policy.user_modes.watched": "observe"}
    with tempfile.TemporaryDirectory(prefix="jobfit-") as folder, PrivateDaemon(folder, settings) as daemon:
        teach(daemon, [("alice", "sim")])
        yield daemon.start()


daemon = pytest.fixture(new_daemon, scope="module", name="daemon")
own_daemon = pytest.fixture(new_daemon, name="own_daemon")


def test_a_dry_run_predicts_and_records_nothing(daemon):
    before = daemon.status()
    answer = daemon.json("fit", "-u", "alice", "-J", "sim", "-c", "1", "--mem", "4000M", "-t", "1:00:00")
    assert 104 * MIB < answer["memory_bytes"] < 1000 * MIB
    assert (answer["profile"], answer["enforceable"], answer["applied"]) == ("cpu_bound", True, False)
    assert 300 < answer["estimate_seconds"] < 1200
    assert answer["reasons"]
    after = daemon.status()
    assert (after.submissions, after.open_decisions) == (before.submissions, before.open_decisions)


def test_an_exempt_job_keeps_its_grant_and_names_the_rule(daemon):
    answer = daemon.json("fit", "-u", "alice", "-J", "sim", "--comment=jobfit=off", *OPTIONS)
    assert answer["memory_bytes"] < answer["requested_memory_bytes"]
    assert not answer["enforceable"]
    assert "opted_out" in answer["rules"]


def test_with_too_little_history_the_job_is_left_alone_in_silence(daemon):
    reply = fit(daemon, user=b"newcomer", name=b"first")
    assert reply.message == ""
    assert find_tag(reply.tag).held_unit_bytes == ASKED_MIB * MIB


def test_the_process_that_answers_loads_neither_the_store_nor_the_readers(daemon):
    fit(daemon)
    libraries = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    assert "grpc" in libraries
    assert [name for name in ("polars", "sqlalchemy", "_sqlite3", "pandas") if name in libraries] == []


def test_the_first_models_are_as_old_as_the_daemon_and_not_as_the_history(tmp_path):
    started = time.time()
    with PrivateDaemon(tmp_path, {"daemon.socket": tempfile.mktemp()}) as daemon:
        teach(daemon, [("alice", "sim")], count=700)
        assert daemon.start().status().model_trained_time >= started


def test_advice_changes_nothing(daemon):
    reply = fit(daemon)
    assert "--mem=" in reply.message
    assert find_tag(reply.tag).state is TagState.KEPT


def test_an_unknown_word_gets_a_line_in_any_mode_but_off(daemon):
    for user in (b"alice", b"watched"):
        assert "unknown word 'of'" in fit(daemon, user=user, script=b"#JOBFIT of\n").message
    assert "unknown_word" in daemon.json("fit", "--comment=jobfit=of")["rules"]
    assert "\x1b" not in fit(daemon, user_choice=b"\x1b[2J").message
    assert "unknown" not in fit(daemon, script=b"#jobfit never cuts this one\n").message
    assert fit(daemon, dry_run=True).decision.enforceable


def test_in_mode_off_a_job_is_neither_tagged_nor_recorded(daemon):
    before = daemon.status().open_decisions
    assert fit(daemon, qos=b"urgent", user_choice=b"of") == FitResponse()
    assert daemon.status().open_decisions == before
    answer = daemon.json("fit", "-u", "alice", "-J", "sim", "-q", "urgent", *OPTIONS)
    assert (answer["mode"], answer["applied"]) == ("off", False)


def test_odd_text_is_decided_and_no_script_is_stored(daemon):
    name = b"%s%n'\"\n\xff\xfe\0; DROP TABLE decisions"
    reply = fit(daemon, name=name, comment=name, script=b"#!/bin/sh\nTOKEN=hunter-two\n\xff")
    decision_id = find_tag(reply.tag).decision_id

    def stored():
        with closing(sqlite3.connect(daemon.store)) as store:
            dump = "\n".join(store.iterdump())
        return dump if dump.count(decision_id) >= 2 else None

    assert "hunter" not in wait_until(stored, "the decision to be stored")


def test_a_plugin_that_tags_another_field_gets_no_decision(daemon):
    assert fit(daemon, tag_field="comment").tag == ""
    assert "tag_field" in [hold.rule for hold in daemon.status().holds]
    assert fit(daemon, tag_field="admin_comment").tag


def test_health_reflection_and_the_sockets_mode(daemon):
    with grpc.insecure_channel(f"unix:{daemon.socket}") as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        services = ProtoReflectionDescriptorDatabase(channel).get_services()
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    assert {"jobfit.v1.Fitter", "jobfit.v1.Admin", "grpc.health.v1.Health"} <= set(services)
    assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o660


def test_metrics_follow_prometheus_conventions_and_are_documented(daemon):
    fit(daemon)
    text = daemon.metrics()
    names = {family.name for family in text_string_to_metric_families(text)}
    manual = (Path(__file__).parents[2] / "docs/metrics.md").read_text()
    assert all(name.startswith("jobfit_") for name in names)
    assert [name for name in names if name not in manual and "_process_" not in name] == []
    assert "alice" not in text
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stderr


def test_a_real_prometheus_scrapes_it(daemon, tmp_path):
    fit(daemon)
    target = {"job_name": "jobfit", "static_configs": [{"targets": [daemon.settings["daemon.metrics"]]}]}
    (tmp_path / "p.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [target]})
    )
    address = f"127.0.0.1:{free_port()}"
    command = [
        "prometheus",
        "--config.file=p.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scraped():
        try:
            with opener.open(f"http://{address}/api/v1/query?query=jobfit_submissions_total") as response:
                return json.load(response)["data"]["result"]
        except OSError:
            return None

    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            assert int(wait_until(scraped, "a scrape")[0]["value"][1]) == daemon.status().submissions
        finally:
            prometheus.kill()


def test_an_import_informs_the_running_daemon(daemon):
    before = daemon.status().runs_learned
    assert fit(daemon, user=b"bob", name=b"late", dry_run=True).decision.memory_bytes == ASKED_MIB * MIB
    with Store.open(daemon.store, create=False) as store:
        add_runs(store, past_runs("bob", "late", count=60, first_id=2_000_000))
    daemon.wait_for(lambda status: status.runs_learned == before + 60, "the new runs")
    assert fit(daemon, user=b"bob", name=b"late", dry_run=True).decision.memory_bytes < 1000 * MIB


def test_sighup_reloads_and_a_bad_file_changes_nothing(daemon):
    daemon.configure({"policy.mode": "observe", "sizing.risk_budget": 7})
    daemon.send(signal.SIGHUP)
    status = daemon.wait_for(lambda status: any(task.error for task in status.tasks), "the refusal")
    assert status.mode == "advise"
    assert "sizing.risk_budget" in daemon.run("status", "--socket", daemon.socket).stdout

    daemon.configure({"sizing.risk_budget": 0.01})
    daemon.send(signal.SIGHUP)
    daemon.wait_for(lambda status: status.mode == "observe", "the new mode")
    assert fit(daemon).message == ""
    daemon.configure({"policy.mode": "advise"})
    daemon.send(signal.SIGHUP)
    daemon.wait_for(lambda status: status.mode == "advise", "the old mode")


def test_a_second_daemon_on_the_same_socket_is_refused(daemon):
    second = daemon.run("serve", "--metrics", "", check=False)
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert "another daemon is serving" in second.stderr
    assert fit(daemon).tag


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_decides_as_an_unbroken_run_would(own_daemon, stop):
    daemon = own_daemon
    fit(daemon, user=b"bob", comment=b"jobfit=never")
    for _ in range(20):
        last_id = find_tag(fit(daemon).tag).decision_id
    daemon.run("pause")
    wait_until(lambda: _count(daemon, "choices") == 2 and last_id in _journal(daemon), "the journal")
    before, answer = daemon.status(), fit(daemon, dry_run=True)
    family = daemon.process_ids()

    assert daemon.stop(stop) == (0 if stop is signal.SIGTERM else -stop)
    wait_until(lambda: not any(map(_is_alive, family)), "its children to end")
    after = daemon.start().status()

    assert (after.paused, after.open_decisions, after.runs_learned) == (True, 21, before.runs_learned)
    assert fit(daemon, dry_run=True) == answer
    assert not fit(daemon, user=b"bob", dry_run=True).decision.enforceable
    assert not daemon.json("resume")["paused"]


def test_an_opt_out_is_acknowledged_only_once_it_would_survive_a_kill(own_daemon):
    daemon = own_daemon
    daemon.stop()
    daemon.start(prefix=["setsid"])

    def say(word, user=b"bob"):
        return fit(daemon, user=user, user_choice=word).message

    def opts_out(user):
        return "opted_out" in [
            reason.rule for reason in fit(daemon, user=user, dry_run=True).decision.reasons
        ]

    with closing(sqlite3.connect(daemon.store, timeout=60)) as store:
        store.execute("BEGIN IMMEDIATE")
        assert (
            "not stored yet"
            in fit(daemon, user=b"bob", user_choice=b"never", tag_field="admin_comment").message
        )
        assert opts_out(b"bob")
    wait_until(lambda: "from now on" in say(b"never"), "the first to be stored")
    assert say(b"never") == ""

    wait_until(lambda: "from now on" in say(b"never", b"carol"), "the second to be stored")
    os.killpg(daemon.process.pid, signal.SIGKILL)  # With the worker, so that it cannot finish a write.
    daemon.stop()
    daemon.start()
    assert opts_out(b"bob") and opts_out(b"carol")
    wait_until(lambda: "fitted again" in say(b"on"), "the opt-out to be taken back")
    assert not opts_out(b"bob")


def test_a_pause_with_the_daemon_down_or_stuck_holds(own_daemon):
    daemon = own_daemon
    daemon.stop()
    assert "It holds when one starts" in daemon.run("pause").stdout
    assert "paused" in [hold.rule for hold in daemon.start().status().holds]
    # As when the daemon starts between the failed call and the write.
    assert not daemon.json("resume", "--socket", daemon.folder / "other.sock")["paused"]
    daemon.wait_for(lambda status: "paused" not in [hold.rule for hold in status.holds], "it to resume")


def test_a_long_journal_is_folded_into_the_snapshot(own_daemon):
    daemon = own_daemon
    with Client(daemon.socket) as client:
        for number in range(300):
            client.fit(FitRequest(user=b"alice", name=b"sim", memory_per_node_mib=1000 + number % 7))
    wait_until(lambda: _count(daemon, "decisions") == 300 and _count(daemon, "journal") < 100, "a checkpoint")
    answer = fit(daemon, dry_run=True)
    daemon.stop()
    assert daemon.start().status().open_decisions == 300
    assert fit(daemon, dry_run=True) == answer


@pytest.mark.timeout(700)
def test_a_long_import_is_learned_afresh_while_the_daemon_goes_on_deciding(own_daemon):
    daemon = own_daemon
    daemon.configure({"learning.history_runs": 500})
    daemon.send(signal.SIGHUP)
    teach(daemon, [("bob", "many")], count=21_000)
    wait_until(lambda: "learning afresh" in daemon.log(), "the daemon to notice", 200)
    assert fit(daemon).tag
    # It learns at a low priority, so a busy machine slows it most.
    daemon.wait_for(lambda status: status.ready and status.runs_learned == 500, "the new engine", 400)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_first_start_decides_from_recent_runs_and_keeps_its_decisions_as_it_learns_the_rest(tmp_path):
    with PrivateDaemon(tmp_path, {"daemon.socket": tempfile.mktemp()}) as daemon:
        teach(daemon, [("alice", "sim")], count=5100)
        daemon.start()
        wait_until(lambda: fit(daemon).tag, "a decision")
        status = daemon.wait_for(lambda status: status.ready and status.runs_learned == 5100, "the rest", 400)
        assert (status.open_decisions, daemon.log().count("the older history is learned")) == (1, 1)


def test_a_store_that_is_not_one_is_refused_in_a_line(tmp_path):
    daemon = PrivateDaemon(tmp_path, {"daemon.socket": tempfile.mktemp()})
    shutil.copy(os.__file__, daemon.store)
    refused = daemon.run("serve", check=False)
    assert (refused.returncode, refused.stderr.splitlines()[-1].count(daemon.store)) == (1, 1)
    assert "Traceback" not in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["status"], "no daemon at"),
        (["fit", "--mem", "lots"], "--mem: "),
        (["fit", "-t", "soon"], "--time: "),
        (["explain", "7"], "there is no store"),
        (["explain", "7; rm"], "not a job id"),
        (["serve", "--metrics", "9817"], "daemon.metrics"),
        (["serv"], "no command"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, cause):
    result = PrivateDaemon(tmp_path, {"daemon.socket": "/tmp/absent.sock"}).run(*arguments, check=False)
    assert result.returncode
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


def _count(daemon, table):
    with closing(sqlite3.connect(daemon.store)) as store:
        return store.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def _journal(daemon):
    with closing(sqlite3.connect(daemon.store)) as store:
        return store.execute("SELECT group_concat(line) FROM journal").fetchone()[0]


def _is_alive(process_id):
    try:
        return ") Z " not in Path(f"/proc/{process_id}/stat").read_text()
    except OSError:
        return False
