from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.profile.expressions import parse_expression
from jobfit.errors import JobfitError
from jobfit.features.profiles.histogram import Binning, histogram_of
from jobfit.features.profiles.histogram_command import app
from jobfit.features.profiles.histogram_report import histogram_text
from jobfit.units import GIB
from tests.support.made_up_jobs import printed, printed_json

HISTORY = """JobID|User|State|ElapsedRaw|AllocCPUS|NNodes|NTasks|TotalCPU|MaxRSS|AveRSS
1|ann|COMPLETED|100|4|1||06:40||
1.0||COMPLETED|100|4|1|4|06:40|2G|1G
2|ann|COMPLETED|100|1|1||00:30||
2.batch||COMPLETED|100|1|1|1|00:30|1G|1G
3|bob|COMPLETED|1000|1|1||||
4|bob|FAILED|100|2|1||00:10||
5|bob|COMPLETED|0|2|1||00:01||
"""


@pytest.fixture
def history(tmp_path):
    (tmp_path / "jobs.txt").write_text(HISTORY)
    return tmp_path / "jobs.txt"


def filled(histogram):
    return {one["low"]: one["jobs"] for one in histogram["bins"] if one["jobs"]}


def left_out(histogram):
    return {cause: jobs for cause, jobs in histogram["left_out"].items() if jobs}


def test_each_expression_is_counted_and_every_other_job_is_accounted_for(history):
    cpus, memory = printed_json(app, "cpus", "AveRSS", history)
    assert filled(cpus) == {1: 2, 4: 1} and left_out(cpus) == {"not_completed": 1, "too_short": 1}
    assert (memory["title"], memory["unit"], memory["mean"]) == ("Mean memory", "B", 2.5 * GIB)
    (shares,) = printed_json(
        app, history, "cpu_efficiency", "--bin-width", "10%", "--min", 0, "--min-elapsed", 0, "-s", "all"
    )
    assert list(filled(shares)) == pytest.approx([0, 0.3, 0.9])
    assert left_out(shares) == {"unknown": 1, "division_by_zero": 1}


def test_range_log_scale_and_filters(history):
    (found,) = printed_json(app, "MaxRSS", history, "--min", "2G", "--max", "10G", "--bin-width", "2G")
    assert filled(found) == {8 * GIB: 1} and left_out(found)["below"] == 1
    (found,) = printed_json(
        app, "elapsed", history, "--log", "--bin-width", 10, "--min-elapsed", 0, "-u", "bob"
    )
    assert filled(found) == {1000: 1} and left_out(found)["not_positive"] == 1


def test_the_terminal_shows_bars_and_what_was_left_out(history):
    title, ones, _, _, fours, *footer = printed(app, "cpus", history, "--title", "Size\x1b[2J").splitlines()
    assert title == "Size\\x1b[2J"
    assert ones.count("█") // 2 == fours.count("█") > 0
    assert "1 that did not complete" in " ".join(footer)


def test_pictures_are_drawn_with_the_title_as_text(history, tmp_path):
    title = "<script>$\\x$</script>"
    for suffix in ("png", "svg", "html"):
        printed(app, "peak_memory / cpus", history, "--title", title, "-o", tmp_path / f"out.{suffix}")
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    texts = list(ElementTree.parse(tmp_path / "out.svg").getroot().itertext())
    assert title in texts and "Peak memory / CPUs (GiB)" in texts
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "<svg" in page and "<script" not in page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name what to draw"),
        (["energy"], "these jobs have no energy; they have cpu_time, mean_memory"),
        (["elapsed / (cpus - cpus)"], "3 with a division by zero"),
        (["elapsed", "cpu"], "did you mean cpus"),
        (["elapsed", "--max", "4G"], "--max: .* the values are in s"),
        (["elapsed", "--min", "5", "--max", "5"], "not below"),
        (["elapsed", "--bin-width", "0"], "must be above 0"),
        (["elapsed", "--bin-width", "1e-9"], "the most is 2,000"),
        (["elapsed", "--log", "--min", "0"], "must be above 0"),
        (["elapsed", "--min-elapsed", "1d"], "4 shorter than --min-elapsed"),
        (["elapsed", "-u", "nobody"], "no job passes the filters"),
        (["elapsed", "-o", "out.gif"], "ends in .png"),
    ],
)
def test_bad_input_gets_a_plain_message(history, arguments, cause):
    with pytest.raises(JobfitError, match=cause):
        printed(app, *arguments, history)


@given(
    st.lists(st.floats(1e-3, 1e15) | st.integers(1, 99), min_size=1),
    st.sampled_from(["cpus", "elapsed", "0 - peak_memory"]),
    st.booleans(),
    st.none() | st.integers(1, 40),
)
def test_every_value_is_in_a_bin_that_spans_it(values, text, is_log, count):
    expression = parse_expression(text)
    columns = {expression.metrics[0]: np.array(values, float)}
    found = histogram_of(expression, columns, Binning(is_log=is_log and "-" not in text, count=count))
    placed = zip(
        sorted(expression.values(columns)), np.repeat(range(len(found.counts)), found.counts), strict=True
    )
    for value, place in placed:
        slack = abs(value) * 1e-8 + (found.edges[place + 1] - found.edges[place]) * 1e-8
        assert found.edges[place] - slack <= value <= found.edges[place + 1] + slack
    assert len(histogram_text(found, None, is_log, 80, True).splitlines()) > len(found.counts)
