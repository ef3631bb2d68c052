"""Checks that files can be written, before work that may take minutes."""

import os
from collections.abc import Iterable
from pathlib import Path

from jobfit.errors import JobfitError
from jobfit.paths import exists, is_folder


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """None is a flag that was not given."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise JobfitError(
                f"cannot write {path}: this command also uses it for something else; name another file"
            )
        if hindrance := _hindrance(path):
            raise JobfitError(f"cannot write {path}: {hindrance}")
        taken.add(os.path.realpath(path))


def _hindrance(path: Path) -> str | None:
    try:
        if is_folder(path):
            return "it is a folder; name a file"
        if not is_folder(path.parent):
            return f"there is no folder {path.parent}; check the path"
        if os.access(path if exists(path) else path.parent, os.W_OK):
            return None
    except PermissionError:
        pass
    return "permission denied; name another file, or run this as a user who may write it"
