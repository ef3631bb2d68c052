"""Whether an execute node's settings let it keep the promise."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.agent.htcondor import config

SOUND = """
BASE_CGROUP = htcondor
CGROUP_MEMORY_LIMIT_POLICY = custom
CGROUP_HARD_MEMORY_LIMIT_EXPR = MY.JobfitLimit ?: 0
STARTD_JOB_HAS_REQUEST_ATTRS = true
STARTD_JOB_ATTRS = JobfitBooking
STARTD_ATTRS = JobfitLimit IsTooLarge
JobfitLimit = MY.Memory
PREEMPT = isString(JobfitEviction) || MemoryUsage > JobfitLimit
"""


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        ("", None),
        ('START = TARGET.RequestMemory > 100 && Kind != "memory"', None),
        ("CGROUP_MEMORY_LIMIT_POLICY = none\nCGROUP_HARD_MEMORY_LIMIT_EXPR = Memory", None),
        ("CGROUP_HARD_MEMORY_LIMIT_EXPR = 1.2 * MY.memory", "slot_size_policy"),
        ("WANT_HOLD = isString(JobfitEviction) || MemoryUsage > Memory", "slot_size_policy"),
        ("SUSPEND = IsTooLarge\nIsTooLarge = IsTooLarge || ImageSize > 1024 * Memory", "slot_size_policy"),
        ("SLOT_TYPE_2_START = TARGET.RequestMemory <= Memory", "slot_size_policy"),
        ("STARTD.STARTER_RLIMIT_AS = 2 * Memory", "slot_size_policy"),
        ("SLOT_TYPE_1_CONSUMPTION_POLICY = True", "consumption_policy"),
        ("PREEMPT_VANILLA = false", "overridden"),
        ("CGROUP_MEMORY_LIMIT_POLICY = hard", "overridden"),
        ("BASE_CGROUP =", "no_cgroups"),
    ],
)
def test_what_is_a_fault(lines, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CGROUP_MOUNT", tmp_path)
    (tmp_path / "cgroup.controllers").touch()
    found = config.find_fault(config.parse_settings(SOUND + lines))
    assert (found and found[0]) == fault


@given(st.text(alphabet='ASTR_.= "\\\nMemory#()'))
def test_any_settings_are_sound_or_have_a_known_fault(text):
    found = config.find_fault(config.parse_settings(f"{SOUND}START = {text}"))
    assert found is None or found[0] in config.FAULTS
