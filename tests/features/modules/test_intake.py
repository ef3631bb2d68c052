import errno
import gzip
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.errors import JobfitError
from jobfit.features.modules.intake import WHOLE, Intake, Report, parse_collector_line
from jobfit.features.modules.service import CollectorLog
from jobfit.features.modules.tables import Module
from jobfit.rpc.callers import RefusedError

NOW = 1_700_000_000
LINE = b"17 n1 uid=7 v=1 user=a job=5 array=4 host=n1 time=17000001 pid=2 part=0 asked=a,1,/a end"


def report(number=0, name="gcc", job=None, array=None, parts=WHOLE):
    return Report(job, array, "n1", NOW * 10**6, number, parts, (Module(name, "1", "/p", True),))


@given(st.integers(0, len(LINE)), st.integers(0, 20), st.binary(max_size=8))
def test_a_damaged_line_is_refused_or_can_be_stored(start, size, inserted):
    with suppress(RefusedError):
        _, _, parsed = parse_collector_line(LINE[:start] + inserted + LINE[start + size :])
        texts = [parsed.host, *(text for module in parsed.modules for text in module[:3])]
        assert b"\0" not in "".join(texts).encode()
        assert (parsed.raw_job_id or "0").isdigit()


@pytest.mark.parametrize(("first", "refused"), [(WHOLE, 2), (1, WHOLE), (2, 2)])
def test_a_command_that_came_both_ways_counts_once(first, refused):
    intake = Intake(100)
    intake.accept(report(parts=first), "ann", NOW, "syslog")
    with pytest.raises(RefusedError, match="replayed"):
        intake.accept(report(parts=refused), "ann", NOW, "syslog")
    intake.accept(report(parts=refused), "bob", NOW, "syslog")


def test_what_waits_for_the_store_is_bounded_for_each_user():
    intake = Intake(10)
    with pytest.raises(RefusedError, match="over_quota"):
        for number in range(6):
            intake.accept(report(number, f"m{number}"), "ann", NOW, "grpc")
    intake.accept(report(9, "m0"), "ann", NOW, "grpc")
    intake.accept(report(), "bob", NOW, "grpc")
    assert sum(tally.loads for tally in intake.take_loads().values()) == 7


def test_an_array_is_one_entry_and_a_few_events_and_holds_up_nobody():
    intake = Intake(100_000)
    for task in range(1000):
        intake.accept(report(task, job=str(100 + task), array="100"), "ann", NOW, "grpc")
    assert [tally.loads for tally in intake.take_loads().values()] == [1000]
    assert len(intake.take_events(NOW, 50)) == 3

    for job in range(1000):
        intake.accept(report(job, job=str(job)), "flooder", NOW, "grpc")
    for number, name in enumerate(["gcc", "gcc", "cuda"]):
        intake.accept(report(number, name, job="7"), "bob", NOW, "grpc")
    event = intake.take_events(NOW, 2)[1]
    assert (event.user, event.raw_job_id, event.modules) == ("bob", "7", ("cuda/1", "gcc/1"))


def test_the_log_is_followed_through_half_lines_rotation_and_half_written_archives(tmp_path):
    sizes, path = {}, tmp_path / "modules.log"
    log = CollectorLog(path, lambda head: sizes.get(head, 0))

    def news():
        found = []
        for lines, mark in log.unread():
            found += [line.split()[-1].decode() for line in lines]
            sizes[mark.head] = mark.size
        return found

    assert news() == []
    path.write_bytes(b"1 n uid=1 a\n1 n uid=1 b")
    (tmp_path / "modules.log.notes").write_text("not the collector's\n")
    assert news() == ["a"]
    packed = gzip.compress(path.read_bytes() + b"c\n1 n uid=1 d\n")
    path.write_bytes(b"2 n uid=1 e\n")
    (tmp_path / "modules.log.1.gz").write_bytes(packed[:-12])
    assert news() == ["e"]
    (tmp_path / "modules.log.1.gz").write_bytes(packed)
    assert news() == ["bc", "d"]
    (tmp_path / "modules.log.1.gz").rename(tmp_path / "modules.log.2.gz")
    assert news() == []


def test_a_log_that_may_not_be_read_is_named(tmp_path):
    path = tmp_path / "modules.log"
    path.write_bytes(LINE + b"\n")
    # Root may read any file, so the refusal is supplied.
    refusal = PermissionError(errno.EACCES, "Permission denied")
    with mock.patch.object(Path, "open", side_effect=refusal), pytest.raises(JobfitError) as raised:
        list(CollectorLog(path, lambda _: 0).unread())
    assert str(raised.value) == f"modules.log: cannot read {path}: Permission denied"
