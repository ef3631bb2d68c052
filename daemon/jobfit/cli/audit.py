"""jobfit audit"""

from dataclasses import asdict, dataclass, field

from jobfit.history.filters import Filters
from jobfit.options.common import JsonOption
from jobfit.options.groups import CommandApp
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import print_json, print_lines
from jobfit.render.explanation import audit_lines
from jobfit.store.audit import find_changes

app = CommandApp()


@dataclass(frozen=True, kw_only=True)
class _ChangeFilters(Filters):
    accounts: None = field(default=None, init=False)
    partitions: None = field(default=None, init=False)


@app.command()
def audit(filters: _ChangeFilters, storage: StoreOptions, as_json: JsonOption = False) -> None:
    """List every change that jobfit made to a job, oldest first. -S and -E go by the time of the change."""
    wanted = filters.run_filter(storage.settings)
    with storage.open_store() as store:
        changes = find_changes(store, wanted)
    if as_json:
        print_json([asdict(change) for change in changes])
    else:
        print_lines(audit_lines(changes))
