"""Phases over disk and network, the cluster's model, classes, and similar past jobs."""

import json

import polars as pl
import pytest

from jobfit.errors import JobfitError
from jobfit.features.running import phases_command as phases
from jobfit.features.running.phases_detectors import DETECTORS
from jobfit.units import GIB, HOUR, MIB
from tests.features.running.made_up import job
from tests.features.running.test_commands import run


def saved(tmp_path, *rows):
    pl.concat(rows).write_csv(path := tmp_path / "samples.csv")
    return path


def as_json(*arguments):
    return json.loads(run(phases, *arguments, "--json"), parse_constant=pytest.fail)


def moved(rate, start_seconds, end_seconds):
    return lambda seconds: rate * (min(max(seconds, start_seconds), end_seconds) - start_seconds)


@pytest.mark.parametrize("detector", DETECTORS)
def test_a_job_that_fetches_computes_and_writes(tmp_path, detector):
    counters = {"network_bytes": moved(10 * MIB, 0, 2 * HOUR), "io_bytes": moved(GIB, 4 * HOUR, 6 * HOUR)}
    samples = saved(tmp_path, job("a", (120, 0.1), (120, 1), (120, 0.1), **counters))
    (found,) = as_json(samples, "--detector", detector, "-o", tmp_path / "a.svg")["jobs"]
    assert [(each["phase"], each["end_seconds"] / HOUR) for each in found["timeline"]] == [
        ("cpu_low/network_medium", 2),
        ("cpu_high", 4),
        ("cpu_low/disk_high", 6),
    ]
    rates = {each["phase"]: each["mean_disk_bytes_per_second"] for each in found["phases"]}
    assert rates["cpu_low/disk_high"] == pytest.approx(GIB)
    assert "network, MiB/s" in (tmp_path / "a.svg").read_text()


def test_the_clusters_model_weighs_jobs_by_their_cores(tmp_path):
    samples = saved(tmp_path, job("wide", (60, 0), cpus=9, group="a"), job("narrow", (60, 1), group="b"))
    model = {each["phase"]: each for each in as_json(samples)["cluster"]["phases"]}
    assert (model["cpu_low"]["core_hours"], model["cpu_low"]["mean_disk_bytes_per_second"]) == (9, None)
    assert "90.0%" in run(phases, samples).split("\n\n")[0]


def test_similar_jobs_go_by_behaviour_so_far_and_are_the_users_own(tmp_path):
    leak, steady = {"memory_bytes": lambda seconds: GIB + seconds * MIB}, {"memory_bytes": GIB}
    samples = saved(
        tmp_path,
        job("now", (60, 1), user="ada", state="running", **leak),
        job("same name", (90, 0.2), user="ada", state="completed", **steady),
        job("other name", (60, 1), (60, 0), user="ada", state="out_of_memory", group="h", **leak),
        job("too short", (30, 1), user="ada", state="completed", **leak),
        job("not over", (90, 1), user="ada", state="running", **leak),
        job("secret", (90, 1), user="bob", state="completed", **leak),
    )
    (found,) = as_json(samples, "-j", "now")["jobs"]
    assert [(case["job"], case["state"]) for case in found["similar"]] == [
        ("other name", "out_of_memory"),
        ("same name", "completed"),
    ]
    assert (found["similar"][0]["difference"], found["similar"][0]["elapsed_seconds"]) == (0, 2 * HOUR)
    assert "out_of_memory" in run(phases, samples, "-j", "now")
    assert "No past job of its user" in run(phases, samples, "-j", "secret")


def program(name, group, partition, compute_minutes):
    """It reads for an hour and then computes. The partition `old` has a third of the speed."""
    minutes = compute_minutes * (3 if partition == "old" else 1)
    return job(
        name, (60, 0), (minutes, 1), group=group, partition=partition, io_bytes=moved(50 * MIB, 0, HOUR)
    )


def test_a_class_that_is_learned_on_fast_nodes_holds_on_slow_ones(tmp_path):
    kinds = {"reader": 30, "solver": 90}
    rows = [
        program(f"{kind}-{partition}-{number}", kind, partition, minutes + 3 * number)
        for kind, minutes in kinds.items()
        for partition in ("new", "old")
        for number in range(3)
    ]
    examples = tmp_path / "examples.csv"
    lines = (f"{kind}-new-{number};{kind}\r\n" for kind in kinds for number in range(3))
    examples.write_text("Job;Class\r\n" + "".join(lines), encoding="utf-8-sig")

    def wrong(result):
        return {each["job"] for each in result["classes"] if not each["job"].startswith(each["class"])}

    result = as_json(saved(tmp_path, *rows), "--classes", examples)
    new, old = result["speeds"]
    assert new["cpu"] / old["cpu"] == pytest.approx(3) and new["disk"] == pytest.approx(old["disk"])
    assert len(result["classes"]) == 12 and not wrong(result)
    assert "Class: reader" in run(
        phases, tmp_path / "samples.csv", "--classes", examples, "-j", "reader-old-1"
    )
    unplaced = saved(tmp_path, *(each.with_columns(partition=None) for each in rows))
    assert wrong(as_json(unplaced, "--classes", examples)) == {f"reader-old-{number}" for number in range(3)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,x\nb,y\n", "needs a header"),
        ("job,class\na,x\nb,x\n", "two classes or more"),
        ("job,class\na,x\na,y\n", "line 3: job 'a' is in two classes"),
        ("job,class\na,x\nb,x\ngone,y\n", "the class 'y' has under 2 examples"),
    ],
)
def test_bad_examples_are_refused(tmp_path, text, cause):
    (tmp_path / "examples.csv").write_text(text)
    with pytest.raises(JobfitError, match=cause):
        run(
            phases,
            saved(tmp_path, job("a", (60, 1)), job("b", (60, 1))),
            "--classes",
            tmp_path / "examples.csv",
        )
