import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.core.policy.sizing import MAX_RISK_IN_BUDGETS, Prices, RiskBudget, cheapest_booking
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.settings.engine import SizingSettings
from jobfit.units import GIB, MIB

ASKED = Memory(MemoryKind.PER_NODE, 100 * GIB)
SIZES = [share * GIB for share in (80, 50, 20, 5)]


def cut(risks, mistake_price, budget=0.01, overdraft_price=0, floor_bytes=0):
    prices, max_risk = Prices(mistake_price, overdraft_price), MAX_RISK_IN_BUDGETS * budget
    return cheapest_booking(ASKED, 100 * GIB, SIZES, risks, max_risk, prices, floor_bytes, SizingSettings())


def test_of_two_jobs_with_one_risk_that_which_would_overdraw_further_is_booked_higher():
    near, far = [0, 0, 0.001, 0.07], [0.07] * 4
    assert cut(near, 0, overdraft_price=20)[0].unit_bytes == 5 * GIB
    assert cut(far, 0, overdraft_price=20) is None


def test_a_booking_at_its_floor_states_the_risk_of_that_size():
    booking, risk = cut([0, 0.01, 0.03, 0.5], 0, floor_bytes=35 * GIB)
    assert (booking.unit_bytes, risk) == (35 * GIB, pytest.approx(0.02))


def test_overdrafts_beyond_their_budget_raise_their_price():
    def price(need_bytes):
        account = RiskBudget()
        account.add_run(100, need_bytes, 60, 0.01)
        return account.prices(GIB, 60, 0, 0.02).overdraft

    assert price(50) == price(102) < price(105) < price(109) == pytest.approx(price(1000))


@pytest.mark.parametrize("real_risk", [0.005, 0.02, 0.08])
def test_stated_risks_come_to_match_the_outcomes(real_risk):
    account = RiskBudget()
    for number in range(8000):
        account.add_run(100, 101 if number % round(1 / real_risk) == 0 else 99, 60, 0.02)
    assert 1 / 1.9 < account.calibrated(0.02) / real_risk < 1.9


def test_a_higher_price_buys_a_safer_size():
    risks = [0.0001, 0.001, 0.01, 0.04]
    assert [cut(risks, price)[0].unit_bytes / GIB for price in (0, 10, 100, 1000)] == [5, 20, 50, 80]
    assert cut(risks, 10_000) is None


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4).map(sorted), st.floats(0, 100), st.floats(1e-4, 0.2))
def test_no_cut_runs_more_than_a_few_times_the_budget(risks, price, budget):
    if found := cut(risks, price, budget):
        grant, risk = found
        assert risk <= MAX_RISK_IN_BUDGETS * budget
        assert grant.unit_bytes % MIB == 0 and 5 * GIB <= grant.unit_bytes <= 80 * GIB


@pytest.mark.parametrize("budget", [0.001, 0.01])
def test_feedback_holds_the_budget_when_every_risk_is_understated_fourfold(budget):
    chance, account, mistakes = random.Random(0), RiskBudget(), 0
    jobs = int(150 / budget)
    for _ in range(jobs):
        scale, stake = budget * chance.lognormvariate(0, 1), chance.lognormvariate(0, 1)
        account.weigh(GIB, stake)
        price = account.prices(GIB, stake, 0, budget).mistake
        found = cut([scale * factor for factor in (0.2, 0.5, 1, 2)], price, budget)
        failed = bool(found) and chance.random() < 4 * found[1]
        account.settle(failed, budget)
        mistakes += failed
    assert 0.8 * budget < mistakes / jobs < 1.5 * budget
