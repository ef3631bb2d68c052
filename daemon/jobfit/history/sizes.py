"""Ended runs in bulk, each with what its user asked for, what it held, and what booking did to it."""

import polars as pl

from jobfit.core.records.change import Action
from jobfit.core.records.request import MemoryKind
from jobfit.core.records.run import FAILED_STATES, State
from jobfit.core.tag import TagState
from jobfit.formats.run_frame import IS_REHEARSAL, in_run_schema, runs_in
from jobfit.store.bulk import actions_since, claims_in_enforce_mode, ended_columns
from jobfit.store.database import Store
from jobfit.store.decisions import CONTROL, ENFORCED, recover_tags
from jobfit.store.runs import RunFilter
from jobfit.units import DAY, MIB

_c = pl.col
_MEASURED = (
    *("elapsed_seconds", "requested_memory_bytes", "peak_memory_bytes", "peak_node_memory_bytes"),
    *("cpu_seconds", "gpu_utilization", "energy_joules"),
)
_FIELDS = (
    *("job_id", "raw_job_id", "user", "account", "partition", "qos", "name", "comment", "tag", "state"),
    *("submit_time", "start_time", "end_time", "resized_seconds", "time_limit_seconds", "nodes", "cpus"),
    *("tasks", "gpus", "memory_kind", "provisioned_memory_bytes", "peak_kind", "doubted", *_MEASURED),
)
_JOB = ("decision_id", "job_id")
_ACTIONS = (Action.EVICT, Action.MEMORY_WAIT, Action.RESCUE_MISSED)
_BOOKED_STATES = [TagState.CUT, TagState.RETRY, TagState.EVICTED, TagState.RESCUED]

NODES, CPUS = (_c(name).fill_null(1).clip(1) for name in ("nodes", "cpus"))
IS_FROM_POOL = _c("raw_job_id").str.contains("#", literal=True)  # As Run.is_from_pool.
# Where accounting samples nothing, every job has used no CPU time. A peak shows that this one was sampled.
MEASURED_CPU_SECONDS = pl.when((_c("cpu_seconds") > 0) | (_c("peak_memory_bytes") > 0)).then("cpu_seconds")
WHOLE_JOB_ID = _c("job_id").str.splitn("_", 2).struct[0]


def read_sizes(store: Store, wanted: RunFilter) -> pl.DataFrame:
    """See `with_sizes`."""
    runs = ended_columns(store, wanted, _FIELDS).filter(~IS_REHEARSAL)
    # Accounting loses a tag when another tool overwrites its field.
    is_untagged = _c("tag").is_null()
    claims = _claims(store, wanted, runs.lazy().filter(is_untagged), "job_id")
    is_lost = runs.select(is_untagged & WHOLE_JOB_ID.is_in(claims["job_id"].implode())).to_series()
    if is_lost.any():
        lost = runs.filter(is_lost).with_columns(array_job_id=WHOLE_JOB_ID)
        found = list(runs_in(in_run_schema(lost)))
        recover_tags(store, wanted.clusters, found)
        tags = pl.Series("tag", [run.tag for run in found], pl.String)
        runs = pl.concat([runs.filter(~is_lost), lost.drop("array_job_id").with_columns(tags)])
    return with_sizes(runs, actions_since(store, _ACTIONS, _submit_span(runs.lazy())[0]))


def with_arms(store: Store, wanted: RunFilter, runs: pl.DataFrame) -> pl.DataFrame:
    """A job in enforce mode gets its `arm`. `runs` are from `read_sizes`."""
    decision_id = _c("decision_id")
    claims = _claims(store, wanted, runs.lazy().filter(decision_id.is_not_null()), "decision_id", "arm")
    arms = (
        pl.when(decision_id.is_in(claims.filter(arm=arm)["decision_id"].implode())).then(pl.lit(arm))
        for arm in (ENFORCED, CONTROL)
    )
    return runs.with_columns(arm=pl.coalesce(arms))


def _claims(store: Store, wanted: RunFilter, runs: pl.LazyFrame, *names: str) -> pl.DataFrame:
    users = wanted.users or ((wanted.scope.user,) if wanted.scope and not wanted.scope.accounts else ())
    return claims_in_enforce_mode(store, users, *_submit_span(runs), names)


def _submit_span(runs: pl.LazyFrame) -> tuple[int, int]:
    """With a day to spare at each end."""
    times = _c("submit_time").fill_null(0)
    first, last = runs.select(first=times.min(), last=times.max()).fill_null(0).collect().row(0)
    return first - DAY, last + DAY


def with_sizes(runs: pl.DataFrame, actions: pl.DataFrame | None = None) -> pl.DataFrame:
    """Doubted values become unknown. `actions` are from the audit log.

    A job of several attempts counts in the row of its first, which `is_job` marks.
    """
    trusted = (
        pl.when(~_c("doubted").str.contains(name, literal=True).fill_null(False)).then(name)
        for name in _MEASURED
    )
    lazy = _with_booking(_with_tag(runs.lazy().with_columns(trusted)))
    if actions is None:
        actions = pl.DataFrame(schema=dict.fromkeys((*_JOB, "action"), pl.String))
    return _with_outcome(lazy.with_row_index("row").collect().lazy(), actions).collect()


def _with_tag(runs: pl.LazyFrame) -> pl.LazyFrame:
    part = _c("parts").struct
    kinds = {"n": MemoryKind.PER_NODE.value, "c": MemoryKind.PER_CPU.value}
    unit_bytes = (
        pl.when(_c("tag_kind") == MemoryKind.PER_NODE)
        .then(NODES)
        .when(_c("tag_kind") == MemoryKind.PER_CPU)
        .then(CPUS)
    ) * float(MIB)
    return (
        runs.with_columns(parts=_c("tag").str.split_exact(":", 5))
        .with_columns(tag_kind=part[2].str.head(1).replace_strict(kinds, default=None))
        .with_columns(
            decision_id=part[1],
            original_bytes=part[2].str.slice(1).cast(pl.Int64, strict=False) * unit_bytes,
            tag_bytes=part[3].cast(pl.Int64, strict=False) * unit_bytes,
            soft_limit_minutes=part[4].str.slice(1).cast(pl.Int64, strict=False),
            tag_state=part[5].str.splitn(" ", 2).struct[0],
            memory_kind=pl.coalesce("tag_kind", "memory_kind"),
        )
        .drop("parts")
    )


def _with_booking(runs: pl.LazyFrame) -> pl.LazyFrame:
    """As core.records.booking has it for one run."""
    original, first = _c("original_bytes"), positive("requested_memory_bytes")
    last_share = (_c("resized_seconds") / positive("elapsed_seconds")).clip(upper_bound=1)
    last = pl.when(last_share.is_not_null()).then(first.clip(upper_bound=_c("tag_bytes"))).otherwise(first)
    slot = positive("provisioned_memory_bytes")

    def overdraft(booked: pl.Expr) -> pl.Expr:
        of_job = positive("peak_memory_bytes").cast(pl.Float64).clip(upper_bound=original) - booked
        node_peak = positive("peak_node_memory_bytes").cast(pl.Float64).clip(upper_bound=original // NODES)
        of_node = pl.when(_c("tag_kind") == MemoryKind.PER_NODE).then(node_peak - booked // NODES)
        return pl.max_horizontal(of_job, of_node).clip(0)

    def mean(first: pl.Expr, last: pl.Expr) -> pl.Expr:
        return last + (first - last) * (1 - last_share.fill_null(1))

    is_booked, first_bytes, last_bytes = _c("is_booked"), _c("first_bytes"), _c("last_bytes")
    is_raised = (_c("tag_state") == TagState.KEPT) & (_c("tag_bytes") != original) & first.is_not_null()
    return (
        runs.with_columns(
            is_booked=(_c("tag_state").is_in(_BOOKED_STATES) & (last < original)).fill_null(False),
            is_raised=is_raised.fill_null(False),
            first_bytes=pl.coalesce(slot, first),
            last_bytes=pl.coalesce(slot, last),
        )
        .with_columns(
            asked_bytes=pl.when(is_booked | _c("is_raised")).then(original).otherwise(first),
            booked_bytes=pl.when(is_booked).then(mean(first_bytes, last_bytes)).otherwise(first_bytes),
            overdraft_bytes=pl.when(is_booked).then(overdraft(last_bytes)),
            first_overdraft_bytes=pl.when(is_booked).then(overdraft(first_bytes)),
        )
        .with_columns(
            mean_overdraft_bytes=mean(_c("first_overdraft_bytes"), _c("overdraft_bytes")).fill_null(0)
        )
    )


def _with_outcome(runs: pl.LazyFrame, actions: pl.DataFrame) -> pl.LazyFrame:
    # Slurm can lose the start of an attempt that it requeues within seconds.
    has_run = _c("start_time").is_not_null() | _c("state").eq_missing(State.REQUEUED)
    is_attempt = has_run & _c("decision_id").is_not_null()
    is_evicted = _c("tag_state") == TagState.EVICTED
    start, submit = _c("start_time").fill_null(0), _c("submit_time").fill_null(0)
    # In a pool a rerun keeps its job's submit time.
    queued = pl.max_horizontal(submit, pl.when(IS_FROM_POOL).then(_c("end_time").shift()))
    # Few jobs ran twice or were audited, and joining all runs by their ids is slow.
    is_marked = _c("job_id").hash().is_duplicated() | _c("job_id").is_in(actions["job_id"].implode())
    marked = runs.filter(is_marked).collect().lazy()
    reruns = (
        marked.filter(is_attempt)
        .filter(_c("job_id").is_duplicated())
        .sort("submit_time", "end_time")
        .group_by(_JOB)
        .agg(
            first_row=_c("row").first(),
            attempts=pl.len(),
            last_state=_c("state").last(),
            last_tag_state=_c("tag_state").last(),
            any_evicted=is_evicted.any(),
            wait_seconds=(start - queued).clip(0).sum(),
        )
    )
    audited = (
        actions.lazy().group_by(_JOB).agg((_c("action") == action).any().alias(action) for action in _ACTIONS)
    )
    last_state = pl.coalesce("last_state", "state")
    is_first = _c("first_row").fill_null(_c("row")) == _c("row")
    was_rerun = (_c("last_tag_state") == TagState.RESCUED) & (_c("attempts") > 1)
    is_booked_job = _c("is_job") & _c("is_booked")
    loss = (
        pl.when(_c(Action.EVICT) | pl.coalesce("any_evicted", is_evicted))
        .then(pl.lit(Action.EVICT.value))
        .when(was_rerun)
        .then(pl.lit(Action.RESCUE.value))
        .when(_c("failed") & _c(Action.RESCUE_MISSED))
        .then(pl.lit(Action.RESCUE_MISSED.value))
    )
    events = marked.select("row", *_JOB).join(reruns, _JOB, "left").join(audited, _JOB, "left").drop(_JOB)
    of_each = runs.select("row").join(events, "row", "left", maintain_order="left").drop("row")
    return (
        runs.with_columns(of_each.collect())  # A join would copy every column.
        .with_columns(
            is_job=is_attempt & is_first & last_state.ne_missing(State.REQUEUED),
            failed=last_state.is_in(list(FAILED_STATES)).fill_null(False),
            wait_seconds=_c("wait_seconds").fill_null((start - submit).clip(0)),
        )
        .with_columns(
            loss=pl.when(is_booked_job).then(loss),  # How booking cost it a run.
            waited=is_booked_job & _c(Action.MEMORY_WAIT).fill_null(False),
        )
    )


def positive(name: str) -> pl.Expr:
    """Accounting writes 0 for what it did not measure."""
    return pl.when(_c(name) > 0).then(name)


def won(as_asked: pl.Expr, as_held: pl.Expr) -> pl.Expr:
    """Null where jobfit left the size alone. A lost run won nothing, as someone has to run it again."""
    gain = pl.when(_c("loss").is_null()).then(as_asked).otherwise(0) - as_held
    return pl.when(_c("is_job") & (_c("is_booked") | _c("is_raised"))).then(gain)
