"""The edits that `jobfit setup` makes to a site's own files."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.errors import JobfitError
from jobfit.setup import plan as plan_module
from jobfit.setup.files import read_text, replace_file
from jobfit.setup.lua_edit import has_string, with_last_statements
from jobfit.setup.own_config import OwnConfig
from jobfit.setup.plan import Plan, write_files

STATEMENTS = (
    "local function rule(job) if job then return 1 elseif not job then return 2 end end",
    "for _ = 1, 2 do local returned = 'return end' end",
    "repeat local text = [==[\nreturn ]] do\n]==] until true",
    "-- return, if you can\n",
    "--[[ function\nreturn ]]",
    'local quoted = "\\" return \\\\"',
    "local later = function()\nreturn 1\nend",
    "while false do end",
)
ENDINGS = (
    "",
    "return 0",
    "return {\n  f = function() return 1 end,\n}\n-- the end",
    "return;",
    "-- no newline",
)


@settings(max_examples=40)
@given(st.lists(st.sampled_from(STATEMENTS)), st.sampled_from(ENDINGS), st.sampled_from(["\n", "\r\n", " "]))
def test_a_lua_script_still_loads_and_runs_our_lines(statements, ending, gap):
    script = with_last_statements(gap.join([*statements, ending]), 'print("ours")\n', Path("site.lua"))
    result = subprocess.run(["lua5.1", "-"], input=script, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("ours\n", "")


def test_a_lua_script_that_is_broken_already_is_refused():
    with pytest.raises(JobfitError, match=r"site\.lua: its blocks do not close"):
        with_last_statements("function f()\n", "ours()\n", Path("site.lua"))


def test_lines_that_are_commented_out_do_not_count():
    assert has_string("dofile('/a/plugin.lua')", '"/a/plugin.lua"')
    assert not has_string('--[[\ndofile("/a/plugin.lua")\n]] -- "/a/plugin.lua"', '"/a/plugin.lua"')


@pytest.mark.parametrize(
    "text", ["[plugin]\nscontrol = '/s'\n", "plugin.scontrol = '/s'\n", "plugin = { scontrol = '/s' }\n"]
)
def test_a_retired_key_is_taken_out_in_any_spelling(tmp_path, text):
    path, plan = tmp_path / "jobfit.toml", Plan()
    path.write_text(text)
    config = OwnConfig(path)
    assert (config.take_out("plugin.scontrol"), config.take_out("plugin.site_epilog")) == ("/s", "")
    config.set({"plugin.site_task_prolog": "/p"})
    config.add_to(plan)
    write_files(plan)
    assert tomllib.loads(path.read_text()) == {"plugin": {"site_task_prolog": "/p"}}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\ufeff# mine\r\n[daemon]\r\ncluster = 'a' # why\r\n",
        "daemon.cluster = 'a'\npolicy.mode = 'advise'\ndaemon.metrics = ''",
        "daemon = { cluster = 'a' }\n",
        "[policy.partition_modes]\nshort = 'enforce'\n",
    ],
)
def test_our_keys_join_the_admins_in_any_spelling(tmp_path, text):
    path, plan = tmp_path / "jobfit.toml", Plan()
    path.write_bytes(text.encode())
    config = OwnConfig(path)
    config.set({"daemon.socket_group": "slurm", "plugin.trusted_users": ("x",), "daemon.scheduler": "slurm"})
    config.add_to(plan)
    write_files(plan)

    expected = tomllib.loads(text.removeprefix("\ufeff")) | {"plugin": {"trusted_users": ["x"]}}
    expected.setdefault("daemon", {})["socket_group"] = "slurm"
    assert tomllib.loads(path.read_text("utf-8-sig")) == expected
    assert path.read_text().count("#") == text.count("#")


def test_a_file_keeps_its_link_mode_owner_and_odd_bytes_and_has_a_backup(tmp_path):
    real, link, plan = tmp_path / "real.conf", tmp_path / "slurm.conf", Plan()
    real.write_bytes(b"# \xe9\r\n")
    real.chmod(0o640)
    owner = 4321 if os.getuid() == 0 else os.getuid()
    os.chown(real, owner, -1)
    link.symlink_to(real)
    plan.write(link, read_text(link) + "A=1\n")

    (backup,) = write_files(plan)
    assert link.is_symlink()
    assert (real.read_bytes(), backup.read_bytes()) == (b"# \xe9\r\nA=1\n", b"# \xe9\r\n")
    assert {(path.stat().st_mode & 0o777, path.stat().st_uid) for path in (real, backup)} == {(0o640, owner)}


def test_a_write_that_fails_puts_every_file_back(tmp_path, monkeypatch):
    plan = Plan()
    for name in ("first", "last"):
        (tmp_path / name).write_text("old")
    for name in ("first", "new", "last"):
        plan.write(tmp_path / name, "changed")

    def fill_disk(path, *arguments, **options):
        if path.name == "last":
            raise OSError(28, "No space left on device")
        replace_file(path, *arguments, **options)

    monkeypatch.setattr(plan_module, "replace_file", fill_disk)
    with pytest.raises(JobfitError, match="last: No space left on device; every file is as it was"):
        write_files(plan)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"first": "old", "last": "old"}


def test_a_file_that_changed_after_it_was_shown_is_not_overwritten(tmp_path):
    plan = Plan()
    plan.write(tmp_path / "slurm.conf", "ours")
    (tmp_path / "slurm.conf").write_text("a colleague's")
    with pytest.raises(JobfitError, match="has changed meanwhile"):
        write_files(plan)
    assert (tmp_path / "slurm.conf").read_text() == "a colleague's"
