import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.records.request import MemoryKind
from jobfit.formats import values
from jobfit.formats.columns import Columns
from jobfit.formats.reading import Reading
from jobfit.units import GIB, MIB

PARSERS = [getattr(values, name) for name in dir(values) if name.startswith(("parse_", "expand_"))]


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (values.parse_duration_seconds, "90", 5400),
        (values.parse_duration_seconds, "12:30.500", 750.5),
        (values.parse_duration_seconds, "100:00:01", 360001),
        (values.parse_duration_seconds, "2-3", 183600),
        (values.parse_duration_seconds, "2-3:01", 183660),
        (values.parse_duration_seconds, "Partition_Limit", None),
        (values.parse_size_bytes, "62.50G", 64000 * MIB),
        (values.parse_size_bytes, "4000", 4000 * MIB),
        (values.parse_size_bytes, "8 gb", 8 * GIB),
        (values.parse_count, "18446744073709551614", None),
        (values.parse_count, "2K", 2048),
        (values.parse_memory_request, "2147486648Mn", (3000 * MIB, MemoryKind.PER_CPU)),
        (values.parse_memory_request, "16?", (None, None)),
        (values.parse_tres, "cpu=4,mem=1+", {"cpu": "4"}),
        (values.parse_array, "[1-9:2,20%4]", (6, 4)),
        (values.expand_hosts, "r[1-2]n[09-10],b", ["r1n09", "r1n10", "r2n09", "r2n10", "b"]),
    ],
)
def test_spellings(parse, text, expected):
    assert parse(text) == expected


def test_a_state_that_the_table_cut_is_not_guessed():
    assert [values.parse_state(text) for text in ("COMPLET+", "COMPLETI+")] == ["completed", "running"]
    for text in ("C+", "RE+", "+"):
        with pytest.raises(ValueError, match="not a job state"):
            values.parse_state(text)


def test_gpus_listed_by_type_are_not_counted_twice():
    assert values.count_gpus(values.parse_tres("gres/gpu:a100=2,gres/gpu=2,gres/gpumem=9")) == 2
    assert values.count_gpus(values.parse_tres("gres/gpu:a100=2,gres/gpu:v100=1")) == 3


@pytest.mark.parametrize(
    ("text", "gpus"),
    [
        *(
            ("gres:gpu:3090:2", 2),
            ("gres/gpu:3090=2", 2),
            ("gres:gpu:a100", 1),
            ("gres:gpu", 1),
            ("gpu:4", 4),
        ),
        *(("gpu:1g.5gb:3", 3), ("gpu:k80:2(IDX:0,2),mic:1", 2), ("PER_NODE:gpu:2", 2), ("7696487:2", 2)),
        *(("gres:gpu:2080:1,gres:gpu:3090:2", 3), ("gres/gpumem:8", 0), ("gres:shard:4", 0), ("(null)", 0)),
    ],
)
def test_gpus_among_generic_resources(text, gpus):
    assert values.count_gres_gpus(text) == gpus


def test_a_host_list_cannot_fill_memory():
    with pytest.raises(ValueError, match="more nodes"):
        values.expand_hosts("n[1-9999999999]")


@given(st.text("0123456789:-.,%[]=+ KMGEcn?\u0663\u00b2", max_size=12))
def test_garbage_is_a_value_error_and_nothing_else(text):
    for parse in PARSERS:
        try:
            parse(text)
        except ValueError as error:
            assert str(error).startswith(("is not", "names more"))


def columns_of(texts):
    rows = pl.DataFrame({"any": texts, "line": range(len(texts))})
    return Columns(rows, Reading(source="test", on_problem=pytest.fail))


@given(st.lists(st.from_regex(r"[0-9]{1,10}((\.[0-9]{1,3})?[KMGT])?", fullmatch=True), min_size=1))
def test_the_shortcut_for_sizes_agrees_with_the_parser(texts):
    assert columns_of(texts).size_bytes("any").to_list() == [
        values.parse_size_bytes(text, 1) for text in texts
    ]


@given(
    st.lists(
        st.from_regex(r"([0-9]{1,5}-)?[0-9]{2}:[0-9]{2}(:[0-9]{2}|\.[0-9]{3})", fullmatch=True), min_size=1
    )
)
def test_the_shortcut_for_durations_agrees_with_the_parser(texts):
    assert columns_of(texts).seconds("any").to_list() == list(map(values.parse_duration_seconds, texts))
