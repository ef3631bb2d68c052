"""Sets of profiles: a saved one, and what the store holds beside its jobs."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from jobfit.core.profile.match import ProfileMatcher
from jobfit.core.records.profile import ProfileSet
from jobfit.errors import JobfitError
from jobfit.features.modules.queries import LoadFilter, count_loads
from jobfit.features.profiles.tables import adopted_profiles
from jobfit.formats.source import text_lines
from jobfit.history.options import Sources
from jobfit.options.terminal import tell
from jobfit.paths import exists
from jobfit.store.database import StoreError

_MODULE_KEYS = ("job_id", "user", "module")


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
            asked = LoadFilter(clusters=(cluster,) if cluster else (), only_asked=True)
            modules = count_loads(store, _MODULE_KEYS, asked).select(_MODULE_KEYS)
            profiles = adopted_profiles(store, cluster) if with_profiles else None
    except StoreError as error:
        if is_needed:
            raise
        tell(f"going on without adopted profiles or modules: {error}")
        return Stored()
    return Stored(exists=True, profiles=profiles, modules=modules if modules.height else None)


def read_set(path: Path) -> ProfileSet:
    text = "\n".join(text_lines(path))
    try:
        return ProfileMatcher(ProfileSet.from_json(text)).profiles
    except JobfitError as error:
        raise JobfitError(f"{path}: {error}") from None
