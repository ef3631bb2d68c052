"""The admins' gRPC service: the daemon's state in one message, and the pause."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.metadata import version

import grpc

from jobfit.core.policy.modes import enforces
from jobfit.core.records.change import Action
from jobfit.core.records.decision import Reason
from jobfit.core.records.site import Site
from jobfit.daemon.activity import Activity
from jobfit.daemon.host import EngineHost
from jobfit.schedulers.tasks import NodesRead
from jobfit.settings.policy import PolicySettings
from jobfit.units import listed
from jobfit.v1 import admin_pb2, admin_pb2_grpc, fit_pb2

log = logging.getLogger(__name__)

_VERSION = version("jobfit")
_PAUSE_WAIT_SECONDS = 3
# Where a smaller share of the jobs under enforce mode is booked, the status says why.
_FEW_BOOKED = 0.25
_MAX_CAUSES = 3
_STRAY_TAG_FIELD = Reason("tag_field", "the plugin tags another field than ours; run `jobfit plugin` again")
_STORE_BEHIND = Reason(
    "store_behind", "too many records wait for the store, so a change could not be audited"
)
_PAUSE_NOT_STORED = Reason(
    "not_stored", "the last pause or resume is not stored yet; a restart would lose it"
)


class Admin(admin_pb2_grpc.AdminServicer):
    def __init__(self, host: EngineHost, activity: Activity) -> None:
        self._host = host
        self._activity = activity

    def Status(
        self, request: admin_pb2.StatusRequest, context: grpc.ServicerContext
    ) -> admin_pb2.StatusResponse:
        return status_of(self._host, self._activity)

    def SetPaused(
        self, request: admin_pb2.SetPausedRequest, context: grpc.ServicerContext
    ) -> admin_pb2.StatusResponse:
        if self._activity.standby:
            context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, "it is on standby; ask the daemon that is acting"
            )
        self._host.choices.set_paused(request.paused)
        self._host.follow_pause(by_admin=True)
        log.info("paused" if request.paused else "resumed")
        self._host.bursts.wait_until_lapsed()
        self._host.choices.wait_for_pause(_PAUSE_WAIT_SECONDS)
        return status_of(self._host, self._activity)


def status_of(host: EngineHost, activity: Activity) -> admin_pb2.StatusResponse:
    settings = host.settings
    status = admin_pb2.StatusResponse(
        version=_VERSION,
        mode=settings.policy.mode,
        paused=host.choices.paused,
        risk_budget=settings.sizing.risk_budget,
        submissions=activity.submissions,
        last_submission_time=activity.last_submission_time,
        tag_field=host.tag_field,
        overrides=_overrides(settings.policy),
        enforce_share=settings.policy.enforce_share,
        opted_out_users=host.choices.opted_out_users,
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
    holds = [activity.why_not_ready]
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
    holds += [_STRAY_TAG_FIELD] if activity.stray_tag_field else []
    holds += [] if host.can_record() else [_STORE_BEHIND]
    status.holds.extend(_messages(holds))
    status.faults.extend(_messages(_faults(host, activity)))
    if status.ready and enforces(settings.policy):
        status.why_few_bookings.extend(_messages(_why_few_bookings(status, activity)))
    return status


def _messages(reasons: Iterable[Reason]) -> list[fit_pb2.Reason]:
    return [fit_pb2.Reason(rule=reason.rule, text=reason.text) for reason in reasons]


def _overrides(policy: PolicySettings) -> list[admin_pb2.Override]:
    return [
        admin_pb2.Override(kind=kind, name=name, mode=mode)
        for kind, modes in policy.overrides.items()
        for name, mode in sorted(modes.items())
    ]


def _faults(host: EngineHost, activity: Activity) -> Iterator[Reason]:
    yield from (Reason("unknown_name", text) for text in activity.unknown_names)
    if not host.choices.is_pause_stored:
        yield _PAUSE_NOT_STORED


def _why_few_bookings(status: admin_pb2.StatusResponse, activity: Activity) -> Iterator[Reason]:
    """The holds are causes too, and are listed apart."""
    recent = list(activity.recently_enforced)
    if not status.runs_learned:
        yield Reason("nothing_learned", "no ended job has been learned; `jobfit import` reads the history")
    if status.enforce_share < _FEW_BOOKED:
        yield Reason("enforce_share", f"policy.enforce_share is {status.enforce_share:g}")
    if not status.submissions:
        yield Reason("no_submissions", "no job has reached the daemon since it started")
    elif not recent:
        yield Reason("none_enforced", "no job since the start has been decided under enforce mode")
    elif recent.count(None) < _FEW_BOOKED * len(recent):
        of_all = f"of the last {len(recent)} under enforce mode"
        yield Reason("few_booked", f"{recent.count(None)} {of_all} got a booking at submit")
        causes = list(filter(None, recent))
        latest = {cause.rule: cause for cause in causes}
        for rule, count in Counter(cause.rule for cause in causes).most_common(_MAX_CAUSES):
            yield Reason(rule, f"{count} of them: {latest[rule].text}")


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
