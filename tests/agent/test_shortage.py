import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobfit.agent.shortage import JobMemory, plan_node

NODE = 10_000
MAX_WAIT = 600


def job(key, booked, limit, used, **more):
    return JobMemory(key, booked, limit, used, **{"run_seconds": 1000} | more)


def plan(*jobs, physical=2 * NODE, was_closed=False):
    return plan_node(jobs, NODE, physical, was_closed, MAX_WAIT)


def pressed(key, booked, limit, used, **more):
    return job(key, booked, limit, used, allowance_bytes=used, **more)


OWNER = job("owner", 6000, 6000, 5800)


@pytest.mark.parametrize(
    ("jobs", "physical", "closed", "waiting", "evictions"),
    [
        pytest.param([job("a", 1000, 9000, 1500), job("b", 1000, 9000, 500)], NODE, False, [], [], id="room"),
        pytest.param([OWNER, job("a", 4000, 9000, 3900)], NODE, False, [], [], id="full, but no overdraft"),
        pytest.param([OWNER, job("a", 3000, 9000, 3500)], NODE, True, [], [], id="nearly full"),
        pytest.param([OWNER, pressed("a", 1000, 9000, 4000)], NODE, True, ["a"], [], id="waits"),
        pytest.param(
            [OWNER, pressed("a", 1000, 9000, 4000, waited_seconds=MAX_WAIT)],
            NODE,
            True,
            ["a"],
            ["a"],
            id="too long",
        ),
        pytest.param(
            [OWNER, pressed("a", 1000, 9000, 4000, nodes=2)], NODE, True, ["a"], ["a"], id="several nodes"
        ),
        pytest.param(
            [OWNER, job("a", 1000, 9000, 4500)], 2 * NODE, True, ["a"], [], id="only past RealMemory"
        ),
        pytest.param(
            [OWNER, job("a", 1000, 9000, 4500)], NODE, True, ["a"], ["a"], id="past the real memory"
        ),
        pytest.param(
            [pressed("old", 1000, 9000, 5000, run_seconds=9000), pressed("young", 1000, 9000, 5000)],
            *(NODE, True, ["old", "young"], ["young"]),
            id="all wait",
        ),
        pytest.param(
            [pressed("a", 1000, NODE, NODE)], NODE - 100, True, [], [], id="alone, as without jobfit"
        ),
    ],
)
def test_a_node_closes_then_jobs_wait_and_last_one_is_evicted(jobs, physical, closed, waiting, evictions):
    planned = plan(*jobs, physical=physical)
    assert (planned.is_closed, sorted(planned.waiting), planned.evictions) == (closed, waiting, evictions)


def test_a_waiting_job_goes_on_when_memory_is_free():
    planned = plan(job("owner", 6000, 6000, 1000), pressed("a", 1000, 9000, 4000, is_waiting=True))
    assert not planned.waiting
    assert planned.allowances["a"] > 8000


@pytest.mark.parametrize("steady_bytes", [3000, 8000])
@pytest.mark.parametrize("overshoot", [0, 40])
def test_an_overdrawn_job_that_does_not_grow_runs_on_and_is_waited_for(steady_bytes, overshoot):
    grower = pressed("grower", 1000, 9000, NODE - steady_bytes + overshoot)
    allowance = None
    for _ in range(3):
        steady = job("steady", 1000, 9000, steady_bytes, allowance_bytes=allowance)
        planned = plan_node([steady, grower], NODE, 2 * NODE, False, MAX_WAIT, margin_bytes=100)
        assert (planned.waiting, planned.evictions) == ({"grower"}, [])
        allowance = planned.allowances["steady"]


def test_an_allowance_is_never_more_than_the_node_has():
    planned = plan(OWNER, job("a", 3000, 9000, 0))
    assert OWNER.used_bytes + planned.allowances["a"] <= NODE


def test_a_closed_node_does_not_open_at_the_mark_where_it_closed():
    jobs = (job("owner", 6500, 6500, 5800), job("a", 2900, 9000, 3000))
    assert [plan(*jobs, was_closed=was).is_closed for was in (False, True)] == [False, True]


def test_a_job_cannot_creep_into_the_reserve():
    used, allowance = 1000, None
    for _ in range(100):
        planned = plan(OWNER, job("a", 1000, 9000, used, allowance_bytes=allowance))
        used = allowance = planned.allowances["a"]
    assert planned.waiting == {"a"}
    assert OWNER.used_bytes + used <= NODE - 200


@st.composite
def nodes(draw):
    jobs = []
    for key in range(draw(st.integers(0, 8))):
        booked = draw(st.integers(1, NODE // 8))
        limit = draw(st.sampled_from([booked, 2 * booked, NODE]))
        used = draw(st.integers(0, limit))
        more = {"waited_seconds": draw(st.sampled_from([0, MAX_WAIT])), "nodes": draw(st.integers(1, 2))}
        jobs.append(
            job(key, booked, limit, used, allowance_bytes=draw(st.sampled_from([None, used])), **more)
        )
    return jobs


@given(nodes(), st.integers(NODE // 2, 2 * NODE))
def test_a_job_within_its_booking_is_never_touched(jobs, physical):
    planned = plan(*jobs, physical=physical)
    for each in jobs:
        assert planned.allowances.get(each.key, each.limit_bytes) >= each.booked_bytes
        if each.used_bytes <= each.booked_bytes:
            assert each.key not in {*planned.waiting, *planned.evictions}
