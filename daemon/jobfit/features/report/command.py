"""jobfit report"""

from dataclasses import dataclass, replace

from jobfit.core.records.site import Site
from jobfit.features.report.enforcement_text import enforcement_lines, enforcement_object
from jobfit.features.report.review import review
from jobfit.features.report.usage_text import usage_lines, usage_object
from jobfit.history.filters import Filters, StartOption
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, print_lines, tell
from jobfit.schedulers.interface import SchedulerError, scheduler_of
from jobfit.settings import Settings

app = CommandApp()


@dataclass(frozen=True, kw_only=True)
class _LastMonth(Filters):
    start: StartOption = "now-30days"


@app.command()
def report(filters: _LastMonth, storage: StoreOptions, as_json: JsonOption = False) -> None:
    """Show what enforcing won back and cost, energy, and idle CPUs and GPUs. Default: the last 30 days."""
    wanted = replace(filters.run_filter(storage.settings), clusters=storage.clusters_or_own(filters.clusters))
    with storage.open_store() as store:
        found = review(store, wanted, lambda: _read_site(storage.settings))
    if as_json:
        usage = usage_object(found.usage, found.usages)
        print_json({**enforcement_object(found.total, found.tallies), "usage": usage})
    else:
        print_lines(enforcement_lines(found.total, found.tallies, found.site))
        print_lines(usage_lines(found.usage, found.usages))


def _read_site(settings: Settings) -> Site:
    try:
        return scheduler_of(settings).site()
    except SchedulerError as error:
        tell(f"node-hours and billing are unknown, as they need the cluster's configuration: {error}")
        return Site()
