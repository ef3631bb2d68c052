import gzip
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.errors import JobfitError
from jobfit.lab.coflow.read import read_trace

BENCHMARK = "4 2\n7 0 2 0 1 2 2:6.0 3:1\n8 1500 1 3 1 0:2.5\n"
HEADER = "coflow,arrival_seconds,source,destination,size_bytes\n"
CSV = HEADER + "7,0,0,2,3000000\n7,0,1,2,3000000\n7,0,0,3,500000\n7,0,1,3,500000\n8,1.5,3,0,2500000\n"
FLOWS = [
    ("7", 0, "0", "2", 3e6),
    ("7", 0, "1", "2", 3e6),
    ("7", 0, "0", "3", 5e5),
    ("7", 0, "1", "3", 5e5),
    ("8", 1.5, "3", "0", 2.5e6),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("coflow") / "trace"

    def flows(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        trace = read_trace(path, **options)
        columns = (trace.coflow, trace.arrival_seconds, trace.source, trace.destination, trace.size_bytes)
        return [
            (trace.coflow_names[coflow], arrival, trace.host_names[source], trace.host_names[target], size)
            for coflow, arrival, source, target, size in zip(*columns, strict=True)
        ]

    return flows


@pytest.mark.parametrize(
    "content",
    [
        BENCHMARK,
        "# a note\n\n" + BENCHMARK.replace(" ", " \t").replace("\n", " \r\n"),
        gzip.compress(BENCHMARK.encode(), mtime=0),
        CSV,
        CSV.encode("utf-16"),
        CSV.replace("3000000", '"3,000,000"').replace(",500000", ",500 000").replace("2500000", "2.500.000"),
        "Our flows,,,,\n,,,,\n" + CSV.replace(",", ", ") + ",,,,\n",
        CSV.replace(",", ";").replace("1.5", "1,5"),
        CSV.replace(",", "\t").replace("\t3\t", '\t"03"\t'),
        CSV.replace(HEADER, "Coflow ID,Arrival (ms),Src,Dst,Bytes\n").replace("1.5", "1500"),
        "".join(",".join(["note", *line.split(",")[::-1]]) + "\n" for line in CSV.splitlines()),
    ],
)
def test_every_form_gives_the_same_flows(read, content):
    assert read(content) == FLOWS


def test_hosts_may_have_names(read):
    assert read(HEADER + '"sort, part 2",3,node01,gpu-7,10\n') == [("sort, part 2", 3, "node01", "gpu-7", 10)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("hello\nworld\n", "line 1: expected the counts"),
        ("0 1\n1 0 1 0 1 0:1\n", "line 1: the fabric has no ports"),
        ("4 0\n", "line 1: no flow follows"),
        (BENCHMARK.replace("4 2", "4 3"), "line 1: 3 coflows are declared, but the file ends after 2"),
        (BENCHMARK.replace("4 2", "4 1"), "line 3: more coflows than the 1"),
        (BENCHMARK.replace("8 1500", "7 1500"), "line 3: coflow '7' is listed twice"),
        (BENCHMARK.replace("3:1", "4:1"), "line 2: unknown port '4'; the ports are 0 to 3"),
        (BENCHMARK.replace("1 3 1", "1 -1 1"), "line 3: unknown port '-1'"),
        (BENCHMARK.replace("2.5", "-2.5"), "line 3: size '-2.5' is negative"),
        (BENCHMARK.replace("2.5", "nan"), "line 3: size 'nan' is not a plain number"),
        (BENCHMARK.replace("2.5", "1e30"), "line 3: size '1e30' is neither 0 nor"),
        (BENCHMARK.replace(":2.5", ""), "line 3: reducer '0' is not PORT:MEGABYTES"),
        (BENCHMARK.replace(" 3:1", ""), "line 2: the line ends after 1 of its 2 reducers"),
        (BENCHMARK.replace("3:1", "3:1 0:1"), "line 2: '0:1' follows the last"),
        (BENCHMARK.replace("1500 1 3", "1500 0"), "line 3: the number of mappers, '0', is not"),
        (BENCHMARK.replace("1500", "-1"), "line 3: arrival time '-1' is negative"),
        (HEADER, "line 1: no flow follows"),
        (CSV.replace("size_bytes", "size"), "line 1: the header has no column named size_bytes or"),
        (CSV.replace("source", "source,src"), "line 1: the header has more than one column"),
        (CSV + "\n9,0,1,2,-5\n", "line 8: size '-5' is negative"),
        (CSV + "9,0,-1,2,5\n", "line 7: unknown port '-1'"),
        (CSV + "9,0,,2,5\n", "line 7: the source is empty"),
        (CSV + "9,0,1,2\n", "line 7: the row has 4 values"),
        (CSV + "9,0,1,2,5,000\n", "line 7: the row has 6 values"),
        (CSV + "9,1700000000000,1,2,5\n", "line 7: arrival time .* check its unit"),
        (CSV.replace(",", ";") + "9;0;1;2;5.000\n", "line 7: size '5.000' may be thousands"),
    ],
)
def test_a_fault_is_refused_with_its_line_and_cause(read, content, message):
    with pytest.raises(JobfitError, match=f"trace, {message}"):
        read(content)


def test_a_stated_number_of_hosts_holds_for_a_csv(read):
    with pytest.raises(JobfitError, match="line 4: unknown port '3'; the ports are 0 to 2"):
        read(CSV, hosts=3)


@given(st.sampled_from([BENCHMARK, CSV]), st.integers(0, 130), st.integers(0, 4), st.text(' \n,:;"-.e09x²'))
def test_a_damaged_file_is_read_or_refused(read, text, place, removed, inserted):
    with suppress(JobfitError):
        flows = read(text[:place] + inserted + text[place + removed :])
        assert all(0 <= arrival <= 1e11 and 0 <= size <= 1e18 for _, arrival, _, _, size in flows)


def test_the_facebook_trace(shared):
    trace = read_trace(shared("data/coflow/fb2010.txt"))
    assert (len(trace.coflow_names), len(trace.coflow)) == (526, 706_397)
    assert trace.size_bytes.sum() == pytest.approx(35_533_534e6)
