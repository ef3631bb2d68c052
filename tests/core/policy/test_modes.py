from jobfit.core.policy.modes import in_control_group, mode_for
from jobfit.core.records.request import Request, Trait
from jobfit.settings.policy import PolicySettings

SETTINGS = PolicySettings(
    mode="advise",
    partition_modes={"debug": "enforce", "gpu": "observe"},
    qos_modes={"Urgent": "off", "scavenge": "enforce"},
    account_modes={"physics": "observe"},
    user_modes={"alice": "enforce"},
)


def mode(user="bob", **request):
    return mode_for(Request(user=user, **request), SETTINGS)


def test_the_narrowest_setting_wins():
    assert mode() == "advise"
    assert mode(partition="debug") == "enforce"
    assert mode(partition="debug", account="physics") == "observe"
    assert mode("alice", partition="gpu", account="physics") == "enforce"
    assert mode("alice", traits=frozenset({Trait.OPTED_OUT})) == "observe"


def test_a_qos_outranks_a_partition_and_yields_to_an_account():
    assert mode(partition="debug", qos="urgent") == "off"
    assert mode(qos="urgent", traits=frozenset({Trait.OPTED_OUT})) == "off"
    assert mode(partition="gpu", qos="SCAVENGE") == "enforce"
    assert mode(qos="scavenge", account="Physics") == "observe"
    assert mode(qos="scavenge,normal") == "advise"
    assert mode_for(Request(user="bob"), PolicySettings(qos_modes={"normal": "off"})) == "off"


def test_several_partitions_get_the_mildest_mode():
    assert mode(partition="debug,main") == "advise"
    assert mode(partition="debug,gpu") == "observe"


def test_raising_the_enforced_share_only_takes_jobs_out_of_the_control_group():
    ids = [f"{number:016x}" for number in range(5000)]
    groups = {
        share: {each for each in ids if in_control_group(each, PolicySettings(enforce_share=share))}
        for share in (0, 0.2, 0.7, 1)
    }
    assert groups[1] == set()
    assert groups[0.7] < groups[0.2] < groups[0] == set(ids)
    assert 0.77 < len(groups[0.2]) / len(ids) < 0.83
