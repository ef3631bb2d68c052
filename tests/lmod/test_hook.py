"""The hook inside real Lmod. A plain socket stands where rsyslog would, so that each message can be seen."""

import contextlib
import re
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from jobfit.features.modules.intake import parse_collector_line
from testbed.lmod import LMOD, ROOT, PrivateLmod

pytestmark = pytest.mark.skipif(not Path(LMOD).exists(), reason="Lmod is not installed")


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        yield Path(name)


@pytest.fixture
def inbox(folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(str(folder / "log"))
        receiver.setblocking(False)
        yield receiver


@pytest.fixture
def lmod(folder):
    lmod = PrivateLmod(folder / "site", "--syslog-socket", folder / "log")
    lmod.add("gcc/12")
    lmod.add("bio/blast/2.13", 'depends_on("gcc")\nsetenv("BLAST", "yes")')
    return lmod


def reports(inbox):
    found = []
    with contextlib.suppress(BlockingIOError):
        while True:
            found.append(parse_collector_line(b"1 node uid=0" + inbox.recv(9000).partition(b":")[2])[2])
    return found


def names(report):
    return {module.full_name: module.asked for module in report.modules}


def outcome(result):
    """Without the module table, whose order varies."""
    lines = [line for line in result.stdout.splitlines() if b"_ModuleTable" not in line]
    return result.returncode, sorted(lines), result.stderr


def unhooked(lmod, *arguments):
    return outcome(lmod.run(*arguments, env={"LMOD_PACKAGE_PATH": ""}))


def test_one_command_is_one_message_that_says_all(lmod, inbox):
    lmod.add("plain")
    env = {"SLURM_JOB_ID": "12", "SLURM_ARRAY_JOB_ID": "10"}
    assert outcome(lmod.run("load", "bio/blast", "plain", env=env)) == unhooked(
        lmod, "load", "bio/blast", "plain"
    )
    [report] = reports(inbox)
    assert (report.raw_job_id, report.array_job_id, report.host) == ("12", "10", socket.gethostname())
    assert report.modules == (
        ("gcc", "12", f"{lmod.tree}/gcc/12.lua", False),
        ("bio/blast", "2.13", f"{lmod.tree}/bio/blast/2.13.lua", True),
        ("plain", "", f"{lmod.tree}/plain.lua", True),
    )


def test_only_what_was_really_loaded_is_reported(lmod, inbox):
    lmod.add("broken/1", 'load("gcc")\nLmodError("no")')
    script = f"""{lmod.prelude}
        module show bio/blast; module avail; module load broken; module --checkSyntax load gcc
        module load gcc; module list; module unload gcc
        module load bio/blast; module save; module purge; module restore
    """
    subprocess.run(["sh", "-c", script], env=lmod.env, capture_output=True, check=True)
    together = {"gcc/12": False, "bio/blast/2.13": True}
    found = list(map(names, reports(inbox)))
    assert found[0] == {"gcc/12": True}
    assert found[1:] == [together, together]


@pytest.mark.parametrize("ours_first", [True, False])
def test_the_sites_own_hooks_still_run(lmod, inbox, ours_first):
    ours = f'pcall(dofile, "{lmod.hook}/hook.lua")\n'
    theirs = """
        require("strict")
        require("Hook").register("load", function(t) io.stderr:write("loaded ", t.modFullName, "\\n") end)
        require("Hook").register("SiteName", function() return "SITE" end)
        ExitHookA.register(function() io.stderr:write("done\\n") end)
    """
    (lmod.hook / "SitePackage.lua").write_text(ours + theirs + ours if ours_first else theirs + ours)
    lmod.add("intel/1", 'family("compiler")')
    result = lmod.run("load", "intel")
    assert result.stderr == b"loaded intel/1\ndone\n"
    assert b"SITE_FAMILY_COMPILER" in result.stdout
    assert list(map(names, reports(inbox))) == [{"intel/1": True}]


def test_odd_characters_stay_text(lmod, inbox):
    odd = "a,b%41 c=d;'\"$(x)`y`é\x1b"
    lmod.add(f"{odd}/1")
    lmod.add("front/1", f"load([==[{odd}]==])")
    lmod.run("load", "front", env={"USER": "x y\nz", "SLURM_JOB_ID": "1 array=2"})
    [report] = reports(inbox)
    assert report.modules[0][:2] == (odd, "1")
    assert (report.raw_job_id, report.array_job_id) == (None, None)


def test_a_list_too_long_for_rsyslog_goes_in_parts(lmod, inbox):
    wanted = [f"{'long' * 40}{number}" for number in range(30)]
    for name in wanted:
        lmod.add(name)
    lmod.run("load", *wanted)
    parts = reports(inbox)
    assert [part.parts for part in parts] == [1, 2]
    assert [module.name for part in parts for module in part.modules] == wanted


def test_a_load_is_the_same_whatever_is_broken(lmod, folder):
    expected = unhooked(lmod, "load", "bio/blast")
    assert expected[0] == 0

    def is_unharmed():
        return outcome(lmod.run("load", "bio/blast")) == expected

    assert is_unharmed(), "no rsyslog"
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as deaf,
        socket.socket(socket.AF_UNIX) as munged,
        socket.create_server(("127.0.0.1", 0)) as daemon,
    ):
        deaf.bind(str(folder / "log"))
        with contextlib.suppress(BlockingIOError):
            while True:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as filler:
                    filler.sendto(b"x", str(folder / "log"))
        assert is_unharmed(), "a hung rsyslog"
        lmod.install("--daemon", f"127.0.0.1:{daemon.getsockname()[1]}", "--munge-socket", folder / "munge")
        assert is_unharmed(), "no munged"
        munged.bind(str(folder / "munge"))
        munged.listen()
        munged.settimeout(60)
        assert is_unharmed(), "a hung munged"
        munged.accept()[0].close()
        closer = threading.Thread(target=lambda: munged.accept()[0].close(), daemon=True)
        closer.start()
        assert is_unharmed(), "a munged that hangs up"
    for name in ("config", "report", "hook"):
        (lmod.hook / f"{name}.lua").write_text("this is not Lua")
        assert is_unharmed(), f"a damaged {name}.lua"


@pytest.mark.parametrize("ending", ["", "ExitHookA.register(function() os.exit(0) end)"])
def test_a_report_that_the_daemon_leaves_unanswered_goes_to_rsyslog_however_lmod_ends(
    lmod, inbox, folder, ending
):
    def seal(munged):
        with munged.accept()[0] as link:
            link.recv(9000)
            link.sendall(b"\0`mK\4\3\0\0\0\0\x0e\0\0\0\0\0\x08MUNGE:a:")

    def hang_up(daemon):
        with daemon.accept()[0] as link:
            received.append(link.recv(9000))

    received = []
    with (
        socket.create_server(str(folder / "munge"), family=socket.AF_UNIX) as munged,
        socket.create_server(("127.0.0.1", 0)) as daemon,
    ):
        lmod.install("--daemon", f"127.0.0.1:{daemon.getsockname()[1]}", "--munge-socket", folder / "munge")
        config = lmod.hook / "config.lua"
        config.write_text(
            re.sub(r"deadline_milliseconds = \d+", "deadline_milliseconds = 60000", config.read_text())
        )
        (lmod.hook / "SitePackage.lua").write_text(f'dofile("{lmod.hook}/hook.lua") {ending}')
        for serve, listener in ((seal, munged), (hang_up, daemon)):
            threading.Thread(target=serve, args=(listener,), daemon=True).start()
        lmod.run("load", "gcc")
    assert b"MUNGE:a:" in received[0]
    assert list(map(names, reports(inbox))) == [{"gcc/12": True}]


def test_installing_again_keeps_the_sites_choices_and_bad_options_are_refused(lmod, folder):
    (lmod.hook / "SitePackage.lua").write_text("-- the site's")
    lmod.install("--daemon", "localhost:9818")
    config = (lmod.hook / "config.lua").read_text()
    assert '{ host = "127.0.0.1", port = 9818 }' in config
    assert f'"{folder}/log"' in config
    assert (lmod.hook / "SitePackage.lua").read_text() == "-- the site's"
    for options in (["--daemon", "9818"], ["--munge-socket", '/a"b'], ["--daemon-uid", "x"], ["--what"]):
        assert subprocess.run([ROOT / "lmod/install", *options, lmod.hook], capture_output=True).returncode
    assert (lmod.hook / "config.lua").read_text() == config
