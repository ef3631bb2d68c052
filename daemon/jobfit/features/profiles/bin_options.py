"""The flags that shape a histogram's bins."""

import re
from dataclasses import dataclass
from typing import Annotated

import typer

from jobfit.core.profile.expressions import parse_amount
from jobfit.core.profile.job_metrics import Unit
from jobfit.errors import JobfitError
from jobfit.features.profiles.bins import MOST_BINS, Binning
from jobfit.options.groups import OptionGroup


@dataclass(frozen=True, kw_only=True)
class Bins(OptionGroup):
    width: Annotated[
        str | None,
        typer.Option("--bin-width", metavar="AMOUNT", help="Such as 4G, 30min or 5%. With --log, a factor."),
    ] = None
    count: Annotated[int | None, typer.Option("--bins", min=1, max=MOST_BINS, help="Or this many bins.")] = (
        None
    )
    low: Annotated[str | None, typer.Option("--min", metavar="AMOUNT", help="Leave out lower values.")] = None
    high: Annotated[str | None, typer.Option("--max", metavar="AMOUNT", help="Leave out higher values.")] = (
        None
    )
    is_log: Annotated[bool, typer.Option("--log", help="Put the values on a log scale.")] = False

    def binning(self, unit: Unit) -> Binning:
        low, high = amount_of("--min", self.low, unit), amount_of("--max", self.high, unit)
        if low is not None and high is not None and low >= high:
            raise JobfitError(f"--min {self.low} is not below --max {self.high}")
        if self.is_log and low is not None and low <= 0:
            raise JobfitError("with --log, --min must be above 0")
        return Binning(low=low, high=high, width=self._width(unit), count=self.count, is_log=self.is_log)

    def _width(self, unit: Unit) -> float | None:
        if self.width is None:
            return None
        if self.count:
            raise JobfitError("give --bin-width or --bins, not both")
        if self.is_log and not re.fullmatch(r"[0-9.]+", self.width):
            raise JobfitError(f"--bin-width {self.width}: with --log it is a factor, such as 2")
        width = amount_of("--bin-width", self.width, unit) or 0
        if self.is_log and width <= 1:
            raise JobfitError("--bin-width must be above 1, since with --log it is a factor")
        if width <= 0:
            raise JobfitError("--bin-width must be above 0")
        return width


def amount_of(flag: str, text: str | None, unit: Unit) -> float | None:
    try:
        return None if text is None else parse_amount(text, unit)
    except JobfitError as error:
        raise JobfitError(f"{flag}: {error}") from None
