"""The daemon's state in one message."""

from importlib.metadata import version

from jobfit.core.policy.modes import enforces
from jobfit.core.records.change import Action
from jobfit.core.records.decision import Reason
from jobfit.core.records.site import Site
from jobfit.daemon.activity import Activity
from jobfit.daemon.host import EngineHost
from jobfit.schedulers.tasks import NodesRead
from jobfit.settings.policy import PolicySettings
from jobfit.units import listed
from jobfit.v1 import admin_pb2, fit_pb2

_VERSION = version("jobfit")
_LEARNING = Reason("learning", "the history is still being learned")
_STANDBY = Reason(
    "standby",
    "another daemon is acting on this store; stop one, or set daemon.cluster if they serve two clusters",
)


def why_not_ready(activity: Activity) -> Reason:
    return _STANDBY if activity.standby else _LEARNING


def status_of(host: EngineHost, activity: Activity) -> admin_pb2.StatusResponse:
    settings = host.settings
    status = admin_pb2.StatusResponse(
        version=_VERSION,
        mode=settings.policy.mode,
        paused=host.paused,
        risk_budget=settings.sizing.risk_budget,
        submissions=activity.submissions,
        last_submission_time=activity.last_submission_time,
        tag_field=host.tag_field,
        eviction_budget=settings.sizing.eviction_budget,
        evictions=activity.job_changes[Action.EVICT],
        memory_waits=activity.job_changes[Action.MEMORY_WAIT],
        booked_runs=activity.booked_runs.total(),
        runs_over_booking=activity.booked_runs["over"],
        nodes=_nodes_message(activity.nodes) if activity.nodes else None,
        tasks=[
            admin_pb2.Task(
                name=name,
                last_success_time=health.last_success_time,
                duration_seconds=health.duration_seconds,
                error=health.error or "",
            )
            for name, health in sorted(activity.tasks.items())
        ],
    )
    holds = [why_not_ready(activity)]
    with host.lock:
        if engine := host.engine:
            state = engine.status()
            holds = [*state.holds, *(_agent_holds(engine.site, settings.policy) if engine.site else ())]
            status.MergeFrom(
                admin_pb2.StatusResponse(
                    ready=True,
                    cluster=engine.site.cluster if engine.site else "",
                    runs_learned=state.runs_learned,
                    families=state.families,
                    open_decisions=state.open_decisions,
                    model_trained_time=state.model_trained_time,
                    recent_risk=state.recent_risk,
                    recent_evictions=state.recent_evictions,
                )
            )
    if activity.stray_tag_field:
        holds.append(
            Reason("tag_field", "the plugin tags another field than ours; run `jobfit plugin` again")
        )
    status.holds.extend(fit_pb2.Reason(rule=hold.rule, text=hold.text) for hold in holds)
    return status


def _agent_holds(site: Site, policy: PolicySettings) -> list[Reason]:
    """Partitions that share a fault, as overlapping ones do, share a line."""
    partitions_with: dict[str, list[str]] = {}
    for name, partition in site.partitions.items():
        if partition.agent_fault and enforces(policy, name):
            partitions_with.setdefault(partition.agent_fault, []).append(name)
    return [Reason("no_agent", f"in {listed(names, 5)}: {fault}") for fault, names in partitions_with.items()]


def _nodes_message(nodes: NodesRead) -> admin_pb2.Nodes:
    return admin_pb2.Nodes(
        live_agents=nodes.agents.get("live", 0),
        dead_agents=nodes.agents.get("dead", 0),
        faulty_agents=nodes.agents.get("faulty", 0),
        without_agent=nodes.agents.get("none", 0),
        closed=nodes.closed_nodes,
        overdraft_bytes=nodes.overdraft_bytes,
        jobs_waiting_for_memory=nodes.waiting_jobs,
    )
