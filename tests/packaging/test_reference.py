"""The generated pages, the man page, completion and the unit."""

import os
import subprocess
from pathlib import Path

import pytest

from generate_reference import generated_files

PACKAGING = Path(__file__).resolve().parents[2] / "packaging"


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generated_files().items() if path.read_text() != text]
    assert not stale, "run .venv/bin/python scripts/generate_reference.py"


def test_the_man_page_formats_without_a_warning():
    argv = ["man", "--warnings", "--encoding=UTF-8", "--local-file", PACKAGING / "jobfit.1"]
    env = os.environ | {"MANWIDTH": "110", "LC_ALL": "C.UTF-8"}
    result = subprocess.run(argv, capture_output=True, text=True, check=True, env=env)
    assert result.stderr == ""
    assert "jobfit setup slurm [OPTIONS]" in result.stdout


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["se"], ["setup", "serve"]),
        (["setup", ""], ["slurm", "node", "htcondor", "users", "ondemand", "lmod"]),
        (["setup", "slurm", "--a"], ["--apply"]),
        (["serve", "--mode", ""], ["off", "observe", "advise", "enforce"]),
        (["serve", "--mode", "=", "e"], ["enforce"]),
        (["serve", "--config", ""], []),  # And so bash offers files.
        (["jobs", "history.sacct", "--js"], ["--json"]),
    ],
)
def test_bash_completes(words, offered):
    script = '. "$0"; COMP_WORDS=(jobfit "$@") COMP_CWORD=$#; _jobfit; echo "${COMPREPLY[@]}"'
    argv = ["bash", "-c", script, PACKAGING / "completion/jobfit.bash", *words]
    assert subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split() == offered


def test_systemd_finds_the_unit_sound_and_hardened(tmp_path):
    unit = tmp_path / "jobfit.service"
    # verify wants the program to be there.
    unit.write_text(
        (PACKAGING / "systemd/jobfit.service").read_text().replace("/usr/bin/jobfit", "/bin/true")
    )
    verified = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert (verified.returncode, "jobfit" in verified.stderr) == (0, False), verified.stderr
    argv = ["systemd-analyze", "security", "--offline=true", "--threshold=20", unit]  # Of 100.
    rated = subprocess.run(argv, capture_output=True, text=True)
    assert rated.returncode == 0, rated.stdout
