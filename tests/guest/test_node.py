"""The agent under cgroup v2, on a node whose memory can really run out. inside/node.py has the tests."""

import pytest

from tests.guest import booting

pytestmark = booting.MARKS
SLOW = ("no_tag", "page_cache", "full_speed", "second_node", "removing")


@pytest.fixture(scope="module")
def complaints(request, tmp_path_factory):
    return booting.boot("node.py", 1700, request, tmp_path_factory.mktemp("guest"))


@pytest.mark.parametrize("name", booting.tests_in("node.py", SLOW))
def test_in_the_guest(complaints, name):
    assert not complaints[name], complaints[name]
