import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from jobfit.agent.slurm.config import load_config
from jobfit.schedulers.slurm.checks import setting_in
from tests.plugins.lua_process import Lua

CHECKOUT = Path(__file__).resolve().parents[3]
JOBFIT = Path(sys.executable).with_name("jobfit")


@pytest.fixture
def plugin(tmp_path):
    def run(folder, *options, config=""):
        (tmp_path / "jobfit.toml").write_text(config)
        argv = [JOBFIT, "plugin", folder, "--config", tmp_path / "jobfit.toml", *options]
        return subprocess.run(argv, capture_output=True, text=True, umask=0o077, cwd=tmp_path)

    return run


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


def test_every_user_can_read_what_is_written_whatever_the_umask(plugin, tmp_path):
    result = plugin("etc/slurm")
    assert f"TaskProlog={tmp_path}/etc/slurm/jobfit/task-prolog" in result.stdout
    assert "has no slurm.conf" in result.stderr
    written = modes(tmp_path / "etc")
    assert [written.pop(name) for name in ("slurm", "jobfit", "task-prolog")] == [0o755] * 3
    assert (
        set(written.values()) == {0o644}
        and {"job_submit.lua", "cli_filter.lua", "srun.lua"} <= written.keys()
    )


def test_a_sites_own_script_is_never_edited_and_the_printed_lines_load_the_plugin(plugin, tmp_path):
    script = tmp_path / "job_submit.lua"
    rules = (
        b"-- caf\xe9\nfunction slurm_job_submit() return 0 end\nfunction slurm_job_modify() return 0 end\n"
    )
    script.write_bytes(rules)
    printed = plugin(tmp_path).stdout
    assert script.read_bytes() == rules

    lines = "".join(f"{line}\n" for line in printed.splitlines() if "jobfit_loaded" in line).encode()
    script.write_bytes(rules + b"-- " + lines.replace(b"\n", b"\n-- "))
    assert json.loads(plugin(tmp_path, "--json").stdout)["job_submit_state"] == "needs_lines"
    script.write_bytes(rules + lines)
    edited_time = script.stat().st_mtime
    assert json.loads(plugin(tmp_path, "--json").stdout)["job_submit_state"] == "loads_plugin"
    assert (script.read_bytes(), int(script.stat().st_mtime) > int(edited_time)) == (rules + lines, True)
    with Lua("lua5.1") as lua:
        assert lua.call("load", script) == {}
        assert "/run/jobfit/jobfit.sock" in lua.submit()["log"]


def test_odd_paths_stay_paths(plugin, tmp_path):
    folder = tmp_path / "a \"b\" 'c' $(d) \\e é"
    folder.mkdir()
    site_prolog = folder / "site"
    site_prolog.write_text('#!/bin/sh\necho "export SITE=$SLURM_JOB_ID"\nexit 7\n')
    site_prolog.chmod(0o755)
    config = f"plugin.site_task_prolog = {json.dumps(str(site_prolog))}"
    assert plugin(folder, "--socket", '/none/"\\]].sock', config=config).returncode == 0
    with Lua("lua5.1") as lua:
        assert lua.call("load", folder / "job_submit.lua") == {}
        assert '/none/"\\]].sock: ' in lua.submit()["log"]
    # The site's TaskProlog has the last word, and may fail the task as it always could.
    ours = folder / "jobfit/task-prolog"
    ran = subprocess.run(ours, env={"SLURM_JOB_ID": "5"}, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.splitlines()[-1]) == (7, "export SITE=5")
    assert setting_in(ours.read_text(), "site_prolog") == str(site_prolog)


@pytest.mark.parametrize(
    ("end_time", "answer", "shown"),
    [
        ("1600", "echo 6 9999; echo 5 4000", "4000"),  # The controller knows best, and lists an array whole.
        ("1600", "exit 1", "4600"),
        ("1600", "echo 5 Unknown", "4600"),
        ("4600", "echo 5 1", None),  # It has its limit, so nothing is asked.
        ("1+1", "echo 5 1", None),
    ],
)
def test_a_script_under_a_soft_limit_is_shown_its_real_end(
    plugin, tmp_path, monkeypatch, end_time, answer, shown
):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    plugin(tmp_path)
    times = {"SLURM_JOB_START_TIME": "1000", "SLURM_JOB_END_TIME": end_time, "SLURM_JOBFIT_TIME_LIMIT": "60"}
    env = {"SLURM_JOB_ID": "5", **times}
    ran = subprocess.run(tmp_path / "jobfit/task-prolog", env=env, capture_output=True, text=True, check=True)
    exported = [line for line in ran.stdout.splitlines() if "END_TIME" in line]
    assert (exported, ran.stderr) == ([f"export SLURM_JOB_END_TIME={shown}"] if shown else [], "")


def test_a_jobs_shell_options_do_not_fail_the_task_prolog(plugin, tmp_path):
    """On Enterprise Linux, sh is bash."""
    plugin(tmp_path)
    times = {"SLURM_JOB_START_TIME": "1000", "SLURM_JOB_END_TIME": "4600", "SLURM_JOBFIT_TIME_LIMIT": "60"}
    env = {"SLURM_JOB_ID": "5", "SLURM_JOBFIT_REQUEST": "n900", "SLURM_MEM_PER_NODE": "100", **times}
    argv = ["/bin/bash", "--posix", tmp_path / "jobfit/task-prolog"]
    ran = subprocess.run(argv, env=env | {"SHELLOPTS": "errexit:nounset"}, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "export SLURM_MEM_PER_NODE=900\n" in ran.stdout


def test_a_sites_own_cli_filter_is_never_edited(plugin, tmp_path):
    script = tmp_path / "cli_filter.lua"
    script.write_text("-- the site's\n")
    answer = json.loads(plugin(tmp_path, "--json").stdout)
    assert (answer["cli_filter_state"], script.read_text()) == ("needs_lines", "-- the site's\n")
    script.write_text("\n".join(answer["cli_filter_lines"]))
    assert json.loads(plugin(tmp_path, "--json").stdout)["cli_filter_state"] == "loads_plugin"


def test_the_agent_reads_the_settings_that_were_written(plugin, tmp_path, monkeypatch):
    config = (
        "slurm.tag_field = 'comment'\n[agent]\nmax_wait_seconds = 7\nheartbeat_seconds = 9\nfolder = '/a'"
    )
    (tmp_path / "slurm.conf").write_text(
        "\n".join(json.loads(plugin(tmp_path, "--json", config=config).stdout)["slurm_conf_lines"])
    )
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    read = load_config("node1")
    assert (read.fault, read.tag_field, read.folder) == (None, "comment", Path("/a"))
    assert (read.max_wait_seconds, read.heartbeat_seconds) == (7, 9)


@pytest.mark.parametrize(
    ("folder", "config", "cause"),
    [
        ("jobfit.toml", "", "cannot write the plugin into"),
        ("out", f"daemon.socket = '/{'x' * 110}'", "daemon.socket"),
        ("out", "plugin.trusted_users = ['no-such-user']", "there is no user 'no-such-user'"),
        (
            "out",
            "plugin.site_task_prolog = 'prolog.sh'",
            "plugin.site_task_prolog: 'prolog.sh' is not an absolute path",
        ),
        ("out", "plugin.site_task_prolog = 'TMP/out/jobfit/task-prolog'", "would run itself"),
        ("out", "plugin.deadline_milliseconds = 0", "plugin.deadline_milliseconds"),
    ],
)
def test_a_bad_setting_is_named_and_nothing_is_written(plugin, tmp_path, folder, config, cause):
    result = plugin(folder, config=config.replace("TMP", str(tmp_path)))
    assert (result.returncode, cause in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    assert list(modes(tmp_path)) == ["jobfit.toml"]


def test_an_install_from_a_git_url_carries_the_files(plugin, tmp_path):
    """pip builds a wheel from the URL, so this is the wheel's test too."""
    clone = tmp_path / "clone"
    for name in ("daemon", "lmod", "plugins", "proto", "rsyslog"):
        shutil.copytree(CHECKOUT / name, clone / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, clone)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@localhost commit -qm all"):
        subprocess.run(["git", *command.split()], cwd=clone, check=True)
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    target = tmp_path / "installed"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "-t", target, f"git+file://{clone}"], check=True
    )
    shutil.rmtree(clone)
    with (target / "jobfit/plugins/slurm/tag.lua").open("a") as file:
        file.write("-- from the wheel\n")

    env = os.environ | {"PYTHONPATH": str(target), "JOBFIT_CONFIG": os.devnull}
    subprocess.run([target / "bin/jobfit", "plugin", "wheel"], env=env, cwd=tmp_path, check=True)
    plugin("checkout")
    assert modes(tmp_path / "wheel") == modes(tmp_path / "checkout")
    assert (tmp_path / "wheel/jobfit/tag.lua").read_text().endswith("-- from the wheel\n")
    assert (target / "jobfit/proto/jobfit/v1/fit.proto").exists()
