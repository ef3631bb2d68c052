import pytest

from jobfit.core.profile.built_in import PROFILES, profile_of
from jobfit.core.records.run import Run
from jobfit.units import GIB, HOUR


@pytest.mark.parametrize(
    "fields, profile",
    [
        ({"cpu_seconds": 4 * HOUR}, "cpu_bound"),
        ({"cpu_seconds": HOUR}, "cpu_bound"),
        ({"cpu_seconds": 4 * HOUR, "peak_memory_bytes": 40 * GIB}, "memory_heavy"),
        ({"cpu_seconds": 600, "disk_read_bytes": 500 * GIB}, "io_heavy"),
        ({"cpu_seconds": 600}, "io_heavy"),
        ({"cpu_seconds": 600, "disk_read_bytes": GIB}, "idle"),
        ({"cpu_seconds": 3}, "idle"),
        ({"elapsed_seconds": 20}, "short"),
        ({}, None),
        ({"cpu_seconds": 3, "doubted": frozenset({"cpu_seconds"})}, None),
        ({"elapsed_seconds": None}, None),
    ],
)
def test_what_a_run_was(fields, profile):
    place = profile_of(Run(raw_job_id="1", job_id="1", cpus=4, **{"elapsed_seconds": HOUR, **fields}))
    assert (None if place is None else PROFILES[place]) == profile
