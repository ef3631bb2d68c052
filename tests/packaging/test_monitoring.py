"""The alerts by promtool, and the dashboard by a real Prometheus that scrapes a real daemon on real Slurm."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from reference.metrics import read_metrics
from testbed.isolation import free_port, wait_until
from testbed.past import OPTIONS, teach
from tests.daemon.live import fit, start_cluster

PACKAGING = Path(__file__).resolve().parents[2] / "packaging"
ALERTS = PACKAGING / "prometheus/alerts.yml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((PACKAGING / "grafana/dashboard.json").read_text())
VARIABLES = {"$instance": ".+", "$__rate_interval": "10m", "$__range": "10m"}


def test_promtool_passes_the_alerts_and_each_is_seen_to_fire():
    cases = ALERTS.with_name("alerts_test.yml")
    for argv in (["check", "rules", ALERTS], ["test", "rules", cases]):
        result = subprocess.run(["promtool", *argv], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    assert set(re.findall(r'alertname="(\w+)"', cases.read_text())) == {rule["alert"] for rule in RULES}


def test_the_alerts_name_only_holds_that_the_code_has():
    source = "".join(path.read_text() for path in (PACKAGING.parent / "daemon/jobfit/core").rglob("*.py"))
    for rule in "|".join(re.findall(r'rule=~?"([\w|]+)"', ALERTS.read_text())).split("|"):
        assert f'"{rule}"' in source


@pytest.fixture(scope="module")
def watched(start_slurm, tmp_path_factory):
    """A daemon that has booked, exempted and been paused, and a function that asks Prometheus."""
    cluster, daemon = start_cluster(start_slurm)
    teach(daemon, [("alice", "sim")], count=700)
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    scrape = {"job_name": "jobfit", "static_configs": [{"targets": [daemon.settings["daemon.metrics"]]}]}
    config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(ALERTS)], "scrape_configs": [scrape]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(query):
        for name, value in VARIABLES.items():
            query = query.replace(name, value)
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        with opener.open(url, timeout=60) as response:
            return [float(each["value"][1]) for each in json.load(response)["data"]["result"]]

    def is_scraped():
        try:
            return ask("jobfit_ready")
        except OSError:
            return None

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with daemon, subprocess.Popen(["prometheus", *options], cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            daemon.start().wait_until_cutting()
            wait_until(is_scraped, "the first scrape")
            job_id = cluster.sbatch("-Jsim", *OPTIONS, user="alice", script="sleep 2")
            cluster.sbatch("-Jsim", "--comment=jobfit=off", "--hold", *OPTIONS, user="alice")
            fit(daemon, user_choice=b"doctor")
            cluster.wait_for(job_id)
            wait_until(lambda: ask('jobfit_ended_jobs_total{tagged="true"} == 1'), "the job's end")
            wait_until(lambda: ask("sum(jobfit_booked_runs_total) == 1"), "its booking to be counted")
            daemon.run("pause")
            yield daemon, ask
        finally:
            server.terminate()


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_every_query_of_the_dashboard_gives_numbers(watched, panel):
    _, ask = watched
    for query in (target["expr"] for target in panel["targets"]):
        wait_until(lambda query=query: any(value >= 0 for value in ask(query)), query)  # NaN is not.


def test_the_dashboards_variable_finds_the_daemon(watched):
    _, ask = watched
    metric, label = re.fullmatch(
        r"label_values\((\w+), (\w+)\)", DASHBOARD["templating"]["list"][1]["query"]
    ).groups()
    assert ask(f'{metric}{{{label}!=""}}') == [1]


def test_the_alerts_read_metrics_that_are_served_and_find_nothing_wrong(watched):
    _, ask = watched
    for rule in RULES:
        for metric in re.findall(r"\bjobfit_\w+", rule["expr"]):
            wait_until(lambda metric=metric: ask(metric), metric)
        # That one takes the few made-up jobs as they come.
        assert not ask(rule["expr"]) or rule["alert"] in ("JobfitOverBudget", "JobfitModelStale")


def test_the_reference_has_each_metric_as_it_is_served(watched):
    daemon, _ = watched
    listed = {metric.name.removesuffix("_total"): metric for metric in read_metrics()}
    for family in text_string_to_metric_families(daemon.metrics()):
        if not family.name.startswith("jobfit_process_"):
            metric = listed[family.name]
            assert (metric.kind, metric.meaning) == (family.type, family.documentation)
            assert all(sample.labels.keys() - {"le"} == set(metric.labels) for sample in family.samples)
