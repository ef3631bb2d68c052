"""The pages, from a store. tests/features/users has them under Passenger, with a real daemon."""

import re
import subprocess
import urllib.error
import urllib.request
from dataclasses import replace

import polars as pl
import pytest
from selenium.webdriver import Keys

from jobfit.core.records.decision import tag_for
from jobfit.features.running.tables import WatchedJob, add_round, add_watched, pack, save_watched
from jobfit.features.running.usage import SAMPLE_SCHEMA
from jobfit.features.web.app import create_app
from jobfit.features.web.views import make_page
from jobfit.history.viewer import Viewer
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.decisions import Claim, add_decisions, claim_decisions
from jobfit.store.runs import Scope, add_runs
from jobfit.units import GIB, HOUR
from testbed.daemon import JOBFIT
from testbed.isolation import wait_until
from tests.support import browsers
from tests.support.engine_story import Story
from tests.support.wasteful_jobs import MONDAY, WEEK, week_of_jobs

RUNS = week_of_jobs(MONDAY, bo_name=browsers.HOSTILE)
ADA, BO, CY = RUNS[-3:]
RUNNING = "777"
NOW = MONDAY + WEEK


def watch(store, run, has_ended):
    fields = dict.fromkeys(("partition", "time_limit_seconds", "memory_limit_bytes"))
    names = {"raw_job_id": run.job_id, "job": run.job_id, "user": run.user, "account": run.account}
    job = WatchedJob(time=NOW, source="", start_time=run.start_time, group="", cpus=2, **names, **fields)
    add_watched(store, "", [job])
    readings = [
        {"id": job.id, "round": at, "elapsed_seconds": at * HOUR, "memory_bytes": min(at, 7) * 1.4 * GIB}
        | {"cpu_seconds": at * HOUR, "gpu_utilization": 0}
        for at in range(1, 11)
    ]
    samples = pack(pl.DataFrame(readings, SAMPLE_SCHEMA))
    if has_ended:
        save_watched(store, [replace(job, end_time=run.end_time, samples=samples)], NOW)
    else:
        add_round(store, "", 10, NOW, samples, [])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store.open(str(tmp_path_factory.mktemp("web") / "jobfit.db"), create=True) as opened:
        decision = Story(mode="observe").teach().submit()
        add_decisions(opened, "", [replace(decision, time=ADA.submit_time)])
        claim_decisions(opened, "", [Claim(decision.decision_id, ADA.job_id, "ada")])
        tagged = replace(ADA, tag=str(tag_for(decision)))
        add_runs(opened, [*week_of_jobs(MONDAY - WEEK), *RUNS[:-3], tagged, BO, CY])
        watch(opened, CY, has_ended=True)
        watch(opened, replace(CY, job_id=RUNNING), has_ended=False)
        yield opened


def client(store, user, accounts=(), is_admin=False):
    viewer = Viewer(
        store, Settings.model_validate({"daemon": {"scheduler": "none"}}), Scope(user, accounts), is_admin
    )
    return create_app(lambda asked: make_page(viewer, asked, NOW)).test_client()


def test_a_user_sees_their_changes_and_each_job(store):
    ada, cy = client(store, "ada"), client(store, "cy")
    assert "#SBATCH --mem=5G" in ada.get("/").text
    page = ada.get(f"/job?name={ADA.job_id}").text
    assert "There are no samples" in page and "Earlier jobs that this rests on" in page
    page = cy.get(f"/job?name={CY.job_id}").text
    assert "<polyline" in page and "booked 20 GiB for it, and it could still use all its 100 GiB" in page
    assert RUNNING in cy.get("/").text and "had run for 10 h" in cy.get(f"/job?name={RUNNING}").text
    assert "No job has ended in the last 1 day" in ada.get("/?days=1").text


@pytest.mark.parametrize("accounts", [(), ("lab",)])
def test_anothers_job_is_the_same_as_none_at_every_address(store, accounts):
    ada = client(store, "ada", accounts)
    missing = ada.get("/job?name=1")
    names = [
        CY.job_id,
        RUNNING,
        f"{CY.job_id}_",
        f"{ADA.job_id},{CY.job_id}",
        "%25",
        "%00",
        "' OR 1=1",
        "9" * 999,
    ]
    paths = ["/cluster", "/account?name=other", "/account?name=lab,other"]
    for path in (*paths, *(f"/job?name={name}" for name in names)):
        page = ada.get(path)
        assert (page.status_code, page.text) == (404, missing.text)
    for path in (
        "/",
        "/?name=cy&user=cy&days=-1",
        "/account",
        "/account?name=lab&days=x",
        "/job",
        "/static/x",
    ):
        assert not re.search(
            rf"secret|\bcy\b|{CY.job_id}|>{RUNNING}<", ada.get(path).text.replace("name=cy", "")
        )
    assert (ada.get(f"/job?name={BO.job_id}").status_code == 200) == bool(accounts)


def test_a_coordinator_is_not_shown_the_earlier_jobs_behind_a_decision(store):
    page = client(store, "bo", ("lab",)).get(f"/job?name={ADA.job_id}").text
    assert "The decision in full" in page and "Earlier jobs" not in page


def test_an_admin_sees_the_cluster(store):
    page = client(store, "root", is_admin=True).get("/cluster").text
    assert "1 running job had an idle GPU" in page and ">cy<" in page and "Memory, by account" in page


@pytest.fixture(scope="module")
def address(store):
    config = store.path.with_name("jobfit.toml")
    config.write_text('daemon.scheduler = "none"\n')
    argv = [JOBFIT, "web", "--store", store.path, "--config", config, "-u", "bo"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().split()[-1]
        server.terminate()


def test_standalone_it_needs_its_token_and_its_own_host_name(address):
    def status(url, **headers):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(urllib.request.Request(url, headers=headers), timeout=90).status
        except urllib.error.HTTPError as error:
            return error.code

    root, token = address.removesuffix("/").rsplit("/", 1)
    assert root.startswith("http://127.0.0.1:")
    assert status(address) == status(address[:-1]) == status(address, Host="localhost:9000") == 200
    wrong = ["/", "/cluster", f"/{token[:-1]}/", f"/{token}x/cluster", "/%ff/", f"/cluster?token={token}"]
    assert {status(root + path) for path in wrong} == {403}
    assert status(address, Host="example.org") == status(address, Host="localhost.example.org") == 403


def test_in_a_browser_by_keyboard_and_on_a_phone(address):
    with browsers.browser_at(address) as browser:
        assert browsers.select(browser, "h3")[0].text == browsers.SHOWN_HOSTILE
        while browser.switch_to.active_element.tag_name != "input":
            browser.switch_to.active_element.send_keys(Keys.TAB)
        browser.switch_to.active_element.send_keys(CY.job_id, Keys.ENTER)
        wait_until(lambda: browser.title == f"Job {CY.job_id}", "the job's page")
        for path in ("", f"job?name={CY.job_id}", f"job?name={BO.job_id}", "account?name=lab", "cluster"):
            browser.get(address + path)
            assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
            assert not browsers.select(browser, "script, img, link, iframe")
            browsers.assert_nothing_spills(browser, 360)
        assert browser.get_log("browser") == []
