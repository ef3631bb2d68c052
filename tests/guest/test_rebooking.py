"""Rebooking a running job under cgroup v2. inside/rebooking.py has the tests."""

import pytest

from tests.guest import booting
from tests.support.rebooked_jobs import SKIP_REASON, can_shrink_jobs

pytestmark = booting.MARKS


@pytest.fixture(scope="module")
def complaints(request, tmp_path_factory):
    if not can_shrink_jobs():
        pytest.skip(SKIP_REASON)
    return booting.boot("rebooking.py", 2200, request, tmp_path_factory.mktemp("guest"))


@pytest.mark.parametrize("name", booting.tests_in("rebooking.py"))
def test_in_the_guest(complaints, name):
    assert not complaints[name], complaints[name]
