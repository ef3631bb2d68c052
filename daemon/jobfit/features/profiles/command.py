"""jobfit profiles"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import typer
from typer.core import TyperGroup

from jobfit.core.profile.built_in import PROFILES
from jobfit.core.profile.match import ProfileMatcher
from jobfit.core.records.profile import MAX_ADOPTED_PROFILES, ProfileSet
from jobfit.errors import JobfitError
from jobfit.features.profiles.define import define, rules_of
from jobfit.features.profiles.discover import Discovery, Method, MethodScore, discover, score_method
from jobfit.features.profiles.jobs import BUILT_IN_PROFILES, Jobs, built_in_labels, load_jobs, take_census
from jobfit.features.profiles.page import html_page
from jobfit.features.profiles.placement import suggest_partitions
from jobfit.features.profiles.report import (
    Findings,
    summary,
    terminal_report,
    unused_rule_notes,
    write_per_job,
)
from jobfit.features.profiles.site_classes import read_classes
from jobfit.formats.source import text_lines
from jobfit.history.options import History, Sources
from jobfit.history.selection import why_no_jobs
from jobfit.options.common import DaskOption, JsonOption
from jobfit.options.groups import CommandApp, OptionGroup
from jobfit.options.outputs import check_outputs
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, print_lines, progress_bar, tell, text_width
from jobfit.parallel import Runner, open_runner
from jobfit.paths import exists
from jobfit.registry import hooks
from jobfit.render.files import replacing, write_text
from jobfit.render.wording import counted
from jobfit.settings import Settings
from jobfit.store.database import StoreError
from jobfit.store.profiles import adopt_profiles, adopted_profiles, drop_adopted_profiles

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
app = CommandApp()

_ADOPTED = "Adopted. A running daemon takes them up by itself."
_NOT_ADOPTED = "Nothing has changed yet: --adopt puts these profiles to use."


@dataclass(frozen=True, slots=True)
class Stored:
    exists: bool = False
    profiles: ProfileSet | None = None
    modules: pl.DataFrame | None = None


def read_stored(sources: Sources, *, with_profiles: bool = True, will_adopt: bool = False) -> Stored:
    """Beside history files, a store that was not named and cannot be read is done without."""
    path, cluster = sources.store_path(), sources.settings.daemon.cluster
    is_needed = bool(will_adopt or sources.store or not sources.files)
    try:
        if path and not exists(path):
            return Stored()
    except PermissionError:
        if not is_needed:  # As for any user but the admin, so it is worth no remark.
            return Stored()
    try:
        with sources.open_store() as store:
            frames = [read(store, cluster) for read in hooks(lambda each: each.job_modules)]
            profiles = adopted_profiles(store, cluster) if with_profiles else None
    except StoreError as error:
        if is_needed:
            raise
        tell(f"going on without adopted profiles or modules: {error}")
        return Stored()
    return Stored(exists=True, profiles=profiles, modules=next((one for one in frames if one.height), None))


def read_set(path: Path) -> ProfileSet:
    text = "\n".join(text_lines(path))
    try:
        return ProfileMatcher(ProfileSet.from_json(text)).profiles
    except JobfitError as error:
        raise JobfitError(f"{path}: {error}") from None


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
class SaveOptions(OptionGroup):
    """What becomes of a new set."""

    is_adopted: AdoptOption = False
    save: SaveOption = None


class _ListingByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        first = args[0] if args else ""
        if first.isalpha() and first not in self.commands and not Path(first).exists():
            raise JobfitError(f"{first!r} is neither a file nor one of {', '.join(self.commands)}")
        is_named = first in (*self.commands, "-h", "--help")
        return super().parse_args(ctx, args if is_named else ["list", *args])


@app.callback(cls=_ListingByDefault)
def profiles_commands() -> None:
    """The cluster's kinds of job. With no command, `list`."""


@app.command("list")
def list_profiles(outputs: Outputs, history: History) -> None:
    """List the profiles in use, and suggest where to steer each. With no FILE, from the store's jobs."""
    settings, wanted = history.settings, history.wanted
    check_outputs(outputs.paths(), history.inputs())
    stored = read_stored(history)
    jobs = load_jobs(history, wanted)
    adopted = stored.profiles
    labels = jobs.labels(ProfileMatcher(adopted)) if adopted else built_in_labels(jobs)
    notes = unused_rule_notes(settings.profiles, adopted.names if adopted else PROFILES)
    findings = Findings(
        jobs=jobs,
        labels=labels,
        census=take_census(jobs, labels, adopted.profiles if adopted else BUILT_IN_PROFILES, stored.modules),
        origin=adopted.origin if adopted else None,
        notes=notes if len(jobs) else [f"Nothing is counted, since {why_no_jobs(wanted)}.", *notes],
        suggestions=suggest_partitions(jobs, labels),
        steered={name: rule.partition for name, rule in settings.profiles.steer.items()},
    )
    outputs.write_files(findings, history.title())
    hint = "These are adopted." if adopted else "`jobfit profiles discover` finds this cluster's own."
    outputs.show(findings, hint, is_adopted=adopted is not None)


@app.command("discover")
def discover_profiles(
    *,
    method: Annotated[
        Method, typer.Option(help="k-means on logs and ratios, or PCA and DBSCAN on raw values.")
    ] = Method.KMEANS,
    count: Annotated[
        int | None,
        typer.Option("--count", min=2, max=MAX_ADOPTED_PROFILES, help="Ask k-means for this many."),
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also score both methods, month by month.")
    ] = False,
    previous_path: Annotated[
        Path | None,
        typer.Option("--previous", metavar="SET.json", help="Keep this set's names, not the adopted one's."),
    ] = None,
    afresh: Annotated[bool, typer.Option("--afresh", help="Take no notice of any previous set.")] = False,
    saving: SaveOptions,
    outputs: Outputs,
    dask: DaskOption = None,
    history: History,
) -> None:
    """Find the kinds of job in a history. With no FILE, in the store's."""
    if count and method is Method.DBSCAN:
        raise JobfitError("--count is for k-means; DBSCAN finds the count by itself")
    if afresh and previous_path:
        raise JobfitError("give --previous or --afresh, not both")
    settings, wanted = history.settings, history.wanted
    check_outputs([*outputs.paths(), saving.save], history.inputs())
    stored = read_stored(history, with_profiles=not (afresh or previous_path), will_adopt=saving.is_adopted)
    previous = read_set(previous_path) if previous_path else stored.profiles
    with open_runner(dask or settings.dask.scheduler, settings.dask.wait_seconds) as runner:
        jobs = load_jobs(history, wanted)
        if not len(jobs):
            raise JobfitError(why_no_jobs(wanted))
        with progress_bar("Discovering", 1) as advance:
            found = discover(jobs, method, count=count, previous=previous, runner=runner, advance=advance)
        method_scores = list(_method_scores(jobs, found, runner)) if compare else []
    findings = Findings(
        jobs=jobs,
        labels=found.labels,
        census=take_census(jobs, found.labels, found.profiles.profiles, stored.modules),
        origin=found.profiles.origin,
        notes=found.notes + unused_rule_notes(settings.profiles, found.profiles.names),
        discovery=found,
        method_scores=method_scores,
    )
    _write_and_adopt(findings, found.profiles, saving, outputs, history)


def _method_scores(jobs: Jobs, found: Discovery, runner: Runner) -> Iterator[MethodScore]:
    for method in Method:
        try:
            with progress_bar(f"Scoring {method}", 1) as advance:
                is_found = found.profiles.origin == method.value
                scored = found if is_found else discover(jobs, method, runner=runner)
                yield score_method(jobs, scored, runner, advance)
        except JobfitError as error:
            tell(f"{method} is left out of the comparison: {error}")


@app.command("define")
def define_profiles(
    classes_path: Annotated[
        Path,
        typer.Argument(metavar="CLASSES", help="TOML of rules and examples, or CSV of job_id and profile."),
    ],
    saving: SaveOptions,
    outputs: Outputs,
    history: History,
) -> None:
    """Make profiles of the site's own rules or example jobs. With no FILE, the history is the store's."""
    wanted = history.wanted
    check_outputs([*outputs.paths(), saving.save], [classes_path, *history.inputs()])
    classes = read_classes(classes_path)
    rules_of(classes)  # A wrong rule is refused before the history is read.
    stored = read_stored(history, with_profiles=False, will_adopt=saving.is_adopted)
    # Rules need no history, so a new site can adopt them at once.
    has_history = history.files or stored.exists or any(one.examples for one in classes)
    jobs = load_jobs(history, wanted) if has_history else Jobs.of_runs([])
    with progress_bar("Classing", None):
        defined = define(classes, jobs)
        labels = jobs.labels(ProfileMatcher(defined.profiles))
    findings = Findings(
        jobs=jobs,
        labels=labels,
        census=take_census(jobs, labels, defined.profiles.profiles, stored.modules),
        origin=defined.profiles.origin,
        notes=defined.notes + unused_rule_notes(history.settings.profiles, defined.profiles.names),
        validation=defined.validation,
    )
    _write_and_adopt(findings, defined.profiles, saving, outputs, history)


def _write_and_adopt(
    findings: Findings, profiles: ProfileSet, saving: SaveOptions, outputs: Outputs, history: History
) -> None:
    outputs.write_files(findings, history.title())
    if saving.save:
        write_text(f"{profiles.to_json()}\n", saving.save)
    if saving.is_adopted:
        _adopt(profiles, history)
    outputs.show(findings, _ADOPTED if saving.is_adopted else _NOT_ADOPTED, is_adopted=saving.is_adopted)


@app.command("adopt")
def adopt_saved(
    path: Annotated[Path, typer.Argument(metavar="SET.json", help="As --save wrote it.")],
    storage: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Put a saved set of profiles to use."""
    profiles = read_set(path)
    _adopt(profiles, storage)
    done = f"Adopted {counted(len(profiles.names), 'profile')}: {', '.join(profiles.names)}."
    _show_in_use(storage.settings, profiles.names, done, as_json)


@app.command()
def reset(storage: StoreOptions, as_json: JsonOption = False) -> None:
    """Go back to the built-in profiles."""
    with storage.open_store() as store:
        had_some = drop_adopted_profiles(store, storage.settings.daemon.cluster)
    done = f"The built-in profiles are in use {'again' if had_some else 'already'}."
    _show_in_use(storage.settings, PROFILES, done, as_json)


def _adopt(profiles: ProfileSet, storage: StoreOptions) -> None:
    with storage.open_store(create=True) as store:
        adopt_profiles(store, storage.settings.daemon.cluster, profiles, time.time())


def _show_in_use(settings: Settings, names: tuple[str, ...], done: str, as_json: bool) -> None:
    notes = unused_rule_notes(settings.profiles, names)
    if as_json:
        print_json({"profiles": [{"name": name} for name in names], "notes": notes})
    else:
        print_lines([done, *notes])
