"""jobfit profiles: list, discover, define and adopt a cluster's kinds of job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from jobfit.cli import history_options as history
from jobfit.cli.common import ConfigOption, DaskOption, JsonOption, StoreOption, command_app, print_json
from jobfit.cli.job_columns import load_jobs, no_jobs
from jobfit.cli.profile_session import Outputs, adopt, idle_rules, read_set, read_stored
from jobfit.discovery.census import BUILT_IN_PROFILES, built_in_labels, take_census
from jobfit.discovery.comparison import Standing, standing_of
from jobfit.discovery.define import define, rules_of
from jobfit.discovery.discover import Discovery, Method, discover
from jobfit.discovery.jobs import Jobs
from jobfit.discovery.placement import suggest_partitions
from jobfit.errors import JobfitError
from jobfit.formats.site_classes import read_classes
from jobfit.parallel import Runner, open_runner
from jobfit.prediction.profile.built_in import PROFILES
from jobfit.prediction.profile.match import ProfileMatcher
from jobfit.records.profile import MOST_ADOPTED_PROFILES, ProfileSet
from jobfit.reports.profiles.sections import Findings
from jobfit.reports.rendering.wording import counted
from jobfit.settings import Settings
from jobfit.store.database import Store
from jobfit.store.profiles import drop_adopted_profiles
from jobfit.store.runs import RunFilter

app = command_app()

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


def _wanted(settings: Settings, *filters: str | None) -> RunFilter:
    names = ("start", "end", "users", "accounts", "partitions", "jobs", "clusters")
    return history.run_filter(settings, **dict(zip(names, filters, strict=True)))


@app.command("list")
def list_profiles(
    files: history.FilesArgument = None,
    html: HtmlOption = None,
    per_job: PerJobOption = None,
    as_json: JsonOption = False,
    start: history.StartOption = None,
    end: history.EndOption = None,
    users: history.UserOption = None,
    accounts: history.AccountOption = None,
    partitions: history.PartitionOption = None,
    job_ids: history.JobOption = None,
    clusters: history.ClusterOption = None,
    columns: history.ColumnsOption = None,
    delimiter: history.DelimiterOption = None,
    time_zone: history.TimeZoneOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """List the profiles in use, and suggest where to steer each. With no FILE, from the store's jobs."""
    settings = history.history_settings(config, store, time_zone)
    outputs = Outputs(html, per_job, as_json)
    outputs.check(settings, files or [])
    wanted = _wanted(settings, start, end, users, accounts, partitions, job_ids, clusters)
    stored = read_stored(settings, is_needed=bool(store or not files))
    jobs = load_jobs(files, settings, wanted, columns, delimiter)
    adopted = stored.profiles
    labels = jobs.labels(ProfileMatcher(adopted)) if adopted else built_in_labels(jobs)
    notes = idle_rules(settings, adopted.names if adopted else PROFILES)
    findings = Findings(
        jobs=jobs,
        labels=labels,
        census=take_census(jobs, labels, adopted.profiles if adopted else BUILT_IN_PROFILES, stored.modules),
        origin=adopted.origin if adopted else None,
        notes=notes if len(jobs) else [f"Nothing is counted, since {no_jobs(wanted)}.", *notes],
        suggestions=suggest_partitions(jobs, labels),
        steered={name: rule.partition for name, rule in settings.profiles.steer.items()},
    )
    outputs.write_files(findings, None, files)
    hint = "These are adopted." if adopted else "`jobfit profiles discover` finds this cluster's own."
    outputs.show(findings, adopted is not None, hint)


@app.command("discover")
def discover_profiles(
    files: history.FilesArgument = None,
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
    is_adopted: AdoptOption = False,
    save: SaveOption = None,
    html: HtmlOption = None,
    per_job: PerJobOption = None,
    as_json: JsonOption = False,
    dask: DaskOption = None,
    start: history.StartOption = None,
    end: history.EndOption = None,
    users: history.UserOption = None,
    accounts: history.AccountOption = None,
    partitions: history.PartitionOption = None,
    job_ids: history.JobOption = None,
    clusters: history.ClusterOption = None,
    columns: history.ColumnsOption = None,
    delimiter: history.DelimiterOption = None,
    time_zone: history.TimeZoneOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Find the kinds of job in a history. With no FILE, in the store's."""
    if count and method is Method.DBSCAN:
        raise JobfitError("--count is for k-means; DBSCAN finds the count by itself")
    if afresh and previous_path:
        raise JobfitError("give --previous or --afresh, not both")
    settings = history.history_settings(config, store, time_zone)
    outputs = Outputs(html, per_job, as_json, save)
    outputs.check(settings, files or [])
    wanted = _wanted(settings, start, end, users, accounts, partitions, job_ids, clusters)
    stored = read_stored(settings, bool(store or is_adopted or not files), not (afresh or previous_path))
    previous = read_set(previous_path) if previous_path else stored.profiles
    with open_runner(dask or settings.dask.scheduler, settings.dask.wait_seconds) as runner:
        jobs = load_jobs(files, settings, wanted, columns, delimiter)
        if not len(jobs):
            raise JobfitError(no_jobs(wanted))
        with _share_bar("Discovering") as advance:
            found = discover(jobs, method, count=count, previous=previous, runner=runner, advance=advance)
        standings = list(_standings(jobs, found, runner)) if compare else []
    findings = Findings(
        jobs=jobs,
        labels=found.labels,
        census=take_census(jobs, found.labels, found.profiles.profiles, stored.modules),
        origin=found.profiles.origin,
        notes=found.notes + idle_rules(settings, found.profiles.names),
        discovery=found,
        standings=standings,
    )
    _conclude(settings, outputs, findings, found.profiles, files, is_adopted)


@contextmanager
def _share_bar(description: str) -> Iterator[Callable[[float], None]]:
    with history.progress_bar(description, 1000) as advance:
        yield lambda share: advance(round(share * 1000))


def _standings(jobs: Jobs, found: Discovery, runner: Runner) -> Iterator[Standing]:
    for method in Method:
        try:
            with _share_bar(f"Scoring {method}") as advance:
                is_found = found.profiles.origin == method.value
                yield standing_of(
                    jobs, found if is_found else discover(jobs, method, runner=runner), runner, advance
                )
        except JobfitError as error:
            history.tell(f"{method} is left out of the comparison: {error}")


@app.command("define")
def define_profiles(
    classes_path: Annotated[
        Path,
        typer.Argument(metavar="CLASSES", help="TOML of rules and examples, or CSV of job_id and profile."),
    ],
    files: history.FilesArgument = None,
    is_adopted: AdoptOption = False,
    save: SaveOption = None,
    html: HtmlOption = None,
    per_job: PerJobOption = None,
    as_json: JsonOption = False,
    start: history.StartOption = None,
    end: history.EndOption = None,
    users: history.UserOption = None,
    accounts: history.AccountOption = None,
    partitions: history.PartitionOption = None,
    job_ids: history.JobOption = None,
    clusters: history.ClusterOption = None,
    columns: history.ColumnsOption = None,
    delimiter: history.DelimiterOption = None,
    time_zone: history.TimeZoneOption = None,
    store: StoreOption = None,
    config: ConfigOption = None,
) -> None:
    """Make profiles of the site's own rules or example jobs. With no FILE, the history is the store's."""
    settings = history.history_settings(config, store, time_zone)
    outputs = Outputs(html, per_job, as_json, save)
    outputs.check(settings, [classes_path, *(files or [])])
    wanted = _wanted(settings, start, end, users, accounts, partitions, job_ids, clusters)
    classes = read_classes(classes_path)
    rules_of(classes)
    stored = read_stored(settings, bool(store or is_adopted or not files), with_profiles=False)
    # Rules need no history, so a new site can adopt them at once.
    has_history = files or stored.exists or any(one.examples for one in classes)
    jobs = load_jobs(files, settings, wanted, columns, delimiter) if has_history else Jobs.of_runs([])
    with history.progress_bar("Classing", None):
        defined = define(classes, jobs)
        labels = jobs.labels(ProfileMatcher(defined.profiles))
    findings = Findings(
        jobs=jobs,
        labels=labels,
        census=take_census(jobs, labels, defined.profiles.profiles, stored.modules),
        origin=defined.profiles.origin,
        notes=defined.notes + idle_rules(settings, defined.profiles.names),
        contest=defined.contest,
    )
    _conclude(settings, outputs, findings, defined.profiles, files, is_adopted)


def _conclude(
    settings: Settings,
    outputs: Outputs,
    findings: Findings,
    profiles: ProfileSet,
    files: list[Path] | None,
    is_adopted: bool,
) -> None:
    outputs.write_files(findings, profiles, files)
    if is_adopted:
        adopt(settings, profiles)
    outputs.show(findings, is_adopted, _ADOPTED if is_adopted else _NOT_ADOPTED)


@app.command("adopt")
def adopt_saved(
    path: Annotated[Path, typer.Argument(metavar="SET.json", help="As --save wrote it.")],
    store: StoreOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put a saved set of profiles to use."""
    settings, profiles = history.history_settings(config, store), read_set(path)
    adopt(settings, profiles)
    done = f"Adopted {counted(len(profiles.names), 'profile')}: {', '.join(profiles.names)}."
    _tell_in_use(settings, profiles.names, done, as_json)


@app.command()
def reset(store: StoreOption = None, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Go back to the built-in profiles."""
    settings = history.history_settings(config, store)
    with Store.open(settings.daemon.store, create=False) as opened:
        had_some = drop_adopted_profiles(opened, settings.daemon.cluster)
    done = f"The built-in profiles are in use {'again' if had_some else 'already'}."
    _tell_in_use(settings, PROFILES, done, as_json)


def _tell_in_use(settings: Settings, names: tuple[str, ...], done: str, as_json: bool) -> None:
    notes = idle_rules(settings, names)
    if as_json:
        print_json({"profiles": [{"name": name} for name in names], "notes": notes})
    else:
        print("\n".join([done, *notes]))
