"""The plugin's Lua in a process of its own, for the versions and faults that slurmctld cannot supply."""

import functools
import re
import subprocess
from pathlib import Path

import pytest

from jobfit.schedulers.slurm.setup.plugin_files import write_plugin_files
from jobfit.settings import load_settings

LUAS = ("lua5.1", "lua5.2", "lua5.3", "lua5.4")
PLUGINS = Path(__file__).resolve().parents[2] / "plugins"
SCRIPT = "#!/bin/sh\n./solve\n"


@functools.cache
def has_luaposix(lua):
    return subprocess.run([lua, "-e", "require 'posix.poll'"], capture_output=True).returncode == 0


def need_luaposix(lua):
    if not has_luaposix(lua):
        pytest.skip(f"this Debian has no luaposix for {lua}; `scripts/test-on-debian trixie` has")


def literal(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[{literal(key)}]={literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "{" + ",".join(map(literal, value)) + "}"
    if value is None or isinstance(value, bool):
        return {None: "nil", True: "true", False: "false"}[value]
    if isinstance(value, int | float):
        return repr(float(value))  # slurmctld pushes every number as a float.
    data = value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03d" % match[0][0], data).decode() + '"'


class Lua:
    def __init__(self, lua, env=None):
        driver = Path(__file__).with_name("slurmctld.lua")
        self.process = subprocess.Popen(
            [lua, driver], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def call(self, *call):
        print(literal(call), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"Lua ended with {self.process.wait()}"
        pairs = (word.split("=") for word in line.split())
        return {name: bytes.fromhex(value).decode(errors="surrogateescape") for name, value in pairs}

    def install(self, folder, socket, site_script=None, **settings):
        overrides = {"daemon.socket": socket, "plugin.deadline_milliseconds": 5000}
        overrides |= {key.replace("__", "."): value for key, value in settings.items()}
        files = write_plugin_files(folder, load_settings(None, overrides))
        if site_script:
            files.submit_script.write_text(site_script + files.loader_lines)
        assert self.call("load", files.submit_script) == {}
        return self

    def submit(self, **fields):
        """What the hook set on a batch job and printed. It must have accepted the job."""
        said = self.call("submit", {"script": SCRIPT, **fields})
        assert (said.pop("code", None), said.get("raised")) == ("0", None)
        return said
