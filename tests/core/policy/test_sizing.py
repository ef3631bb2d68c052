import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.policy.sizing import RiskBudget, cheapest_booking, risk_cap
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.settings.engine import SizingSettings
from jobfit.units import GIB, MIB

ASKED = Memory(MemoryKind.PER_NODE, 100 * GIB)
SIZES = [share * GIB for share in (80, 50, 20, 5)]


def cut(risks, price, budget=0.01):
    return cheapest_booking(
        ASKED, 100 * GIB, SIZES, risks, risk_cap(budget, is_known=True), price, 0, SizingSettings()
    )


def test_a_higher_price_buys_a_safer_size():
    risks = [0.0001, 0.001, 0.01, 0.04]
    assert [cut(risks, price)[0].unit_bytes / GIB for price in (0, 10, 100, 1000)] == [5, 20, 50, 80]
    assert cut(risks, 10_000) is None


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4).map(sorted), st.floats(0, 100), st.floats(1e-4, 0.2))
def test_no_cut_runs_more_than_five_times_the_budget(risks, price, budget):
    if found := cut(risks, price, budget):
        grant, risk = found
        assert risk <= 5 * budget
        assert grant.unit_bytes % MIB == 0 and 5 * GIB <= grant.unit_bytes <= 80 * GIB


@pytest.mark.parametrize("budget", [0.001, 0.01])
def test_feedback_holds_the_budget_when_every_risk_is_understated_fourfold(budget):
    chance, account, mistakes = random.Random(0), RiskBudget(), 0
    jobs = int(200 / budget) // 4
    for _ in range(jobs):
        scale, stake = budget * chance.lognormvariate(0, 1), chance.lognormvariate(0, 1)
        account.weigh(stake)
        found = cut([scale * factor for factor in (0.2, 0.5, 1, 2)], account.price(stake, budget), budget)
        failed = bool(found) and chance.random() < 4 * found[1]
        account.settle(failed, budget)
        mistakes += failed
    assert 0.8 * budget < mistakes / jobs < 1.5 * budget
