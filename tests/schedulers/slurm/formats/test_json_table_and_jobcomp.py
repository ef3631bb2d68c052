"""Slurm's JSON, the job completion log, and real files of every format."""

import json

import pytest

from jobfit.errors import JobfitError
from jobfit.formats import source
from jobfit.units import GIB, MIB
from tests.support.history_files import TEN_O_CLOCK, read_content, read_path

SONAR = (
    "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,ElapsedRaw,"
    "ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,Suspended,SystemCPU,"
    "TimelimitRaw,UserCPU,NodeList,Partition,AllocTRES,Priority,JobName"
)
XDMOD = (
    "jobid,jobidraw,cluster,partition,qos,account,group,gid,user,uid,submit,eligible,start,end,elapsed,"
    "exitcode,state,nnodes,ncpus,reqcpus,reqmem,reqtres,alloctres,timelimit,nodelist,jobname"
)
_MIDDLE = (
    " JobState=FAILED Partition=main TimeLimit=5 StartTime=2025-03-01T10:00:00"
    " EndTime=2025-03-01T10:00:09 NodeList=n1 NodeCnt=1 ProcCnt=2"
)
_TAIL = " WorkDir=/a Account=x ReservationName= Tres=cpu=2,mem=1G Account=lab ExitCode=1:0 \n"
_NAMES = ["two\nlines Account=z", "x" + _MIDDLE]
COMPLETION_LOG = "".join(
    f"JobId={n} UserId=ann(1) GroupId=g(1) Name={name}{_MIDDLE}{_TAIL}" for n, name in enumerate(_NAMES)
)


def wrapped(number):
    return {"set": number is not None, "infinite": False, "number": number or 0}


def json_job(job_id=7, **fields):
    step = {
        "step": {"id": f"{job_id}.batch", "name": "batch"},
        "state": ["COMPLETED"],
        "tasks": {"count": 1},
        "time": {"start": wrapped(TEN_O_CLOCK), "user": {"seconds": 3, "microseconds": 500000}},
        "tres": {"requested": {"total": [{"type": "mem", "name": "", "count": GIB}]}},
    }
    return {
        "job_id": job_id,
        "name": "x",
        "array": {"job_id": 5, "task_id": wrapped(0)},
        "state": {"current": ["FAILED", "REQUEUED"]},
        "time": {"submission": TEN_O_CLOCK, "end": 0, "limit": wrapped(None)},
        "required": {"CPUs": 2, "memory_per_cpu": wrapped(100)},
        "steps": [step],
    } | fields


def test_json(tmp_path):
    (run,) = read_content(tmp_path, json.dumps({"meta": {}, "jobs": [json_job(name="a\0\ud800")]})).runs
    assert (run.job_id, run.raw_job_id, run.state, run.name) == ("5_0", "7", "requeued", "a\ufffd\ufffd")
    assert (run.peak_memory_bytes, run.cpu_seconds, run.requested_memory_bytes) == (GIB, 3.5, 200 * MIB)
    assert (run.end_time, run.time_limit_seconds) == (None, None)


@pytest.mark.parametrize(("step_id", "is_doubted"), [("7.0", False), ({"step_id": 0}, False), ("7.3", True)])
def test_a_step_in_json_keeps_its_own_number(tmp_path, step_id, is_doubted):
    job = json_job()
    job["steps"].append(job["steps"][0] | {"step": {"id": step_id, "name": "solve"}})
    (run,) = read_content(tmp_path, json.dumps([job])).runs
    assert (run.peak_memory_bytes, "peak_memory_bytes" in run.doubted) == (2 * GIB, is_doubted)


def test_old_json_marks_memory_per_cpu_with_the_sign(tmp_path):
    (run,) = read_content(tmp_path, json.dumps([json_job(required={"CPUs": 2, "memory": 100 - 2**63})])).runs
    assert (run.requested_memory_bytes, run.memory_kind) == (200 * MIB, "per_cpu")


def test_old_json_gives_waiting_tasks_as_a_mask(tmp_path):
    (run,) = read_content(tmp_path, json.dumps([json_job(array={"job_id": 5, "task": "0xBE"})])).runs
    assert run.job_id == "5_[1-5,7]"


@pytest.mark.parametrize("rewrite", [float, str])
def test_json_whose_numbers_were_rewritten(tmp_path, rewrite):
    text = json.dumps([json_job()])
    rewritten = json.dumps(json.loads(text, parse_int=rewrite))
    assert read_content(tmp_path, rewritten).runs == read_content(tmp_path, text).runs


def test_json_is_read_in_pieces_and_document_after_document(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_PIECE_CHARACTERS", 16)
    documents = [{"jobs": [json_job(1), 5, json_job(2)]}, {"errors": ["lost"], "jobs": [json_job(3)]}]
    read = read_content(tmp_path, "\n".join(map(json.dumps, documents)))
    assert [run.raw_job_id for run in read.runs] == ["1", "2", "3"]
    assert [problem.line for problem in read.problems] == [1, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps({"jobs": [json_job()]})[:-40], "truncated"),
        (json.dumps({"jobs": [json_job()]})[:-2], "truncated"),
        ('{"jobs": [\n{"a": nope}' + " " * 99 + "]}", "line 2: not valid JSON"),
        ('{"nodes": []}', 'no list of "jobs"'),
        ('{"jobs": [{"job_id": 1, "job_state": ["RUNNING"]}]}', "/slurmdb/"),
        ("[" * 100_000, "nested deeper than the limit of 64"),
        ("[" * 70 + "]" * 70, "nested deeper than the limit of 64"),
        ('{"jobs": [' + "9" * 9000 + "]}", "thousands of digits"),
    ],
    ids=range(8),
)
def test_bad_json(tmp_path, text, cause):
    with pytest.raises(JobfitError, match=cause):
        read_content(tmp_path, text)


def test_a_name_cannot_forge_a_completion_record(tmp_path):
    read = read_content(tmp_path, COMPLETION_LOG)
    assert [(run.name, run.account, run.elapsed_seconds, run.time_limit_seconds) for run in read.runs] == [
        (_NAMES[0], "lab", 9, 300)
    ]
    assert [problem.line for problem in read.problems] == [3]


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("formats/sacct-2019.txt", 2, {"cpu_seconds": 15.057, "requested_memory_bytes": 2200 * MIB}),
        ("formats/sacct-21.8.8.json", 1, {"state": "requeued", "gpus": 1, "time_limit_seconds": 86400}),
        ("formats/sacct-22.5.9.json", 1, {"job_id": "20247445_100", "nodes": 4, "gpus": 16}),
        ("formats/sacct-23.2.6.json", 1, {"state": "running", "end_time": None}),
        ("formats/sacct-23.11.5.json", 1, {"requested_memory_bytes": 32 * GIB, "energy_joules": None}),
        ("formats/slurmrestd-25.11.json", 1, {"memory_kind": "per_cpu", "peak_memory_bytes": None}),
        ("formats/sacct-all-columns-20.txt", 12, {"start_time": None, "raw_job_id": "4745200"}),
        ("formats/sacct-multiline-submitline.txt", 6, {"name": "qlogin", "user": "user001"}),
        ("formats/sacct-sonar-headerless.txt", 122, {"cpus": 32, "gpus": 1}),
        ("formats/sacct-xdmod-headerless.txt.gz", 4285, {"cluster": "phillips", "gpus": 2}),
        ("history/kabre-energy.sacct.gz", 30376, {"state": "timeout", "elapsed_seconds": None}),
        ("history/mason.sacct.gz", 16124, {"peak_memory_bytes": 25142228 * 1024}),
        ("history/nextflow-mag.sacct.gz", 6242, {"requested_memory_bytes": 7 * GIB}),
        ("history/kth-sp2.swf.gz", 28489, {"job_id": "1"}),
    ],
)
def test_real_files(shared, name, count, first):
    columns = SONAR if "sonar" in name else XDMOD if "xdmod" in name else None
    read = read_path(shared(f"data/{name}"), columns=columns.split(",") if columns else ())
    assert len(read.runs) == count
    assert {field: getattr(read.runs[0], field) for field in first} == first
    # That file ends with the second half of a row.
    assert [problem.line for problem in read.problems] == ([16] if "all-columns" in name else [])
