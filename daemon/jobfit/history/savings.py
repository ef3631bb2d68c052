"""The changes to people's scripts that would save most, and whether such changes were made."""

import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from jobfit.core.family import name_family
from jobfit.core.policy.advice import enough_for
from jobfit.core.records.request import Memory, MemoryKind
from jobfit.core.records.run import PeakKind, State
from jobfit.history.sizes import CPUS, IS_FROM_POOL, NODES, positive
from jobfit.history.waste import as_core_hours
from jobfit.render.submit_line import as_sbatch_option
from jobfit.render.wording import amount, counted
from jobfit.units import GIB, HOUR, MIB, MINUTE, printable, show_bytes, show_seconds

_c = pl.col
_MIN_RUNS = 3
_MIN_TELLING_SECONDS = 2 * MINUTE  # A shorter run is mostly start-up.
# What a user asks for is a hard limit, so it needs more room than a booking.
_MEMORY_MARGIN, _TIME_MARGIN = 1.25, 2
_MIN_MEMORY_BYTES = 256 * MIB
_MAX_MEMORY_SHARE, _MAX_COUNT_SHARE = 0.75, 0.5  # Of the request. A smaller saving is not worth an edit.
_UNUSED_GPU = 0.02
_FAMILY = ("user", "family")
_REQUEST = ("nodes", "cpus", "gpus", "asked_bytes")
_WORKFLOW_STEP = r"^(nf-|smk-|snakejob\.|rule_)"


@dataclass(frozen=True, slots=True, kw_only=True)
class Saving:
    """One edit to one kind of job. Its text is printable."""

    user: str
    name: str  # Of its latest job.
    why: list[str]
    lines: list[str]  # For its script.
    saves: str
    core_hours: float  # All that it saves, as core-hours.


def best_savings(runs: pl.DataFrame, most_per_user: int) -> list[Saving]:
    """Largest first. `runs` are those of a Period."""
    groups = _groups(runs.lazy())
    # A request that its user has given up needs no advice.
    is_current = _c("last_submit") >= _c("first_submit").max().over(_FAMILY)
    found = _advised(groups.filter(is_current.fill_null(True)))
    best = found.filter(pl.int_range(pl.len()).over("user") < most_per_user)
    return list(map(_saving, best.iter_rows(named=True)))


def advice_followed(before: pl.LazyFrame, after: pl.LazyFrame) -> tuple[int, int]:
    """How many kinds of job had a saving and ran again, and how many of those have made half of it."""
    size = as_core_hours(_c("asked_bytes") / GIB, _c("cpus"), _c("gpus"))
    advised_size = as_core_hours(
        pl.coalesce("new_bytes", "asked_bytes") / GIB,
        pl.coalesce("new_cpus", "cpus"),
        pl.coalesce("new_gpus", "gpus"),
    )
    advised = _advised(_groups(before)).unique(_FAMILY, keep="first")
    later = _with_family(after).filter(_c("user").is_in(advised["user"].implode()))
    latest = later.group_by(_FAMILY).agg(latest=size.get(_c("submit_time").fill_null(0).arg_max()))
    again = advised.join(latest.collect(), _FAMILY)
    return again.height, again.filter(_c("latest") <= (size + advised_size) / 2).height


def _with_family(runs: pl.LazyFrame) -> pl.LazyFrame:
    # Names that differ only in their digits are of one family, so few have to be looked at singly.
    name = _c("name").fill_null("")
    digits = dict.fromkeys("123456789", "0")
    alike = (
        pl.when(name.str.starts_with("nf-"))
        .then(name.str.splitn("(", 2).struct[0].str.strip_chars_end("_ "))
        .when(name.str.contains(rf"{_WORKFLOW_STEP}|^executable-"))
        .then(name)
        .otherwise(name.str.replace_many(digits))
    )
    rule = _c("comment").str.extract(r"\b((?:rule|group)_\S+?)(?:_wildcards_|\s|$)").fill_null("")
    keys = runs.select(rule + " " + alike).collect().to_series()  # A rule holds no space.
    families = {key: name_family(*reversed(key.split(" ", 1))) for key in keys.unique()}
    return runs.with_columns(family=keys.replace_strict(families, return_dtype=pl.String))


def _groups(runs: pl.LazyFrame) -> pl.DataFrame:
    """A row for each request of each family."""
    elapsed, state = _c("elapsed_seconds"), _c("state")
    is_whole = state.is_in([State.COMPLETED, State.TIMEOUT]).fill_null(True)
    is_telling = is_whole & (elapsed >= _MIN_TELLING_SECONDS)
    each = (
        _with_family(runs)
        .filter(_c("hours") > 0, _c("user").is_not_null())
        .with_columns(
            need=pl.coalesce(positive("peak_node_memory_bytes"), positive("peak_memory_bytes")),
            is_whole=is_whole,
            ran_short=(state == State.OUT_OF_MEMORY) | (_c("peak_kind") == PeakKind.LOWER_BOUND),
            timed_out=state == State.TIMEOUT,
            busy_cpus=pl.when(is_telling).then(positive("cpu_seconds") / elapsed),
            busy_gpus=pl.when(is_telling).then(_c("gpu_utilization") * positive("gpus")),
            held=(_c("booked_bytes") + _c("mean_overdraft_bytes")) * _c("hours"),
            is_pool=IS_FROM_POOL,
        )
    )
    latest = _c("submit_time").fill_null(0).arg_max()
    groups = each.group_by(*_FAMILY, *_REQUEST).agg(
        _c("name", "memory_kind", "time_limit_seconds", "is_pool").get(latest),
        _c("hours", "held").sum(),
        _c("need", "busy_cpus", "busy_gpus", "elapsed_seconds", "tasks").max(),
        _c("ran_short", "timed_out").any(),
        _c("busy_cpus", "busy_gpus").count().name.suffix("_runs"),
        need_runs=(_c("need").is_not_null() & _c("is_whole")).sum(),
        runs=pl.len(),
        first_submit=_c("submit_time").min(),
        last_submit=_c("submit_time").max(),
    )
    return groups.collect()


def _advised(groups: pl.DataFrame) -> pl.DataFrame:
    """Those that could ask for less, largest saving first. A new size is null where the old one stands."""

    def fewer(kind: str, may_change: pl.Expr) -> pl.Expr:
        enough = _c(f"busy_{kind}").map_elements(enough_for, pl.Int64)
        if kind == "gpus":
            enough = pl.when(_c("busy_gpus") < _UNUSED_GPU).then(0).otherwise(enough)
        is_sure = may_change & (_c(f"busy_{kind}_runs") >= _MIN_RUNS)
        return pl.when(is_sure & (enough <= _c(kind) * _MAX_COUNT_SHARE)).then(enough)

    wanted = (_c("need") * _MEMORY_MARGIN).clip(_MIN_MEMORY_BYTES)
    step = pl.when(wanted > 2 * GIB).then(GIB).otherwise(_MIN_MEMORY_BYTES)
    new_bytes = (wanted / step).ceil() * step * NODES
    is_smaller = new_bytes <= _c("asked_bytes") * _MAX_MEMORY_SHARE
    hours = _c("hours")
    return (
        groups.filter(_c("runs") >= _MIN_RUNS)
        .with_columns(
            new_bytes=pl.when(is_smaller & (_c("need_runs") >= _MIN_RUNS) & ~_c("ran_short")).then(new_bytes),
            # Accounting misses ranks on other nodes that srun did not start, and ranks are not ours to count.
            new_cpus=fewer("cpus", (NODES == 1) & (_c("tasks").fill_null(1) <= 1)),
            new_gpus=fewer("gpus", NODES == 1),
        )
        .with_columns(
            # Not what booking has won back already.
            saved_gib_hours=((_c("held") - _c("new_bytes") * hours) / GIB).clip(0),
            saved_core_hours=(CPUS - _c("new_cpus")) * hours,
            saved_gpu_hours=(_c("gpus") - _c("new_gpus")) * hours,
        )
        .with_columns(
            saved=as_core_hours(*map(_c, ("saved_gib_hours", "saved_core_hours", "saved_gpu_hours")))
        )
        .filter(_c("saved") > 0)
        .sort(-_c("saved"), *_FAMILY)
    )


def _saving(group: dict[str, Any]) -> Saving:
    nodes, cpus, gpus = group["nodes"] or 1, group["new_cpus"], group["new_gpus"]
    why, options, commands = [], [], []
    if group["new_bytes"]:
        need, asked = show_bytes(group["need"]), show_bytes(group["asked_bytes"] / nodes)
        why.append(f"They used at most {need} of their {asked}{' on a node' * (nodes > 1)}.")
    # Fewer CPUs must not take memory with them.
    if size := group["new_bytes"] or (cpus and group["asked_bytes"]):
        is_per_cpu = group["memory_kind"] == MemoryKind.PER_CPU
        units = (cpus or group["cpus"] or 1) if is_per_cpu else nodes
        kind = MemoryKind.PER_CPU if is_per_cpu else MemoryKind.PER_NODE
        options.append(as_sbatch_option(Memory(kind, math.ceil(size / units / MIB) * MIB)))
        commands.append(f"request_memory = {math.ceil(size / MIB)}M")
    if cpus:
        why.append(f"They kept at most {group['busy_cpus']:.1f} of their {group['cpus']} CPUs busy.")
        options += ["--ntasks=1", f"--cpus-per-task={cpus}"]
        commands.append(f"request_cpus = {cpus}")
    if gpus == 0:
        why.append("They did not use their GPUs: take out the line that asks for them.")
    elif gpus:
        busy = f"{group['busy_gpus']:.1f} of their {group['gpus']} GPUs"
        why.append(f"They kept at most {busy} busy. If they name a type of GPU, keep that.")
        options.append(f"--gres=gpu:{gpus}")
        commands.append(f"request_gpus = {gpus}")
    longest, limit = group["elapsed_seconds"], group["time_limit_seconds"] or 0
    hours = math.ceil(longest * _TIME_MARGIN / HOUR)
    if hours * HOUR <= limit * _MAX_COUNT_SHARE and not (cpus or gpus or group["timed_out"]):
        why.append(f"The longest ran {show_seconds(longest)} of its {show_seconds(limit)}.")
        options.append(f"--time={hours}:00:00")
    if group["family"].startswith(("nf-", "smk-", "snakejob.", "rule_")):
        why.append("They are a workflow's: `jobfit advise` writes its configuration.")
    units_saved = {"GiB": "saved_gib_hours", "core": "saved_core_hours", "GPU": "saved_gpu_hours"}
    saves = " and ".join(
        f"{amount(group[key])} {unit}-hours" for unit, key in units_saved.items() if group[key]
    )
    return Saving(
        user=printable(group["user"]),
        name=printable(group["name"] or "(no name)"),
        why=why,
        lines=commands if group["is_pool"] else [f"#SBATCH {option}" for option in options],
        saves=f"{saves} in {counted(group['runs'], 'job')}",
        core_hours=group["saved"],
    )
