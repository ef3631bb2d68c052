import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobfit.errors import JobfitError
from jobfit.lab.coflow.manifest import read_manifest


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("manifest") / "list"

    def read(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return read_manifest(path)

    return read


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a:/x", "expected HOST:/SOURCE"),
        ("a:/my file b:/y", "quote a name"),
        ("a:'/x b:/y", "quote is not closed"),
        ("/x b:/y", "is not HOST:/PATH"),
        ("a:x b:/y", "not a full path"),
        ("a:/x b:/y/../z", "not a full path"),
        ("a:/x b:/y/", "is a folder"),
        ("a:/x B://out/./1", "also that of line 2"),
        ("b:/x a:/in", "the source of line 2"),
        ("a:/x b:/out/1/y", "inside the file that line 2"),
    ],
)
def test_a_bad_line_is_named(read, line, cause):
    with pytest.raises(JobfitError, match=f"list, line 4: .*{cause}"):
        read(f"# Stage in\na:/in b:/out/1\n\n{line}\n")


def test_an_empty_manifest_is_refused(read):
    with pytest.raises(JobfitError, match="no file is listed"):
        read("# Nothing yet\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_from_windows_reads_the_same(read, encoding):
    clean = read("a:/é b:/y\na:/z b:/w\n")
    assert read("A:/é\tb:/y \r\na:/z b:/w", encoding).entries == clean.entries


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.text("ab é#:'\"\\$*", min_size=1))
def test_any_quoted_name_is_kept(read, name):
    (entry,) = read(f"a:/x b:{shlex.quote('/' + name)}\n").entries
    assert entry.destination.path == Path("/", name)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["a:/", "b:/x", " ", "\n", "'", "..", "/", "#", "\0", "é"])))
def test_any_text_is_read_or_refused(read, parts):
    try:
        assert read("".join(parts)).entries
    except JobfitError as error:
        assert "list" in str(error)
