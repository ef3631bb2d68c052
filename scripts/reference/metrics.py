"""Every metric, read from the calls that declare them. No one daemon shows them all."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

import jobfit
from reference.manual import MADE_BY, cell

_HEAD = f"""\
<!-- {MADE_BY} -->
# Metrics

The daemon serves these at `daemon.metrics`, `http://127.0.0.1:9817/metrics` by default. No label names a
user. Counters start at 0 with the daemon. A metric is absent while its value is unknown, or while its part of
the daemon is off. See also the [alerts](operating.md#alerts) and the
[labels' values](output.md#metrics-labels).

| metric | type | labels | meaning |
|---|---|---|---|
"""
_DECLARES_METRICS = re.compile(r"\bMetric\(|\bprometheus_client\b")
_TAIL = "| `jobfit_process_*` | | | Prometheus's usual figures of the process that answers `Fit`. |\n"


@dataclass(frozen=True, order=True)
class Metric:
    name: str
    kind: str
    labels: tuple[str, ...]
    meaning: str


def read_metrics():
    found = set()
    for path in Path(jobfit.__file__).parent.rglob("*.py"):
        if _DECLARES_METRICS.search(source := path.read_text()):
            tree = ast.parse(source)
            found.update(_declared(tree, {}, tree))
    return sorted(found)


def metrics_page():
    rows = (
        f"| `{metric.name}` | {metric.kind} | {', '.join(f'`{label}`' for label in metric.labels)} "
        f"| {cell(metric.meaning)} |\n"
        for metric in read_metrics()
    )
    return _HEAD + "".join(rows) + _TAIL


def _declared(node, names, module):
    """`names` has the values of the loop variables that a metric's name is made from."""
    if isinstance(node, ast.For) and (table := _table_looped_over(node, module)):
        for key, value in zip(table.keys, table.values, strict=True):
            # A key is an enum's member, whose value is its name in lower case.
            pair = (key.attr.lower() if isinstance(key, ast.Attribute) else key.value, value.value)
            looped = {target.id: each for target, each in zip(node.target.elts, pair, strict=True)}
            for statement in node.body:
                yield from _declared(statement, names | looped, module)
        return
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and (metric := _metric(node, names)):
        yield metric
    for child in ast.iter_child_nodes(node):
        yield from _declared(child, names, module)


def _table_looped_over(loop, module):
    """For `for key, text in TABLE.items()`, where the module sets TABLE to a dictionary of texts."""
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Dict(values=[ast.Constant(), *_]) as table):
                if ast.unparse(loop.iter) == f"{name}.items()":
                    return table
    return None


def _metric(call, names):
    maker, keywords = call.func.id, {keyword.arg: keyword.value for keyword in call.keywords}
    if maker not in ("_gauge", "_counter", "Metric", "Histogram"):
        return None
    if not call.args or not isinstance(call.args[0], ast.Constant | ast.JoinedStr):
        return None  # It passes on one that is declared elsewhere.
    name, meaning = (_text(argument, names) for argument in call.args[:2])
    if maker == "Histogram":
        return Metric(name, "histogram", (), meaning)
    labels = [ast.literal_eval(argument) for argument in call.args[3:]]
    if maker == "Metric":
        labels = ast.literal_eval(keywords["labels"]) if "labels" in keywords else next(iter(labels), ())
    if maker == "_counter" or "is_counter" in keywords:
        return Metric(f"jobfit_{name}_total", "counter", tuple(labels), meaning)
    return Metric(f"jobfit_{name}", "gauge", tuple(labels), meaning)


def _text(node, names):
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(part, names) for part in node.values)
    return names[node.value.id] if isinstance(node, ast.FormattedValue) else node.value
