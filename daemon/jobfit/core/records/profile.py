"""A set of profiles, as plain data: all that is needed to say which of them a finished run belongs to."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from jobfit.errors import JobfitError
from jobfit.settings.profiles import PROFILE_NAME

MAX_ADOPTED_PROFILES = 32  # The daemon learns to predict each.
_FORMAT = 1


class Origin(StrEnum):
    KMEANS = "kmeans"
    DBSCAN = "dbscan"
    DEFINED = "defined"


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    description: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """It holds for a run that meets all of it. An empty list of patterns allows any."""

    profile: int  # An index into the set's profiles.
    conditions: tuple[str, ...] = ()  # Such as "elapsed < 10min".
    job_names: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Axis:
    """A run's coordinate is the expression's value, held within its bounds, then logged, then scaled."""

    expression: str
    low: float | None = None
    high: float | None = None
    is_log: bool = False
    centre: float = 0.0
    scale: float = 1.0
    if_unknown: float | None = None  # A coordinate. With None, distances leave the axis out.


@dataclass(frozen=True, slots=True)
class Anchor:
    """A run belongs to the nearest anchor that reaches it."""

    profile: int
    point: tuple[float, ...]
    reach: float


@dataclass(frozen=True, slots=True)
class BayesClass:
    """Naive Bayes: a normal distribution on each axis, and a chance for each of the set's partitions."""

    means: tuple[float, ...]
    variances: tuple[float, ...]
    partition_log_chances: tuple[float, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Learned:
    """A model of example jobs, over the set's axes and the partition: either `bayes` or `trees`."""

    profiles: tuple[int, ...]  # The profile of each of its classes.
    partitions: tuple[str, ...]
    bayes: tuple[BayesClass, ...] = ()
    trees: str | None = None


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, slots=True, kw_only=True)
class ProfileSet:
    """The first rule that holds decides. Other runs are left to the anchors, or to what was learned."""

    format: int = _FORMAT
    origin: Origin
    profiles: tuple[Profile, ...]
    rules: tuple[Rule, ...] = ()
    axes: tuple[Axis, ...] = ()
    anchors: tuple[Anchor, ...] = ()
    learned: Learned | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(profile.name for profile in self.profiles)

    def to_json(self) -> str:
        return _adapter().dump_json(self).decode()

    @staticmethod
    def from_json(text: str) -> "ProfileSet":
        try:
            found = _adapter().validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            cause = f"{place}: {first['msg']}" if place else first["msg"]
            raise JobfitError(f"not a set of profiles: {cause}") from None
        if fault := _fault(found):
            raise JobfitError(f"not a set of profiles: {fault}")
        return found


@cache
def _adapter() -> TypeAdapter[ProfileSet]:
    return TypeAdapter(ProfileSet)


def _fault(found: ProfileSet) -> str | None:
    names, learned, width = found.names, found.learned, len(found.axes)
    if found.format != _FORMAT:
        return f"its format is {found.format}, and this jobfit reads {_FORMAT}"
    if not names or len(set(names)) < len(names) or not all(map(PROFILE_NAME.fullmatch, names)):
        return "each profile needs a name of its own, in lower-case letters, digits, _ and -"
    places = [rule.profile for rule in found.rules] + [anchor.profile for anchor in found.anchors]
    if not all(0 <= place < len(names) for place in (*places, *(learned.profiles if learned else ()))):
        return "it refers to a profile that it does not list"
    if any(axis.scale <= 0 or (axis.is_log and (axis.low or 0) <= 0) for axis in found.axes):
        return "an axis needs a scale above 0, and one that is logged a lower bound above 0"
    if any(len(anchor.point) != width or not width for anchor in found.anchors):
        return "an anchor does not have a coordinate for each axis"
    if learned and not _is_whole(learned, width):
        return "its model does not match its axes and profiles"
    return None


def _is_whole(learned: Learned, width: int) -> bool:
    if not width or len(learned.profiles) < 2:
        return False
    return learned.trees is not None or (
        len(learned.bayes) == len(learned.profiles)
        and all(
            len(one.means) == len(one.variances) == width
            and min(one.variances) > 0
            and len(one.partition_log_chances) == len(learned.partitions)
            for one in learned.bayes
        )
    )
