"""One grammar in two languages."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.tag import find_tag, put_tag, without_tag
from tests.plugins.lua_process import PLUGINS

NEW = "jobfit1:00000000000000ff:c4000:4000:t0:rescued"
_LINES = (Path(__file__).parents[1] / "vectors/tags.tsv").read_text(encoding="utf-8").splitlines()
_ROWS = [line.split("\t") for line in _LINES if not line.startswith("#")][1:]
VECTORS = {
    case: (json.loads(field), dict(zip(("found", "put", "without"), map(json.loads, rest), strict=True)))
    for case, field, *rest in _ROWS
}
PIECES = [
    "jobfit1:3fa9c0d2e1b44a07:n400:50:t0:cut",
    "jobfit1:",
    "3fa9c0d2e1b44a07:",
    "c1:",
    "0:",
    "t7:",
    "kept",
    "evicted",
    " waited:40s",
    " peak:90:88:400:1798700000:3600:1",
    " rebook:100:100",
]
fields = st.lists(st.sampled_from([*PIECES, *' \n{}":0xé%'])).map("".join)


def in_python(field):
    return {
        "found": str(find_tag(field) or ""),
        "put": put_tag(field, find_tag(NEW)),
        "without": without_tag(field),
    }


@pytest.mark.parametrize("case", VECTORS)
def test_python(case):
    field, expected = VECTORS[case]
    assert in_python(field) == expected


def test_lua(any_lua):
    for case, (field, expected) in VECTORS.items():
        assert any_lua.call("tag", PLUGINS / "slurm/tag.lua", field, NEW) == expected, case


@given(field=fields)
def test_lua_reads_any_field_as_python_does(any_lua, field):
    read = any_lua.call("tag", PLUGINS / "slurm/tag.lua", field, NEW)
    assert read == in_python(field)
    assert find_tag(read["without"]) is None
