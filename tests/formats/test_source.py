"""Compressed, damaged and wrong files, and the limits on input."""

import bz2
import gzip
import io
import lzma
import random
import zipfile

import pytest
import zstandard

from benchmarks.synthetic_dump import write_dump
from jobfit.errors import JobfitError
from jobfit.formats.run_frame import runs_in
from jobfit.history.files import read_frames
from jobfit.schedulers.slurm.formats import stream
from jobfit.settings.history import HistorySettings
from jobfit.units import MIB
from tests.support.history_files import DUMP, read_content, read_path

PACKERS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress, "zstd": zstandard.compress}


@pytest.fixture(scope="module")
def long_dump():
    file = io.BytesIO()
    write_dump(file, 1000)
    return file.getvalue()


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("dump", DUMP)
    return file.getvalue()


@pytest.mark.parametrize("packer", PACKERS)
def test_compressed_files_even_when_joined(tmp_path, packer):
    data = DUMP.encode()
    packed = PACKERS[packer](data[:150]) + PACKERS[packer](data[150:])
    assert read_content(tmp_path, packed).runs == read_content(tmp_path, DUMP).runs


@pytest.mark.parametrize("packer", PACKERS)
def test_a_truncated_file_says_so(tmp_path, long_dump, packer):
    with pytest.raises(JobfitError, match="truncated"):
        read_content(tmp_path, PACKERS[packer](long_dump)[:-500])


def test_the_whole_jobs_before_a_truncation_are_read(tmp_path, long_dump):
    whole = read_content(tmp_path, long_dump).runs
    (tmp_path / "cut").write_bytes(gzip.compress(long_dump)[:-5000])
    runs = []
    with pytest.raises(JobfitError, match="truncated"):
        for frame in read_frames(tmp_path / "cut", HistorySettings(time_zone="UTC"), pytest.fail):
            runs += runs_in(frame)
    assert len(runs) > 800
    assert runs == whole[: len(runs)]


BAD = {
    "is empty": b" \n",
    "is not .* or .*: it starts": random.Random(0).randbytes(5000),
    "zip archive": zipped(),
    "SQLite database": b"SQLite format 3\0" + bytes(100),
    "damaged": gzip.compress(DUMP.encode(), mtime=0)[:20] + bytes(300),
    "is not .*Slurm's accounting.*'Dear all,'": b"Dear all,\nthe cluster is down.\n",
    "a line is over the limit of 16 MiB": DUMP.encode() + b"x" * 17 * MIB,
    "unpacks to over 300 times": zstandard.compress(DUMP.encode() + (b" " * 1023 + b"\n") * 40_000),
    "gave up": DUMP.encode() + b"nonsense\n" * 11_000,
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_files_name_their_cause(tmp_path, cause):
    with pytest.raises(JobfitError, match=cause):
        read_content(tmp_path, BAD[cause])


def test_a_job_cannot_have_endless_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "MAX_STEPS", 1000)
    monkeypatch.setattr(stream, "ROWS_AT_A_TIME", 10)
    monkeypatch.setattr("jobfit.schedulers.slurm.formats.delimited.BLOCK_BYTES", 1)
    with pytest.raises(JobfitError, match="over 1,000 steps"):
        read_content(tmp_path, "JobID|MaxRSS\n1|\n" + "1.0|1K\n" * 99_000)


def test_a_header_alone_is_a_history_of_no_jobs(tmp_path):
    assert read_content(tmp_path, DUMP.splitlines()[0]).runs == []


def test_a_folder_is_read_in_order_of_name_and_other_files_are_skipped(tmp_path):
    (tmp_path / "2025").mkdir()
    for name, text in {
        "2025/b": "JobID|User\n2|bo\n",
        "2025/a": "JobID|User\n1|ann\n",
        "README": "Dumps.",
        ".x": DUMP,
    }.items():
        (tmp_path / name).write_text(text)
    read = read_path(tmp_path)
    assert [run.user for run in read.runs] == ["ann", "bo"]
    assert "skipped" in read.notes[-1]
