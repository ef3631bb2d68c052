import csv
import json
import tomllib
from dataclasses import replace

import pytest
from markupsafe import escape

from jobfit.core.profile.built_in import PROFILES
from jobfit.core.profile.match import ProfileMatcher
from jobfit.core.records.run import State
from jobfit.errors import JobfitError
from jobfit.features.profiles.command import app
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.profiles import adopted_profiles
from tests.support.made_up_jobs import KINDS, made_up_runs, printed, printed_json, store_of
from tests.support.sacct_files import write_sacct

RUNS = made_up_runs(240)
RULES = """
[[class]]
name = "alignment"
job_names = ["bl*"]
when = "elapsed > 1min"

[[class]]
name = "big"
when = ["cpus >= 64", "cpu_efficiency > 50%"]

[[class]]
name = "big"
when = "peak_memory > 100G"
"""


@pytest.fixture
def store(tmp_path):
    return store_of(tmp_path / "jobfit.db", RUNS)


def names(result):
    return [one["name"] for one in result["profiles"]]


def per_job(path):
    with path.open(newline="") as file:
        return {row["job_id"]: row["profile"] for row in csv.DictReader(file)}


def test_a_file_gets_a_row_for_every_job_and_no_store_is_made(tmp_path):
    waiting = replace(RUNS[0], job_id="999", state=State.PENDING, start_time=None, end_time=None)
    history = write_sacct(tmp_path / "jobs.txt", [*RUNS, waiting])
    found = printed_json(
        app, "discover", history, "--per-job", tmp_path / "out.csv", "--store", tmp_path / "db"
    )
    rows = per_job(tmp_path / "out.csv")
    assert rows.pop("999") == "" and list(rows) == [run.job_id for run in RUNS]
    assert {one["name"]: one["jobs"] for one in found["profiles"]} == {
        name: list(rows.values()).count(name) for name in set(rows.values()) - {""}
    }
    assert not (tmp_path / "db").exists()


def test_profiles_are_in_use_only_from_adoption_until_reset(store, tmp_path):
    saved = tmp_path / "set.json"
    found = printed_json(app, "discover", "--store", store, "--save", saved)
    assert names(printed_json(app, "--store", store)) == list(PROFILES)
    saved.write_text(saved.read_text().replace(f'"{names(found)[0]}"', '"renamed"'))
    printed(app, "adopt", saved, "--store", store)
    expected = ["renamed", *names(found)[1:]]
    listed = printed_json(app, "--store", store)
    assert names(listed) == expected and listed["profiles"][1:] == found["profiles"][1:]
    assert names(printed_json(app, "discover", "--store", store, "--adopt")) == expected
    printed(app, "reset", "--store", store)
    assert names(printed_json(app, "list", "--store", store)) == list(PROFILES)


def test_the_methods_are_shown_side_by_side(tmp_path):
    runs = [
        replace(run, submit_time=1_699_000_000 + place // 300 * 2_600_000)
        for place, run in enumerate(made_up_runs(600))
    ]
    found = printed_json(
        app, "discover", "--store", store_of(tmp_path / "db", runs), "--method", "dbscan", "--compare"
    )
    assert found["silhouette"] == max(one["silhouette"] for one in found["sweep"] if one["groups"])
    default, study = found["comparison"]
    assert (study["profiles"], study["noise_share"]) == (len(found["profiles"]), found["noise_share"])
    assert (default["profiles"], default["month_pairs"], default["agreement_afresh"]) == (len(KINDS), 1, 1)


def test_rules_class_jobs_in_their_order_and_need_no_history(store, tmp_path):
    (tmp_path / "rules.toml").write_text(RULES)
    printed(app, "define", tmp_path / "rules.toml", "--store", store, "--per-job", tmp_path / "out.csv")
    expected = {"blast": "alignment", "mpi": "big", "assembly": "big", "test": ""}
    assert per_job(tmp_path / "out.csv") == {run.job_id: expected[run.name] for run in RUNS}
    printed(
        app,
        "define",
        tmp_path / "rules.toml",
        "--store",
        tmp_path / "new.db",
        "--adopt",
        "--html",
        tmp_path / "page",
    )
    assert names(printed_json(app, "--store", tmp_path / "new.db")) == ["alignment", "big"]


def test_a_few_examples_class_the_other_jobs(store, tmp_path):
    examples = "".join(f"{run.job_id},{run.name}\n" for run in RUNS[:40])
    (tmp_path / "examples.csv").write_text(f"job_id,profile\n{examples}777,mpi\n")
    found = printed_json(app, "define", tmp_path / "examples.csv", "--store", store, "--adopt")
    assert found["examples"]["model"] == "naive_bayes" and "777" in found["notes"][0]
    with Store.open(str(store), create=False) as opened:
        matcher = ProfileMatcher(adopted_profiles(opened, ""))
    assert [matcher.names[matcher.profile_of(run)] for run in RUNS] == [run.name for run in RUNS]


def test_trees_are_used_where_a_class_depends_on_the_hardware(tmp_path):
    """Neither the job nor its partition tells by itself, which naive Bayes cannot learn."""
    runs = made_up_runs(300, {kind: KINDS[kind] for kind in ("test", "mpi")})
    runs = [replace(run, partition="ab"[place % 2]) for place, run in enumerate(runs)]
    truth = {run.job_id: "suited" if (run.name == "mpi") == (run.partition == "a") else "not" for run in runs}
    (tmp_path / "examples.csv").write_text(
        "job_id,profile\n" + "\n".join(map(",".join, list(truth.items())[:100]))
    )
    arguments = "--store", store_of(tmp_path / "db", runs), "--per-job", tmp_path / "out.csv"
    assert printed_json(app, "define", tmp_path / "examples.csv", *arguments)["examples"]["model"] == "trees"
    assert per_job(tmp_path / "out.csv") == truth


def test_suggested_rules_load_as_configuration(tmp_path):
    runs = [
        replace(
            run, partition="fat", elapsed_seconds=run.elapsed_seconds // 2, cpu_seconds=run.cpu_seconds / 2
        )
        if run.name == "assembly" and place % 2
        else run
        for place, run in enumerate(RUNS)
    ]
    store = store_of(tmp_path / "db", runs)
    text = printed(app, "--store", store, "--html", tmp_path / "page.html")
    rules = text[text.index("# Moderate evidence") : text.rindex("\n\n")]
    assert f"<pre>{escape(rules)}</pre>" in (tmp_path / "page.html").read_text()
    assert Settings.model_validate(tomllib.loads(rules)).profiles.steer["memory_heavy"].partition == "fat"
    (tmp_path / "jobfit.toml").write_text(f'{rules}\n[profiles.steer.old]\npartition = "fat"')
    text = printed(app, "--store", store, "--config", tmp_path / "jobfit.toml")
    assert "memory_heavy is steered to fat already" in text and "[profiles.steer.old] names none" in text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("job_id,profile\n1,a\n2,a\n3,a", "only a has examples"),
        ("job_id,profile\n1,a\n2,a\n3,a\n4,b\n888,b", "b needs 3 among the jobs that ran, and has 1.*888"),
        ("job_id,profile\n1,a\n1,b", "job 1 is an example of both a and b"),
    ],
)
def test_examples_that_cannot_teach_are_refused(store, tmp_path, text, cause):
    (tmp_path / "examples.csv").write_text(text)
    with pytest.raises(JobfitError, match=cause):
        printed(app, "define", tmp_path / "examples.csv", "--store", store)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "its format is 2"),
        ({"profiles": [{"name": "a]\n[daemon", "description": ""}]}, "a name of its own"),
        ({"rules": [{"profile": 1}]}, "a profile that it does not list"),
        ({"rules": [{"profile": 0, "conditions": ["colour > 1"]}]}, "no metric colour"),
        ({"anchors": [{"profile": 0, "point": [1], "reach": 1}]}, "a coordinate for each axis"),
        ({"origin": None}, "origin"),
    ],
)
def test_a_damaged_set_is_not_adopted(tmp_path, change, cause):
    sound = {"origin": "defined", "profiles": [{"name": "a", "description": ""}]}
    (tmp_path / "set.json").write_text(json.dumps(sound | change))
    with pytest.raises(JobfitError, match=cause):
        printed(app, "adopt", tmp_path / "set.json", "--store", tmp_path / "db")
    assert not (tmp_path / "db").exists()


def test_a_mistaken_command_line_is_refused_before_any_work(store):
    for arguments, cause in (
        (["discovr"], "neither a file nor one of"),
        (["discover", "--store", store, "--per-job", store], "also uses it for something else"),
        (["discover", "--store", store, "--dask", "nothing.json"], "neither a Dask scheduler's file"),
    ):
        with pytest.raises(JobfitError, match=cause):
            printed(app, *arguments)
