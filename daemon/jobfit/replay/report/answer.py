"""The sections that answer the admin's question: the gain by partition, who loses, and what to do."""

from collections.abc import Sequence

from jobfit.formats.nodes import NodeGroup
from jobfit.render.sections import Section, Table
from jobfit.render.wording import UNKNOWN, amount, counted, money, percent
from jobfit.replay.capacity import MIN_SIMULATED_JOBS
from jobfit.replay.pools import Source
from jobfit.replay.report.findings import Findings
from jobfit.replay.report.gains import Bottleneck, Gains, PartitionGain, Waits, Why, totals
from jobfit.units import listed, printable, show_bytes, show_seconds

_MAX_NAMED = 6
_SOURCES = {
    Source.GIVEN: "are those given",
    Source.CLUSTER: "were read from the cluster",
    Source.INFERRED: "were inferred from the history",
}
_BOTTLENECKS = {
    Bottleneck.MEMORY: "memory",
    Bottleneck.MEMORY_WHEN_FULL: "memory, if full",
    Bottleneck.CORES: "cores",
    Bottleneck.GPUS: "GPUs",
}
_NOT_ENFORCED = {
    Why.TOO_MANY_EVICTIONS: "Only advise in {}: more runs would be evicted than sizing.eviction_budget "
    "allows. Try a lower --risk-budget.",
    Why.SMALL_GAIN: "Only advise in {}: enforcing would free too little.",
    Why.NOT_THE_BOTTLENECK: "Only advise in {}: memory is not the bottleneck there.",
    Why.TOO_FEW_JOBS: (
        f"Observe in {{}}, and replay again: under {MIN_SIMULATED_JOBS} jobs are too few to judge."
    ),
}


def show_nodes(groups: Sequence[NodeGroup]) -> str:
    return ", ".join(f"{g.nodes:,} x ({g.cpus} cores, {show_bytes(g.memory_bytes)})" for g in groups)


def _name(partition: PartitionGain) -> str:
    return printable(partition.name) or "(no partition)"


def _names(partitions: Sequence[PartitionGain]) -> str:
    return listed([_name(each) for each in partitions], _MAX_NAMED)


def _worth(partitions: Sequence[PartitionGain], currency: str) -> str:
    hours, price = totals(partitions)
    share = percent(hours / sum(each.node_hours for each in partitions))
    return f"{amount(hours)} node-hours ({share})" + (
        "" if price is None else f", worth {money(price, currency)}"
    )


def _wait_change(waits: Waits) -> str:
    if not waits.jobs:
        return UNKNOWN
    return " to ".join(
        show_seconds(each / waits.jobs) for each in (waits.requested_seconds, waits.enforced_seconds)
    )


def partitions_section(gains: Gains) -> Section:
    partitions, sentences = gains.partitions, []
    for source, words in _SOURCES.items():
        if some := [each for each in partitions if each.source is source]:
            whose = "" if len(some) == len(partitions) else f" of {_names(some)}"
            sentences.append(f"The nodes{whose} {words}.")
    sentences.append(f"In all, enforcing frees {_worth(partitions, gains.currency)}.")
    if others := [each for each in partitions if each.bottleneck in (Bottleneck.CORES, Bottleneck.GPUS)]:
        sentences.append(f"Memory is not the bottleneck in {_names(others)}, so little more would run there.")
    has_prices = any(each.money is not None for each in partitions)
    if not has_prices:
        sentences.append("For the gain in money, give --price or set prices.node_hour.")
    rows = [
        [
            _name(each),
            _BOTTLENECKS[each.bottleneck],
            f"{sum(group.nodes for group in each.nodes):,}",
            f"{each.jobs:,}",
            f"{amount(each.freed_node_hours)} ({percent(each.freed_node_hours / each.node_hours)})",
            _wait_change(each.waits),
            *[money(each.money, gains.currency)] * has_prices,
        ]
        for each in partitions
    ]
    headings = ["Partition", "Bottleneck", "Nodes", "Jobs", "Node-hours freed", "Mean wait"]
    details = [
        "Memory is the bottleneck where jobs would start sooner with no limit on it. Elsewhere it is "
        "what jobs hold the largest share of. Freed node-hours are worth their price only if other work "
        "fills them, or nodes are switched off or not bought."
    ]
    table = Table(headings + ["Worth"] * has_prices, rows, text_columns=2)
    return Section("partitions", "The gain in each partition", " ".join(sentences), table, details)


def losers_section(gains: Gains, max_users: int) -> Section | None:
    if not gains.users:
        return None
    losers, everyone = gains.losers, gains.users.values()
    sooner = sum(waits.starts_sooner for waits in everyone)
    later = sum(waits.is_longer(waits.enforced_seconds, waits.requested_seconds) for waits in everyone)
    evicted = sum(waits.evicted_runs > 0 for waits in everyone)
    lead = f"Of {counted(len(gains.users), 'user')}, {sooner:,} would wait less"
    if losers:
        lead += f", {later:,} would wait longer, and {evicted:,} would lose a run to an eviction."
    else:
        lead += ". Nobody would wait notably longer, or lose a run."
    rows = [
        [
            printable(user) or UNKNOWN,
            f"{waits.jobs:,}",
            _wait_change(waits),
            f"{waits.memory_waits:,}",
            f"{waits.evicted_runs:,}",
            amount(waits.lost_hours),
        ]
        for user, waits in list(losers.items())[:max_users]
    ]
    headings = ["User", "Jobs", "Mean wait", "Waited for memory", "Evicted", "Hours lost"]
    details = [
        "Jobs that are booked lower fill gaps sooner, so a job that keeps its request may find fewer. "
        "The wait here includes waiting for memory and a run that was evicted."
    ]
    return Section("losers", "Who loses", lead, Table(headings, rows) if rows else None, details)


def recommendation(findings: Findings) -> str:
    gains = findings.gains
    if gains is None:
        return "Only observe for now: this history cannot show what enforcing would gain."
    sentences = []
    if gaining := [each for each in gains.partitions if each.why is Why.GAINS]:
        sentences.append(
            f"Enforce in {_names(gaining)}: over this history that frees "
            f"{_worth(gaining, gains.currency)}, and evicts "
            f"{sum(each.waits.evicted_runs for each in gaining):,} of "
            f"{counted(sum(each.waits.jobs for each in gaining), 'simulated job')}."
        )
        if idle := [each for each in gaining if each.bottleneck is Bottleneck.MEMORY_WHEN_FULL]:
            sentences.append(
                f"In {_names(idle)} few jobs wait for memory yet, so the gain is room for more work."
            )
    for why, text in _NOT_ENFORCED.items():
        if some := [each for each in gains.partitions if each.why is why]:
            sentences.append(text.format(_names(some)))
    if any(each.source is Source.INFERRED for each in gains.partitions):
        sentences.append("This rests on inferred nodes: confirm it with --sinfo.")
    return " ".join(sentences)
