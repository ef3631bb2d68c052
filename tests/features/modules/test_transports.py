"""Real Lmod, munge, rsyslog and logrotate, into a real daemon."""

import os
import re
import signal
import socket
import subprocess
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from jobfit.core.records.run import Run, State
from jobfit.errors import JobfitError
from jobfit.features.modules.queries import LoadFilter, count_loads
from jobfit.features.modules.setup import module_checks
from jobfit.features.users.checks import user_checks
from jobfit.rpc.munge import BadCredentialError, Munge
from jobfit.rpc.sealed import SERVICE, ask_daemon
from jobfit.settings import load_settings
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.v1.user_pb2 import JobsRequest, JobsResponse, LoadedModule, LoadReport, Sealed, SealedReply
from testbed.daemon import QUICK, PrivateDaemon
from testbed.isolation import as_user, free_port, is_isolated, wait_until
from testbed.lmod import LMOD, PrivateLmod, PrivateSyslog
from testbed.slurm import PrivateSlurm

pytestmark = pytest.mark.skipif(
    not is_isolated() or os.getuid() != 0, reason="needs root, for several users, under scripts/isolated"
)
QUOTA = 40


@pytest.fixture(scope="module")
def site():
    cluster = PrivateSlurm(accounting=False, users=("alice", "bob", "flooder"))  # For its munged and users.
    folder, address = cluster.folder, f"127.0.0.1:{free_port()}"
    settings = {
        "modules.listen": address,
        "modules.log": str(folder / "syslog/log/modules.log"),
        "modules.munge_socket": str(folder / "munge.sock"),
        "modules.rows_per_user_per_day": QUOTA,
    }
    try:
        cluster.start("munged")
        with PrivateSyslog(folder / "syslog") as syslog, PrivateDaemon(folder, QUICK | settings) as daemon:
            direct = ("--daemon", address, "--daemon-uid", "0", "--munge-socket", folder / "munge.sock")
            by_syslog = ("--syslog-socket", syslog.socket)
            ways = {"grpc": (*direct, "--no-syslog"), "syslog": by_syslog, "both": (*direct, *by_syslog)}
            hooks = {way: PrivateLmod(folder / way, *options) for way, options in ways.items()}
            hooks["grpc"].set_deadline(60_000)
            hooks["syslog"].set_deadline(60_000)
            syslog.start("collector")
            syslog.start("node")
            site = SimpleNamespace(
                cluster=cluster, daemon=daemon, syslog=syslog, hooks=hooks, address=address,
                munge=Munge(folder / "munge.sock"),
            )  # fmt: skip
            start_daemon(site)
            yield site
    finally:
        cluster.close()


def start_daemon(site):
    site.daemon.start()
    wait_until(lambda: 'task="module_listener"' in site.daemon.metrics(), "the listener")


def load(site, way, name, user="alice", **env):
    site.hooks[way].add(f"{name}/1")
    result = site.hooks[way].run("load", name, user=user, env=env)
    assert (result.returncode, result.stderr) == (0, b"")


def stored(site, pattern, *keys):
    with Store.open(site.daemon.store, create=False) as store:
        found = count_loads(store, keys or ["name"], LoadFilter(modules=(pattern,)))
    return sorted(found.select(*keys or ["name"], "loads").iter_rows())


def wait_for_stored(site, pattern, expected, *keys):
    wait_until(lambda: stored(site, pattern, *keys) == expected, f"{expected} in the store")


def refused(site, at, cause):
    found = re.search(rf'refused_messages_total{{at="{at}",cause="{cause}"}} (\S+)', site.daemon.metrics())
    return float(found[1]) if found else 0


def call(site, request, method="/jobfit.v1.User/ReportLoads"):
    with grpc.insecure_channel(site.address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            return channel.unary_unary(method)(request, timeout=60)
        except grpc.RpcError as error:
            return error.code()


def report(name="x", **fields):
    now = {"time_microseconds": time.time_ns() // 1000}
    return LoadReport(**{**now, "modules": [LoadedModule(name=name.encode())], **fields})


def to_rsyslog(site, *messages, user="alice"):
    argv = [*as_user(user), "logger", "--socket", site.syslog.socket, "--tag=jobfit-modules", "--size=20000"]
    subprocess.run(argv, input="\n".join(messages), text=True, check=True)


def message(name, seconds_ago=0, pid=1):
    microseconds = int((time.time() - seconds_ago) * 1e6)
    return f"v=1 user=root job= array= host=h time={microseconds} pid={pid} part=0 asked={name},1,/p end"


@pytest.mark.parametrize("way", ["grpc", "syslog"])
def test_the_sender_is_who_munge_or_the_kernel_says_and_only_their_own_job_counts(site, way):
    own, others, unknown = (str(number + len(way) * 10) for number in range(3))
    before = refused(site, "store", "wrong_job")
    site.hooks[way].add(f"who-{way}/1")
    for job_id in (own, others, unknown):
        argv = [
            *as_user("alice"),
            "env",
            "USER=bob",
            f"SLURM_JOB_ID={job_id}",
            LMOD,
            "sh",
            "load",
            f"who-{way}",
        ]
        subprocess.run(argv, env=site.hooks[way].env, check=True, capture_output=True)
    wait_for_stored(site, f"who-{way}", [("alice", 3)], "user")
    running = {"state": State.RUNNING, "submit_time": int(time.time()) - 100}
    with Store.open(site.daemon.store, create=False) as store:
        owners = {own: "alice", others: "bob"}
        add_runs(
            store, [Run(job_id=job, raw_job_id=job, user=user, **running) for job, user in owners.items()]
        )
    wait_until(lambda: refused(site, "store", "wrong_job") == before + 1, "the other's job to be refused")
    assert stored(site, f"who-{way}", "job_id") == [(own, 1)]


def test_bad_calls_are_refused_and_counted(site):
    def sealed(body, method="ReportLoads"):
        payload = f"{method}\n".encode() + body.SerializeToString()
        return Sealed(credential=site.munge.seal(payload)).SerializeToString()

    good = sealed(report("good"))
    assert call(site, good) == b""
    same = report("twice")
    assert call(site, sealed(same)) == b""
    code = grpc.StatusCode
    cases = {
        ("malformed", code.INVALID_ARGUMENT): [
            b"\xff\xff",
            Sealed(credential=site.munge.seal(b"ReportLoads\n\xff")).SerializeToString(),
            sealed(report(job_id=b"1; DROP TABLE")),
        ],
        ("unauthenticated", code.UNAUTHENTICATED): [
            b"",
            Sealed(credential=b"MUNGE:AAAA:").SerializeToString(),
            good[:60] + (b"B" if good[60:61] == b"A" else b"A") + good[61:],
            sealed(report(), "Jobs"),
        ],
        ("replayed", code.UNAUTHENTICATED): [good, sealed(same), sealed(report(time_microseconds=10**15))],
        ("oversized", code.RESOURCE_EXHAUSTED): [
            sealed(report("x" * 256)),
            sealed(report(modules=[LoadedModule(name=b"x")] * 1001)),
            b"x" * 300_000,
        ],
    }
    for (cause, expected), requests in cases.items():
        before = refused(site, "grpc", cause)
        assert [call(site, request) for request in requests] == [expected] * len(requests)
        wanted = before + len(requests)
        wait_until(
            lambda cause=cause, wanted=wanted: refused(site, "grpc", cause) == wanted, f"{cause} to count"
        )
    wait_for_stored(site, "twice", [("twice", 1)])
    assert stored(site, "good") == [("good", 1)]
    assert stored(site, "x") == []


def test_the_listener_has_no_fit_and_nothing_for_admins(site):
    for method in ("Fitter/Fit", "Admin/Status", "Admin/SetPaused"):
        assert call(site, b"", f"/jobfit.v1.{method}") is grpc.StatusCode.UNIMPLEMENTED


def test_only_the_caller_can_open_an_answer(site):
    argv = ["munge", "--socket", site.cluster.folder / "munge.sock"]
    credential = site.cluster.run(*argv, user="alice", stdin="Jobs\n").stdout.strip().encode()
    reply = call(site, Sealed(credential=credential).SerializeToString(), "/jobfit.v1.User/Jobs")
    with pytest.raises(BadCredentialError, match="Unauthorized"):
        site.munge.open(SealedReply.FromString(reply).credentials[0])


def test_an_answer_from_anyone_but_the_daemons_user_is_refused(site):
    answer = zlib.compress(JobsResponse(json_lines=b"{}").SerializeToString())
    replies = [SealedReply(credentials=[site.munge.seal(answer, 0)]).SerializeToString() for _ in range(2)]
    replies.append(b"")
    handler = grpc.unary_unary_rpc_method_handler(lambda *_: replies.pop(0))
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(SERVICE, {"Jobs": handler})]
    )
    address = f"127.0.0.1:{free_port()}"
    server.add_insecure_port(address)
    server.start()

    def ask(daemon_user):
        expecting = load_settings(site.daemon.config, {"users.daemon_user": daemon_user})
        return ask_daemon(expecting, address, "Jobs", JobsRequest(), JobsResponse)

    try:
        assert ask("root").json_lines == b"{}"
        with pytest.raises(JobfitError, match="does not run as"):
            ask("bob")
        with pytest.raises(JobfitError, match="does not answer as jobfit"):
            ask("bob")
    finally:
        server.stop(0).wait()


def test_bad_syslog_messages_are_refused_and_counted(site):
    once = message("once")
    to_rsyslog(site, "nonsense", message("a,b"), once, once, message("old", 3600), message("big" * 5000))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        two_lines = f"<134>jobfit-modules: x\n{int(time.time())} node uid=1 {message('second-line')}"
        sender.sendto(two_lines.encode(), str(site.syslog.socket))
    expected = {"malformed": 3, "replayed": 2, "oversized": 1}
    wait_until(
        lambda: {cause: refused(site, "syslog", cause) for cause in expected} == expected, "the counts"
    )
    wait_for_stored(site, "once", [("alice", 1)], "user")
    assert stored(site, "second-line") == []


def test_the_collector_hears_only_from_hosts_with_the_certificate(site):
    with PrivateSyslog(site.cluster.folder / "stranger") as stranger:
        # It trusts the real collector, but its own certificate is from another authority.
        (stranger.folder / "relp/ca.pem").write_bytes((site.syslog.folder / "relp/ca.pem").read_bytes())
        conf = stranger.folder / "node.conf"
        conf.write_text(conf.read_text().replace(f'"{stranger.port}"', f'"{site.syslog.port}"'))
        stranger.start("node")
        to_rsyslog(SimpleNamespace(syslog=stranger), message("stranger"))
        wait_until(
            lambda: "authentication error" in (site.syslog.folder / "collector.out").read_text(),
            "it to be turned away",
        )
    assert not any(b"stranger" in line for line in site.syslog.lines())


def test_one_user_cannot_flood_the_store_and_repeats_still_count(site):
    to_rsyslog(site, *(message(f"flood{number}", pid=number) for number in range(25)), user="flooder")
    # Each takes a row for its set and one for its load.
    wait_until(lambda: refused(site, "store", "over_quota") == 25 - QUOTA // 2, "the flood to be refused")
    assert len(stored(site, "flood*")) == QUOTA // 2
    to_rsyslog(site, message("flood0", pid=1000), user="flooder")
    load(site, "grpc", "after-flood", "bob")
    wait_for_stored(site, "flood0", [("flood0", 2)])
    wait_for_stored(site, "after-flood", [("bob", 1)], "user")


def test_doctor_says_which_way_works(site, monkeypatch):
    def results(env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        settings = load_settings(site.daemon.config)
        checks = [*user_checks(settings), *module_checks(settings)]
        return [f"{check.name} {check.verdict}" for check in checks if check.name != "collector"]

    assert results(site.hooks["both"].env) == ["listener ok", "lmod ok", "lmod ok"]
    astray = PrivateLmod(site.cluster.folder / "astray", "--syslog-socket", site.cluster.folder / "none")
    assert results(astray.env) == ["listener ok", "lmod fault"]
    assert results({"LMOD_PACKAGE_PATH": ""}) == ["listener ok", "lmod fault"]


def test_one_user_cannot_keep_the_daemon_busy_with_questions(site):
    settings = load_settings(site.daemon.config)
    with pytest.raises(JobfitError, match="only your own jobs"):
        ask_daemon(settings, site.address, "Jobs", JobsRequest(users=["alice"]), JobsResponse)
    with pytest.raises(JobfitError, match="asked too much"):
        for _ in range(1000):
            ask_daemon(settings, site.address, "Jobs", JobsRequest(), JobsResponse)


def test_a_hung_listener_delays_no_load_and_the_load_counts_once(site):
    processes = site.daemon.process_ids()
    try:
        for process_id in processes:
            os.kill(process_id, signal.SIGSTOP)
        load(site, "both", "hung")
    finally:
        for process_id in processes:
            os.kill(process_id, signal.SIGCONT)
    load(site, "syslog", "hung-after")
    wait_for_stored(site, "hung*", [("hung", 1), ("hung-after", 1)])


def test_nothing_is_lost_or_doubled_while_the_collector_and_the_daemon_are_down(site):
    syslog, expected = site.syslog, []

    def load_another(way="syslog"):
        name = f"kept{len(expected)}"
        load(site, way, name, "bob")
        expected.append((name, 1))
        return name.encode()

    def wait_in_log(name):
        wait_until(lambda: any(name in line for line in syslog.lines()), f"{name} in the log")

    load_another()
    wait_for_stored(site, "kept*", expected)
    site.daemon.stop(signal.SIGKILL)
    wait_until(lambda: call(site, b"") is grpc.StatusCode.UNAVAILABLE, "its listener to end too")
    for _ in range(3):
        wait_in_log(load_another("both"))
        syslog.rotate()
    assert len(list(syslog.log.parent.glob("*.gz"))) == 2
    syslog.stop("collector")
    name = load_another()
    spool = syslog.folder / "node"
    wait_until(lambda: any(name in path.read_bytes() for path in spool.glob("*.0*")), "it to be on disk")
    syslog.stop("node")
    syslog.start("node")
    load_another()
    syslog.start("collector")
    start_daemon(site)
    wait_for_stored(site, "kept*", expected)
