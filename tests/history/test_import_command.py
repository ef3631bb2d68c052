import gzip
import json
import subprocess

import pytest

from jobfit.errors import JobfitError
from tests.support.history_files import DUMP, JOBFIT, jobfit


def test_from_standard_input_twice(tmp_path):
    argv = [JOBFIT, "import", "-", "--store", tmp_path / "db"]
    packed = gzip.compress(DUMP.encode() + b"\x1b[2J oops\n")
    first, second = (subprocess.run(argv, input=packed, capture_output=True, check=True) for _ in range(2))
    assert b"2 new jobs, 0 updated, 0 already there" in first.stdout
    assert b"0 new jobs, 0 updated, 2 already there" in second.stdout
    assert first.stderr.startswith(b"jobfit: standard input, line 6: 1 field where 12 are expected")
    assert b"\x1b" not in first.stderr


def test_the_cluster_flag_keeps_two_sites_dumps_apart(tmp_path):
    (tmp_path / "dump").write_text(DUMP)
    for cluster in ("alpha", "beta"):
        jobfit("import", tmp_path / "dump", "--store", tmp_path / "db", "-M", cluster)
    assert jobfit("jobs", "--store", tmp_path / "db", "-j", "1", "-o", "cluster").split() == [
        "Cluster",
        "alpha",
        "beta",
    ]


def test_the_result_as_json(tmp_path):
    (tmp_path / "dump").write_text(DUMP.replace("01:30:00", "09:00:00") + "oops\n")
    result = json.loads(jobfit("import", tmp_path / "dump", "--store", tmp_path / "db", "--json"))
    assert (result["new"], result["unreadable"], result["doubted"]) == (2, 1, {"cpu_seconds": 1})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name either history files"),
        (["absent"], "cannot read absent: No such file"),
        (["absent", "-S", "today"], "go with --slurm"),
        (["--slurm"], "needs a start"),
        (["--slurm", "-S", "someday"], "'someday' is not a time"),
        (["--slurm", "-S", "tomorrow"], "is after now"),
        (["absent", "--time-zone", "Mars"], "history.time_zone: 'Mars' is not"),
    ],
)
def test_a_mistake_is_named_and_makes_no_store(tmp_path, arguments, cause):
    with pytest.raises(JobfitError, match=cause):
        jobfit("import", *arguments, "--store", tmp_path / "db")
    assert not (tmp_path / "db").exists()
