"""Pictures drawn with matplotlib, as PNG, SVG or a self-contained page."""

import html
import io
from pathlib import Path
from typing import Any, Literal

from jobfit.errors import JobfitError
from jobfit.extras import require

# Told apart with any common colour blindness (Okabe and Ito).
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#f0e442", "#000000")
_SUFFIXES = (".png", ".svg", ".html")


def check_figure_path(path: Path) -> None:
    """For before long work, so that a picture that cannot be made is known at once."""
    if path.suffix.lower() not in _SUFFIXES:
        raise JobfitError(f"{path}: a picture's name ends in {', '.join(_SUFFIXES)}")
    if not path.parent.is_dir():
        raise JobfitError(f"cannot write {path}: there is no folder {path.parent}")
    require("matplotlib", "analysis")


def new_figure(width_inches: float = 9, height_inches: float = 4.5) -> Any:
    matplotlib = require("matplotlib", "analysis")
    matplotlib.rcParams.update(
        {
            "text.parse_math": False,  # A $ in a user's text is a $.
            "svg.fonttype": "none",
            "svg.hashsalt": "jobfit",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.prop_cycle": matplotlib.cycler(color=COLOURS),
            "legend.frameon": False,
        }
    )
    figure_class = require("matplotlib.figure", "analysis").Figure
    return figure_class(figsize=(width_inches, height_inches), dpi=120, layout="constrained")


def use_log_scale(axes: Any, side: Literal["x", "y"]) -> None:
    """With plain numbers for labels: matplotlib's own are formulas, which `new_figure` turns off."""
    axes.set(**{f"{side}scale": "log"})
    axis = getattr(axes, f"{side}axis")
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def inline_svg(figure: Any) -> str:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = buffer.getvalue()
    return text[text.index("<svg") :]


def save_figure(figure: Any, path: Path, title: str = "jobfit") -> None:
    check_figure_path(path)
    match path.suffix.lower():
        case ".png":
            figure.savefig(path, format="png")
        case ".svg":
            path.write_text(inline_svg(figure), encoding="utf-8")
        case _:
            path.write_text(
                '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
                '<meta name="viewport" content="width=device-width, initial-scale=1">'
                f"<title>{html.escape(title)}</title><style>svg{{max-width:100%;height:auto}}</style>\n"
                f"{inline_svg(figure)}</html>\n",
                encoding="utf-8",
            )
