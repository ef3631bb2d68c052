import pytest

from jobfit.store.database import Store
from tests.support.postgresql import PrivatePostgresql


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
