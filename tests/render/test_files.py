"""A result's file is written whole or not at all."""

from pathlib import Path

import pytest

from jobfit.render.files import replacing, write_text


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "jobs.csv"
    path.touch(0o600)
    write_text("new", path)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "jobs.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"jobs.csv": "old"}


def test_two_writers_do_not_mix(tmp_path):
    path = tmp_path / "jobs.csv"
    with replacing(path) as first:
        first.write(b"first")
        write_text("the second", path)
    assert path.read_text() == "first"


def test_a_file_that_is_open_already_is_written_through(tmp_path):
    with (tmp_path / "log").open("w+") as log:
        write_text("result", Path(f"/dev/fd/{log.fileno()}"))
        assert log.read() == "result"
