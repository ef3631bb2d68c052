"""Writing files that a scheduler or Lmod may read at any moment."""

import os
import shutil
import tempfile
from pathlib import Path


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
