"""The daemon's state in one message."""

from importlib.metadata import version

from jobfit.records.change import Action
from jobfit.records.decision import Reason
from jobfit.server.daemon.activity import Activity
from jobfit.server.daemon.host import EngineHost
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
        tag_field=settings.slurm.tag_field,
        missed_rescues=activity.job_changes[Action.RESCUE_MISSED],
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
            holds = list(state.holds)
            status.MergeFrom(
                admin_pb2.StatusResponse(
                    ready=True,
                    cluster=engine.site.cluster if engine.site else "",
                    runs_learned=state.runs_learned,
                    families=state.families,
                    open_decisions=state.open_decisions,
                    model_trained_time=state.model_trained_time,
                    recent_risk=state.recent_risk,
                )
            )
    if activity.stray_tag_field:
        holds.append(
            Reason("tag_field", "the plugin tags another field than ours; run `jobfit plugin` again")
        )
    status.holds.extend(fit_pb2.Reason(rule=hold.rule, text=hold.text) for hold in holds)
    return status
