"""Where the `profiles` commands put what they find."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from jobfit.features.profiles.page import html_page
from jobfit.features.profiles.report.data import summary, write_per_job
from jobfit.features.profiles.report.sections import Findings, terminal_report
from jobfit.options.common import JsonOption
from jobfit.options.groups import OptionGroup
from jobfit.options.terminal import print_json, text_width
from jobfit.render.files import replacing, write_text

HtmlOption = Annotated[
    Path | None, typer.Option("--html", metavar="OUT", help="Also write a page with charts.")
]
PerJobOption = Annotated[
    Path | None, typer.Option("--per-job", metavar="OUT.csv", help="Also write each job's profile.")
]
SaveOption = Annotated[
    Path | None, typer.Option("--save", metavar="SET.json", help="Also write the set, for `profiles adopt`.")
]
AdoptOption = Annotated[
    bool, typer.Option("--adopt", help="Put the set in the store, for the daemon to use.")
]


@dataclass(frozen=True, kw_only=True)
class Outputs(OptionGroup):
    html: HtmlOption = None
    per_job: PerJobOption = None
    as_json: JsonOption = False

    def paths(self) -> list[Path | None]:
        return [self.html, self.per_job]

    def write_files(self, findings: Findings, source: str) -> None:
        if self.per_job:
            with replacing(self.per_job) as file:
                write_per_job(findings, file)
        if self.html:
            write_text(html_page(findings, source), self.html)

    def show(self, findings: Findings, last_line: str, *, is_adopted: bool) -> None:
        if self.as_json:
            print_json(summary(findings, is_adopted))
        else:
            print(f"{terminal_report(findings, text_width())}\n\n{last_line}")


@dataclass(frozen=True, kw_only=True)
class Keeping(OptionGroup):
    """What becomes of a new set."""

    is_adopted: AdoptOption = False
    save: SaveOption = None
