"""Real programs that hang, beside real ones that work, through the agent's sampler and the zombie rule.

Time is scaled: a sample every second, and 4 s of quiet in place of 30 minutes. The programs run one at a
time, each judged at its last three samples. Run it as root; the MPI programs need mpicc and mpirun.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import polars as pl

from jobfit.agent.sampling.sampler import Sampler
from jobfit.features.running.rule import assess, is_flagged
from jobfit.features.running.sample_files import JOB_NUMBERS, JOB_TEXTS, READINGS
from jobfit.features.running.settings import RunningSettings
from jobfit.features.running.usage import usage_of_rows
from testbed.isolation import isolate
from testbed.sampling import Programs, Samples, build_loops

SAMPLES, LOOKS, QUIET_SECONDS = 11, 3, 4
SCHEMA = dict.fromkeys(JOB_TEXTS, pl.String) | dict.fromkeys((*JOB_NUMBERS, *READINGS), pl.Float64)
# What only an agent tells.
NEW_SIGNALS = ("spin_seconds", "written_bytes", "network_bytes")


def python(*lines):
    return f"exec {sys.executable} -S -c '" + "\n".join(lines) + "'"


def loops(*names):
    return {name: f"exec {'mpirun -np 2 ' * name.startswith('mpi')}./loops {name}" for name in names}


SLOW = ("import os, socket, time", "def every(work):", " while True: work(); time.sleep(0.2)")
KINDS = {
    "blocked": loops("mutex") | {"pipe": python("import os", "os.read(os.pipe()[0], 1)")},
    "polling": loops("usleep")
    | {
        "shell": "until [ -e never ]; do sleep 0.5; done",
        "shell_grep": "until grep -qs done never; do sleep 1; done",
        "python_poll": python("import os, time", 'while not os.path.exists("never"): time.sleep(0.01)'),
        "python_log": python(*SLOW, 'log = open("log", "wb", 0)', 'every(lambda: log.write(b"waiting"))'),
    },
    "mpi_deadlock": loops("mpi_recv", "mpi_barrier", "mpi_ssend", "mpi_test"),
    "spinning": loops("spinlock", "flag", "yield", "counting")
    | {
        "python_spin": python("done = False", "while not done: pass"),
        "shell_spin": "until [ -e never ]; do :; done",
    },
    "healthy": loops(
        "matrix", "random", "series", "floats", "sort", "mpi_solver", "mpi_one_works", "mpi_only_talks"
    )
    | {
        "sha256": "exec sha256sum /dev/zero",
        "awk": "exec awk 'BEGIN { for (;;) sum += sqrt(++n) }'",
        "python_ints": python("total = n = 0", "while True: n += 1; total += n * n"),
        "python_floats": python("x = 0.3", "while True: x = 3.9 * x * (1 - x)"),
        "slow_writer": python(*SLOW, 'out = open("out", "wb", 0)', "every(lambda: out.write(bytes(2000)))"),
        "slow_reader": python(*SLOW, 'data = open("/dev/zero", "rb", 0)', "every(lambda: data.read(50000))"),
        "slow_download": python(
            *SLOW,
            'server = socket.create_server(("127.0.0.1", 0))',
            "near, far = socket.create_connection(server.getsockname()), server.accept()[0]",
            "every(lambda: (far.send(bytes(2000)), near.recv(2000)))",
        ),
    },
}


def sample(folder, script):
    samples = Samples()
    with Programs(folder) as programs:
        sampler, start_time = Sampler(programs, samples, 1), time.time()
        programs.start("job", script)
        for number in range(SAMPLES):
            time.sleep(max(0, start_time + number + 1 - time.time()))
            sampler.look(True)
    rows = [jobs["job"] | {"job": "job", "elapsed_seconds": at - start_time} for at, _, jobs in samples]
    return pl.DataFrame(rows, SCHEMA, strict=False)


def flags(rows):
    settings = RunningSettings(quiet_seconds=QUIET_SECONDS, stale_seconds=1)
    # The rule learns how often CPU time moves from all jobs, so there are three that always compute.
    others = [
        rows.with_columns(job=pl.lit(name), cpu_seconds="elapsed_seconds", spin_seconds=0.0) for name in "abc"
    ]
    cuts = (pl.concat(each.head(SAMPLES - back) for each in (rows, *others)) for back in range(LOOKS))
    looks = (assess(usage_of_rows(cut), settings) for cut in cuts)
    return sum(jobs.filter(is_flagged(), job="job").height for jobs in looks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="Only these kinds or programs.")
    names, has_mpi = parser.parse_args().names, bool(shutil.which("mpicc"))
    isolate()  # mpirun listens on every address.
    found, found_before, looks = Counter(), Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        build_loops(Path(folder), has_mpi)
        for kind, scripts in KINDS.items():
            for name, script in scripts.items():
                if (not names or {kind, name} & set(names)) and (has_mpi or not name.startswith("mpi")):
                    rows = sample(folder, script)
                    now = flags(rows)
                    before = flags(
                        rows.with_columns(pl.lit(None, pl.Float64).alias(each) for each in NEW_SIGNALS)
                    )
                    print(
                        f"{kind:13}{name:16}flagged in {now} of {LOOKS} looks ({before} without), "
                        f"after spinning for {rows['spin_seconds'][-1]} s",
                        flush=True,
                    )
                    found[kind], found_before[kind] = found[kind] + now, found_before[kind] + before
                    looks[kind] += LOOKS
    for kind, count in looks.items():
        print(f"{kind}: {found[kind] / count:.2f}, and {found_before[kind] / count:.2f} by CPU and I/O alone")


if __name__ == "__main__":
    main()
