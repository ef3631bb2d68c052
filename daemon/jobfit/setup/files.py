"""Reading and writing files that a scheduler or Lmod may load at any moment."""

import os
import shutil
import tempfile
from pathlib import Path

from jobfit.errors import JobfitError


def read_text(path: Path) -> str | None:
    """None if it is absent. Line ends, and bytes that are not UTF-8, come back as they were when written."""
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except FileNotFoundError:
        return None
    except OSError as error:
        step = "; run this as root" if isinstance(error, PermissionError) else ""
        raise JobfitError(f"cannot read {path}: {error.strerror}{step}") from None


def with_lines(text: str, lines: str) -> str:
    """`lines` at the end of `text`, on lines of their own."""
    if text and not text.endswith("\n"):
        text += "\n"
    return text + lines


def make_folder(folder: Path) -> None:
    """Open to every user, whatever the caller's umask."""
    for missing in [path for path in (*reversed(folder.parents), folder) if not path.exists()]:
        missing.mkdir()
        missing.chmod(0o755)


def replace_file(path: Path, text: str, mode: int = 0o644, *, like: Path | None = None) -> None:
    """No reader ever sees half of it. `like` gives its owner, mode and ACL in the place of `mode`."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(text.encode(errors="surrogateescape"))
            file.flush()
            os.fsync(descriptor)
        draft.chmod(mode)
        if like:
            os.chown(draft, like.stat().st_uid, like.stat().st_gid)
            shutil.copystat(like, draft)
            os.utime(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
