"""Each parser gets its own grammar's pieces, in any order and repeated at length.

A case must give a sound value or its parser's own error, within a cap on CPU time and memory.
"""

import random
import resource
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from jobfit.core.tag import find_tag, put_tag, without_tag
from jobfit.errors import JobfitError
from jobfit.formats import nodes, spreadsheet, values
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd, Source
from jobfit.schedulers.spans import MAX_TASKS, task_ids_in
from jobfit.units import GIB
from tests.plugins.lua_process import LUAS, PLUGINS, Lua

CPU_SECONDS = 20  # Far above the need. It only ends a runaway.
ROUNDS = [150, pytest.param(20_000, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])]
NUMBERS = ["0", "1", "7", "09", "999", "99999", "4294967294", "9" * 19, "9" * 5000, "\u0663", "\u00b2"]
TAG = "jobfit1:3fa9c0d2e1b44a07:n400:50:t0:cut"


@contextmanager
def capped():
    def stop(*_):
        raise TimeoutError

    limits = resource.getrlimit(resource.RLIMIT_AS)
    size_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    handler = signal.signal(signal.SIGVTALRM, stop)
    resource.setrlimit(resource.RLIMIT_AS, (size_bytes + GIB, limits[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def text_of(chance, pieces, max_length=100_000):
    """Three stretches of pieces. Now and then one is repeated, as what runs away usually is."""
    stretches = ["".join(chance.choices(pieces, k=chance.randrange(4))) for _ in range(3)]
    times = chance.choice([1] * 12 + [3, 40, 20_000])
    stretches[1] *= min(times, max_length // (len(stretches[1]) + 1))
    return "".join(stretches)


def host_lists(chance):
    pieces = [*NUMBERS, *"n[]-,:% ", "[1-9]", "[01-99]", "[1-99999]", "[3,5-7]", "n1,", "[9-1]", "[]"]
    text = text_of(chance, pieces)
    with suppress(ValueError):
        assert len(values.expand_hosts(text)) == values.count_hosts(text) <= values.MAX_HOSTS
    with suppress(JobfitError):
        assert all(
            min(group) > 0
            for group in nodes.joined_by_size(nodes.read_sinfo([f"{text} 8 16000"] * 2, "").values())
        )


def arrays(chance):
    text = text_of(chance, [*NUMBERS, *"-,:%[]", "1-9", "0-9999999999", "1,", ":2", "%4"])
    with suppress(ValueError):
        tasks, _ = values.parse_array(text)
        assert len(task_ids_in(text)) == tasks
    with suppress(ValueError):
        assert len(task_ids_in(text)) <= MAX_TASKS


def single_values(chance):
    pieces = [*NUMBERS, *".,:-/=+ '(GcnE", ".000", "gpu", "gres/gpu", "cpu=", "PM", " days", "MAR", "2025"]
    text = text_of(chance, pieces)
    parsers = [getattr(values, name) for name in dir(values) if name.startswith("parse_")]
    parsers += [values.count_gres_gpus, spreadsheet.plain_number, spreadsheet.plain_clock]
    parsers += [spreadsheet.is_rounded, lambda text: spreadsheet.plain_time(text, lambda: True)]
    for parse in parsers:
        try:
            parse(text)
        except ValueError as error:
            assert str(error).startswith(("is not", "may have"))


def expression(chance, depth):
    atoms = [*NUMBERS[:8], "-9999999999", "1e308", ".5", "a", "b", "c", "x", "wide", "long", '"s"', "true"]
    if not depth or chance.random() < 0.2:
        return chance.choice([*atoms, "undefined", "error", "{}", "[]"])
    names = "int real floor ceiling round pow quantize max min sum size member ifThenElse isString"
    parts = [expression(chance, depth - 1) for _ in range(3)]
    return chance.choice(
        [
            f"{chance.choice(names.split())}({', '.join(parts[: chance.randrange(4)])})",
            f"({parts[0]} {chance.choice([*'+-*/%<', '==', '=?=', '&&', '||', '?:'])} {parts[1]})",
            chance.choice(["{0}[{1}]", "{{{0}, {1}}}", "[a = {0}].a", "-{0}", "{0} ? {1} : {2}"]).format(
                *parts
            ),
        ]
    )


def class_ads(chance):
    attributes = {name: Source(expression(chance, 3)) for name in "abcx"}
    if chance.random() < 0.3:
        attributes["x"] = Source(text_of(chance, [*'(){}[]!-+*,;.?:=" \\', "a", "1", "max(", "a*", "long=="]))
    ad = Ad(attributes | {"wide": [[1] * 300] * 300, "long": "S" * 10**6})
    for read in (ad.number, ad.text, ad.flag, ad.record):
        try:
            read("x")
        except BadAd as fault:
            assert str(fault).startswith("x ")


def tag_field(chance, max_length=100_000):
    pieces = [
        TAG,
        TAG[:8],
        TAG[:25],
        " waited:40s",
        " peak:1:2:3:4:5:6",
        " rebook:1:2",
        *' \n{}":0af%',
        "9" * 13,
    ]
    return text_of(chance, pieces, max_length)


def tags(chance):
    field, tag = tag_field(chance), find_tag(TAG.replace("cut", "kept"))
    assert find_tag(put_tag(field, tag)) == tag
    assert find_tag(without_tag(field)) is None


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("case", [host_lists, arrays, single_values, class_ads, tags])
def test_python(case, rounds):
    for seed in range(rounds):
        with capped():
            case(random.Random(seed))


@pytest.mark.parametrize("text", ["round(5, -9999999999)", "size(" + " + ".join(["size(long)"] * 500) + ")"])
def test_class_ads_that_ran_away(text):
    with capped(), pytest.raises(BadAd):
        Ad({"x": Source(text), "long": "S" * 10**7}).number("x")


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("version", LUAS)
def test_lua(version, rounds):
    """It runs inside slurmctld, on the daemon's reply and on a field that users can write."""
    pieces = [
        *"\0\1\2\x08\x09\x0a\x0b\x0d\x12\x7f\x80\xff",
        "\x0a\2ok",
        "\xff" * 9,
        "\x0a\xff\xff\xff\xff\x0f",
    ]
    with Lua(version) as lua:
        resource.prlimit(lua.process.pid, resource.RLIMIT_AS, (GIB // 4, GIB // 4))
        resource.prlimit(lua.process.pid, resource.RLIMIT_CPU, (CPU_SECONDS + rounds // 100,) * 2)
        for chance in map(random.Random, range(rounds)):
            data = text_of(chance, pieces, 20_000).encode("latin-1")
            strings = lua.call("decode", PLUGINS / "lua/protobuf.lua", data)
            assert strings.pop("problem", None) in (None, "the reply is not a protobuf message")
            assert all(text.encode(errors="surrogateescape") in data for text in strings.values())
            field = tag_field(chance, 20_000)
            read = lua.call("tag", PLUGINS / "slurm/tag.lua", field, TAG)
            assert read["found"] == str(find_tag(field) or "")
            assert (read["put"], read["without"]) == (put_tag(field, find_tag(TAG)), without_tag(field))
