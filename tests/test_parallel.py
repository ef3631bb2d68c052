"""Work on dask-jobqueue's workers, as jobs of a real Slurm, gives what it gives here."""

import os
from contextlib import contextmanager

import pytest

from jobfit import parallel
from jobfit.core.engine.training import train
from jobfit.daemon.trainer import train_with
from jobfit.errors import JobfitError
from jobfit.features.profiles import command as profiles
from jobfit.parallel import open_runner
from jobfit.replay import command as replay
from jobfit.replay.sample import sample_history
from jobfit.settings.dask import DaskSettings
from testbed.daemon import PrivateDaemon
from testbed.isolation import wait_until
from testbed.past import teach
from tests.support.engine_story import Story
from tests.support.made_up_jobs import made_up_runs, printed_json, store_of


@pytest.fixture(scope="module")
def cluster(start_slurm):
    slurm = start_slurm(accounting=False)
    from dask_jobqueue import SLURMCluster

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
        with SLURMCluster(
            cores=1,
            memory="8GiB",
            nanny=False,
            interface="lo",
            worker_extra_args=["--no-dashboard"],
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            log_directory=str(slurm.work),
            local_directory=str(slurm.work),
        ) as started:
            started.slurm = slurm
            started.scale(jobs=2)
            wait_until(lambda: len(started.scheduler.workers) == 2, "two Dask workers", 200)
            yield started


@contextmanager
def tasks_on(cluster):
    """Asserts that the workers did some of the work."""
    before = cluster.scheduler.n_tasks
    yield
    assert cluster.scheduler.n_tasks > before


def test_the_workers_are_jobs_of_slurm(cluster):
    queued = cluster.slurm.run("squeue", "-h", "-t", "R", "-o", "%i").stdout.split()
    with open_runner(cluster.scheduler_address, 60) as runner:
        assert set(runner.map(os.getenv, "SLURM_JOB_ID", ["none"] * 4)) <= set(queued)


@pytest.mark.parametrize("method", ["kmeans", "dbscan"])
def test_a_sweep_gives_the_same_profiles(cluster, tmp_path, method):
    command = "discover", "--method", method, "--store", store_of(tmp_path / "db", made_up_runs())
    with tasks_on(cluster):
        there = printed_json(
            profiles.app, *command, "--dask", cluster.scheduler_address, "--save", tmp_path / "there"
        )
    assert there == printed_json(profiles.app, *command, "--save", tmp_path / "here")
    assert (tmp_path / "there").read_text() == (tmp_path / "here").read_text()


def test_replays_over_budgets_give_the_same_report(cluster, tmp_path):
    (tmp_path / "scheduler.json").write_text(f'{{"address": "{cluster.scheduler_address}"}}')
    command = "--store", store_of(tmp_path / "db", sample_history(400)), "--html"
    with tasks_on(cluster):
        there = printed_json(replay.app, *command, tmp_path / "there", "--dask", tmp_path / "scheduler.json")
    assert there == printed_json(replay.app, *command, tmp_path / "here")
    assert 'id="budgets"' in (tmp_path / "there").read_text() == (tmp_path / "here").read_text()


@pytest.fixture(scope="module")
def retrain():
    return Story().teach(500).retrains[-1]


def test_training_gives_the_same_models(cluster, retrain, caplog):
    with tasks_on(cluster):
        models = train_with(DaskSettings(scheduler=cluster.scheduler_address), retrain)
    assert "Tree=0" in models and models == train(retrain)
    assert "instead" not in caplog.text


@pytest.mark.slow
def test_the_daemon_trains_there(cluster, tmp_path):
    with PrivateDaemon(tmp_path, {"dask.scheduler": cluster.scheduler_address}) as daemon, tasks_on(cluster):
        daemon.start()
        teach(daemon, [("ann", "align"), ("bob", "sort")], 300)
        daemon.wait_for(lambda status: status.HasField("model_trained_time"), "a trained model")
        assert "instead" not in daemon.log()


@pytest.mark.parametrize("text", ["", "[]", '{"address": "carrier-pigeon://loft:1"}'])
def test_a_scheduler_file_that_leads_nowhere_is_named(tmp_path, text):
    (tmp_path / "file").write_text(text)
    with pytest.raises(JobfitError, match=r"cannot reach .*/file"), open_runner(str(tmp_path / "file"), 1):
        pass


def test_a_worker_of_another_release_is_refused(cluster, monkeypatch):
    ours = parallel._releases() | {"numpy": "1.0"}
    monkeypatch.setattr(parallel, "_releases", lambda: ours)
    with open_runner(cluster.scheduler_address, 60) as runner, pytest.raises(JobfitError, match="has numpy"):
        list(runner.map(pow, 2, [3]))


def test_the_work_of_a_worker_whose_job_ends_is_done_again(cluster):
    def holders():
        return [worker.name for worker in list(cluster.scheduler.workers.values()) if worker.has_what]

    wait_until(lambda: not holders(), "earlier results to be dropped")
    with open_runner(cluster.scheduler_address, 60) as runner:
        results = runner.map(pow, 2, range(5))
        name = wait_until(holders, "a worker to hold a result")[0]
        cluster.slurm.run("scancel", cluster.workers[name].job_id)
        wait_until(lambda: len(cluster.scheduler.workers) == 1, "that worker to go", 200)
        assert list(results) == [1, 2, 4, 8, 16]


def test_with_no_worker_left_a_command_says_so_and_training_goes_on_here(cluster, retrain, caplog):
    cluster.scale(0)
    wait_until(lambda: not cluster.scheduler.workers, "the Dask workers to go", 200)
    with (
        open_runner(cluster.scheduler_address, 0.1) as runner,
        pytest.raises(JobfitError, match="has had no worker"),
    ):
        list(runner.map(pow, 2, [3]))
    assert train_with(DaskSettings(scheduler=cluster.scheduler_address, wait_seconds=0.1), retrain) == train(
        retrain
    )
    assert "training on this machine instead" in caplog.text
