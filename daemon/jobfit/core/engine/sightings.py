"""What is seen inside runs: the modules that a script loads.

Such news comes by another road than accounting does, so either may be the first to tell of a run.
"""

from dataclasses import dataclass, field

from jobfit.core.events import ModulesLoaded
from jobfit.core.family import Kinship
from jobfit.core.profile.habits import programs_of
from jobfit.core.recent import Recent
from jobfit.core.records.request import Request
from jobfit.core.records.run import Run

_MOST_RUNNING = 20_000
_MOST_ENDED = 10_000
_MOST_KEPT = 10_000
_MOST_PROGRAMS = 100


@dataclass(slots=True)
class Seen:
    programs: tuple[str, ...] = ()


@dataclass(slots=True)
class Trail:
    """Enough of an ended run to file what is seen of it."""

    user: str
    script_digest: str | None
    shape: str
    place: int | None  # Of its profile.
    programs: tuple[str, ...] = ()  # Those seen inside it so far.


@dataclass(slots=True)
class Sightings:
    # A run's key has its user, so nobody can speak for another's job.
    running: Recent[Seen] = field(default_factory=lambda: Recent(_MOST_RUNNING))
    ended: Recent[Trail] = field(default_factory=lambda: Recent(_MOST_ENDED))
    # By a script's digest, with its user and without: a script may load what its user's own files name.
    scripts: Recent[tuple[str, ...]] = field(default_factory=lambda: Recent(_MOST_KEPT))

    def programs_for(self, request: Request) -> tuple[str, ...]:
        inside = None
        if (digest := request.script_digest) and (scripts := self.scripts.entries):
            inside = scripts.get(f"{request.user}/{digest}") or scripts.get(digest)
        modules = request.modules + request.script_modules + (inside or ())
        return programs_of(modules) if modules else ()

    def modules_loaded(self, event: ModulesLoaded) -> tuple[Trail, tuple[str, ...]] | None:
        """For a run that has ended already, gives its trail and the programs that are news."""
        key, programs = f"{event.user}/{event.raw_job_id}", programs_of(event.modules[:_MOST_PROGRAMS])
        trail = self.ended.get(key)
        known = trail or self.running.touch(key, Seen)
        news = tuple(name for name in programs if name not in known.programs)
        news = news[: _MOST_PROGRAMS - len(known.programs)]
        known.programs += news
        if not (trail and news):
            return None
        self._file_programs(trail)
        return trail, news

    def run_ended(self, request: Request, kin: Kinship, run: Run, place: int | None) -> None:
        key = f"{request.user}/{run.raw_job_id}"
        trail = Trail(request.user, request.script_digest, kin.shape, place)
        self.ended.put(key, trail)
        if seen := self.running.entries.pop(key, None):
            trail.programs = seen.programs
            self._file_programs(trail)

    def _file_programs(self, trail: Trail) -> None:
        if trail.script_digest and trail.programs:
            self.scripts.put(f"{trail.user}/{trail.script_digest}", trail.programs)
            self.scripts.put(trail.script_digest, trail.programs)
