"""Which jobs shared a node with another."""

import contextlib
from collections.abc import Mapping

import polars as pl

from jobfit.formats.values import count_hosts, expand_hosts

_c = pl.col
_MAX_NODES_EXPANDED = 500_000
_MAX_USES_OF_NODES = 2_000_000
_END_OF_TIME = 2**40


class NodeSharing:
    """Slurm meters energy by node, so a job's figure is its own only if it had its nodes to itself."""

    def __init__(self, cpus_by_node: Mapping[str, int] | None = None) -> None:
        self._node_cpus = dict(cpus_by_node or {})

    def is_shared(self, runs: pl.DataFrame, node_lists: pl.Series) -> pl.Series:
        """True where another of these runs was on a node at the same time, or a job has held more of it.

        Also where that cannot be told from its list of nodes.
        """
        counts = {}
        for node_list, jobs in node_lists.drop_nulls().value_counts().iter_rows():
            with contextlib.suppress(ValueError):
                counts[node_list] = count_hosts(node_list), jobs
        if (
            sum(nodes for nodes, _ in counts.values()) > _MAX_NODES_EXPANDED
            or sum(nodes * jobs for nodes, jobs in counts.values()) > _MAX_USES_OF_NODES
        ):
            return pl.repeat(True, runs.height, eager=True)  # Too many to check, so none is trusted.
        hosts = {node_list: expand_hosts(node_list) for node_list in counts}
        lists = pl.DataFrame(
            [list(hosts), list(hosts.values())], {"list": pl.String, "node": pl.List(pl.String)}, orient="col"
        )
        uses = (
            runs.select("start_time", "end_time", "cpus", list=node_lists)
            .with_row_index("run")
            .join(lists.with_columns(count=_c("node").list.len()), on="list")
            .explode("node")
            .drop_nulls("node")
            .sort("node", "start_time")
        )
        for node, cpus in (
            uses.filter(_c("count") == 1).group_by("node").agg(_c("cpus").max()).drop_nulls().rows()
        ):
            self._node_cpus[node] = max(cpus, self._node_cpus.get(node, 0))
        timed = uses.filter(_c("end_time") > _c("start_time"))
        # Each node's times are moved past those of the node before, which is quicker than a window for each.
        shift = _c("node").rle_id().cast(pl.Int64) * _END_OF_TIME
        start, end = (_c(name).clip(0, _END_OF_TIME) + shift for name in ("start_time", "end_time"))
        overlapping = timed.filter((start < end.cum_max().shift(1)) | (start.shift(-1) < end))
        sizes = pl.DataFrame(
            list(self._node_cpus.items()), {"node": pl.String, "size": pl.Int64}, orient="row"
        )
        partial = (
            uses.join(sizes, on="node").group_by("run").agg(_c("size").sum(), _c("cpus").first())
        ).filter(_c("cpus") < _c("size"))
        shared = pl.concat([overlapping["run"], partial["run"]])
        is_unreadable = ~node_lists.is_in(lists["list"].implode()).fill_null(True)
        return pl.int_range(runs.height, dtype=pl.UInt32, eager=True).is_in(shared.implode()) | is_unreadable
