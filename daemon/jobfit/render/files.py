"""Writing a result's file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from jobfit.errors import JobfitError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the path's place only once it is whole, and keeps its mode."""
    target = Path(os.path.realpath(path))
    try:
        with path.open("wb") if _is_written_in_place(path, target) else _beside(target) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise JobfitError(f"cannot write {path}: {error.strerror or error}") from None


def write_text(text: str, path: Path) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))


def _is_written_in_place(path: Path, target: Path) -> bool:
    """A device or a pipe is never replaced, and a file in another's folder cannot be."""
    if not path.exists():
        return False
    is_open_already = path.parent in (Path("/dev"), Path("/dev/fd"))  # /dev/stdout may lead to a file.
    return is_open_already or not path.is_file() or not os.access(target.parent, os.W_OK)


@contextmanager
def _beside(target: Path) -> Iterator[IO[bytes]]:
    # A name of its own, so that neither a second run nor a link left in a shared folder is written through.
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    with partial.open("xb") as file:
        try:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.close()
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
