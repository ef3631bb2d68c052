"""jobfit profiles"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from jobfit.core.profile.built_in import PROFILES
from jobfit.core.profile.match import ProfileMatcher
from jobfit.core.records.profile import MOST_ADOPTED_PROFILES, ProfileSet
from jobfit.errors import JobfitError
from jobfit.features.profiles.census import BUILT_IN_PROFILES, built_in_labels, take_census
from jobfit.features.profiles.comparison import Standing, standing_of
from jobfit.features.profiles.define import define, rules_of
from jobfit.features.profiles.discover import Discovery, Method, discover
from jobfit.features.profiles.inputs import read_set, read_stored
from jobfit.features.profiles.job_columns import load_jobs
from jobfit.features.profiles.jobs import Jobs
from jobfit.features.profiles.outputs import Keeping, Outputs
from jobfit.features.profiles.placement import suggest_partitions
from jobfit.features.profiles.report.sections import Findings, idle_rule_notes
from jobfit.features.profiles.site_classes import read_classes
from jobfit.features.profiles.tables import adopt_profiles, drop_adopted_profiles
from jobfit.history.options import History
from jobfit.history.selection import why_no_jobs
from jobfit.options.common import DaskOption, JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.outputs import check_outputs
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, print_lines, progress_bar, tell
from jobfit.parallel import Runner, open_runner
from jobfit.render.files import write_text
from jobfit.render.wording import counted
from jobfit.settings import Settings

app = CommandApp()

_ADOPTED = "Adopted. A running daemon takes them up by itself."
_NOT_ADOPTED = "Nothing has changed yet: --adopt puts these profiles to use."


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
    notes = idle_rule_notes(settings.profiles, adopted.names if adopted else PROFILES)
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
        typer.Option("--count", min=2, max=MOST_ADOPTED_PROFILES, help="Ask k-means for this many."),
    ] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Also score both methods, month by month.")
    ] = False,
    previous_path: Annotated[
        Path | None,
        typer.Option("--previous", metavar="SET.json", help="Keep this set's names, not the adopted one's."),
    ] = None,
    afresh: Annotated[bool, typer.Option("--afresh", help="Take no notice of any previous set.")] = False,
    keeping: Keeping,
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
    check_outputs([*outputs.paths(), keeping.save], history.inputs())
    stored = read_stored(history, with_profiles=not (afresh or previous_path), will_adopt=keeping.is_adopted)
    previous = read_set(previous_path) if previous_path else stored.profiles
    with open_runner(dask or settings.dask.scheduler, settings.dask.wait_seconds) as runner:
        jobs = load_jobs(history, wanted)
        if not len(jobs):
            raise JobfitError(why_no_jobs(wanted))
        with progress_bar("Discovering", 1) as advance:
            found = discover(jobs, method, count=count, previous=previous, runner=runner, advance=advance)
        standings = list(_standings(jobs, found, runner)) if compare else []
    findings = Findings(
        jobs=jobs,
        labels=found.labels,
        census=take_census(jobs, found.labels, found.profiles.profiles, stored.modules),
        origin=found.profiles.origin,
        notes=found.notes + idle_rule_notes(settings.profiles, found.profiles.names),
        discovery=found,
        standings=standings,
    )
    _conclude(findings, found.profiles, keeping, outputs, history)


def _standings(jobs: Jobs, found: Discovery, runner: Runner) -> Iterator[Standing]:
    for method in Method:
        try:
            with progress_bar(f"Scoring {method}", 1) as advance:
                is_found = found.profiles.origin == method.value
                scored = found if is_found else discover(jobs, method, runner=runner)
                yield standing_of(jobs, scored, runner, advance)
        except JobfitError as error:
            tell(f"{method} is left out of the comparison: {error}")


@app.command("define")
def define_profiles(
    classes_path: Annotated[
        Path,
        typer.Argument(metavar="CLASSES", help="TOML of rules and examples, or CSV of job_id and profile."),
    ],
    keeping: Keeping,
    outputs: Outputs,
    history: History,
) -> None:
    """Make profiles of the site's own rules or example jobs. With no FILE, the history is the store's."""
    wanted = history.wanted
    check_outputs([*outputs.paths(), keeping.save], [classes_path, *history.inputs()])
    classes = read_classes(classes_path)
    rules_of(classes)  # A wrong rule is refused before the history is read.
    stored = read_stored(history, with_profiles=False, will_adopt=keeping.is_adopted)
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
        notes=defined.notes + idle_rule_notes(history.settings.profiles, defined.profiles.names),
        contest=defined.contest,
    )
    _conclude(findings, defined.profiles, keeping, outputs, history)


def _conclude(
    findings: Findings, profiles: ProfileSet, keeping: Keeping, outputs: Outputs, history: History
) -> None:
    outputs.write_files(findings, history.title())
    if keeping.save:
        write_text(f"{profiles.to_json()}\n", keeping.save)
    if keeping.is_adopted:
        _adopt(profiles, history)
    outputs.show(findings, _ADOPTED if keeping.is_adopted else _NOT_ADOPTED, is_adopted=keeping.is_adopted)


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
    notes = idle_rule_notes(settings.profiles, names)
    if as_json:
        print_json({"profiles": [{"name": name} for name in names], "notes": notes})
    else:
        print_lines([done, *notes])
