"""What the engine has yet to hear of the modules loaded inside jobs. Each event costs `Fit` a moment."""

from jobfit.core.events import ModulesLoaded
from jobfit.core.scripts import MAX_MODULES
from jobfit.features.modules.records import ModuleLoad

# The tasks of an array run one script, so a few speak for all.
_TASKS_OF_AN_ARRAY = 3
_JOBS_REMEMBERED = 2000
_JOBS_WAITING_FOR_A_USER = 100


class News:
    def __init__(self) -> None:
        self._known: dict[tuple[str, str], dict[str, set[str]]] = {}  # By user and whole job, then by task.
        self._waiting: dict[str, dict[str, ModulesLoaded]] = {}  # By user, then by task.

    def note(self, load: ModuleLoad) -> None:
        task, whole = load.raw_job_id, load.whole_job_id
        if task is None or whole is None:
            return
        tasks = self._known.setdefault((load.user, whole), {})
        if len(self._known) > _JOBS_REMEMBERED:
            del self._known[next(iter(self._known))]
        if task not in tasks and len(tasks) >= _TASKS_OF_AN_ARRAY:
            return
        known = tasks.setdefault(task, set())
        # Where there are too many, those that the user named say most.
        names = (module.full_name for module in sorted(load.modules, key=lambda module: not module.asked))
        new = [name for name in names if name not in known][: MAX_MODULES - len(known)]
        waiting = self._waiting.get(load.user, {})
        if new and (task in waiting or len(waiting) < _JOBS_WAITING_FOR_A_USER):
            known.update(new)
            earlier = waiting[task].modules if task in waiting else ()
            waiting[task] = ModulesLoaded(
                load.time, load.time, load.user, task, tuple(sorted({*earlier, *new}))
            )
            self._waiting[load.user] = waiting

    def take(self, now: float, most: int) -> list[ModulesLoaded]:
        """Users take turns, so that one's flood holds up no other's news."""
        events: list[ModulesLoaded] = []
        while self._waiting and len(events) < most:
            user = next(iter(self._waiting))
            waiting = self._waiting.pop(user)
            event = waiting.pop(next(iter(waiting)))
            event.time, event.learned = min(event.time, now), now
            events.append(event)
            if waiting:
                self._waiting[user] = waiting
        return events
