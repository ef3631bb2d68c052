"""The modify hook's table of cases. test_on_slurm.py shows that slurmctld obeys it."""

import pytest

from tests.plugins.fitter import tag

KEPT, CUT, UNDONE = tag("n4000:4000:t0:kept"), tag("n4000:500:t0:cut"), tag("n4000:4000:t0:undone")
EVICTED, RESCUED = tag("n4000:500:t0:evicted"), tag("n4000:4000:t0:rescued")
BOOKED = {"admin_comment": CUT, "min_mem_per_node": 500}
RUNNING, COMPLETING = 1, 0x8000
ROOT, OWNER, DAEMON = 0, 54321, 54322
ACCEPTED, REFUSED = "0", "-1"
CUTTING = {"admin_comment": CUT, "min_mem_per_node": 500}
PEAK = "peak:700:690:4000:1798700000:3600:1"
MEASURED, APPROVED = f"{KEPT} {PEAK}", f"{KEPT} {PEAK} rebook:800:800"
SHRINKING = {"admin_comment": APPROVED, "min_mem_per_node": 800}
# One that asked for 1000 MiB for each of four CPUs.
PER_CPU = {"admin_comment": f"{tag('c1000:1000:t0:kept')} {PEAK} rebook:200:800", "min_mem_per_node": 800}


def running(field, mib=4000):
    return {"job_state": RUNNING, "admin_comment": field, "min_mem_per_node": mib}


CASES = {
    "an agent's measurement": ({"admin_comment": MEASURED}, running(KEPT), ACCEPTED),
    "a booking for a running job": ({"admin_comment": APPROVED}, running(MEASURED), ACCEPTED),
    "the same, once it was requeued": ({"admin_comment": APPROVED}, {"admin_comment": MEASURED}, REFUSED),
    "the same, once it was measured again": ({"admin_comment": APPROVED}, running(f"{MEASURED}1"), REFUSED),
    "the same, once its user has shrunk it": ({"admin_comment": APPROVED}, running(MEASURED, 900), REFUSED),
    "withdrawing that booking": ({"admin_comment": MEASURED}, running(APPROVED), ACCEPTED),
    "withdrawing it too late": ({"admin_comment": MEASURED}, running(APPROVED, 800), REFUSED),
    "shrinking a job to it": (SHRINKING, running(APPROVED), ACCEPTED),
    "the same, once it was withdrawn": (SHRINKING, running(MEASURED), REFUSED),
    "the same, once the job was requeued": (SHRINKING, {"admin_comment": APPROVED}, REFUSED),
    "the same, by hand": ({"min_mem_per_node": 800}, {"admin_comment": APPROVED}, REFUSED),
    "the tag after the shrinking": (
        {"admin_comment": f"{tag('n4000:800:t0:cut')} {PEAK} rebook:800:800"},
        running(APPROVED, 800),
        ACCEPTED,
    ),
    "that tag before it": (
        {"admin_comment": f"{tag('n4000:800:t0:cut')} {PEAK} rebook:800:800"},
        running(APPROVED),
        REFUSED,
    ),
    "an eviction between the two": (
        {"admin_comment": f"{tag('n4000:800:t0:evicted')} {PEAK} rebook:800:800"},
        running(APPROVED, 800),
        ACCEPTED,
    ),
    "the request back after a rebooked job's requeue": (
        {"admin_comment": f"{tag('c1000:1000:t0:undone')} {PEAK} rebook:200:800", "min_mem_per_cpu": 1000},
        PER_CPU,
        ACCEPTED,
    ),
    "a re-fit": (CUTTING, {}, ACCEPTED),
    "a first tag": (CUTTING, {"admin_comment": None}, ACCEPTED),
    "a re-fit of a job that has started": (CUTTING, {"job_state": RUNNING}, REFUSED),
    "a new tag on a job that has started": ({"admin_comment": UNDONE}, {"job_state": RUNNING}, REFUSED),
    "a re-fit after the user's own change": (CUTTING, {"min_mem_per_node": 9000}, REFUSED),
    "a re-fit after a change of kind": (
        CUTTING,
        {"min_mem_per_node": None, "min_mem_per_cpu": 4000},
        REFUSED,
    ),
    "a re-fit of a rescued job": (CUTTING, {"admin_comment": RESCUED}, REFUSED),
    "a re-fit after a change of time_min": ({**CUTTING, "time_min": 9}, {"time_min": 5}, REFUSED),
    "a re-fit after an edit of the field": (CUTTING, {"admin_comment": f"{KEPT} seen"}, REFUSED),
    "reviving a final tag": ({"admin_comment": KEPT}, {"admin_comment": UNDONE}, REFUSED),
    "marking the user's change": ({"admin_comment": UNDONE}, {"min_mem_per_node": 9000}, ACCEPTED),
    "an eviction": ({"admin_comment": EVICTED}, {**BOOKED, "job_state": RUNNING}, ACCEPTED),
    "an eviction of a job that waits": ({"admin_comment": EVICTED}, BOOKED, REFUSED),
    "an eviction of a job that is not booked": ({"admin_comment": EVICTED}, {"job_state": RUNNING}, REFUSED),
    "a wait for memory": (
        {"admin_comment": f"{CUT} waited:40s", "time_limit": 61},
        {**BOOKED, "admin_comment": f"{CUT} waited:9s", "job_state": RUNNING},
        ACCEPTED,
    ),
    "the request back after an eviction": (
        {"admin_comment": RESCUED, "min_mem_per_node": 4000},
        {**BOOKED, "admin_comment": EVICTED, "job_state": COMPLETING},
        ACCEPTED,
    ),
    "the same, once the daemon has done it": (
        {"admin_comment": RESCUED, "min_mem_per_node": 4000},
        {"admin_comment": RESCUED},
        ACCEPTED,
    ),
    "the same, once the job runs again": (
        {"admin_comment": RESCUED, "min_mem_per_node": 4000},
        {**BOOKED, "admin_comment": EVICTED, "job_state": RUNNING},
        REFUSED,
    ),
    "a rescue by the epilog of release 0.1.0": (
        {"admin_comment": RESCUED, "time_min": 0},
        {"admin_comment": CUT, "job_state": COMPLETING},
        ACCEPTED,
    ),
    "a note beside the tag of a running job": (
        {"admin_comment": f"{KEPT} seen"},
        {"job_state": RUNNING},
        ACCEPTED,
    ),
    "Jobstats' summary": ({"admin_comment": "JS1:abc"}, {"job_state": RUNNING}, ACCEPTED),
    "anything else": ({"name": "new"}, {"job_state": RUNNING}, ACCEPTED),
}


def job(**fields):
    return {"job_id": 7, "job_state": 0, "admin_comment": KEPT, "min_mem_per_node": 4000, **fields}


def test_only_a_stale_update_of_ours_is_refused(any_lua, folder):
    any_lua.install(folder, folder / "missing.sock")
    for case, (update, present, verdict) in CASES.items():
        said = any_lua.call("modify", update, job(**present), ROOT)
        assert (said.pop("code"), set(said)) == (verdict, {"log"} if verdict == REFUSED else set()), case


@pytest.mark.parametrize(
    ("present", "written", "stored"),
    [
        (CUT, "mine", f"mine {CUT}"),
        (CUT, "", CUT),
        (CUT, tag("n999999:500:t0:cut") + " mine", f"mine {CUT}"),
        (f"{CUT} waited:9s", f"mine {CUT} waited:999s", f"mine {CUT} waited:9s"),
        (APPROVED, f"mine {KEPT} {PEAK} rebook:1:1", f"mine {APPROVED}"),
        (RESCUED, CUT, RESCUED),
        (None, f"mine {CUT}", "mine"),
    ],
)
def test_a_user_can_neither_write_nor_erase_a_tag_in_the_comment(any_lua, folder, present, written, stored):
    trusted = (str(DAEMON),)
    any_lua.install(
        folder, folder / "missing.sock", slurm__tag_field="comment", plugin__trusted_users=trusted
    )
    assert any_lua.call("modify", {"comment": written}, job(comment=present), OWNER) == {
        "code": "0",
        "comment": stored,
    }
    assert any_lua.call("modify", {"comment": CUT}, job(comment=KEPT), DAEMON) == {"code": "0"}


def test_our_time_min_and_no_other_is_dropped_when_the_job_is_moved_or_its_limit_changed(any_lua, folder):
    any_lua.install(folder, folder / "missing.sock")

    def time_min_after(update, **present):
        soft = job(**{"admin_comment": tag("n4000:4000:t10:kept"), "time_min": 10, **present})
        return any_lua.call("modify", update, soft, OWNER).get("time_min")

    moves = [{"partition": "short"}, {"qos": "debug"}, {"time_limit": 5}]
    assert [time_min_after(update) for update in moves] == ["0"] * 3
    assert time_min_after({"name": "new"}) is None
    assert time_min_after({"time_limit": 5, "time_min": 2}) is None
    assert time_min_after({"time_limit": 50}, time_min=20) is None
    assert time_min_after({"time_limit": 50}, job_state=RUNNING) is None


def test_a_job_that_is_moved_or_resized_gets_its_request_back(any_lua, folder):
    any_lua.install(folder, folder / "missing.sock")

    def memory_after(update, held_mib=500):
        cut = job(admin_comment=CUT, min_mem_per_node=held_mib)
        return any_lua.call("modify", update, cut, OWNER).get("min_mem_per_node")

    for update in ({"qos": "small"}, {"account": "art"}, {"min_cpus": 8}, {"max_nodes": 2}, {"num_tasks": 4}):
        assert memory_after(update) == "4000"
    assert memory_after({"qos": "small"}, held_mib=900) is None
    assert memory_after({"qos": "small", "min_mem_per_cpu": 100}) is None
    assert memory_after({"time_limit": 5}) is None


def test_a_rebooked_job_that_is_requeued_and_moved_gets_its_request_back(any_lua, folder):
    any_lua.install(folder, folder / "missing.sock")
    assert any_lua.call("modify", {"qos": "small"}, job(**PER_CPU), OWNER)["min_mem_per_cpu"] == "1000"


@pytest.fixture
def accepts(any_lua, folder):
    any_lua.install(folder, folder / "missing.sock")
    return lambda update, uid=OWNER, **now: (
        any_lua.call("modify", update, job(**now), uid)["code"] == ACCEPTED
    )


def test_a_user_cannot_give_a_moved_job_its_booking_back(accepts):
    assert not accepts({"qos": "small", "min_mem_per_node": 500}, **BOOKED)
    assert accepts({"qos": "small", "min_mem_per_node": 501}, **BOOKED)
    assert not accepts({"min_mem_per_node": 500}, admin_comment=CUT)
    assert accepts({"min_mem_per_node": 500}, admin_comment=UNDONE)


def test_a_job_that_was_just_moved_is_not_booked_on_an_older_look(accepts, any_lua):
    assert accepts({"qos": "small"})
    assert not accepts(CUTTING, ROOT)
    any_lua.call("wait", 121)
    assert accepts(CUTTING, ROOT)


def test_an_announced_booking_is_set_in_the_owners_name_only_if_nothing_came_between(accepts):
    booking = {"min_mem_per_node": 500}
    assert accepts({"admin_comment": CUT}, ROOT)
    assert accepts(booking, admin_comment=CUT)
    assert not accepts(booking, admin_comment=UNDONE)
    assert not accepts(booking, admin_comment=CUT, job_state=RUNNING)
    assert accepts({"qos": "small"}, admin_comment=CUT)
    assert not accepts(booking, admin_comment=CUT)
