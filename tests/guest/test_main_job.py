"""The plugin, the daemon and the agent together, on a real kernel. inside/main_job.py has the tests."""

import pytest

from tests.guest import booting

pytestmark = booting.MARKS
SLOW = ("doctor", "every_case", "no_agent", "steady")


@pytest.fixture(scope="module")
def complaints(request, tmp_path_factory):
    return booting.boot("main_job.py", 5000, request, tmp_path_factory.mktemp("guest"))


@pytest.mark.parametrize("name", booting.tests_in("main_job.py", SLOW))
def test_in_the_guest(complaints, name):
    assert not complaints[name], complaints[name]
