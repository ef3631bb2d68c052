"""Private HTCondor pools for tests. `scripts/get-htcondor` fetches the releases."""

import os

import pytest

from testbed.htcondor import PrivatePool, releases
from testbed.isolation import is_isolated

# Without TransformOnEvict and a cool-down that may be an expression, and with them.
KINDS = ("23.9", "current")


def private_pool(*arguments, kind=None, **options):
    """A pool to start with `with`, of one of KINDS or else of the newest release. Skips if there is none."""
    if not is_isolated():
        pytest.skip("a private pool needs a private network: run scripts/test, or under scripts/isolated")
    found = [each for each in releases() if kind in (None, KINDS[each.version >= (25,)])]
    if not found:
        pytest.skip(f"scripts/get-htcondor has fetched no {kind or 'usable'} release of HTCondor")
    return PrivatePool(found[-1], *arguments, **options)


needs_users = pytest.mark.skipif(os.getuid() != 0, reason="a pool with several users needs root")
