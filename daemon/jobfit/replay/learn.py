"""The daemon's first start: an engine that has watched the stored history go by."""

from collections import deque
from collections.abc import Iterable

from jobfit.engine.engine import Engine
from jobfit.engine.training import Retrain, train
from jobfit.events import Trained
from jobfit.records.decision import Mode
from jobfit.records.run import UNFINISHED_STATES, Run
from jobfit.replay.driver import Driver, with_mode
from jobfit.settings import Settings


def learn_history(runs: Iterable[Run], settings: Settings) -> Engine:
    """Nothing is cut, so would-be cuts calibrate the budget, and no family counts as proven."""
    observing = with_mode(settings, Mode.OBSERVE)
    engine = Engine(observing)
    # Only the last models matter. The ones before stand in where those lose on the latest jobs.
    retrains: deque[Retrain] = deque(maxlen=2)
    Driver(engine, observing, retrains.append).play(run for run in runs if run.state not in UNFINISHED_STATES)
    for retrain in retrains:
        engine.handle(Trained(engine.state.now, engine.state.now, train(retrain)))
    for decision_id in engine.open_decision_ids():
        engine.state.ledger.close(decision_id)
    engine.configure(settings)
    return engine
