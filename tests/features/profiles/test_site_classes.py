from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.errors import JobfitError
from jobfit.features.profiles.define import rules_of
from jobfit.features.profiles.site_classes import read_classes


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("classes") / "classes"

    def read(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding, "replace"))
        return read_classes(path)

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("job_id,profile\n1,a\n2,b\n3,\n4_1,a\n", "utf-8"),
        ('sep=;\r\n"Class";"JobID"\r\n"a";1\r\n\r\nb ; 2\r\n;3\r\na;4_1\r\n;\r\n', "utf-8-sig"),
        ("# picked in May\nJob ID\tnote\tProfile\n1\t\ta\n2\tx\tb\n3\n4_1\t\ta", "utf-16"),
        ('[[class]]\nname = "a"\nexamples = [1, "4_1"]\n[[class]]\nname = "b"\nexamples = 2', "utf-8-sig"),
    ],
)
def test_examples_read_the_same_however_they_were_saved(read, text, encoding):
    assert [(one.name, one.examples) for one in read(text, encoding)] == [("a", ("1", "4_1")), ("b", ("2",))]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("job_id,profile\n1,", "defines no class"),
        ("1,a\n2,b", "columns job_id and profile"),
        ("job_id,profile\n\n1,Big Jobs", "line 3: 'Big Jobs' cannot be a name"),
        ("[class]\nname = 'a'", r"starts with \[\[class\]\]"),
        ("[[class]]\nname = a", "line 2"),
        ("[[class]]\nname = 'a'\nif = 'cpus > 1'", "class 1: there is no key 'if'"),
        ("[[class]]\nname = 'a'\nwhen = []", "not empty"),
        ("[[class]]\nname = 'a'\nwhen = 'cpus = 1'", r"class 1 \(a\): cannot read 'cpus = 1': a comparison"),
        ("[[class]]\nname = 'a'\nwhen = 'elapsed > 4G'", "cannot compare elapsed time"),
        ("[[class]]\nname = 'a'\n[[class]]\nname = 'b'\nwhen = 'cpus > 1'", "only the last class may"),
    ],
)
def test_a_fault_is_named_with_its_place(read, text, cause):
    with pytest.raises(JobfitError, match=cause):
        rules_of(read(text))


_LINES = [
    "[[class]]",
    "name = 'a'",
    "name = 1",
    "when = 'cpus > 1'",
    "examples = [1.5]",
    "job_id,profile",
    '1,"a',
    "2,b",
]


@given(st.lists(st.sampled_from(_LINES) | st.text(max_size=8), max_size=6))
def test_any_file_is_read_or_refused(read, lines):
    with suppress(JobfitError):
        assert rules_of(read("\n".join(lines))).names
