from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.profile.expressions import parse_amount, parse_condition, parse_expression
from jobfit.core.profile.job_metrics import BYTES, METRICS, NO_UNIT, SECONDS
from jobfit.errors import JobfitError
from jobfit.units import GIB, MIB

JOB = {name: np.array([float(number)]) for number, name in enumerate(METRICS, start=2)}
JOB |= {"cpu_time": np.array([120.0]), "elapsed": np.array([60.0]), "cpus": np.array([4.0])}


@pytest.mark.parametrize(
    ("text", "value", "title", "unit"),
    [
        ("AveCPU/(Elapsed*AllocCPUS)", 0.5, "CPU time / (elapsed time \u00d7 CPUs)", ""),
        ("cpu_time / elapsed / cpus", 0.5, "CPU time / elapsed time / CPUs", ""),
        ("elapsed * cpus - cpu_time", 120, "elapsed time \u00d7 CPUs - CPU time", "s"),
        ("cpu_time - (elapsed - 10)", 70, "CPU time - (elapsed time - 10)", "s"),
        ("1 - cpu_efficiency", 0.5, "1 - CPU efficiency", ""),
        ("(disk_read + disk_write) / elapsed", 11 / 60, "(disk read + disk write) / elapsed time", "B/s"),
        ("energy / elapsed", 7 / 60, "energy / elapsed time", "W"),
        ("MaxRSS * elapsed", 240, "peak memory \u00d7 elapsed time", "B·s"),
        ("cpus / -elapsed", -1 / 15, "CPUs / -elapsed time", "1/s"),
    ],
)
def test_an_expression_has_a_value_a_title_and_a_unit(text, value, title, unit):
    found = parse_expression(text)
    assert (found.values(JOB)[0], found.title, found.unit.symbol) == (pytest.approx(value), title, unit)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os').getcwd()", "no metric __import__"),
        ("elapsed.real", "at character 8, not '.'"),
        ("elapsed ** 2", "at character 10"),
        ("elpased", "did you mean elapsed"),
        ("(elapsed", "closing bracket is missing"),
        ("elapsed + peak_memory", r"cannot add elapsed time \(in s\) and peak memory \(in B\)"),
        ("elapsed / (2 - 2)", "divides by zero"),
        ("elapsed * 1e999", "too large"),
        ("elapsed - 10m", "min for minutes"),
        ("2 + 2", "names no metric"),
        ("", "missing"),
        ("(" * 200 + "cpus", "too long"),
        ("-" * 5000 + "cpus", "too long"),
        ("-" * 290 + "cpus", "nested too deeply"),
        ("cpus(2)", "at character 5"),
        ("cpus) + 1", "at character 5"),
        ("cpus < 2", "at character 6"),
        ("cpus if cpus else 1", "at character 6"),
    ],
)
def test_what_is_no_expression_is_refused_with_its_cause(text, cause):
    with pytest.raises(JobfitError, match=cause):
        parse_expression(text)


def test_amounts_take_units_that_fit():
    assert parse_amount("4G", BYTES) == parse_amount("4 GiB", BYTES) == 4 * GIB
    assert parse_amount("90min", SECONDS) == parse_amount("1:30:00", SECONDS) == parse_amount("5400", SECONDS)
    assert parse_amount("10M/s", BYTES.times(SECONDS, -1)) == 10 * MIB
    assert parse_amount("5%", NO_UNIT) == 0.05
    with pytest.raises(JobfitError, match="it is in B, and the values are in s"):
        parse_amount("4G", SECONDS)


def test_a_condition_never_holds_on_what_is_unknown_or_divided_by_zero():
    columns = {"cpu_time": np.array([5, np.nan, 5, 0]), "elapsed": np.array([10.0, 10, 0, 10])}
    assert parse_condition("cpu_time / elapsed != 0").holds(columns).tolist() == [True, False, False, False]


@given(
    st.lists(
        st.sampled_from([*"()+-*/<=%.:e0 ", "cpus", "elapsed", "power", "4G", "1e308", "s"])
        | st.text(max_size=2)
    )
)
def test_any_text_is_read_or_refused(pieces):
    with suppress(JobfitError):
        assert parse_expression("".join(pieces)).values(JOB).shape == (1,)
    with suppress(JobfitError):
        assert parse_condition("".join(pieces)).holds(JOB).shape == (1,)
    with suppress(JobfitError):
        assert np.isfinite(parse_amount("".join(pieces), SECONDS))


_SUMS = st.recursive(
    st.sampled_from([("cpus", 4), ("3", 3)]),
    lambda parts: st.tuples(parts, st.sampled_from("+-*"), parts).map(
        lambda t: (
            f"({t[0][0]}{t[1]}{t[2][0]})",
            {"+": t[0][1] + t[2][1], "-": t[0][1] - t[2][1], "*": t[0][1] * t[2][1]}[t[1]],
        )
    ),
    max_leaves=8,
)


@given(_SUMS)
def test_a_title_drops_only_brackets_that_change_nothing(case):
    found = parse_expression(f"cpus * {case[0]}")
    assert found.values(JOB)[0] == parse_expression(found.title).values(JOB)[0] == 4 * case[1]
