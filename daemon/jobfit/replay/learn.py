"""The daemon's first start: an engine that has watched the stored history go by."""

from collections import deque
from collections.abc import Iterable

from jobfit.core.engine.engine import Engine
from jobfit.core.engine.training import Retrain, train
from jobfit.core.events import Ended, ProfilesAdopted, Released, Trained
from jobfit.core.records.decision import Mode
from jobfit.core.records.profile import ProfileSet
from jobfit.core.records.run import UNFINISHED_STATES, Run
from jobfit.replay.driver import Driver, with_mode
from jobfit.settings import Settings


def learn_history(runs: Iterable[Run], settings: Settings, profiles: ProfileSet | None = None) -> Engine:
    """Nothing is booked, so the bookings that jobs would have had calibrate the budget."""
    observing = with_mode(settings, Mode.OBSERVE)
    engine = Engine(observing)
    if profiles:
        engine.handle(ProfilesAdopted(0, 0, profiles))
    ended = [run for run in runs if run.state not in UNFINISHED_STATES]
    # Only the last models matter. The ones before stand in where those lose on the latest jobs.
    retrains: deque[Retrain] = deque(maxlen=2)
    Driver(engine, observing, retrains.append).play(ended)
    # Some histories have a run's energy and none of its times, so it could not be played.
    for run in ended:
        if run.energy_joules and run.end_time is None and run.elapsed_seconds is None:
            engine.handle(Ended(engine.state.now, engine.state.now, run))
    for retrain in retrains:
        engine.handle(Trained(engine.state.now, engine.state.now, train(retrain)))
    for decision_id in list(engine.state.open):
        engine.handle(Released(engine.state.now, engine.state.now, decision_id))
    engine.configure(settings)
    return engine
