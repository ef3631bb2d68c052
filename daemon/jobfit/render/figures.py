"""Charts, for pages and as PNG, SVG or HTML files. matplotlib loads only when one is drawn."""

import io
from pathlib import Path
from typing import Any, Literal

from markupsafe import Markup

from jobfit.errors import JobfitError
from jobfit.render.files import replacing, write_text
from jobfit.render.page import render_page

# Told apart with any common colour blindness (Okabe and Ito).
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#f0e442", "#000000")
GREY = "#7d8794"  # Shows on a light page and on a dark one.
_SUFFIXES = (".png", ".svg", ".html")


def check_figure_path(path: Path | None) -> None:
    """Call it before long work, so that a wrong name is refused at once."""
    if path is not None and path.suffix.lower() not in _SUFFIXES:
        raise JobfitError(f"{path}: a picture's name ends in {', '.join(_SUFFIXES)}")


def new_figure(width_inches: float, height_inches: float) -> Any:
    import matplotlib.figure

    matplotlib.rcParams.update(
        {
            "text.parse_math": False,  # A $ in a user's text is a $.
            "text.usetex": False,
            "svg.fonttype": "none",
            "svg.hashsalt": "jobfit",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.prop_cycle": matplotlib.cycler(color=COLOURS),
            "legend.frameon": False,
        }
    )
    return matplotlib.figure.Figure((width_inches, height_inches), dpi=120, layout="constrained")


def new_chart(width_inches: float, height_inches: float) -> Any:
    """The axes of a chart for a page, which may be light or dark."""
    axes = new_figure(width_inches, height_inches).subplots()
    axes.spines[:].set_color(GREY)
    axes.tick_params(color=GREY, labelsize=9)
    axes.grid(color=GREY, alpha=0.2)
    axes.set_axisbelow(True)
    return axes


def use_log_scale(axes: Any, side: Literal["x", "y"]) -> None:
    """With plain numbers for labels: matplotlib's own are formulas, which `new_figure` turns off."""
    axes.set(**{f"{side}scale": "log"})
    axis = getattr(axes, f"{side}axis")
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def chart_svg(axes: Any) -> Markup:
    return _svg(axes.figure, transparent=True)


def _svg(figure: Any, *, transparent: bool = False) -> Markup:
    """It is safe in a page, since matplotlib escapes every text in it."""
    buffer, no_metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", metadata=no_metadata, transparent=transparent)
    text = buffer.getvalue()
    return Markup(text[text.index("<svg") :])


def save_figure(figure: Any, path: Path, title: str = "jobfit") -> None:
    check_figure_path(path)
    match path.suffix.lower():
        case ".png":
            with replacing(path) as file:
                figure.savefig(file, format="png")
        case ".svg":
            write_text(_svg(figure), path)
        case _:
            write_text(render_page("render/figure.html", title=title, svg=_svg(figure)), path)
