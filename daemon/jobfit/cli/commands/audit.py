"""jobfit audit"""

from dataclasses import asdict

from jobfit.cli.common import ConfigOption, JsonOption, StoreOption, command_app, print_json
from jobfit.cli.history_options import (
    ClusterOption,
    EndOption,
    JobOption,
    StartOption,
    UserOption,
    history_settings,
    run_filter,
)
from jobfit.reports.explanation import describe_change, show_time
from jobfit.store.audit import find_changes
from jobfit.store.database import Store
from jobfit.units import printable

app = command_app()


@app.command()
def audit(
    start: StartOption = None,
    end: EndOption = None,
    users: UserOption = None,
    jobs: JobOption = None,
    clusters: ClusterOption = None,
    config: ConfigOption = None,
    store_location: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List every change that jobfit made to a job, oldest first. -S and -E go by the time of the change."""
    settings = history_settings(config, store_location)
    wanted = run_filter(settings, start=start, end=end, users=users, jobs=jobs, clusters=clusters)
    with Store.open(settings.daemon.store, create=False) as store:
        changes = find_changes(store, wanted)
    if as_json:
        print_json([asdict(change) for change in changes])
        return
    for change in changes:
        print(
            printable(
                f"{show_time(change.time)}  {change.job_id:<12} {change.user:<12} {describe_change(change)}"
            )
        )
    if not changes:
        print("No job was changed.")
