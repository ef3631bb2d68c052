import pytest

from jobfit.schedulers.undo import Selection
from tests.daemon.test_refitter import queued
from tests.support.tagged_jobs import new_tag


@pytest.mark.parametrize(
    ("kind", "name", "is_selected"),
    [
        ("accounts", "Physics", True),
        ("accounts", "chem", False),
        ("qos", "HIGH", True),
        ("users", "Alice", False),
        ("partitions", "GPU", False),
    ],
)
def test_accounts_and_qos_are_selected_in_any_case_as_the_scheduler_takes_them(kind, name, is_selected):
    job = queued(new_tag(), account="physics", qos="normal,high", partition="gpu")
    assert Selection(**{kind: frozenset({name})}).parts_of(job) == [job] * is_selected
