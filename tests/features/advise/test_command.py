import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from jobfit.core.records.run import Run, State
from jobfit.errors import JobfitError
from jobfit.features.advise.command import app
from jobfit.units import GIB, MIB
from tests.support.sacct_files import write_sacct

RUN_ID = "0b6e2f3c-1111-4222-8333-444455556666"


def tasks(step, peak_mib, asked_gib=8, count=40, snakemake=False, user="ann"):
    for number in range(count):
        name, comment = (
            (RUN_ID, f"rule_{step}_wildcards_s{number}") if snakemake else (f"nf-{step}_(s{number})", None)
        )
        yield {
            "user": user,
            "name": name,
            "comment": comment,
            "requested_memory_bytes": asked_gib * GIB,
            "peak_memory_bytes": (peak_mib - number % 5) * MIB,
        }


@pytest.fixture
def advise(tmp_path):
    def run(described, *arguments):
        fixed = {
            "elapsed_seconds": 600,
            "time_limit_seconds": 3600,
            "state": State.COMPLETED,
            "nodes": 1,
            "cpus": 2,
        }
        runs = []
        for number, fields in enumerate(described, start=1):
            start = 1_700_000_000 + number * 700
            times = {"submit_time": start, "start_time": start, "end_time": start + 600}
            runs.append(Run(job_id=str(number), raw_job_id=str(number), **fixed, **times, **fields))
        history = write_sacct(tmp_path / "history", runs)
        return CliRunner().invoke(app, [str(history), *arguments], catch_exceptions=False).stdout

    return run


def steps(output):
    return {step["name"]: step for step in json.loads(output)["steps"]}


def test_each_step_gets_a_size_or_a_reason(advise):
    varied = [task for gib in range(4, 10) for task in tasks("VARIED", 500, gib, count=2)]
    described = [*tasks("A:BOWTIE2", 1000), *tasks("FULL", 8000), *tasks("RARE", 100, count=2), *varied]
    found = steps(advise(described, "--json"))
    assert 1000 * MIB < found["A:BOWTIE2"]["memory_bytes"] < 4 * GIB
    assert found["A:BOWTIE2"]["estimate_seconds"] == 600
    assert [found[name]["memory_bytes"] for name in ("FULL", "RARE", "VARIED")] == [None] * 3
    assert "too few" in found["RARE"]["why_unchanged"]
    assert "different sizes" in found["VARIED"]["why_unchanged"]


def test_one_size_covers_early_tasks_and_other_users(advise):
    described = [
        *tasks("A", 3000, count=10),
        *tasks("A", 500, count=150),
        *tasks("B", 4000, user="bo"),
        *tasks("B", 500),
    ]
    found = steps(advise(described, "--json"))
    assert found["A"]["memory_bytes"] > 3000 * MIB
    assert found["B"]["memory_bytes"] > 4000 * MIB


@pytest.mark.parametrize("snakemake", [False, True])
def test_a_name_that_no_engine_would_give_never_reaches_the_output(advise, snakemake):
    hostile = ["x'{evil}", 'x"${evil}', "evil\\u000a", ".*evil", "!evil"]
    described = [
        task for name in ["fine", *hostile] for task in tasks(name, 500, count=20, snakemake=snakemake)
    ]
    output = advise(described)
    assert "fine" in output and "evil" not in output


def test_the_engine_must_be_clear(advise):
    both = [*tasks("A", 500), *tasks("b", 500, snakemake=True)]
    with pytest.raises(JobfitError, match="choose one with --format"):
        advise(both)
    assert list(steps(advise(both, "--format", "snakemake", "--json"))) == ["b"]
    with pytest.raises(JobfitError, match="no finished snakemake jobs"):
        advise(tasks("A", 500), "--format", "snakemake")
    with pytest.raises(JobfitError, match="no finished workflow jobs"):
        advise([{"name": "rule_of_thumb"}])


def test_retries_go_back_to_the_request_and_then_to_the_largest(advise):
    config = advise([*tasks("A", 500), *tasks("A", 600, asked_gib=16, count=1)])
    assert "task.attempt == 2 ? 8192.MB : 16384.MB }" in config
    assert "maxRetries = 2" in config


@pytest.mark.parametrize("name", ["smk-sort2-sample={0}x,lane=L{0}", "smk-sort2-", "snakejob.sort2.{0}.sh"])
def test_a_rule_is_recognised_by_its_jobs_name(advise, name):
    described = [
        task | {"name": name.format("ab"[n % 2] * n if "=" in name else n)}
        for n, task in enumerate(tasks("", 500))
    ]
    assert 500 * MIB < steps(advise(described, "--json"))["sort2"]["memory_bytes"] < 4 * GIB


def test_a_process_is_one_step_with_and_without_its_colons(advise):
    found = steps(advise([*tasks("A_B_C", 3000), *tasks("A:B_C", 500)], "--json"))
    assert list(found) == ["A:B_C"] and found["A:B_C"]["memory_bytes"] > 3000 * MIB


def test_a_size_does_not_reach_a_larger_process_of_the_same_name(advise):
    found = steps(advise([*tasks("SORT", 500), *tasks("MAIN_SORT", 8000), *tasks("ORT", 500)], "--json"))
    assert [name for name, step in found.items() if step["memory_bytes"]] == ["ORT"]


def test_a_step_with_no_known_request_is_sized_from_its_peaks(advise):
    config = advise([task | {"requested_memory_bytes": None} for task in tasks("A", 1000)])
    assert re.findall(r"(\d+)\.MB", config) == ["1250", "2500", "5000"]


def test_nextflows_default_trace_is_enough(tmp_path):
    rows = [
        "task_id\thash\tnative_id\tname\tstatus\texit\tsubmit\tduration\trealtime\t%cpu\tpeak_rss",
        *(
            f"{n}\t0{n}/1a2b3c\t90{n}\tMAIN:BWA_MEM (s{n})\tCOMPLETED\t0\t2026-03-01 10:0{n}:07.120\t1h\t58m"
            f"\t385.2%\t{n} GB"
            for n in range(1, 5)
        ),
    ]
    (tmp_path / "trace.txt").write_text("\n".join([*rows, ""]))
    config = CliRunner().invoke(app, [str(tmp_path / "trace.txt")], catch_exceptions=False).stdout
    assert "withName: 'MAIN:BWA_MEM'" in config and "task.attempt == 1 ? 5120.MB" in config


# Evaluates a config as Groovy, with the little that Nextflow adds to the language for it. As in Nextflow, a
# selector is a regular expression that must match the whole of a process's name.
GROOVY = """
Integer.metaClass.getMB = { -> delegate }
def binding = new Binding(process: { it() })
def script = new GroovyShell(binding).parse(new File(args[0]))
script.metaClass.methodMissing = { String selector, arguments ->
    arguments[0]()
    def sizes = (1..binding.maxRetries + 1).collect {
        binding.task = [attempt: it]
        binding.memory.call()
    }
    args.tail().findAll { it ==~ selector }.each { println "$it ${sizes.join(' ')}" }
}
script.run()
"""


def test_groovy_applies_the_config_to_nested_processes(advise, tmp_path):
    processes = [
        "DEMO:ALIGN:BWA_MEM",
        "NFCORE_RNASEQ:RNASEQ:" + "SUB_WORKFLOW:" * 14 + "SORT2",
        "prepare:trim_reads",
    ]
    others = ["FULL", "DEMO:ALIGN:BWA_MEM2", "OTHER:prepare:trim_reads"]
    described = [task for name in processes for task in tasks(name.replace(":", "_"), 500)]
    described += tasks("FULL", 8000)
    found = steps(advise(described, "--json"))
    (tmp_path / "jobfit.config").write_text(advise(described))
    (tmp_path / "check.groovy").write_text(GROOVY)
    command = ["groovy", "check.groovy", "jobfit.config", *processes, *others]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines() == [
        f"{name} {found[name.replace(':', '_')]['memory_bytes'] // MIB} 8192" for name in processes
    ]


SNAKEMAKE = Path(sys.prefix, "snakemake/bin/snakemake")  # scripts/test puts it there.
SNAKEFILE = """
rule on:
    input: "other"
    output: "done"
    resources: mem="8 GiB", mem_mb_per_cpu=4096
    shell:
        "echo {resources.mem_mb} {resources.mem_mb_per_cpu} {resources.queue} >> attempts;"
        "test $(wc -l < attempts) -gt {config[failures]} && touch done"

rule other:
    output: "other"
    shell: "echo {resources.mem_mb} {resources.runtime} {resources.extra} > other"
"""
OTHER_PROFILE = {
    "cores": 1,
    "restart-times": 2,
    "config": {"failures": 2},
    "set-resources": {
        "on": {"mem": "9 GiB", "queue": "long"},
        "other": {"mem_mb": 777, "runtime": "attempt * 5", "extra": "'--gres=gpu:1'"},
    },
}


def run_snakemake(folder, fitted, other, *options):
    for name, text in {"fitted": fitted, other: yaml.dump(OTHER_PROFILE)}.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "config.yaml").write_text(text)
    (folder / "Snakefile").write_text(SNAKEFILE)
    subprocess.run(
        [SNAKEMAKE, "--workflow-profile", "fitted", *options, "--", "done"], cwd=folder, check=True
    )
    assert (folder / "other").read_text() == "777 5 --gres=gpu:1\n"
    return (folder / "attempts").read_text().splitlines()


@pytest.mark.parametrize("other, options", [("site", ["--profile", "site"]), ("profiles/default", [])])
def test_snakemake_retries_with_the_request_and_keeps_its_other_settings(advise, tmp_path, other, options):
    described = [*tasks("on", 500, snakemake=True), *tasks("of_another_workflow", 500, snakemake=True)]
    fitted_mib = steps(advise(described, "--json"))["on"]["memory_bytes"] // MIB
    attempts = run_snakemake(tmp_path, advise(described), other, *options)
    assert attempts == [f"{fitted_mib} {-(-fitted_mib // 2)} long", *["8192 4096 long"] * 2]


def test_a_profile_with_nothing_fitted_changes_nothing(advise, tmp_path):
    profile = advise(tasks("on", 8000, snakemake=True))
    assert "retries" not in profile
    assert run_snakemake(tmp_path, profile, "site", "--profile", "site") == ["9664 4096 long"] * 3
