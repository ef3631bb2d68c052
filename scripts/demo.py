"""Learns a history, starts the daemon, submits jobs of its kinds, and replays it. Run scripts/demo."""

import argparse
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from jobfit.core.family import name_family
from jobfit.core.records.run import Run
from jobfit.replay.sample import sample_history
from jobfit.store.database import Store
from jobfit.store.runs import add_runs, latest_ended
from jobfit.units import MIB, MINUTE, printable
from testbed import isolation
from testbed.agent import PrivateAgent
from testbed.daemon import JOBFIT, QUICK, PrivateDaemon
from testbed.slurm import PrivateSlurm
from testbed.slurm_conf import BOOKING_CONF

# Enough to judge by, and few enough to finish in two minutes.
MAX_RUNS = 20_000
SLURM_PROGRAMS = ("slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description="Shows jobfit at work on a history.")
    parser.add_argument("history", nargs="?", type=Path, help="default: a synthetic sample")
    parser.add_argument("--no-slurm", action="store_true", help="use dry runs even where Slurm is installed")
    parser.add_argument("--web", action="store_true", help="end by serving the web pages, without asking")
    parser.add_argument("--submit-from", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    if arguments.submit_from:
        submit_to_slurm(arguments.submit_from)
        return

    with tempfile.TemporaryDirectory(prefix="jobfit-demo-") as folder:
        store = f"{folder}/history.db"
        load_history(arguments.history, store)
        runs = recent_runs(store)
        window = ["-S", str(min(run.end_time or 0 for run in runs))] if len(runs) == MAX_RUNS else []
        command = [JOBFIT, "replay", "--store", store, *window]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as replay:
            jobs = examples(runs)
            obstacle = "--no-slurm was given" if arguments.no_slurm else why_no_slurm()
            if not jobs:
                heading("2. This history names no user with memory requests, so there is nothing to submit")
            elif obstacle:
                heading(f"2. Dry runs against the daemon, in place of real sbatch calls ({obstacle})")
                ask_daemon(store, folder, jobs)
            else:
                heading("2. Real sbatch calls to a private Slurm cluster, cut off from the network")
                again = [sys.executable, __file__, "--submit-from", store]
                subprocess.run([isolation.SCRIPT, "--as", jobs[0].user or "", *again], check=True)
            heading(
                f"3. jobfit replay, on {f'the last {MAX_RUNS:,} jobs' if window else 'the whole history'}"
            )
            print(replay.communicate()[0])
        if replay.returncode == 0:
            offer_pages(store, folder, jobs, arguments.web)
        sys.exit(replay.returncode)


def offer_pages(store: str, folder: str, jobs: list[Run], is_wanted: bool) -> None:
    heading("4. jobfit web, on the same history")
    if not is_wanted and not (sys.stdin.isatty() and sys.stdout.isatty()):
        print("Run scripts/demo --web to look at each user's waste in a browser.")
        return
    config = Path(folder, "web.toml")
    config.write_text('daemon.scheduler = "none"\n')
    user = ["--user", jobs[0].user or ""] if jobs else []
    with suppress(KeyboardInterrupt, EOFError):
        if is_wanted or input("Serve its pages, to look at in a browser? [Y/n] ").strip().lower() in (
            "",
            "y",
            "yes",
        ):
            subprocess.run([JOBFIT, "web", "--store", store, "--config", config, *user], check=False)


def heading(text: str) -> None:
    print(f"\n== {text}\n")


def load_history(history: Path | None, location: str) -> None:
    if history:
        heading(f"1. jobfit import {history}")
        if code := subprocess.run([JOBFIT, "import", history, "--store", location], check=False).returncode:
            sys.exit(code)
        return
    heading("1. A synthetic history, generated here. Pass your own sacct dump to see real figures")
    with Store.open(location, create=True) as store:
        print(f"{add_runs(store, sample_history()).new:,} synthetic jobs")


def recent_runs(location: str) -> list[Run]:
    with Store.open(location, create=False) as store:
        return latest_ended(store, None, MAX_RUNS)[0]


def examples(runs: list[Run]) -> list[Run]:
    """The latest job of each of the largest families."""
    families = defaultdict(list)
    for run in runs:
        is_plain_name = (run.user or "").replace("-", "_").replace(".", "_").isidentifier()
        if is_plain_name and run.requested_memory_bytes and run.peak_memory_bytes and (run.nodes or 1) == 1:
            families[run.user, name_family(run.name or "", run.comment)].append(run)
    return [family[-1] for family in sorted(families.values(), key=len, reverse=True)[:6]]


def options_of(run: Run) -> list[str]:
    options = [f"--job-name={run.name or 'job'}", f"--cpus-per-task={run.cpus or 1}"]
    options.append(f"--mem={math.ceil((run.requested_memory_bytes or 0) / MIB)}M")
    return [*options, f"--time={run.time_limit_seconds // MINUTE}"] if run.time_limit_seconds else options


def why_no_slurm() -> str | None:
    if missing := [program for program in SLURM_PROGRAMS if not shutil.which(program)]:
        return f"{missing[0]} is not installed"
    if not any(Path("/usr/share/lua").glob("5.*/posix")):
        return "lua-posix is not installed"
    if subprocess.run([isolation.SCRIPT, "true"], capture_output=True, check=False).returncode:
        return "a private cluster could not be kept off the network"
    return None


def daemon_settings(store: str) -> dict[str, object]:
    return {**QUICK, "daemon.store": store, "policy.mode": "enforce", "learning.history_runs": MAX_RUNS}


def ask_daemon(store: str, folder: str, jobs: list[Run]) -> None:
    with PrivateDaemon(folder, daemon_settings(store)).start().wait_until_learned() as daemon:
        for run in jobs:
            arguments = ["fit", "-u", run.user or "", *options_of(run)]
            print(printable(f"$ jobfit {shlex.join(arguments)}"), daemon.run(*arguments).stdout, sep="\n")


def submit_to_slurm(store: str) -> None:
    jobs = examples(recent_runs(store))
    if os.getuid() != 0:  # Without root, the cluster has one user.
        jobs = [run for run in jobs if run.user == jobs[0].user]
    cluster = PrivateSlurm(BOOKING_CONF, users=sorted({run.user or "" for run in jobs}))
    # The replay runs beside it, on a machine that may be small.
    daemon = PrivateDaemon.beside(cluster, {**daemon_settings(store), "plugin.deadline_milliseconds": 1000})
    with ExitStack() as stack:
        stack.enter_context(cluster)
        stack.enter_context(PrivateAgent(cluster)).start()
        stack.enter_context(daemon.start()).wait_until_learned().wait_until_cutting()
        job_ids = []
        for run in jobs:
            arguments = ["sbatch", *options_of(run), "--wrap=sleep 60"]
            result = cluster.run(*arguments, user=run.user, check=False)
            print(printable(f"{run.user}$ {shlex.join(arguments)}"), result.stderr + result.stdout, sep="\n")
            job_ids += result.stdout.split()[-1:]
        print("$ squeue", cluster.run("squeue", "-o", "%5i %10u %24j %8T %m").stdout, sep="\n")
        if job_ids:
            explain = partial(daemon.run, "explain", job_ids[0], check=False)
            print(f"$ jobfit explain {job_ids[0]}")
            print(isolation.wait_until(lambda: explain().stdout, "the decision to be stored"))


if __name__ == "__main__":
    main()
