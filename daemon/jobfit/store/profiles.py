"""The set of profiles that a cluster has adopted."""

from sqlalchemy import column, delete, select, table, text

from jobfit.core.records.profile import MAX_ADOPTED_PROFILES, ProfileSet
from jobfit.errors import JobfitError
from jobfit.store.database import Store, StoreError

_SETS = table("profile_sets", column("cluster"), column("time"), column("body"))
_PUT = text(
    "INSERT INTO profile_sets VALUES (:cluster, :time, :body) "
    "ON CONFLICT (cluster) DO UPDATE SET time = excluded.time, body = excluded.body"
)


def adoption_time(store: Store, cluster: str) -> float | None:
    """Cheap, so that a change can be polled for. None where the built-in profiles are in use."""
    with store.engine.connect() as connection:
        return connection.execute(select(_SETS.c.time).where(_SETS.c.cluster == cluster)).scalar()


def adopted_profiles(store: Store, cluster: str) -> ProfileSet | None:
    with store.engine.connect() as connection:
        body = connection.execute(select(_SETS.c.body).where(_SETS.c.cluster == cluster)).scalar()
    try:
        return None if body is None else ProfileSet.from_json(body)
    except JobfitError as error:
        raise StoreError(
            f"what the store {store.name} has adopted is {error}; `jobfit profiles reset` removes it"
        ) from None


def adopt_profiles(store: Store, cluster: str, profiles: ProfileSet, now: float) -> None:
    if len(profiles.profiles) > MAX_ADOPTED_PROFILES:
        raise JobfitError(
            f"{len(profiles.profiles)} profiles are too many to adopt; the most is {MAX_ADOPTED_PROFILES}"
        )
    with store.engine.begin() as connection:
        connection.execute(_PUT, {"cluster": cluster, "time": now, "body": profiles.to_json()})


def drop_adopted_profiles(store: Store, cluster: str) -> bool:
    """Whether there were any."""
    with store.engine.begin() as connection:
        return connection.execute(delete(_SETS).where(_SETS.c.cluster == cluster)).rowcount > 0
