"""What is at a path. From Python 3.14, Path's own tests take a missing right for a missing file."""

import stat
from pathlib import Path


def exists(path: Path) -> bool:
    """Raises PermissionError where that cannot be told."""
    return _mode(path) is not None


def is_folder(path: Path) -> bool:
    """Raises PermissionError where that cannot be told."""
    return stat.S_ISDIR(_mode(path) or 0)


def _mode(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except PermissionError:
        raise
    except (OSError, ValueError):
        return None
