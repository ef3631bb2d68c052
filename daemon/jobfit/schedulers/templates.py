"""Where the files that a scheduler loads are kept."""

from pathlib import Path


def templates() -> Path:
    package = Path(__file__).resolve().parents[1]
    # An editable install runs from the checkout, and its copy in site-packages would be stale.
    return package / "plugins" if (package / "plugins").is_dir() else package.parents[1] / "plugins"
