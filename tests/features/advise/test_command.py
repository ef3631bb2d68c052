import json
import os
import shutil
import subprocess

import pytest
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


# Evaluates a config as Groovy, with the little that Nextflow adds to the language for it.
GROOVY = """
Integer.metaClass.getMB = { -> delegate }
def selected = [:]
def binding = new Binding(process: { it() })
def script = new GroovyShell(binding).parse(new File(args[0]))
script.metaClass.methodMissing = { String name, arguments ->
    arguments[0]()
    selected[name] = (1..binding.maxRetries + 1).collect {
        binding.task = [attempt: it]
        binding.memory.call()
    }
}
script.run()
selected.each { name, sizes -> println "$name ${sizes.join(' ')}" }
"""


@pytest.mark.skipif(
    not (shutil.which("groovy") and os.environ.get("JAVA_HOME")), reason="needs groovy on PATH, and JAVA_HOME"
)
def test_groovy_evaluates_the_config(advise, tmp_path):
    described = [*tasks("MAIN:ALIGN", 500), *tasks("FULL", 8000)]
    fitted_mib = steps(advise(described, "--json"))["MAIN:ALIGN"]["memory_bytes"] // MIB
    (tmp_path / "jobfit.config").write_text(advise(described))
    (tmp_path / "check.groovy").write_text(GROOVY)
    output = subprocess.check_output(["groovy", "check.groovy", "jobfit.config"], cwd=tmp_path, text=True)
    assert output == f"MAIN:ALIGN {fitted_mib} 8192\n"


SNAKEFILE = """
rule on:
    output: "done"
    resources: mem="8 GiB"
    shell: "echo {resources.mem_mb} >> attempts; test {resources.mem_mb} -ge 8000 && touch done"
"""


@pytest.mark.skipif(not shutil.which("snakemake"), reason="needs snakemake on PATH")
def test_snakemake_retries_with_the_original_request(advise, tmp_path):
    described = [*tasks("on", 500, snakemake=True), *tasks("of_another_workflow", 500, snakemake=True)]
    fitted_mib = steps(advise(described, "--json"))["on"]["memory_bytes"] // MIB
    (tmp_path / "fitted").mkdir()
    (tmp_path / "fitted/config.yaml").write_text(advise(described))
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    subprocess.run(["snakemake", "--cores", "1", "--workflow-profile", "fitted"], cwd=tmp_path, check=True)
    assert (tmp_path / "attempts").read_text().split() == [str(fitted_mib), "8192"]
