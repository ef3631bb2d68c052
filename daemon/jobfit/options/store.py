"""The flags that name the store and the configuration."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jobfit.options.common import ConfigOption, StoreOption, parse_clusters
from jobfit.options.groups import OptionGroup
from jobfit.settings import Settings, load_settings
from jobfit.store.database import Store, file_of, is_url


@dataclass(frozen=True, kw_only=True)
class StoreOptions(OptionGroup):
    store: StoreOption = None
    config: ConfigOption = None

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.config, self.overrides())

    def overrides(self) -> dict[str, object]:
        """The settings that flags replace, by key."""
        return {"daemon.store": self.store}

    def open_store(self, *, create: bool = False) -> Store:
        return Store.open(self.settings.daemon.store, create=create)

    def store_path(self) -> Path | None:
        """None for a URL."""
        location = self.settings.daemon.store
        return None if is_url(location) else file_of(location)

    def inputs(self) -> list[Path | None]:
        """The files that no output may replace."""
        return [self.store_path(), self.config]

    def clusters_or_own(self, clusters: str | None) -> tuple[str, ...]:
        """For a command that without -M is about this site's cluster only."""
        return parse_clusters(clusters or self.settings.daemon.cluster)
