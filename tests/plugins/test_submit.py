"""The submit hook on every Lua, against a real gRPC server."""

import json
import os
import re

import pytest

from jobfit.rpc.submission import script_mentions, user_word
from jobfit.v1 import fit_pb2
from tests.plugins.fitter import tag
from tests.plugins.lua_process import LUAS, PLUGINS, SCRIPT, Lua

CUT = tag("n4000:500:t0:cut")
PLAIN = {
    "user": b"alice",
    "cpus": 1,
    "tag_field": "admin_comment",
    "carries_request": True,
    "hides_soft_limit": True,
    "can_repeat": True,
}
SITE_MODIFY = "function slurm_job_modify() return 0 end\n"


def test_field_numbers_are_the_contracts():
    table = re.search(r"FIELD_NUMBERS = \{(.*?)\}", (PLUGINS / "slurm/request.lua").read_text(), re.DOTALL)[1]
    numbers = {name: int(number) for name, number in re.findall(r"(\w+) = (\d+)", table)}
    contract = {field.name: field.number for field in fit_pb2.FitRequest.DESCRIPTOR.fields}
    assert numbers == {name: number for name, number in contract.items() if name != "dry_run"}


def test_what_the_user_left_unset_is_absent(hook, fitter):
    assert hook.submit() == {}
    assert fitter.requests == [
        fit_pb2.FitRequest(**PLAIN, script=SCRIPT.encode(), script_size_bytes=len(SCRIPT))
    ]


def test_numbers_arrive_whole(hook, fitter):
    hook.submit(
        min_mem_per_node=2**40 + 1, time_limit=2**32 - 1, requeue=0, num_tasks=128, cpus_per_task=16384
    )
    hook.submit(min_mem_per_node=0)
    large, whole_node = fitter.requests
    assert (large.memory_per_node_mib, large.time_limit_minutes) == (2**40 + 1, 2**32 - 1)
    assert (large.tasks, large.cpus_per_task, large.HasField("requeue"), large.requeue) == (
        128,
        16384,
        True,
        False,
    )
    assert whole_node.HasField("memory_per_node_mib")


def test_huge_and_odd_text_is_clipped_and_arrives_as_bytes(hook, fitter):
    fitter.answer(CUT)
    name = b"%s%n \"'\n\xff\xfe" * 3
    long = dict.fromkeys(("comment", "dependency", "array_inx", "account", "partition", "qos"), "x" * 100000)
    environment = {"LOADEDMODULES": "gcc/12:" * 10_000}
    said = hook.submit(
        name=name, script="#" * 4 * 2**20, environment=environment, min_mem_per_node=4000, **long
    )
    assert said == {"admin_comment": CUT, "min_mem_per_node": "500"}
    [request] = fitter.requests
    assert (request.name, len(request.script), request.script_size_bytes) == (name, 16384, 4 * 2**20)


@pytest.mark.parametrize(
    ("start", "line", "word"),
    [
        (100_000, "# JobFit: off", "off"),
        (16_380, "#JOBFIT off", "off"),
        (16_384 - len("#jobfit never"), "#jobfit never cuts this one", ""),
        (100_000, "/opt/jobfit/run\n" * 1000, ""),
        (100_000, "# jobfit said 4G\n" * 1000 + "#JOBFIT off", "off"),
    ],
    ids=["late", "across", "prose across", "paths", "crowded"],
)
def test_an_opt_out_counts_anywhere_in_a_long_script(hook, fitter, start, line, word):
    script = f"{'x' * (start - 1)}\n{line}\n{'y' * 100}\n"
    hook.submit(script=script)
    [sent] = fitter.requests
    assert user_word(sent) == word
    sent.script_mentions = script_mentions(script.encode())  # As `jobfit fit` sends it.
    assert user_word(sent) == word


APPLIED = [
    ("n4000:500:t0:cut", {"min_mem_per_node": 4000}, {"min_mem_per_node": "500"}),
    ("c4000:500:t0:cut", {"min_mem_per_cpu": 4000}, {"min_mem_per_cpu": "500"}),
    ("c1000:200:t0:cut", {}, {"min_mem_per_cpu": "200"}),
    ("n4000:500:t0:cut", {"min_mem_per_node": 4000, "requeue": 0}, {"min_mem_per_node": "500"}),
    ("n4000:6000:t0:kept", {"min_mem_per_node": 4000}, {"min_mem_per_node": "6000"}),
    ("c1000:1000:t0:kept", {}, {}),
    ("x0:0:t0:kept", {"min_mem_per_node": 0}, {}),
    ("x0:0:t10:kept", {"time_limit": 60}, {"time_min": "10"}),
    ("x0:0:t10:kept", {"partition": "short"}, {"time_min": "10"}),
]


def test_the_tag_says_what_to_apply(hook, fitter):
    for rest, job, changes in APPLIED:
        fitter.answer(tag(rest), "jobfit: done")
        assert hook.submit(**job) == {"admin_comment": tag(rest), "user": "jobfit: done", **changes}, rest


def test_the_request_goes_into_the_environment_and_an_inherited_one_does_not_stay(hook, fitter):
    def carried(rest, **job):
        fitter.answer(rest and tag(rest))
        inherited = {"script": SCRIPT, "environment": {"SLURM_JOBFIT_REQUEST": "n900000:requeue"}}
        return hook.call("request_of", inherited | job)["request"]

    assert carried("n4000:500:t0:cut") == carried("n4000:500:t0:cut", requeue=0) == "n4000"
    assert carried("c1000:1000:t0:kept", requeue=1) == "c1000:requeue"
    assert carried("") == carried("x0:0:t0:kept") == carried("n4000:0:t0:cut") == ""
    fitter.stop()
    assert carried("n4000:500:t0:cut") == ""


def test_a_soft_limit_is_set_only_on_a_job_that_is_told_its_real_one(hook, fitter):
    def told(**job):
        return hook.call("request_of", {"script": SCRIPT, "environment": {}} | job).get("limit")

    fitter.answer(tag("x0:0:t0:kept"))
    assert (told(time_limit=90), told(partition="short"), told()) == ("90", "30", None)
    assert told(time_limit=90, bitflags=2**41 + 8) is None
    assert not fitter.requests[-1].hides_soft_limit
    fitter.answer(tag("x0:0:t20:kept"))
    assert "time_min" in hook.call("submit", {"script": SCRIPT, "time_limit": 90})
    assert "time_min" not in hook.call("submit", {"script": SCRIPT, "time_limit": 90, "bitflags": 2**41})
    assert "time_min" not in hook.call("submit", {"time_limit": 90})


def test_a_job_is_steered_only_where_the_controller_would_take_it_now(hook, fitter):
    kept, owner = tag("x0:0:t0:kept"), {"account": "science", "qos": "normal"}
    for placement, job, is_applied in (
        ({"partition": "short", "prefer": "ssd"}, {}, True),
        ({"prefer": "ssd"}, {"partition": "main"}, True),
        ({"partition": "owned"}, owner, True),
        ({"partition": "owned"}, owner | {"account": "sci"}, False),
        ({"partition": "owned"}, owner | {"qos": "low"}, False),
        ({"partition": "owned"}, owner | {"qos": "normal,low"}, False),
        ({"partition": "owned"}, owner | {"qos": "normal,high"}, True),
        ({"partition": "short"}, {"partition": "main"}, False),
        ({"partition": "short"}, {"time_limit": 61}, False),
        ({"partition": "short"}, {"pn_min_tmp_disk": 100}, False),
        ({"partition": "draining"}, {}, False),
        ({"partition": "gone"}, {}, False),
        ({"prefer": "ssd"}, {"features": "intel"}, False),
        ({"prefer": "ssd|"}, {}, False),
    ):
        fitter.answer(kept, **placement)
        said = hook.submit(**job)
        said.pop("log", None)
        assert said == ({"admin_comment": kept, **placement} if is_applied else {}), (placement, job)


REFUSED = {
    "another size": ("n4001:500:t0:cut", {}),
    "another kind": ("c4000:500:t0:cut", {}),
    "a cut to nothing, which means the whole node": ("n4000:0:t0:cut", {}),
    "a cut that is a raise": ("n4000:5000:t0:cut", {}),
    "a booking that is not marked as one": ("n4000:500:t0:kept", {}),
    "a final state": ("n4000:4000:t0:rescued", {}),
    "a cut of an unknown request": ("x0:500:t0:cut", {}),
    "a size for whole nodes": ("n0:500:t0:kept", {"min_mem_per_node": 0}),
    "a raise past the partition's limit": ("n4000:64001:t0:kept", {}),
    "memory per GPU": ("n4000:500:t0:cut", {"mem_per_tres": "gres:gpu:100"}),
    "srun": ("n4000:500:t0:cut", {"script": None}),
    "the state of a former release": ("n4000:500:t0:retry", {}),
    "heterogeneous": ("n4000:500:t0:cut", {"het_job_offset": 0}),
    "scrontab": ("n4000:500:t0:cut", {"cron_job": True}),
    "the user's own time_min": ("n4000:500:t10:cut", {"time_limit": 60, "time_min": 5}),
    "time_min over the limit": ("n4000:500:t61:cut", {"time_limit": 60}),
    "time_min over the default limit": ("n4000:500:t31:cut", {"partition": "short"}),
    "time_min with no limit": ("n4000:500:t10:cut", {}),
    "time_min with an endless limit": ("n4000:500:t10:cut", {"time_limit": 2**32 - 1}),
    "time_min round a partition's limit": (
        "n4000:500:t10:cut",
        {"time_limit": 90, "partition": "main,short"},
    ),
    "time_min in an unknown partition": ("n4000:500:t10:cut", {"time_limit": 60, "partition": "gone"}),
    "more than a tag": ('n4000:500:t0:cut","admin":"', {}),
    "no tag": ("nonsense", {}),
}


def test_a_reply_that_does_not_fit_the_job_changes_nothing(hook, fitter):
    for case, (rest, job) in REFUSED.items():
        fitter.answer(tag(rest), "jobfit: cut")
        said = hook.submit(**{"min_mem_per_node": 4000, **job})
        said.pop("log", None)
        assert said == {}, case
    assert len(fitter.requests) == len(REFUSED)


def test_the_message_is_one_harmless_line(hook, fitter):
    fitter.answer(message="%s %n 100% é\n\x1b[2J\x9b\0" + "x" * 1000)
    line = hook.submit()["user"]
    assert line.startswith("%s %n 100% é  [2J  xxx")
    assert len(line) <= 600


def test_the_tag_shares_its_field(hook, fitter):
    fitter.answer(CUT)
    assert hook.submit(admin_comment="billed")["admin_comment"] == f"billed {CUT}"
    assert json.loads(hook.submit(admin_comment='{"a": 1}')["admin_comment"]) == {"a": 1, "jobfit": CUT}


def test_a_comment_with_no_room_for_the_tag_is_not_cut(lua, folder, fitter):
    lua.install(folder, fitter.socket, slurm__tag_field="comment")
    fitter.answer(CUT)
    assert lua.submit(comment="mine")["comment"] == f"mine {CUT}"
    assert set(lua.submit(comment="x" * 1000)) == {"log"}


def test_the_sites_rules_come_first_and_their_verdict_stands(lua, folder, fitter):
    rules = """function slurm_job_submit(job)
        if job.name == "refused" then return 2002 elseif job.name == "broken" then error("typo", 0) end
        job.min_mem_per_node = 4000
    end\n"""
    lua.install(folder, fitter.socket, rules + SITE_MODIFY)
    fitter.answer(CUT)
    assert lua.call("submit", {"name": "refused"}) == {"code": "2002"}
    assert lua.call("submit", {"name": "broken", "admin_comment": CUT}) == {
        "raised": "typo",
        "admin_comment": "",
    }
    assert fitter.requests == []
    assert lua.call("submit", {"script": SCRIPT}) == {"admin_comment": CUT, "min_mem_per_node": "500"}
    assert fitter.requests[0].memory_per_node_mib == 4000


def test_loading_the_plugin_twice_is_loading_it_once(hook, folder, fitter):
    fitter.answer(CUT)
    hook.call("load", folder / "jobfit/plugin.lua")
    assert (hook.submit()["admin_comment"], len(fitter.requests)) == (CUT, 1)


def test_a_fault_in_reading_the_job_is_logged_once_and_not_raised(hook, fitter):
    assert "no such field" in hook.submit(raises="shared")["log"]
    assert hook.submit(raises="admin_comment") == {}
    assert hook.submit(min_cpus=-1) == {}


@pytest.mark.parametrize("version", LUAS)
def test_without_luaposix_jobs_go_through_and_the_doctor_is_told(version, folder):
    with Lua(version, {"PATH": os.environ["PATH"], "LUA_PATH": "none", "LUA_CPATH": "none"}) as lua:
        lua.install(folder, folder / "fit.sock", slurm__tag_field="comment")
        said = lua.submit(comment=f"forged {CUT}")
        assert (said["comment"], "luaposix" in said["log"], "user" in said) == ("forged", True, False)
        assert (
            f"luaposix installed for Lua {version[3:]}"
            in lua.submit(environment={"JOBFIT": "doctor"})["user"]
        )
