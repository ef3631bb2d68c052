"""Where a job is sent for its profile: only by the site's own rule, and only where it is allowed and fits."""

import math
from collections.abc import Iterator
from dataclasses import replace

from jobfit.core.policy.admission import full_pause
from jobfit.core.policy.exemptions import exemptions
from jobfit.core.policy.modes import mode_for
from jobfit.core.records.decision import Decision, Mode, Placement, Reason, tag_for
from jobfit.core.records.request import Request, Trait
from jobfit.core.records.site import Destination, Partition, Site
from jobfit.settings import Settings
from jobfit.settings.profiles import SteeringRule

_TIED_DOWN = {
    Trait.OWN_PLACEMENT: "its user chose its nodes or hardware",
    Trait.RESERVATION: "it runs in a reservation",
    Trait.HETEROGENEOUS: "it is a heterogeneous job",
    Trait.FEDERATED: "it is a federated job",
    Trait.SCRONTAB: "it is a scrontab job",
}


def steer(decision: Decision, site: Site, settings: Settings) -> tuple[Placement | None, Reason | None]:
    """Nothing at all for a profile that has no rule."""
    rule = settings.profiles.steer.get(decision.profile or "")
    if rule is None:
        return None, None
    placement = Placement(partition=rule.partition, prefer=rule.prefer, rank=rule.rank)
    if obstacle := next(_obstacles(decision, rule, site, settings), None):
        return None, Reason("not_steered", f"it is not steered to {placement}: {obstacle}")
    if rule.partition and rule.partition == (decision.request.partition or site.default_partition):
        if not rule.prefer:
            return None, None
        placement = Placement(prefer=rule.prefer)
    if why := why_not_enforced(decision):
        return None, Reason("would_steer", f"it would be steered to {placement}, but {why}")
    return placement, Reason("steered", f"the site steers {decision.profile} jobs to {placement}")


def why_not_enforced(decision: Decision) -> str | None:
    if decision.mode is not Mode.ENFORCE:
        return f"the mode is {decision.mode}"
    if decision.control_group:
        return "it is in the control group"
    pause = full_pause(decision.holds)
    return pause.text if pause else None


def tied_down(traits: frozenset[Trait], site: Site) -> Iterator[str]:
    yield from (text for trait, text in _TIED_DOWN.items() if trait in traits)
    if site.federated:
        yield _TIED_DOWN[Trait.FEDERATED]


def unreal_targets(settings: Settings, site: Site) -> list[str]:
    """What the rules name and the Slurm cluster does not have."""
    faults = []
    for profile, rule in settings.profiles.steer.items():
        key = f"profiles.steer.{profile}"
        if rule.partition and rule.partition not in site.partitions:
            known = ", ".join(sorted(site.partitions))
            faults.append(f"{key}.partition: there is no partition {rule.partition!r}, only {known}")
        elif rule.prefer and not any(
            rule.prefer in kind.features
            for name, destination in site.destinations.items()
            if rule.partition in (None, name)
            for kind in destination.nodes
        ):
            nodes = f"node of {rule.partition}" if rule.partition else "node"
            faults.append(f"{key}.prefer: no {nodes} has the feature {rule.prefer!r}")
    return faults


def _obstacles(decision: Decision, rule: SteeringRule, site: Site, settings: Settings) -> Iterator[str]:
    request, confidence = decision.request, decision.profile_confidence or 0.0
    if confidence < settings.profiles.least_confidence:
        yield f"its profile is only {math.floor(confidence * 100)}% likely"
    yield from tied_down(request.traits, site)
    if rule.rank:
        return
    origin = request.partition or site.default_partition or ""
    # Never the booking, since the job may use its whole request.
    job_bytes = max(request.memory_bytes or 0, decision.memory_bytes or 0)
    for name in (rule.partition or origin).split(","):
        if name not in site.partitions or name not in site.destinations:
            yield f"the partition {name} is not known"
            return
        if is_moved := rule.partition and name != origin:
            if Trait.OWN_PARTITION in request.traits or origin not in site.destinations:
                yield "its user chose its partition"
                return
            yield from _refusals(request, site.destinations[name])
            most = site.partitions[name].max_memory
            if most and most.job_bytes(request.nodes, request.cpus) < job_bytes:
                yield "it asks for more memory than the partition allows"
            if site.partitions[name].agent_fault and tag_for(decision).is_cut:
                yield "it is booked below its request, and a node there has no working agent"
        if not has_room(request, job_bytes / request.nodes, site.destinations[name], rule.prefer):
            yield "too few working nodes there are large enough"
        if is_moved:
            yield from _changes(request, origin, name, site, settings)


def _refusals(request: Request, destination: Destination) -> Iterator[str]:
    if destination.closed:
        yield destination.closed
    each_qos = (request.qos or "").split(",")
    lists = (
        ("user", request.user, destination.users, destination.bound_users),
        ("account", request.account, destination.accounts, destination.denied_accounts),
        *(("QOS", qos or None, destination.qos, destination.denied_qos) for qos in each_qos),
    )
    for noun, value, allowed, denied in lists:
        if (allowed is not None and value not in allowed) or value in denied or (denied and value is None):
            yield f"its {noun} may not be allowed there"
    if not destination.least_nodes <= request.nodes <= (destination.most_nodes or math.inf):
        yield "the partition does not take jobs of that many nodes"


def _changes(request: Request, origin: str, target: str, site: Site, settings: Settings) -> Iterator[str]:
    """The ways in which it would not be the same job there."""
    old, new = site.partitions[origin], site.partitions[target]
    if new.qos not in (None, old.qos):
        yield "the partition has a QOS of its own, whose limits may refuse it"
    if site.destinations[target].is_preemptible and not site.destinations[origin].is_preemptible:
        yield "it could be preempted there"
    if request.memory is None or Trait.EXCLUSIVE in request.traits or old.exclusive:
        yield "it takes whole nodes, which may be smaller there"
    elif request.memory == old.default_memory and new.default_memory != old.default_memory:
        yield "it may rely on the default memory, which differs there"
    yield from _time_changes(request.time_limit_seconds, old, new)
    moved = replace(request, partition=target)
    mode_here, mode_there = mode_for(request, settings.policy), mode_for(moved, settings.policy)
    if mode_here is Mode.ENFORCE and mode_there is not Mode.ENFORCE:
        yield "that partition is not in enforce mode"
    if not set(exemptions(moved, site, settings.policy)) <= set(exemptions(request, site, settings.policy)):
        yield "its memory would be allotted in another way there"


def _time_changes(limit_seconds: int | None, old: Partition, new: Partition) -> Iterator[str]:
    if (
        limit_seconds in (None, old.default_time_seconds)
        and new.default_time_seconds != old.default_time_seconds
    ):
        yield "it may rely on the default time limit, which differs there"
    if (limit_seconds or old.max_time_seconds or math.inf) > (new.max_time_seconds or math.inf):
        yield "its time limit is longer than the partition allows"


def has_room(request: Request, node_bytes: float, destination: Destination, feature: str | None) -> bool:
    """On the fewest nodes that it may get. Slurm might spread it further, but need not."""
    tasks_per_node = math.ceil(request.tasks / request.nodes)
    cpus = math.ceil(request.cpus / request.tasks) * tasks_per_node
    node_bytes *= max(1.0, cpus * request.nodes / request.cpus)
    if cpus > (destination.most_cpus_per_node or math.inf):
        return False
    return request.nodes <= sum(
        kind.usable
        for kind in destination.nodes
        if kind.cpus >= cpus and kind.memory_bytes >= node_bytes and (not feature or feature in kind.features)
    )
