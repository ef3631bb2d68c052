"""Small files that would fill a machine's memory or never end, through the real command under a cap."""

import gzip
import subprocess

import pytest

from tests.support.history_files import JOBFIT

HEADER = "JobID|State|NodeList|NTasks|MaxRSS|ConsumedEnergyRaw\n"
SAMPLES = "job,elapsed_seconds,cpu_seconds\n"


def on_nodes(*node_lists):
    return HEADER + "".join(f"{n}|COMPLETED|{nodes}|1|1G|500\n" for n, nodes in enumerate(node_lists))


def capped(folder, command, content):
    """The cap on CPU time is far above the need. It only ends a runaway."""
    (folder / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
    script = f'ulimit -v 4000000 && ulimit -t 60 && exec "$0" {command} file'
    return subprocess.run(["sh", "-c", script, JOBFIT], cwd=folder, capture_output=True, text=True)


def test_vast_lists_of_nodes_cost_only_the_trust_in_energy(tmp_path):
    lists = ["n" + "[1-999999]" * 60, "n" * 4000 + "[1-99999]", *(f"r{n}x[1-99]y[1-999]" for n in range(200))]
    result = capped(tmp_path, "jobs -o joules", on_nodes(*lists))
    assert result.stdout.split() == ["Joules", *["500?"] * 202]


REFUSED = {
    "over 300 times its size": ("jobs", lambda: gzip.compress(HEADER.encode() + b"1|||||\n" * 10**7)),
    "2,000,000 blank lines": ("zombies", lambda: SAMPLES + " \n" * 3_000_000),
    "nested far deeper": ("config --check", lambda: "a = " + "[" * 600 + "]" * 600),
    "deeper than any setting": ("config --check", lambda: "a" + ".a" * 200_000 + " = 1"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_past_a_limit_there_is_one_line(tmp_path, cause):
    command, make = REFUSED[cause]
    result = capped(tmp_path, command, make())
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
