"""The engine's knowledge of profiles: the five built in, or the set that the site has adopted."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from pydantic import ConfigDict, TypeAdapter

from jobfit.core.engine.memo import SiblingMemo
from jobfit.core.engine.sightings import Sightings
from jobfit.core.engine.training import Course, Edition
from jobfit.core.events import ModulesLoaded, ProfilesAdopted
from jobfit.core.family import Kinship
from jobfit.core.groups import Circle
from jobfit.core.profile.built_in import PROFILES, profile_of
from jobfit.core.profile.classifier import Guess, ProfileRecord, Setting
from jobfit.core.profile.match import NO_PROFILE, ProfileMatcher
from jobfit.core.profile.model import feature_names
from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.request import Request
from jobfit.core.records.run import Run
from jobfit.core.trees import Trees, parse_trees
from jobfit.errors import JobfitError


@dataclass(slots=True)
class Profiles:
    """Plain data: all that holds for one set of profiles alone."""

    adopted: ProfileSet | None
    record: ProfileRecord
    course: Course

    @staticmethod
    def of(adopted: ProfileSet | None = None) -> "Profiles":
        # A job may be like none of an adopted set, which is one more outcome to predict.
        classes = len(adopted.profiles) + 1 if adopted else len(PROFILES)
        return Profiles(adopted, ProfileRecord.of(classes), Course.of(len(feature_names(classes)) + 1))

    def to_lessons(self) -> str:
        return _adapter().dump_json((self,)).decode()

    @staticmethod
    def adopted_in(event: ProfilesAdopted) -> "Profiles":
        if event.lessons is None:
            return Profiles.of(event.profiles)
        try:
            (profiles,) = _adapter().validate_json(event.lessons)
        except ValueError as error:
            raise JobfitError(f"the lessons about the profiles are corrupt: {str(error)[:200]}") from None
        if profiles.adopted != event.profiles:
            raise JobfitError("the lessons are about another set of profiles")
        return profiles


@cache
def _adapter() -> TypeAdapter[tuple[Profiles]]:
    # In a tuple, as pydantic takes no configuration for a dataclass itself.
    return TypeAdapter(tuple[Profiles], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


@dataclass(slots=True)
class Profiling:
    profiles: Profiles = field(default_factory=Profiles.of)
    sightings: Sightings = field(default_factory=Sightings)


class Verdict(NamedTuple):
    profile: str | None
    confidence: float | None
    guess: Guess | None  # To learn from, once the job has ended.


UNSURE = Verdict(None, None, None)


class Profiler:
    def __init__(self, state: Profiling) -> None:
        self._state = state
        self._take_up(state.profiles)

    def _take_up(self, profiles: Profiles) -> None:
        """One that cannot be used raises before anything has changed."""
        adopted, model, classes = profiles.adopted, profiles.course.model, len(profiles.record.cluster.shares)
        label: Callable[[Run], int | None] = ProfileMatcher(adopted).profile_of if adopted else profile_of
        self._trees: Trees | None = parse_trees(model, feature_names(classes)) if model else None
        self._label = label
        self._names = (*adopted.names, None) if adopted else PROFILES
        self.edition = Edition(zlib.crc32(adopted.to_json().encode()) if adopted else 0, classes)
        self._state.profiles = profiles
        self._verdicts: SiblingMemo[Verdict] = SiblingMemo()

    def adopt(self, profiles: Profiles) -> None:
        self._take_up(profiles)
        for trail in self._state.sightings.ended.entries.values():
            trail.place = None

    def use_model(self, model: str) -> None:
        self._trees = parse_trees(model, feature_names(self.edition.classes))
        self._state.profiles.course.model = model
        self._verdicts.forget()

    def classify(
        self,
        request: Request,
        kin: Kinship,
        nearest: Circle | None,
        estimate_seconds: int | None,
        start_times: Sequence[float],
        now: float,
    ) -> Verdict:
        """`start_times` are those of its running siblings, in order."""
        sightings, record = self._state.sightings, self._state.profiles.record
        programs = sightings.programs_for(request)
        setting = Setting(
            estimate_scale=estimate_seconds.bit_length() if estimate_seconds else math.nan,
            running_siblings_scale=len(start_times).bit_length(),
            oldest_sibling_scale=int(now - start_times[0]).bit_length() if start_times else 0,
            kin_mean_seconds=nearest.mean_seconds if nearest else math.nan,
            kin_idle_scale=int(now - nearest.last_end_time).bit_length() if nearest else math.nan,
        )
        # A script that has not run yet has no part in the guess.
        circle = kin.family if kin.family in record.habits.entries else kin.shape
        return self._verdicts.recall(
            request,
            (circle, programs, setting),
            lambda: self._verdict(record.guess(request, kin, programs, setting, self._trees)),
        )

    def _verdict(self, guess: Guess | None) -> Verdict:
        if guess is None:
            return UNSURE
        name, calibration = self._names[guess.place], self._state.profiles.record.calibrations[guess.source]
        return Verdict(name, calibration.confidence(guess.odds) if name else None, guess)

    def place_of(self, run: Run) -> int | None:
        place = self._label(run)
        return self.edition.classes - 1 if place == NO_PROFILE else place

    def learn_run(
        self,
        request: Request,
        kin: Kinship,
        run: Run,
        end_time: int,
        now: float,
        guess: Guess | None,
        was_at_submit: bool,
    ) -> None:
        """A guess made later knew of siblings that had ended since, and says nothing of our confidence."""
        profiles, place = self._state.profiles, self.place_of(run)
        self._state.sightings.run_ended(request, kin, run, place)
        self._verdicts.forget()
        if place is None:
            return
        if guess:
            if was_at_submit:
                profiles.record.calibrations[guess.source].add(guess.odds, guess.place == place)
            if guess.features:
                profiles.course.add(guess.features, place)
        profiles.record.add_run(kin, place, end_time, now)
        self.learn_modules(request, place)

    def learn_modules(self, request: Request, place: int) -> None:
        self._learn_programs(request.user, self._state.sightings.programs_for(request), place)

    def modules_loaded(self, event: ModulesLoaded) -> None:
        if late := self._state.sightings.modules_loaded(event):
            trail, programs = late
            if trail.place is not None:
                self._learn_programs(trail.user, programs, trail.place)

    def _learn_programs(self, user: str, programs: tuple[str, ...], place: int) -> None:
        if programs:
            self._state.profiles.record.modules.add(user, programs, place, self.edition.classes)
            self._verdicts.forget()
