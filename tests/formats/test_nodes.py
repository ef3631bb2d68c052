import contextlib
import json
import shlex
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.errors import JobfitError
from jobfit.formats.nodes import SINFO_COMMAND, NodeGroup, joined_by_size, parse_node_groups, read_sinfo
from jobfit.replay.sample import sample_history
from jobfit.store.database import Store
from jobfit.store.runs import add_runs
from jobfit.units import GIB, MIB, TIB
from tests.replay.test_command import replay

CLUSTER = [NodeGroup(2, 8, 16000 * MIB), NodeGroup(1, 64, 512000 * MIB)]
LONG = """Fri Dec 25 13:16:41 2026
NODELIST   NODES PARTITION       STATE CPUS    S:C:T MEMORY TMP_DISK WEIGHT AVAIL_FE REASON
big            1    batch*     drained 64     2:32:1 512000        0      1   (null) Not responding
n01            1    batch*        idle 8       1:8:1  16000        0      1   (null) none
n01            1     debug        idle 8       1:8:1  16000        0      1   (null) none
n02            1    batch*        idle 8       1:8:1  16000        0      1   (null) none
"""


def sizes_in(*arguments):
    return list(joined_by_size(read_sinfo(*arguments).values()))


@pytest.mark.parametrize(
    "text",
    [
        LONG,
        "NODELIST CPUS MEMORY\nn01 8 16000\nn02 8 16000\nn02 8 16000\nbig 64 512000\n\n",
        "n01 8 16000\r\nn02 8 16000\r\nbig 64 512000\r\n",
        "2 8 16000\n1 64 512000",
        "NODELIST CPUS MEMORY\nn[01-02] 8 16000\nbig 64 512000\nTotal 80 544000",
        'NodeList,CPUs,Memory\n"n[01,02]",8,"16,000"\nbig,64,"512,000"\n,,\nTOTAL:,80,"544,000"',
        "NODES;CPUS;MEMORY\n2;8;16.000\n1;64,0;512.000",
        "PARTITION|NODES|MEMORY |CPUS |NODELIST\na|2|16000|8|n[01-02]\nb|1|16000|8|n02\n"
        "c|1|512000|64|big\nd|0|0|0|",
    ],
)
def test_every_layout_gives_the_same_nodes(text):
    assert sizes_in(text.splitlines(), "nodes.txt") == CLUSTER


def test_host_lists_are_expanded():
    assert sizes_in(["r[1-2]n[08-10,12],login 4 2048"], "") == [NodeGroup(9, 4, 2 * GIB)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("PARTITION AVAIL TIMELIMIT NODES STATE NODELIST\nbatch up infinite 2 idle n[1-2]", "lists no nodes"),
        ("", "lists no nodes"),
        ("NODES CPUS MEMORY\n3 8+ 16000+", "line 2: CPUS 8\\+ stands for nodes of several sizes"),
        ("NODES CPUS MEMORY\n3 8", "line 2: no MEMORY"),
        ("n[1-999999999] 8 16000", "line 1: .* names more nodes"),
        ("n1 8 1", "RealMemory"),
    ],
)
def test_a_useless_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(JobfitError, match=cause):
        sizes_in(text.splitlines(), "nodes.txt")


def test_the_short_form():
    assert parse_node_groups("2x8:16000, 4X96:1.5TiB") == [CLUSTER[0], NodeGroup(4, 96, 3 * TIB // 2)]
    for text in ("16", "16x32", "0x32:1G", "2x8:0G", ""):
        with pytest.raises(JobfitError):
            parse_node_groups(text)


WORD = st.sampled_from(
    ["CPUS", "MEMORY", "NODES", "NODELIST", "8", "0", "8+", "n[1-", "n[3-1]", "²", "|", "\n"]
)


@given(st.one_of(st.lists(WORD).map(" ".join), st.text("0123456789x:.,GT ")))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(JobfitError):
        assert all(min(group) > 0 for group in sizes_in(text.splitlines(), ""))
    with contextlib.suppress(JobfitError):
        assert all(min(group) > 0 for group in parse_node_groups(text))


@pytest.mark.parametrize("options", [shlex.split(SINFO_COMMAND)[1:], ["-o", "%all"], ["-heo", "%D %c %m"]])
def test_what_a_real_sinfo_prints(slurm, options):
    assert sizes_in(slurm.run("sinfo", *options).stdout.splitlines(), "sinfo") == [NodeGroup(1, 64, TIB)]


def test_the_long_layout_cuts_large_sizes_short_and_gets_a_warning(slurm):
    notes = []
    (group,) = sizes_in(slurm.run("sinfo", "-Nl").stdout.splitlines(), "sinfo", notes.append)
    assert group.memory_bytes == 104857 * MIB
    assert "six digits" in notes[0]


def test_a_replay_takes_the_nodes_of_the_cluster_whose_history_it_is(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
    (partition,) = slurm.run("sinfo", "-ho", "%R").stdout.split()
    runs = sample_history(120)
    for name, source in ((partition, "cluster"), ("elsewhere", "inferred")):
        with Store.open(location := str(tmp_path / name), create=True) as store:
            add_runs(store, [replace(run, partition=name) for run in runs])
        (found,) = json.loads(replay("--store", location, "--json"))["gains"]["partitions"]
        assert found["nodes_source"] == source
        assert (found["nodes"] == [NodeGroup(1, 64, TIB)._asdict()]) == (source == "cluster")
