import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.plugins.lua_process import Lua

CHECKOUT = Path(__file__).resolve().parents[2]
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


def test_slurm_user_can_read_what_is_written_whatever_the_umask(plugin, tmp_path):
    result = plugin("etc/slurm")
    assert f"EpilogSlurmctld={tmp_path}/etc/slurm/jobfit/epilog" in result.stdout
    assert "has no slurm.conf" in result.stderr
    written = modes(tmp_path / "etc")
    assert [written.pop(name) for name in ("slurm", "jobfit", "epilog")] == [0o755] * 3
    assert set(written.values()) == {0o644} and "job_submit.lua" in written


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
    site_epilog = folder / "site"
    site_epilog.write_text('#!/bin/sh\necho "site $SLURM_JOB_ID $LC_ALL"\nexit 7\n')
    site_epilog.chmod(0o755)
    config = f"[plugin]\nsite_epilog = {json.dumps(str(site_epilog))}\nscontrol = '/none/scontrol'"
    assert (
        "/none/scontrol is not a program"
        in plugin(folder, "--socket", '/none/"\\]].sock', config=config).stderr
    )
    with Lua("lua5.1") as lua:
        assert lua.call("load", folder / "job_submit.lua") == {}
        assert '/none/"\\]].sock: ' in lua.submit()["log"]
    # The site's epilog runs, in the environment that slurmctld gave, even when the rescue cannot.
    ran = subprocess.run(folder / "jobfit/epilog", env={"SLURM_JOB_ID": "5"}, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, "job 5: squeue:" in ran.stderr) == (7, "site 5 \n", True)


@pytest.mark.parametrize(
    ("folder", "config", "cause"),
    [
        ("jobfit.toml", "", "cannot write the plugin into"),
        ("out", f"daemon.socket = '/{'x' * 110}'", "daemon.socket"),
        ("out", "plugin.trusted_users = ['no-such-user']", "there is no user 'no-such-user'"),
        (
            "out",
            "plugin.site_epilog = 'epilog.sh'",
            "plugin.site_epilog: 'epilog.sh' is not an absolute path",
        ),
        ("out", "plugin.site_epilog = 'TMP/out/jobfit/epilog'", "would run itself"),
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
