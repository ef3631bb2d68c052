"""Mangled histories go all the way to a listing, or end in a clear error. Nothing else may come of them."""

import gzip
import io
import json
import random
import re

import pytest

from benchmarks.synthetic_dump import write_dump
from jobfit.errors import JobfitError
from jobfit.formats.run_frame import frames_of
from jobfit.history import job_list
from jobfit.schedulers.slurm.formats.sacct_columns import READ
from jobfit.store.database import Store
from jobfit.store.runs import RunFilter, add_runs, find_runs
from tests.formats.test_nextflow import RAW, READABLE, trace
from tests.formats.test_spreadsheet import saved
from tests.schedulers.htcondor.formats.test_files import JOB, as_long
from tests.schedulers.slurm.formats.test_json_table_and_jobcomp import COMPLETION_LOG, json_job
from tests.schedulers.slurm.formats.test_sacct_meaning import CASES
from tests.schedulers.slurm.formats.test_sacct_text import SHAPES
from tests.support.history_files import read_content

ODD_VALUES = (
    *("", " ", "0", "-1", "+", "1e99", "nan", "inf", "9" * 18, "9" * 30, "4611686018427387903", "999999999P"),
    *("999999999-99:99:99", "2999-12-31T23:59:59", "1969-12-31T23:59:59", "2025-02-30T00:00:00", "9" * 10),
    *("|", "\n", "\r", '"', ",", ";", "\0", "\u0663", "\u2028", "é", ".", "_[", "]", "=", "{", "[", "\\"),
    *("null", "true", "[]", "{}", "[[]]", '{"number":[]}', '"x"', "1.5"),
    *(
        "1.000",
        "1,5",
        "1.74E+09",
        "13/01/2025 1:00 PM",
        "45717.5",
        "Total",
        "RESIZING",
        "1.001",
        "1.0+1",
        "1h",
    ),
    *("JS1:H4sI", "n[1-9]", "energy=5", "1.0"),
)


def samples():
    found = [shape if isinstance(shape, str) else SHAPES["tabs"] for shape in SHAPES.values()]
    found += [
        json.dumps({"jobs": [json_job(), json_job(8, tres={"allocated": [{"type": "cpu", "count": 1}]})]})
    ] * 8
    found += [COMPLETION_LOG] * 2 + ["; MaxProcs: 4\n1 0 5 60 2 30 900 2 100 1000 1 3 1 -1 1 -1 -1 -1\n"] * 2
    found += [trace(RAW), trace(READABLE, ","), saved(), as_long(JOB), json.dumps([JOB])] * 2
    found += [case["input"] for case in CASES]
    chance = random.Random(0)
    for _ in range(20):
        dump = io.BytesIO()
        write_dump(dump, 4, chance.sample(READ, 45))
        found.append(dump.getvalue().decode())
    return found


def mangled(chance, text):
    for _ in range(chance.choice((1, 2, 5, 30))):
        odd = chance.choice(ODD_VALUES)
        start, end = chance.choice(
            [word.span() for word in re.finditer(r'[^|,;\s"{}\[\]=]+|(?<=\|)|$', text)]
        )
        text = chance.choice(
            [text[:start] + odd + text[end:]] * 6
            + [text[:start] + odd + text[start:], text[:start] + text[end + 30 :]]
        )
    if chance.random() < 0.15:  # What runs away is usually something repeated.
        start = chance.randrange(len(text) + 1)
        stretch = text[start : start + chance.choice((1, 2, 9, 80))]
        text = text[:start] + stretch * (chance.choice((3000, 200_000)) // (len(stretch) + 1)) + text[start:]
    data = text.encode()
    data = gzip.compress(data) if chance.random() < 0.05 else data
    return data[: chance.randrange(len(data) + 1)] if chance.random() < 0.1 else data


def go_through(folder, store, content):
    try:
        runs = read_content(folder, content, zone="Europe/Oslo").runs
    except JobfitError:
        return
    for run in runs:
        assert (run.peak_memory_bytes is None) == (run.peak_kind is None)
        assert min(run.elapsed_seconds or 0, run.peak_memory_bytes or 0, run.cpu_seconds or 0) >= 0
    list(job_list.table_lines(map(job_list.with_efficiency, frames_of(runs)), job_list.ALL_COLUMNS, None))
    add_runs(store, runs)
    assert add_runs(store, runs).new == 0
    find_runs(store, RunFilter())


FINDS = {
    "a peak beyond 64 bits": "JobID|NTasks|MaxRSS\n1||\n1.0|999999999999999999|3500K\n",
    # Each of these took minutes.
    "rows that all stop short": "JobID|JobName|User|SubmitLine|State|Submit\n" + "1|a\n" * 30_000,
    "one id and no times": "JobID|State|Elapsed\n" + "".join(f"1|FAILED|{n}\n" for n in range(2000)),
    "vast lists of nodes": "JobID|NodeList|ConsumedEnergyRaw\n" + "1|n[1-99999]|5\n" * 9000,
}


@pytest.mark.parametrize("find", FINDS)
def test_what_fuzzing_found(tmp_path, find):
    with Store.scratch() as store:
        go_through(tmp_path, store, FINDS[find])


@pytest.mark.parametrize(
    "rounds", [40, pytest.param(3000, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])]
)
def test_mangled_files(tmp_path, rounds):
    chance, texts = random.Random(rounds), samples()
    for _ in range(rounds):
        with Store.scratch() as store:
            go_through(tmp_path, store, mangled(chance, chance.choice(texts)))
