"""Predicts and learns jobs' profiles: the five built in, or the set that the site has adopted."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from pydantic import ConfigDict, TypeAdapter

from jobfit.core.events import ModulesLoaded, ProfilesAdopted
from jobfit.core.family import GroupKeys
from jobfit.core.groups import JobGroup
from jobfit.core.profile.built_in import PROFILES, profile_of
from jobfit.core.profile.classifier import Classifier, Context, Guess, Source, feature_names, programs_of
from jobfit.core.profile.match import NO_PROFILE, ProfileMatcher
from jobfit.core.recent import Recent, SiblingCache, TrainingData
from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.request import Request
from jobfit.core.records.run import Run
from jobfit.errors import JobfitError
from jobfit.trees import Trees, parse_trees

_MAX_RUNNING = 20_000
_MAX_ENDED = 10_000
_MAX_SCRIPTS = 10_000
_MAX_PROGRAMS = 100

_BINS = 10
_AVERAGED_GUESSES = 400
# The classifier's own odds count for this many outcomes, so that the first few do not swing a bin.
_TRUSTED_GUESSES = 10
_MAX_CONFIDENCE = 0.99


class ProfilePrediction(NamedTuple):
    name: str | None
    confidence: float | None
    guess: Guess | None  # To learn from, once the job has ended.


NO_PREDICTION = ProfilePrediction(None, None, None)


class ProfileVersion(NamedTuple):
    """Tells which set of profiles a model is for."""

    checksum: int
    classes: int


@dataclass(slots=True)
class Calibration:
    """Turns the classifier's odds into the chance that it is right, by how such odds have turned out."""

    guesses: list[int] = field(default_factory=lambda: [0] * _BINS)
    errors: list[float] = field(default_factory=lambda: [0.0] * _BINS)  # Outcome less odds, on average.

    def confidence(self, odds: float) -> float:
        return min(max(odds + self.errors[_bin(odds)], 1 - _MAX_CONFIDENCE), _MAX_CONFIDENCE)

    def add(self, odds: float, was_right: bool) -> None:
        index = _bin(odds)
        self.guesses[index] = count = min(self.guesses[index] + 1, _AVERAGED_GUESSES)
        self.errors[index] += (was_right - odds - self.errors[index]) / (count + _TRUSTED_GUESSES)


def _bin(odds: float) -> int:
    return min(int(odds * _BINS), _BINS - 1)


@dataclass(slots=True)
class ProfileModel:
    """All that was learned for one set of profiles."""

    adopted: ProfileSet | None
    classifier: Classifier
    training: TrainingData
    calibrations: list[Calibration] = field(default_factory=lambda: [Calibration() for _ in Source])

    @staticmethod
    def of(adopted: ProfileSet | None = None) -> "ProfileModel":
        # A job may match none of an adopted set, which is one more outcome to predict.
        classes = len(adopted.profiles) + 1 if adopted else len(PROFILES)
        return ProfileModel(adopted, Classifier.of(classes), TrainingData.of(len(feature_names(classes)) + 1))

    def to_json(self) -> str:
        return _adapter().dump_json((self,)).decode()

    @staticmethod
    def adopted_in(event: ProfilesAdopted) -> "ProfileModel":
        if event.state is None:
            return ProfileModel.of(event.profiles)
        try:
            (model,) = _adapter().validate_json(event.state)
        except ValueError as error:
            raise JobfitError(f"what was learned of the profiles is corrupt: {str(error)[:200]}") from None
        if model.adopted != event.profiles:
            raise JobfitError("what was learned is of another set of profiles")
        return model


@cache
def _adapter() -> TypeAdapter[tuple[ProfileModel]]:
    # In a tuple, as pydantic takes no configuration for a dataclass itself.
    return TypeAdapter(
        tuple[ProfileModel], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    )


@dataclass(slots=True)
class EndedRun:
    user: str
    script_digest: str | None
    label: int | None
    programs: tuple[str, ...]


@dataclass(slots=True)
class LoadedModules:
    """The modules that were loaded inside runs. Their report may come before or after the run's end."""

    # A run's key has its user, so nobody can speak for another's job.
    running: Recent[tuple[str, ...]] = field(default_factory=lambda: Recent(_MAX_RUNNING))
    ended: Recent[EndedRun] = field(default_factory=lambda: Recent(_MAX_ENDED))
    # By a script's digest, with its user and without: a script may load what its user's own files name.
    scripts: Recent[tuple[str, ...]] = field(default_factory=lambda: Recent(_MAX_SCRIPTS))

    def programs_for(self, request: Request) -> tuple[str, ...]:
        inside = None
        if (digest := request.script_digest) and (scripts := self.scripts.entries):
            inside = scripts.get(f"{request.user}/{digest}") or scripts.get(digest)
        modules = request.modules + request.script_modules + (inside or ())
        return programs_of(modules) if modules else ()

    def add(self, event: ModulesLoaded) -> tuple[EndedRun | None, tuple[str, ...]]:
        """The run if it has ended already, and the programs that were not known of it."""
        key = f"{event.user}/{event.raw_job_id}"
        ended = self.ended.get(key)
        known = ended.programs if ended else self.running.get(key) or ()
        new = tuple(name for name in programs_of(event.modules[:_MAX_PROGRAMS]) if name not in known)
        new = new[: _MAX_PROGRAMS - len(known)]
        if ended is None:
            self.running.put(key, known + new)
        elif new:
            ended.programs += new
            self._note_script(ended)
        return ended, new

    def run_ended(self, request: Request, run: Run, label: int | None) -> None:
        key = f"{request.user}/{run.raw_job_id}"
        ended = EndedRun(request.user, request.script_digest, label, self.running.entries.pop(key, ()))
        self.ended.put(key, ended)
        self._note_script(ended)

    def _note_script(self, ended: EndedRun) -> None:
        if ended.script_digest and ended.programs:
            self.scripts.put(f"{ended.user}/{ended.script_digest}", ended.programs)
            self.scripts.put(ended.script_digest, ended.programs)


@dataclass(slots=True)
class ProfilerState:
    model: ProfileModel = field(default_factory=ProfileModel.of)
    modules: LoadedModules = field(default_factory=LoadedModules)


class Profiler:
    def __init__(self, state: ProfilerState) -> None:
        self.state = state
        self._load(state.model)

    def _load(self, model: ProfileModel) -> None:
        """One that cannot be used raises before anything has changed."""
        adopted, trees, classes = model.adopted, model.training.model, len(model.classifier.cluster.shares)
        match: Callable[[Run], int | None] = ProfileMatcher(adopted).profile_of if adopted else profile_of
        self._trees: Trees | None = parse_trees(trees, feature_names(classes)) if trees else None
        self._match = match
        self._names = (*adopted.names, None) if adopted else PROFILES
        self.version = ProfileVersion(zlib.crc32(adopted.to_json().encode()) if adopted else 0, classes)
        self.state.model = model
        self._cache: SiblingCache[ProfilePrediction] = SiblingCache()

    def adopt(self, model: ProfileModel) -> None:
        self._load(model)
        for ended in self.state.modules.ended.entries.values():
            ended.label = None

    def use_trees(self, trees: str) -> None:
        self._trees = parse_trees(trees, feature_names(self.version.classes))
        self.state.model.training.model = trees
        self._cache.clear()

    def predict(
        self,
        request: Request,
        keys: GroupKeys,
        nearest: JobGroup | None,
        estimate_seconds: int | None,
        start_times: Sequence[float],
        now: float,
    ) -> ProfilePrediction:
        """`start_times` are those of its running siblings, in order."""
        classifier, programs = self.state.model.classifier, self.state.modules.programs_for(request)
        context = Context(
            estimate_scale=estimate_seconds.bit_length() if estimate_seconds else math.nan,
            running_siblings_scale=len(start_times).bit_length(),
            oldest_sibling_scale=int(now - start_times[0]).bit_length() if start_times else 0,
            group_mean_seconds=nearest.mean_seconds if nearest else math.nan,
            group_idle_scale=int(now - nearest.last_end_time).bit_length() if nearest else math.nan,
        )
        # A script that has not run yet has no part in the guess.
        key = keys.family if keys.family in classifier.groups.entries else keys.shape
        return self._cache.get(
            request,
            (key, programs, context),
            lambda: self._named(classifier.guess(request, keys, programs, context, self._trees)),
        )

    def _named(self, guess: Guess | None) -> ProfilePrediction:
        if guess is None:
            return NO_PREDICTION
        name, calibration = self._names[guess.label], self.state.model.calibrations[guess.source]
        return ProfilePrediction(name, calibration.confidence(guess.odds) if name else None, guess)

    def label_of(self, run: Run) -> int | None:
        label = self._match(run)
        return self.version.classes - 1 if label == NO_PROFILE else label

    def learn_run(
        self,
        request: Request,
        keys: GroupKeys,
        run: Run,
        end_time: int,
        now: float,
        guess: Guess | None,
        was_at_submit: bool,
    ) -> None:
        """A guess made later knew of siblings that had ended since, and says nothing of our confidence."""
        model, label = self.state.model, self.label_of(run)
        self.state.modules.run_ended(request, run, label)
        self._cache.clear()
        if label is None:
            return
        if guess:
            if was_at_submit:
                model.calibrations[guess.source].add(guess.odds, guess.label == label)
            if guess.features:
                model.training.add(guess.features, label)
        model.classifier.add_run(keys, label, end_time, now)
        self.learn_modules(request, label)

    def learn_modules(self, request: Request, label: int) -> None:
        self._learn_programs(request.user, self.state.modules.programs_for(request), label)

    def modules_loaded(self, event: ModulesLoaded) -> None:
        ended, programs = self.state.modules.add(event)
        if ended and ended.label is not None:
            self._learn_programs(ended.user, programs, ended.label)

    def _learn_programs(self, user: str, programs: tuple[str, ...], label: int) -> None:
        if programs:
            self.state.model.classifier.modules.add(user, programs, label, self.version.classes)
            self._cache.clear()
