"""tests/cluster/test_limits.py shows that Slurm agrees."""

from dataclasses import replace

import pytest

from jobfit.core.policy.exemptions import limit_exemption
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.units import GIB
from tests.core.policy.test_exemptions import JOB, site_with

PER_CPU = Memory(MemoryKind.PER_CPU, 4 * GIB)
FITS, TOO_LOW = {"MaxTRES mem": 16 * GIB}, {"MaxTRES mem": 15 * GIB}


def keeps_request(job=None, partition=None, **limits):
    site = replace(site_with(**partition or {}), **limits)
    return limit_exemption(replace(JOB, **job or {}), site) is not None


@pytest.mark.parametrize(
    ("limits", "job", "partition", "is_kept"),
    [
        ({}, {}, {}, False),
        (FITS, {}, {}, False),
        (TOO_LOW, {}, {}, True),
        (FITS, {"nodes": 2}, {}, True),
        (FITS, {"tasks": 4, "max_nodes": 4}, {}, True),
        (FITS, {"tasks": 4, "max_nodes": 4, "memory": PER_CPU}, {}, False),
        (FITS, {"tasks": 4, "memory": PER_CPU}, {"threads_per_core": 2}, True),
        ({"MaxTRESPerNode mem": 16 * GIB}, {"nodes": 2}, {}, False),
        ({"MaxTRESPerNode mem": 8 * GIB}, {"nodes": 2, "tasks": 2, "memory": PER_CPU}, {}, False),
        ({"MaxTRESPerNode mem": 8 * GIB}, {"nodes": 2, "tasks": 4, "memory": PER_CPU}, {}, True),
        ({"MinTRES mem": GIB}, {}, {}, True),
        ({"MaxTRESMins mem": 60 * 16 * GIB}, {}, {}, False),
        ({"MaxTRESMins mem": 59 * 16 * GIB}, {}, {}, True),
        ({"MaxTRESMins mem": 60 * 16 * GIB}, {"time_limit_seconds": None}, {}, True),
        ({"MaxTRES billing": 10}, {}, {}, False),
        ({"MaxTRES billing": 10}, {}, {"billing_per_gib": 0.25}, False),
        ({"MaxTRES billing": 10}, {}, {"billing_per_gib": 0.5}, True),
        (
            {},
            {"tasks": 4, "max_nodes": 4, "memory": PER_CPU},
            {"max_memory": Memory(MemoryKind.PER_NODE, 8 * GIB)},
            True,
        ),
    ],
)
def test_a_per_job_limit_must_hold_for_the_request_however_it_is_laid_out(limits, job, partition, is_kept):
    assert keeps_request(job, partition, qos_limits={"normal": limits}) == is_kept


def test_each_qos_that_the_job_may_get_counts():
    limits = {"small": TOO_LOW}
    assert not keeps_request(qos_limits=limits)
    assert keeps_request({"qos": "normal,Small"}, qos_limits=limits)
    assert keeps_request(partition={"qos": "small"}, qos_limits=limits)
    assert not keeps_request({"qos": None}, qos_limits=limits, fallback_qos=frozenset({"normal"}))
    assert keeps_request({"qos": None}, qos_limits=limits, fallback_qos=frozenset({"normal", "small"}))


def test_a_qos_outranks_the_users_association_and_that_the_accounts():
    account = {"account_limits": {"science": TOO_LOW}}
    assert keeps_request(**account)
    assert keeps_request({"account": None}, **account)
    assert not keeps_request({"account": "art"}, **account)
    assert not keeps_request(**account, user_limits={"alice": {"science": FITS}})
    assert not keeps_request(**account, qos_limits={"normal": FITS})
    assert keeps_request({"qos": "normal,other"}, **account, qos_limits={"normal": FITS})
