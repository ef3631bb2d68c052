"""A dump that has been through a spreadsheet gives the same runs, or a message that names the cause."""

import csv
import io
import re
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.errors import JobfitError
from jobfit.formats.spreadsheet import decimal_mark, plain_number
from jobfit.units import GIB
from tests.support.history_files import read_content

TIMES = "2025-03-13T10:00:07|2025-03-13T13:05:09"
ROWS = list(
    csv.DictReader(
        f"""\
JobID|User|JobName|State|ExitCode|Submit|Start|Elapsed|Timelimit|NTasks|ReqMem|TotalCPU|MaxRSS|ConsumedEnergyRaw
1001|ann|sim|FAILED|1:0|{TIMES}|01:00:00|12:00:00||62.50G|10:30.500||125600
1001.batch||batch|FAILED|1:0|{TIMES}|01:00:00||1||00:00.500|1073741824|125600
1001.0||a.out|FAILED|1:0|{TIMES}|00:30:00||1||10:30.000|2147483648|3000
1001.1||a.out|FAILED|1:0|{TIMES}|00:00:00||1||00:00:00|1024|0
1002|bo|Total|CANCELLED|0:9|2025-04-02T00:10:00|2025-04-02T12:00:00|00:20:00|04:00:00||1G|00:01.000||34000
1002.0||a.out|CANCELLED|0:9|2025-04-02T12:00:00|2025-04-02T12:00:00|00:20:00||1||00:01.000|536870912|34000
""".splitlines(),
        delimiter="|",
    )
)
NUMBERS = ("MaxRSS", "ConsumedEnergyRaw")
DATES = ("Submit", "Start")
DURATIONS = ("Elapsed", "Timelimit")


def saved(columns=(), change=None, rows=ROWS, without=()):
    text = io.StringIO()
    writer = csv.DictWriter(
        text, [name for name in ROWS[0] if name not in without], delimiter=";", extrasaction="ignore"
    )
    writer.writeheader()
    writer.writerows(row | {name: change(row[name]) for name in columns if row.get(name)} for row in rows)
    return text.getvalue()


def as_number(form, marks=",."):
    table = str.maketrans(",.", marks)
    return lambda text: text if text.endswith("batch") else format(float(text), form).translate(table)


def as_date(form):
    return lambda text: datetime.fromisoformat(text).strftime(form)


def as_days(text):
    hours, minutes, _ = map(int, text.split(":"))
    return f"{hours / 24 + minutes / 1440:.9g}"


def as_serial(text):
    return str((datetime.fromisoformat(text) - datetime.fromisoformat("1899-12-30")).total_seconds() / 86400)


SAME = {
    "step 0 as its job": (["JobID"], as_number("g")),
    "ids with a decimal comma": (["JobID"], as_number("g", ".,")),
    "ids as floats": (["JobID"], as_number(".1f")),
    "ids with thousands commas": (["JobID"], as_number(",g")),
    "ids with thousands points": (["JobID"], as_number(",g", ".,")),
    "ids in exact scientific notation": (["JobID"], as_number(".4E")),
    "thousands commas": (NUMBERS, as_number(",.0f")),
    "thousands points": (NUMBERS, as_number(",.0f", ".,")),
    "thousands spaces and a decimal comma": (NUMBERS, as_number(",.2f", "\u202f,")),
    "thousands apostrophes": (NUMBERS, as_number(",.0f", "'.")),
    "three decimals": (NUMBERS, as_number(".3f")),
    "exact scientific notation": (NUMBERS, as_number(".9E", ".,")),
    "decimal commas": (["ReqMem", "TotalCPU"], lambda text: text.replace(".", ",")),
    "exit codes as times": (["ExitCode"], lambda text: f"0{text.replace(':', ':0')}:00"),
    "durations as times of day": (DURATIONS, lambda text: as_date("%I:%M:%S %p")(f"2025-01-01T{text}")),
    "month first": (DATES, as_date("%m/%d/%Y %I:%M:%S %p")),
    "day first": (DATES, as_date("%d/%m/%Y %H:%M:%S")),
    "dotted dates": (DATES, as_date("%d.%m.%y %H:%M:%S")),
    "named months": (DATES, as_date("%d-%b-%Y %H:%M:%S")),
    "dates as counts of days": (DATES, as_serial),
}


@pytest.mark.parametrize("damage", SAME)
def test_what_can_be_undone_is(tmp_path, damage):
    clean, read = read_content(tmp_path, saved()), read_content(tmp_path, saved(*SAME[damage]))
    assert [run.peak_memory_bytes for run in clean.runs] == [3 * GIB, GIB // 2]
    assert read == clean


LOSSY = {
    "may have lost digits": (NUMBERS, as_number(".2E")),
    "JobID '1.00E+03' has lost its last digits": (["JobID"], as_number(".2E")),
    "lost their seconds": (DATES, as_date("%d.%m.%Y %H:%M")),
    "may be hours and minutes": (DURATIONS, lambda text: text[:-3]),
    "looks like a count of days": (DURATIONS, as_days),
    "its day or its month first": (DATES, as_date("01/02/%Y %H:%M:%S")),
    "a thousands separator or three decimals": (["NTasks"], as_number(".3f")),
}


@pytest.mark.parametrize("cause", LOSSY)
def test_what_cannot_is_named(tmp_path, cause):
    try:
        read = read_content(tmp_path, saved(*LOSSY[cause]))
        told = " ".join(map(str, [*read.problems, *read.notes]))
    except JobfitError as error:
        told = str(error)
    assert re.search(f"{re.escape(cause)}.*spreadsheet", told)


def test_step_0_is_found_where_no_column_names_the_user(tmp_path):
    text = saved(["JobID"], as_number("g"), without=["User", "Timelimit"])
    assert [run.peak_memory_bytes for run in read_content(tmp_path, text).runs] == [3 * GIB, GIB // 2]


@pytest.mark.parametrize("without", [(), ("JobID",)])
@pytest.mark.parametrize("label", ["Total", "Grand Total:", "SUM"])
def test_a_total_is_no_job(tmp_path, label, without):
    total = {"User" if without else "JobID": label, "MaxRSS": "9" * 11, "Elapsed": "03:10:00"}
    read = read_content(tmp_path, saved(rows=[*ROWS, total], without=without))
    assert [run.name for run in read.runs] == ["sim", "Total"]
    assert read == read_content(tmp_path, saved(without=without))


def test_names_in_another_encoding_stay_apart(tmp_path):
    read = read_content(tmp_path, "JobID,User\n1,müller\n2,möller\n".encode("cp1252"))
    assert [run.user for run in read.runs] == [r"m\xfcller", r"m\xf6ller"]
    assert "not UTF-8" in read.notes[0]


@given(st.lists(st.integers(0, 10**15), min_size=1), st.sampled_from(",.' \u00a0"))
def test_a_column_of_grouped_numbers_is_read_rightly_or_refused(numbers, separator):
    texts = [f"{number:,}".replace(",", separator) for number in numbers]
    mark = decimal_mark(texts, are_whole=True)
    try:
        assert [int(plain_number(text, lambda: mark, is_whole=True)) for text in texts] == numbers
    except ValueError:
        assert all(text.endswith(".000") for text in texts)
