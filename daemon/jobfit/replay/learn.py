"""The daemon's first start: an engine that has watched the stored history go by."""

from collections.abc import Iterable

from jobfit.engine.engine import Engine
from jobfit.records.decision import Mode
from jobfit.records.run import UNFINISHED_STATES, Run
from jobfit.replay.driver import Driver, with_mode
from jobfit.settings import Settings


def learn_history(runs: Iterable[Run], settings: Settings) -> Engine:
    """Nothing is cut, so would-be cuts calibrate the budget, and no family counts as proven."""
    observing = with_mode(settings, Mode.OBSERVE)
    engine = Engine(observing)
    Driver(engine, observing).play(run for run in runs if run.state not in UNFINISHED_STATES)
    for decision_id in engine.open_decision_ids():
        engine.state.ledger.close(decision_id)
    engine.configure(settings)
    return engine
