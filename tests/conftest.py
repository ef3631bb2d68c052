import contextlib
import os
from pathlib import Path

import pytest
from hypothesis import settings

from jobfit.store.database import Store
from testbed.isolation import is_isolated
from testbed.slurm import PrivateSlurm
from tests.support.postgresql import PrivatePostgresql

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

SHARED = Path(os.environ.get("JOBFIT_SHARED", Path(__file__).resolve().parents[2] / "shared"))


@pytest.fixture(scope="session")
def shared():
    """Finds a file of the real data kept beside the checkout, or skips the test."""

    def find(relative):
        path = SHARED / relative
        if not path.exists():
            pytest.skip(f"{path} is absent: real data is not part of the project")
        return path

    return find


@pytest.fixture(scope="module")
def start_slurm():
    """Starts real clusters that last as long as the test module. It takes PrivateSlurm's arguments.

    `prepare(cluster)` runs first, to put files such as job_submit.lua into `cluster.folder`.
    """
    if not is_isolated():
        pytest.skip(
            "a private Slurm needs a private network: run scripts/test, or pytest under scripts/isolated"
        )
    with contextlib.ExitStack() as clusters:

        def start(*arguments, prepare=None, **options):
            cluster = PrivateSlurm(*arguments, **options)
            clusters.callback(cluster.close)
            if prepare:
                prepare(cluster)
            return cluster.__enter__()

        start.keep = clusters.enter_context  # For what must end before the cluster does.
        yield start


@pytest.fixture(scope="module")
def slurm(start_slurm):
    """A plain cluster with accounting, and the users alice and bob in the account science."""
    return start_slurm()


@pytest.fixture(scope="session")
def postgresql():
    server = PrivatePostgresql()
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """Where an empty store can be made. Each test that uses it runs on both databases."""
    if request.param == "sqlite":
        return str(tmp_path / "jobfit.db")
    return request.getfixturevalue("postgresql").new_database()


@pytest.fixture
def store(location):
    with Store.open(location, create=True) as opened:
        yield opened


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "start_slurm" in item.fixturenames:
            item.add_marker(pytest.mark.slurm)
