"""What `jobfit modules` asks of the stored loads."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from jobfit.features.modules import tree
from jobfit.features.modules.queries import LoadFilter, count_loads, module_pattern
from jobfit.store.database import Store


def loads_by(store: Store, keys: Sequence[str], wanted: LoadFilter) -> pl.DataFrame:
    """By one key, the most used come first. By several, rows are in the keys' order."""
    counts = count_loads(store, keys, wanted).sort(keys)
    if len(keys) > 1:
        return counts
    return counts.sort("users", "loads", descending=True, maintain_order=True)


def unused_modules(store: Store, wanted: LoadFilter, trees: list[Path]) -> pl.DataFrame:
    # In a hierarchy, a modulefile's name starts with the folders above it.
    patterns = [f"{above}{pattern}" for pattern in wanted.modules for above in ("", "*/")]
    is_wanted = module_pattern(patterns).match
    files = [file for file in tree.modulefiles(trees) if is_wanted(file.module)]
    ever_loaded = count_loads(store, ("module", "path"), replace(wanted, start_time=None, modules=()))
    return tree.unused(files, ever_loaded, wanted.start_time)


def outdated_modules(store: Store, wanted: LoadFilter, trees: list[Path]) -> pl.DataFrame:
    used = count_loads(store, ("name", "version", "user"), wanted)
    known = count_loads(store, ("name", "version"), LoadFilter(clusters=wanted.clusters))
    return tree.outdated(used, known, tree.modulefiles(trees))
