"""Prometheus metrics: one prefix, base units, and no label that names a user."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    start_http_server,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from jobfit.core.policy.modes import enforces
from jobfit.core.records.change import Action
from jobfit.daemon.activity import Activity
from jobfit.daemon.host import EngineHost
from jobfit.daemon.status import status_of
from jobfit.errors import JobfitError
from jobfit.metrics import Metric
from jobfit.section import split_address
from jobfit.v1.admin_pb2 import Nodes

_FIT_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.25)


class Metrics(Collector):
    def __init__(self, host: EngineHost, activity: Activity, figures: Callable[[], list[Metric]]) -> None:
        self._figures = figures
        self._host = host
        self._activity = activity
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="jobfit", registry=self.registry)
        self.fit_seconds = Histogram(
            "jobfit_fit_duration_seconds",
            "Time taken to decide a submission.",
            buckets=_FIT_BUCKETS,
            registry=self.registry,
        )

    @contextmanager
    def serving(self, address: str) -> Iterator[None]:
        if not address:
            yield
            return
        host, port = split_address(address)
        try:
            server, _ = start_http_server(port, host, self.registry)
        except OSError as error:
            raise JobfitError(f"daemon.metrics: cannot listen on {address}: {error.strerror}") from None
        try:
            yield
        finally:
            server.shutdown()

    def collect(self) -> Iterator[Family]:
        activity = self._activity
        status = status_of(self._host, activity)
        yield _gauge(
            "info", "The release and the default mode.", {(status.version, status.mode): 1}, "version", "mode"
        )
        yield _gauge(
            "ready", "1 when the history is learned and this daemon is the one acting.", status.ready
        )
        yield _gauge("paused", "1 while an admin has paused changes.", status.paused)
        is_enforcing = enforces(self._host.settings.policy)
        yield _gauge(
            "enforcing", "1 if any partition, QOS, account or user is in enforce mode.", is_enforcing
        )
        yield _gauge(
            "holds", "Stops on booking that are in force.", Counter(h.rule for h in status.holds), "rule"
        )
        yield _gauge(
            "risk_budget_ratio", "The share of jobs that may outgrow their booking.", status.risk_budget
        )
        if status.HasField("recent_risk"):
            yield _gauge(
                "recent_risk_ratio",
                "The share of recent jobs that outgrew their booking.",
                status.recent_risk,
            )
        yield _gauge(
            "eviction_budget_ratio", "The share of runs that may be evicted.", status.eviction_budget
        )
        if status.HasField("recent_evictions"):
            yield _gauge(
                "recent_evictions_ratio",
                "The share of recent runs that were evicted.",
                status.recent_evictions,
            )
        if status.HasField("nodes"):
            yield from _node_metrics(status.nodes)
        if status.HasField("model_trained_time"):
            yield _gauge(
                "model_timestamp_seconds", "When the models were trained.", status.model_trained_time
            )
        yield _gauge("faults", "What `jobfit status` lists as a fault.", len(status.faults))
        yield _gauge("runs_learned", "Ended runs that the engine has learned from.", status.runs_learned)
        yield _gauge("families", "Families of jobs that the engine remembers.", status.families)
        yield _gauge("open_decisions", "Decisions whose jobs have not ended.", status.open_decisions)

        yield _counter("submissions", "Submissions received from the plugin.", activity.submissions)
        yield _counter("decisions", "Submissions decided.", activity.decisions, "mode", "outcome")
        yield _counter("exemptions", "Rules by which a job kept its request.", activity.exemptions, "rule")
        yield _counter(
            "passed_through", "Submissions let through undecided.", activity.passed_through, "cause"
        )
        yield _counter(
            "ended_jobs",
            "Ended jobs that were submitted since the daemon started.",
            activity.ended_jobs,
            "tagged",
        )
        yield _counter(
            "booked_runs",
            "Ended runs that were booked below their request, by their peak.",
            activity.booked_runs,
            "peak",
        )
        yield _counter(
            "booked_run_byte_seconds",
            "The memory that those runs requested, booked and overdrew, times their runtime.",
            activity.booked_byte_seconds,
            "kind",
        )
        changes = {action: activity.job_changes[action] for action in Action}
        yield _counter("job_changes", "Entries written to the audit log.", changes, "action")
        yield _counter(
            "dropped_messages",
            "Features' news for the engine that was dropped as the store fell behind.",
            activity.dropped_messages,
        )
        yield _counter(
            "worker_restarts", "Times that the worker process was replaced.", activity.worker_restarts
        )

        tasks = dict(activity.tasks)
        successes = {name: task.last_success_time or 0 for name, task in tasks.items()}
        durations = {name: task.duration_seconds for name, task in tasks.items()}
        failures = {name: task.failures for name, task in tasks.items()}
        yield _gauge("task_last_success_timestamp_seconds", "When a task last worked.", successes, "task")
        yield _gauge("task_duration_seconds", "How long a task last took.", durations, "task")
        yield _counter("task_failures", "Times that a task failed.", failures, "task")

        for figure in self._figures():
            make = _counter if figure.is_counter else _gauge
            yield make(figure.name, figure.meaning, figure.values, *figure.labels)


def _node_metrics(nodes: Nodes) -> Iterator[Family]:
    agents = {
        "live": nodes.live_agents,
        "dead": nodes.dead_agents,
        "faulty": nodes.faulty_agents,
        "none": nodes.without_agent,
    }
    yield _gauge("nodes", "Slurm's nodes, by the state of their agent.", agents, "agent")
    yield _gauge("closed_nodes", "Nodes that take no new jobs, as a shortage nears.", nodes.closed)
    yield _gauge("overdraft_bytes", "What running jobs use above their bookings.", nodes.overdraft_bytes)
    yield _gauge(
        "jobs_waiting_for_memory", "Overdrawn jobs that wait for memory.", nodes.jobs_waiting_for_memory
    )


def _gauge(name: str, meaning: str, values: float | Mapping[Any, float], *labels: str) -> Family:
    return _filled(GaugeMetricFamily(f"jobfit_{name}", meaning, labels=labels), values)


def _counter(name: str, meaning: str, values: float | Mapping[Any, float], *labels: str) -> Family:
    return _filled(CounterMetricFamily(f"jobfit_{name}", meaning, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: float | Mapping[Any, float]) -> Family:
    for key, value in (dict(values) if isinstance(values, Mapping) else {(): values}).items():
        family.add_metric([str(label) for label in (key if isinstance(key, tuple) else (key,))], float(value))
    return family
