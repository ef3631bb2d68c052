"""The registry names code in strings, which no type checker follows."""

import re

import pytest

from jobfit.registry import capabilities, load


@pytest.mark.parametrize(("folder", "capability"), dict(capabilities()).items(), ids=dict(capabilities()))
def test_all_that_a_capability_names_exists(folder, capability):
    names = re.findall(r"'([\w.]+:\w+)'", repr(capability))
    names += [f"{command.module}:app" for command in capability.commands if ":" not in command.module]
    assert names
    for name in names:
        assert load(folder, name) is not None
