"""The modulefiles that a site has installed: which are unused, and who loads an outdated version."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from jobfit.errors import JobfitError
from jobfit.features.modules.queries import LoadFilter, count_loads, module_pattern
from jobfit.paths import is_folder
from jobfit.store.database import Store

_NOT_MODULES = (".version", ".modulerc")
_BEFORE_A_RELEASE = frozenset({"a", "alpha", "b", "beta", "dev", "pre", "preview", "rc"})
# How the parts of a version rank.
_EARLY_WORD, _END, _WORD, _NUMBER = range(4)


def unused_modules(store: Store, wanted: LoadFilter, trees: list[Path]) -> pl.DataFrame:
    # In a hierarchy, a modulefile's name starts with the folders above it.
    patterns = [f"{above}{pattern}" for pattern in wanted.modules for above in ("", "*/")]
    is_wanted = module_pattern(patterns).match
    files = [file for file in modulefiles(trees) if is_wanted(file.module)]
    ever_loaded = count_loads(store, ("module", "path"), replace(wanted, start_time=None, modules=()))
    return unused(files, ever_loaded, wanted.start_time)


def outdated_modules(store: Store, wanted: LoadFilter, trees: list[Path]) -> pl.DataFrame:
    used = count_loads(store, ("name", "version", "user"), wanted)
    known = count_loads(store, ("name", "version"), LoadFilter(clusters=wanted.clusters))
    return outdated(used, known, modulefiles(trees))


class Modulefile(NamedTuple):
    module: str  # Its path below the tree, less .lua.
    path: Path


def modulefiles(trees: Sequence[Path]) -> list[Modulefile]:
    found: dict[Path, Modulefile] = {}
    for tree in trees:
        if not is_folder(tree):
            raise JobfitError(f"the module tree {tree} is not a folder; check the path")
        for path in _files(tree.absolute(), set()):
            module = str(path.relative_to(tree.absolute())).removesuffix(".lua")
            found.setdefault(path, Modulefile(os.fsencode(module).decode(errors="replace"), path))
    return sorted(found.values())


def _files(folder: Path, above: set[Path]) -> Iterator[Path]:
    if folder.resolve() in above:
        return
    try:
        for path in folder.iterdir():
            if path.is_dir():
                yield from () if path.name == ".git" else _files(path, above | {folder.resolve()})
            elif _is_modulefile(path):
                yield path
    except OSError as error:
        raise JobfitError(f"cannot read the module tree at {error.filename}: {error.strerror}") from None


def _is_modulefile(path: Path) -> bool:
    if not path.is_file() or path.name.startswith(_NOT_MODULES) or path.name.endswith("~"):
        return False
    if path.name in ("default", "default.lua"):
        return False
    if path.suffix == ".lua":
        return True
    with path.open("rb") as file:
        return file.read(8) == b"#%Module"


def unused(files: Sequence[Modulefile], loaded: pl.DataFrame, since_time: int | None) -> pl.DataFrame:
    """`loaded` has module, path and last_time. Those never loaded come first, then the longest unused."""
    by_stem = defaultdict(list)
    for module, path, last_time in loaded.select("module", "path", "last_time").iter_rows():
        by_stem[(path or module).rpartition("/")[2].removesuffix(".lua")].append((module, path, last_time))
    rows = []
    for file in files:
        alike = by_stem[file.module.rpartition("/")[2]]
        last_time = max((time for module, path, time in alike if _is_same(file, module, path)), default=None)
        if last_time is None or (since_time is not None and last_time < since_time):
            rows.append((file.module, last_time, os.fsencode(file.path).decode(errors="replace")))
    schema = {"module": pl.String, "last_time": pl.Int64, "path": pl.String}
    return pl.DataFrame(rows, schema, orient="row").sort("last_time", "module")


def _is_same(file: Modulefile, module: str, path: str) -> bool:
    """Where the loaded path cannot be seen from here, the name decides, which errs towards "in use"."""
    if path == str(file.path):
        return True
    if path:
        with suppress(OSError, ValueError):
            return file.path.samefile(path)
    return f"/{file.module}".endswith(f"/{module}") or path.removesuffix(".lua").endswith(f"/{file.module}")


def version_key(version: str) -> tuple[tuple[int, int, str], ...]:
    """1.9 < 1.10rc1 < 1.10 < 1.10-foss < 1.10.1. One that starts with no number is below all of these."""
    key = []
    for word in re.findall(r"[0-9]{1,18}|[a-z]+", re.sub(r"^v(?=[0-9])", "", version.lower())):
        if word.isdigit():
            key.append((_NUMBER, int(word), ""))
        else:
            key.append((_EARLY_WORD if word in _BEFORE_A_RELEASE else _WORD, 0, word))
    return (*key, (_END, 0, ""))


def outdated(used: pl.DataFrame, known: pl.DataFrame, files: Sequence[Modulefile]) -> pl.DataFrame:
    """Of `used`, by name, version and user, those still on a version below the newest.

    That is the newest in `files` or, for a name that is not there, in `known`.
    """
    installed, seen = defaultdict(set), defaultdict(set)
    for file in files:
        *folders, version = file.module.split("/")
        # In a hierarchy, a name has the folders of its compiler and MPI before it.
        for first in range(len(folders)):
            installed["/".join(folders[first:])].add(version)
    for name, version in known.select("name", "version").iter_rows():
        seen[name].add(version)
    rows = []
    for group in used.filter(pl.col("version") != "").partition_by("name", "user"):
        uses = group.to_dicts()
        name = uses[0]["name"]
        offered = (version for version in installed.get(name) or seen[name] if not version.startswith("."))
        newest = max(offered, key=lambda version: (version_key(version), version), default="")
        for use in uses:
            own = version_key(use["version"])
            has_moved_on = any(
                version_key(other["version"]) > own and other["first_time"] > use["last_time"]
                for other in uses
            )
            if own < version_key(newest) and not has_moved_on:
                figures = use["jobs"], use["loads"], use["last_time"]
                rows.append((f"{name}/{use['version']}", f"{name}/{newest}", use["user"], *figures))
    schema = dict.fromkeys(("module", "newest", "user"), pl.String) | dict.fromkeys(
        ("jobs", "loads", "last_time"), pl.Int64
    )
    return pl.DataFrame(rows, schema, orient="row").sort("module", "user")
