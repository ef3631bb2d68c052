"""Reading a node's files, and the change that `jobfit-agent setup` makes to them."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.agent.errors import AgentError
from jobfit.agent.slurm.config import load_config
from jobfit.agent.slurm.heartbeat import Heartbeat, find_heartbeat, put_heartbeat
from jobfit.agent.slurm.setup import lifted, restored, set_up
from jobfit.schedulers.slurm.setup.plugin_files import write_plugin_files
from jobfit.settings import load_settings
from jobfit.units import GIB

SITE = "ConstrainRAMSpace=yes\nallowedramspace = 110 AllowedSwapSpace=50 # ours\nConstrainSwapSpace=yes\n"


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Writes a node's files, and reads them. A folder stands in for the cgroup mount."""
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    write_plugin_files(tmp_path, load_settings(overrides={"agent.max_wait_seconds": 77}))
    (tmp_path / "v2").mkdir()
    (tmp_path / "v2/cgroup.controllers").touch()

    def read(cgroup_conf, *, mount="v2", without=""):
        lines = ["TaskPlugin=task/cgroup,task/affinity", f"TaskProlog={tmp_path}/jobfit/task-prolog"]
        lines = [line for line in (*lines, "CliFilterPlugins=lua") if not line.startswith(without or "#")]
        (tmp_path / "slurm.conf").write_text("ClusterName=c1\ninclude %c-*.conf\n")
        (tmp_path / "c1-tasks.conf").write_text("\n".join(lines))
        (tmp_path / "cgroup.conf").write_text(
            f"CgroupMountpoint={tmp_path / mount}\n{cgroup_conf}", newline=""
        )
        return load_config("node1")

    return read


@pytest.mark.parametrize(
    ("cgroup_conf", "options", "fault"),
    [
        (lifted(SITE), {}, None),
        (SITE, {}, "hard_limit"),
        (lifted(SITE), {"mount": "v1"}, "cgroup_v1"),
        ("ConstrainSwapSpace=yes", {}, "swap_only"),
        (lifted(SITE), {"without": "TaskProlog"}, "no_task_prolog"),
        (lifted(SITE), {"without": "CliFilter"}, "no_cli_filter"),
        ("ConstrainCores=yes\n#ConstrainRAMSpace=yes", {"mount": "v1"}, None),
    ],
)
def test_what_would_break_the_promise_is_a_fault(node, cgroup_conf, options, fault):
    config = node(cgroup_conf, **options)
    assert (config.fault, config.max_wait_seconds) == (fault, 77)


def test_a_node_without_perl_takes_no_bookings(node, monkeypatch, tmp_path):
    monkeypatch.setattr("jobfit.agent.slurm.config._PERL", str(tmp_path / "perl"))
    assert node(lifted(SITE)).fault == "no_perl"


@pytest.mark.parametrize("text", [SITE, SITE.replace("\n", "\r\n"), SITE.rstrip()])
def test_the_sites_allowances_outlast_the_setup(node, text):
    rules = node(lifted(text)).cgroups
    limits = rules.limits(10 * GIB, 100 * GIB, swap_counts_ram=False)
    assert (rules.is_lifted, limits.max_bytes, limits.high_bytes, limits.swap_bytes) == (
        *(True, 11 * GIB, 10 * GIB, 5 * GIB),
    )
    assert rules.limits(95 * GIB, 100 * GIB, swap_counts_ram=False).max_bytes == 100 * GIB


LINES = st.sampled_from([*SITE.splitlines(), "", "# AllowedRAMSpace=5", "AllowedRAMSpace=90", "\f\udce9"])


@given(st.lists(LINES), st.sampled_from(["\n", "\r\n"]))
def test_removal_gives_back_the_sites_own_file(lines, ending):
    text = "".join(line + ending for line in lines)
    assert lifted(lifted(text)) == lifted(text)
    assert restored(lifted(text)) == text


def test_setup_changes_nothing_until_it_is_told_to(node, capsys):
    path = node(SITE).cgroup_conf
    before = path.read_text()
    set_up("node1", apply=False)
    assert "+AllowedRAMSpace=100000" in capsys.readouterr().out
    assert path.read_text() == before


def test_bad_files_are_refused_with_their_place(node):
    with pytest.raises(AgentError, match=r"cgroup\.conf: allowedramspace is 'lots'"):
        node("ConstrainRAMSpace=yes\nAllowedRAMSpace=lots")
    with pytest.raises(AgentError, match=r"cgroup\.conf: Include is nested"):
        node("Include cgroup.conf")


@given(st.text(st.characters(codec="utf-8"), max_size=30).map(str.strip))
def test_a_heartbeat_leaves_the_sites_comment_as_it_was(comment):
    word = Heartbeat(1_800_000_000, "cgroups", 5, 1)
    field = put_heartbeat(put_heartbeat(comment, Heartbeat(1, "processes")), word)
    assert (find_heartbeat(field), put_heartbeat(field, None)) == (word, comment)


def test_the_agent_needs_only_the_standard_library():
    program = "import sys; sys.path.append('daemon'); import jobfit.agent.main"
    subprocess.run([sys.executable, "-IS", "-c", program], check=True)
