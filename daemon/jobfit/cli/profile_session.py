"""What the `profiles` commands share: the adopted set, and writing results."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from jobfit.cli.common import check_outputs, print_json, print_text, source_name, text_width
from jobfit.cli.history_options import tell
from jobfit.errors import JobfitError
from jobfit.formats.source import text_lines
from jobfit.prediction.profile.match import ProfileMatcher
from jobfit.records.profile import ProfileSet
from jobfit.reports.profiles.data import summary, write_per_job
from jobfit.reports.profiles.page import html_page
from jobfit.reports.profiles.sections import Findings, terminal_report
from jobfit.reports.rendering.export import replacing
from jobfit.settings import Settings
from jobfit.store.database import Store, StoreError, is_url
from jobfit.store.module_queries import LoadFilter, count_loads
from jobfit.store.profiles import adopt_profiles, adopted_profiles


@dataclass(frozen=True, slots=True)
class Stored:
    exists: bool = False
    profiles: ProfileSet | None = None
    modules: pl.DataFrame | None = None


def read_stored(settings: Settings, is_needed: bool, with_profiles: bool = True) -> Stored:
    """Beside history files, a store that cannot be read is done without."""
    location, cluster = settings.daemon.store, settings.daemon.cluster
    if not is_url(location) and not os.access(Path(location).expanduser(), os.F_OK):
        return Stored()
    try:
        with Store.open(location, create=False) as store:
            asked = LoadFilter(clusters=(cluster,) if cluster else (), only_asked=True)
            modules = count_loads(store, ("job_id", "user", "module"), asked)
            profiles = adopted_profiles(store, cluster) if with_profiles else None
            return Stored(
                True, profiles, modules.select("job_id", "user", "module") if modules.height else None
            )
    except StoreError as error:
        if is_needed:
            raise
        tell(f"going on without adopted profiles or modules: {error}")
        return Stored()


def read_set(path: Path) -> ProfileSet:
    text = "\n".join(text_lines(path))
    try:
        return ProfileMatcher(ProfileSet.from_json(text)).profiles
    except JobfitError as error:
        raise JobfitError(f"{path}: {error}") from None


def adopt(settings: Settings, profiles: ProfileSet) -> None:
    with Store.open(settings.daemon.store, create=True) as store:
        adopt_profiles(store, settings.daemon.cluster, profiles, time.time())


def idle_rules(settings: Settings, names: Sequence[str]) -> list[str]:
    return [
        f"The rule [profiles.steer.{name}] names none of these profiles, so it would steer nothing."
        for name in settings.profiles.steer
        if name not in names
    ]


@dataclass(frozen=True, slots=True)
class Outputs:
    html: Path | None
    per_job: Path | None
    as_json: bool
    save: Path | None = None

    def check(self, settings: Settings, inputs: Sequence[Path]) -> None:
        paths = [path for path in (self.html, self.per_job, self.save) if path]
        check_outputs(paths, [*inputs, Path(settings.daemon.store)])

    def write_files(
        self, findings: Findings, profiles: ProfileSet | None, files: Sequence[Path] | None
    ) -> None:
        if self.per_job:
            with replacing(self.per_job) as file:
                write_per_job(findings, file)
        if self.html:
            with replacing(self.html) as file:
                file.write(html_page(findings, source_name(files)).encode(errors="replace"))
        if self.save and profiles:
            with replacing(self.save) as file:
                file.write(f"{profiles.to_json()}\n".encode())

    def show(self, findings: Findings, is_adopted: bool, last_line: str) -> None:
        if self.as_json:
            print_json(summary(findings, is_adopted))
        else:
            print_text(f"{terminal_report(findings, text_width())}\n\n{last_line}")
