"""Pictures drawn with matplotlib, as PNG, SVG or a self-contained page."""

import io
from pathlib import Path
from typing import Any, Literal

from jobfit.errors import JobfitError
from jobfit.extras import require
from jobfit.render.files import replacing, write_text
from jobfit.render.page import html_document

# Told apart with any common colour blindness (Okabe and Ito).
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#f0e442", "#000000")
_SUFFIXES = (".png", ".svg", ".html")
_PAGE_STYLE = "svg { max-width: 100%; height: auto; }"


def check_figure_path(path: Path | None) -> None:
    """For before long work, so that a picture that cannot be made is known at once. None asks for none."""
    if path is None:
        return
    if path.suffix.lower() not in _SUFFIXES:
        raise JobfitError(f"{path}: a picture's name ends in {', '.join(_SUFFIXES)}")
    require("matplotlib", "analysis")


def new_figure(width_inches: float, height_inches: float) -> Any:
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


def _inline_svg(figure: Any) -> str:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = buffer.getvalue()
    return text[text.index("<svg") :]


def save_figure(figure: Any, path: Path, title: str = "jobfit") -> None:
    check_figure_path(path)
    match path.suffix.lower():
        case ".png":
            with replacing(path) as file:
                figure.savefig(file, format="png")
        case ".svg":
            write_text(_inline_svg(figure), path)
        case _:
            write_text(html_document(title, _PAGE_STYLE, _inline_svg(figure)), path)
