"""Which profiles a group of jobs has had: one of a user's circles, or all jobs that load a module."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from jobfit.core.recent import Recent

_AVERAGED_MODULE_RUNS = 50
_MOST_MODULES = 5000
_MOST_MODULE_SETS = 10_000
_VERSION = re.compile(r"/v?\d.*", re.DOTALL)
_LONGEST_NAME = 100
_ANY_MODULE = ""
# No profile is ruled out by a module, however many runs have loaded it.
_LEAST_SHARE = 0.002


@dataclass(slots=True)
class Habit:
    """Its shares lean to the latest runs."""

    shares: list[float]
    runs: float = 0
    last: int = -1
    streak: int = 0  # Of the latest runs, how many in a row had the last profile.
    last_end_time: int = 0

    def add(self, place: int, averaged_runs: float) -> None:
        runs = self.runs = self.runs + 1
        if self.shares[place] < 1:  # Most families have only ever had the one profile.
            weight = 1 / (runs if runs < averaged_runs else averaged_runs)
            kept = 1 - weight
            self.shares = [share * kept for share in self.shares]
            self.shares[place] += weight


def _even_habit(classes: int) -> Habit:
    """It starts from half a run of no profile in particular."""
    return Habit([1 / classes] * classes, runs=0.5)


@lru_cache(maxsize=1024)
def programs_of(modules: tuple[str, ...]) -> tuple[str, ...]:
    """Without versions: a script may name none, and a new version runs much as the old one did."""
    return tuple(sorted({_VERSION.sub("", module)[:_LONGEST_NAME] for module in modules} - {_ANY_MODULE}))


@dataclass(slots=True)
class ModuleHabits:
    """Across users."""

    programs: Recent[Habit] = field(default_factory=lambda: Recent(_MOST_MODULES))
    runs_of_set: Recent[int] = field(default_factory=lambda: Recent(_MOST_MODULE_SETS))

    def add(self, user: str, programs: tuple[str, ...], place: int, classes: int) -> None:
        key = f"{user}/{zlib.crc32(' '.join(programs).encode(errors='replace')):x}"
        runs = (self.runs_of_set.get(key) or 0) + 1
        self.runs_of_set.put(key, runs)
        # A user's 1st, 2nd, 4th, 8th... run counts, so one large array does not speak for everybody.
        if runs & (runs - 1) == 0:
            for program in (*programs, _ANY_MODULE):
                self.programs.touch(program, lambda: _even_habit(classes)).add(place, _AVERAGED_MODULE_RUNS)

    def evidence(self, programs: Sequence[str]) -> tuple[list[float], list[float]] | None:
        """Weights of the profiles given these, and given any module at all. None if all are new.

        A profile is weighed by the module that speaks most for it and the one that speaks most against it.
        Naive Bayes would count a program's twenty dependencies as twenty witnesses.
        """
        known = self.programs.entries
        found = [known[program].shares for program in programs if program in known]
        if not found:
            return None
        usual = [share + _LEAST_SHARE for share in known[_ANY_MODULE].shares]
        weights = []
        for base, shares in zip(usual, zip(*found, strict=True), strict=True):
            against, in_favour = min(min(shares) + _LEAST_SHARE, base), max(max(shares) + _LEAST_SHARE, base)
            weights.append(against * in_favour / base)
        return weights, usual
