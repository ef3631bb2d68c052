import pytest


@pytest.fixture
def cluster(site):
    """For a module whose `site` is a cluster and its daemon. Each test leaves the queue empty."""
    yield site[0]
    site[0].cancel_all()
