"""scripts/demo, as a newcomer runs it."""

import re
import subprocess
from pathlib import Path

import pytest

from testbed.isolation import is_isolated

DEMO = Path(__file__).resolve().parents[1] / "scripts/demo"


def demo(*arguments):
    return subprocess.run([DEMO, *arguments], capture_output=True, text=True, check=False)


@pytest.mark.slurm
@pytest.mark.timeout(600)
def test_the_demo_books_real_jobs_and_replays_its_history():
    if not is_isolated():
        pytest.skip("a private Slurm needs a private network: run scripts/test")
    result = demo()
    assert result.returncode == 0, result.stderr
    _, learned, submitted, replayed, offered = re.split(r"(?m)^== \d\. ", result.stdout)
    assert re.search(r"[\d,]+ synthetic jobs", learned)
    assert submitted.count("Submitted batch job") == 6
    assert "jobfit: booked" in submitted and "$ jobfit explain" in submitted
    assert "Replayed 3,000 jobs of 5 users" in replayed
    assert "scripts/demo --web" in offered


def test_the_demo_stops_at_a_file_that_is_no_history(tmp_path):
    (tmp_path / "notes.txt").write_text("buy milk\n")
    result = demo(tmp_path / "notes.txt")
    assert result.returncode == 1
    assert "notes.txt" in result.stderr and "Traceback" not in result.stderr
