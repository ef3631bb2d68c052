from dataclasses import replace

import pytest

from jobfit.core import events
from jobfit.core.policy.steering import steer, unreal_targets
from jobfit.core.records.decision import Decision, Mode, Placement, Reason
from jobfit.core.records.request import Memory, MemoryKind, Trait
from jobfit.core.records.site import Destination, NodeKind, Partition, Site
from jobfit.errors import JobfitError
from jobfit.schedulers.interface import check_steering
from jobfit.settings import Settings, load_settings
from jobfit.units import GIB, HOUR
from tests.support.engine_story import ASKED, Story, request

SMALL, FAT = NodeKind(32, 128 * GIB, frozenset(), 10, 10), NodeKind(16, 1024 * GIB, frozenset({"ssd"}), 2, 2)


def settings_with(rule=None, **policy):
    steer = {"cpu_bound": rule or {"partition": "fat"}}
    return Settings.model_validate({"policy": {"mode": "enforce", **policy}, "profiles": {"steer": steer}})


def site_with(partition=None, destination=None, origin=None):
    return Site(
        default_partition="main",
        partitions={"main": Partition(**origin or {}), "fat": Partition(**partition or {})},
        destinations={
            "main": Destination(nodes=(SMALL,)),
            "fat": Destination(**{"nodes": (FAT,), **(destination or {})}),
        },
    )


def steered(site=None, settings=None, job=None, **fields):
    asked = request(**{"partition": "main", "account": "science", **(job or {})})
    known = {"mode": Mode.ENFORCE, "profile": "cpu_bound", "profile_confidence": 0.9}
    decision = Decision(decision_id="1", time=0, request=asked, family="", **known | fields)
    return steer(decision, site or site_with(), settings or settings_with())


def test_a_sure_job_goes_where_its_profiles_rule_says():
    assert steered()[0] == Placement(partition="fat")
    both = {"partition": "fat", "prefer": "ssd"}
    assert steered(settings=settings_with(both))[0] == Placement(**both)
    assert steered(settings=settings_with(both), job={"partition": "fat"})[0] == Placement(prefer="ssd")
    ranked = steered(Site(), settings_with({"rank": "Mips"}), job={"partition": None})
    assert ranked[0] == Placement(rank="Mips")
    assert (
        steered(profile="idle") == steered(profile=None) == steered(job={"partition": "fat"}) == (None, None)
    )


def traits(*some):
    return {"job": {"traits": frozenset(some)}}


LEFT_ALONE = [
    ("only 79% likely", {"profile_confidence": 0.799}),
    ("the mode is advise", {"mode": Mode.ADVISE}),
    ("the mode is observe", {"mode": Mode.OBSERVE}),
    ("control group", {"control_group": True}),
    ("has paused", {"holds": (Reason("paused", "an admin has paused jobfit"),)}),
    ("behind", {"holds": (Reason("accounting_stale", "accounting is behind"),)}),
    ("chose its partition", traits(Trait.OWN_PARTITION)),
    ("chose its nodes", traits(Trait.OWN_PLACEMENT)),
    ("chose its nodes", {"settings": settings_with({"rank": "Mips"}), **traits(Trait.OWN_PLACEMENT)}),
    ("reservation", traits(Trait.RESERVATION)),
    ("whole nodes", traits(Trait.EXCLUSIVE)),
    ("whole nodes", {"job": {"memory": None}}),
    ("not known", {"settings": settings_with({"partition": "gone"})}),
    ("not in enforce mode", {"settings": settings_with(partition_modes={"fat": "observe"})}),
    ("large enough", {"settings": settings_with({"prefer": "ssd"})}),
    ("large enough", {"job": {"cpus": 17}}),
    ("large enough", {"job": {"nodes": 3, "tasks": 3, "cpus": 3}}),
    ("large enough", {"job": {"nodes": 2, "tasks": 3, "cpus": 30}}),
    ("large enough", {"site": site_with(destination={"nodes": (replace(FAT, usable=0),)})}),
    ("large enough", {"site": site_with(destination={"most_cpus_per_node": 2})}),
    (
        "large enough",
        {
            "site": site_with(destination={"nodes": (replace(FAT, memory_bytes=32 * GIB),)}),
            "grant": Memory(MemoryKind.PER_NODE, GIB),
        },
    ),
    (
        "no working agent",
        {"site": site_with({"agent_fault": "fat1"}), "resize": Memory(MemoryKind.PER_NODE, GIB)},
    ),
    ("not up", {"site": site_with(destination={"closed": "the partition is not up"})}),
    ("user may not", {"site": site_with(destination={"users": frozenset({"bo"})})}),
    ("user may not", {"site": site_with(destination={"bound_users": frozenset({"ada"})})}),
    ("account may not", {"site": site_with(destination={"accounts": frozenset({"art"})})}),
    ("account may not", {"site": site_with(destination={"denied_accounts": frozenset({"science"})})}),
    ("QOS may not", {"site": site_with(destination={"denied_qos": frozenset({"low"})})}),
    ("that many nodes", {"site": site_with(destination={"least_nodes": 2})}),
    ("preempted", {"site": site_with(destination={"is_preemptible": True})}),
    ("QOS of its own", {"site": site_with({"qos": "tight"})}),
    ("more memory", {"site": site_with({"max_memory": Memory(MemoryKind.PER_CPU, GIB)})}),
    ("another way", {"site": site_with({"exclusive": True})}),
    ("default memory", {"site": site_with(origin={"default_memory": ASKED})}),
    ("default time", {"site": site_with(origin={"default_time_seconds": 8 * HOUR})}),
    ("longer than", {"site": site_with({"max_time_seconds": HOUR})}),
    ("longer than", {"site": site_with({"max_time_seconds": HOUR}), "job": {"time_limit_seconds": None}}),
]


@pytest.mark.parametrize("words, case", LEFT_ALONE, ids=[words for words, _ in LEFT_ALONE])
def test_a_job_is_left_alone_and_told_why(words, case):
    placement, reason = steered(**case)
    assert placement is None and words in reason.text


def test_steering_changes_no_size_and_a_refit_keeps_the_place():
    story, plain = Story(site_with()), Story(site_with())
    story.engine.configure(settings_with())
    for each in (story, plain):
        each.teach(partition="main", energy_joules=9.0).teach(partition="fat", energy_joules=5.0)
    decision, unsteered = (each.submit(request(partition="main")) for each in (story, plain))
    assert decision.partition == "fat"
    assert (decision.energy_joules, unsteered.energy_joules) == pytest.approx((5, 9))
    assert decision.resize == unsteered.resize is not None
    story.tell(events.PauseChanged, True)
    assert story.refit(decision).partition == "fat"
    assert story.submit(request(partition="main")).placement is None


def test_targets_that_the_cluster_lacks_are_named():
    def faults(**rule):
        return " ".join(unreal_targets(settings_with(rule), site_with()))

    assert not faults(partition="fat", prefer="ssd") and not faults(prefer="ssd")
    assert "cpu_bound.partition: there is no partition 'Fat', only fat, main" in faults(partition="Fat")
    assert "no node of main has the feature 'ssd'" in faults(partition="main", prefer="ssd")


@pytest.mark.parametrize(
    "scheduler, lines, words",
    [
        ("none", "[profiles.steer.idle]", "needs a partition"),
        ("none", "profiles.steer.Idle.partition = 'a'", "no profile's name"),
        ("none", "profiles.steer.idle.partition = 'a,b'", "not one name"),
        ("none", "profiles.steer.idle.prefer = 'a&b'", "not one name"),
        ("none", "profiles.steer.idle = { partition = 'a', rank = 'Mips' }", "a rank is for HTCondor"),
        ("slurm", "profiles.steer.idle.rank = 'Mips'", "a rank is for HTCondor"),
        ("htcondor", "profiles.steer.idle.rank = 'Mips +'", "not a ClassAd expression"),
    ],
)
def test_a_wrong_rule_is_refused_by_its_key(tmp_path, scheduler, lines, words):
    if scheduler == "htcondor":
        pytest.importorskip("classad2")
    path = tmp_path / "jobfit.toml"
    path.write_text(f"daemon.scheduler = '{scheduler}'\n{lines}\n")
    with pytest.raises(JobfitError, match=rf"profiles\.steer\.[Ii]dle.*{words}"):
        check_steering(load_settings(path))
