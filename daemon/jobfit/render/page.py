"""HTML pages that need no script, no other file and no network. Each extends render/base.html."""

from importlib import metadata
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from jobfit.render.wording import counted, percent
from jobfit.units import printable

_TEMPLATES = Environment(
    loader=PackageLoader("jobfit", ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(counted=counted, percent=percent, printable=printable)


class BarPart(NamedTuple):
    """A part of a stacked bar, with its colour as CSS has it."""

    label: str
    value: float
    colour: str


def render_page(template: str, **values: object) -> str:
    """`template` is a path within the package, so that a feature's page lives in the feature's folder."""
    return _TEMPLATES.get_template(template).render(version=metadata.version("jobfit"), **values)
