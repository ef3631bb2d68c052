"""Synthetic sacct dumps of any size: python -m benchmarks.synthetic_dump JOBS > FILE.

500 users submit 10,000 jobs a day, in bursts of one kind. A fifth are array tasks and 1% are requeued.
Every job has a batch and an extern step, and a third have one or two launched steps as well.
After 50,000 jobs the same ones come round again, with new ids and times.
"""

import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import polars as pl

from jobfit.schedulers.slurm.formats.sacct_columns import RECOMMENDED

JOBS_IN_A_DAY = 10_000
END_TIME = 1_767_225_600  # 2026-01-01
_JOBS_IN_A_ROUND = 50_000
_FIRST_ID = 1_000_000
_USERS = 500
_TOOLS = ("align", "train", "relax", "assemble", "sweep", "render", "mesh", "fold")
_STATES = ("COMPLETED",) * 17 + ("FAILED", "TIMEOUT", "CANCELLED by 1000")


@dataclass(frozen=True)
class _Kind:
    user: str
    tool: str
    cpus: int
    requested_mib: int
    usual_mib: float
    usual_seconds: float
    launched_steps: int


def _kinds(chance: random.Random) -> list[_Kind]:
    kinds = []
    for user in range(_USERS):
        for tool in chance.sample(_TOOLS, 4):
            cpus = chance.choice((1, 1, 2, 4, 8, 16, 32))
            requested_mib = cpus * chance.choice((1000, 2048, 4096, 8000))
            used = requested_mib * chance.uniform(0.03, 0.6), min(chance.lognormvariate(7, 1.3), 60_000)
            kinds.append(
                _Kind(f"user{user:03}", tool, cpus, requested_mib, *used, chance.choice((0, 0, 0, 0, 1, 2)))
            )
    return kinds


def _duration(seconds: int) -> str:
    clock = f"{seconds % 86400 // 3600:02}:{seconds % 3600 // 60:02}:{seconds % 60:02}"
    return f"{seconds // 86400}-{clock}" if seconds >= 86400 else clock


def _cpu_time(seconds: float) -> str:
    return (
        _duration(int(seconds))
        if seconds >= 3600
        else f"{int(seconds // 60):02}:{int(seconds % 60 * 1000) / 1000:06.3f}"
    )


def _rows_of_job(
    chance: random.Random, kind: _Kind, ids: tuple[int, str, int], submit: int, state: str
) -> list[dict]:
    shown_id, task, raw_id = ids
    start = submit + int(chance.expovariate(1 / 300))
    elapsed = int(kind.usual_seconds * chance.lognormvariate(0, 0.2)) + 4
    cpu = elapsed * kind.cpus * chance.uniform(0.3, 1)
    node, account = f"node{chance.randrange(400):03}", f"project{int(kind.user[4:]) % 40:02}"
    tres = f"cpu={kind.cpus},mem={kind.requested_mib}M,node=1"

    def row(began: int, seconds: int, cpu_seconds: float) -> dict:
        used = _cpu_time(cpu_seconds)
        return {
            "Cluster": "synthetic",
            "Account": account,
            "NodeList": node,
            "ExitCode": "0:0",
            "State": "COMPLETED",
            "shown_id": shown_id,
            "task": task,
            "raw_id": raw_id,
            "step": "",
            **dict.fromkeys(("NNodes", "ReqNodes", "AllocNodes"), 1),
            **dict.fromkeys(("NCPUS", "AllocCPUS", "ReqCPUS"), kind.cpus),
            **dict.fromkeys(("Submit", "Start"), began),
            "End": began + seconds,
            "Elapsed": _duration(seconds),
            "CPUTime": _duration(seconds * kind.cpus),
            "TotalCPU": used,
            "UserCPU": used,
            "SystemCPU": "00:00:00",
            "AllocTRES": tres,
            "ConsumedEnergyRaw": 0,
        }

    def step(name: str, began: int, seconds: int, cpu_seconds: float, kib: int) -> dict:
        read, written, sampled = chance.randrange(2**30), chance.randrange(2**26), _duration(int(cpu_seconds))
        usage = f"cpu={sampled},energy=0,fs/disk={read},mem={kib}K,pages=0,vmem={kib + 4096}K"
        return row(began, seconds, cpu_seconds) | {
            "step": f".{name}",
            "NTasks": 1,
            "MinCPU": sampled,
            "JobName": kind.tool if name.isdigit() else name,
            "MaxVMSize": f"{kib + 4096}K",
            "TRESUsageInTot": usage,
            "TRESUsageInAve": usage,
            "TRESUsageOutTot": f"energy=0,fs/disk={written}",
            **dict.fromkeys(("MaxRSS", "AveRSS"), f"{kib}K"),
            **dict.fromkeys(("MaxRSSNode", "MinCPUNode"), node),
            **dict.fromkeys(("MaxRSSTask", "MinCPUTask", "MaxPages"), 0),
            **dict.fromkeys(("AveDiskRead", "MaxDiskRead"), f"{read / 2**20:.2f}M"),
            **dict.fromkeys(("AveDiskWrite", "MaxDiskWrite"), f"{written / 2**20:.2f}M"),
        }

    job = row(start, elapsed, cpu) | {
        "User": kind.user,
        "Group": account,
        "State": state,
        "JobName": f"{kind.tool}_{raw_id % 997}",
        "Partition": "main",
        "QOS": "normal",
        "Priority": 1000,
        "Submit": submit,
        "Timelimit": _duration(3600 * (1 + int(kind.usual_seconds / 1200))),
        **dict.fromkeys(("ReqTRES", "AllocTRES"), f"billing={kind.cpus},{tres}"),
        "ReqMem": f"{kind.requested_mib}M",
        "SubmitLine": f"sbatch {kind.tool}.sh",
    }
    peak_kib = int(kind.usual_mib * 1024 * chance.lognormvariate(0, 0.1))
    count = kind.launched_steps
    return [
        job,
        step("batch", start, elapsed, 0.2 if count else cpu, 3500 if count else peak_kib),
        step("extern", start, elapsed, 0.001, 0),
        *(
            step(str(n), start + n * (elapsed // count), elapsed // count, cpu / count, peak_kib)
            for n in range(count)
        ),
    ]


def _one_round(jobs: int) -> Iterator[dict]:
    chance = random.Random(0)
    kinds = _kinds(chance)
    made = raw_id = 0
    while made < jobs:
        kind, first_id, is_array = chance.choice(kinds), raw_id, chance.random() < 0.2
        submit = made * 86400 // JOBS_IN_A_DAY
        for task in range(1 + int(chance.expovariate(1 / 8))):
            ids = (first_id, f"_{task}", raw_id) if is_array else (raw_id, "", raw_id)
            raw_id += 1
            submitted = submit if is_array else submit + task
            for state in ("REQUEUED",) * (chance.random() < 0.01) + (chance.choice(_STATES),):
                if made < jobs:
                    yield from (
                        row | {"run": made} for row in _rows_of_job(chance, kind, ids, submitted, state)
                    )
                    made, submitted = made + 1, submitted + int(2 * kind.usual_seconds) + 600


def write_dump(
    file: IO[bytes],
    jobs: int,
    columns: Sequence[str] = RECOMMENDED,
    delimiter: str = "|",
    end_time: int = END_TIME,
) -> None:
    """Exactly this many runs, submitted up to about `end_time`. Times are in UTC."""
    rows = pl.DataFrame(_one_round(min(jobs, _JOBS_IN_A_ROUND)), infer_schema_length=10)
    rows = rows.with_columns(pl.lit("").alias(name) for name in set(columns) - set(rows.columns))
    file.write((delimiter.join(columns) + "\n").encode())
    for done in range(0, jobs, _JOBS_IN_A_ROUND):
        first_id, first_time = _FIRST_ID + done, end_time - (jobs - done) * 86400 // JOBS_IN_A_DAY
        some = rows.filter(pl.col("run") < jobs - done).with_columns(
            *(
                pl.from_epoch(pl.col(name) + first_time).dt.strftime("%Y-%m-%dT%H:%M:%S")
                for name in ("Submit", "Start", "End")
            ),
            JobID=pl.concat_str(pl.col("shown_id") + first_id, "task", "step"),
            JobIDRaw=pl.concat_str(pl.col("raw_id") + first_id, "step"),
        )
        lines = some.select(
            pl.concat_str(
                (pl.col(name).cast(pl.String).fill_null("") for name in columns), separator=delimiter
            )
        )
        file.write(lines.write_csv(include_header=False, quote_style="never").encode())


if __name__ == "__main__":
    write_dump(sys.stdout.buffer, int(sys.argv[1]))
