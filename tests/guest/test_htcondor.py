"""The promise on HTCondor, on a real kernel. inside/execute_node.py has the tests."""

import pytest

from testbed.htcondor import releases
from tests.guest import booting

pytestmark = booting.MARKS
SLOW = ("evicted", "agent_dead")


@pytest.fixture(scope="module")
def complaints(request, tmp_path_factory):
    if not releases():
        pytest.skip("scripts/get-htcondor has fetched no release of HTCondor")
    return booting.boot("execute_node.py", 1700, request, tmp_path_factory.mktemp("guest"))


@pytest.mark.parametrize("name", booting.tests_in("execute_node.py", SLOW))
def test_in_the_guest(complaints, name):
    assert not complaints[name], complaints[name]
