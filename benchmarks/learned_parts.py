"""Goal: the memory model does better than the rule that it starts from, on jobs yet to end.

python -m benchmarks.learned_parts
"""

from dataclasses import replace

import numpy as np

from benchmarks.support.traces import WITH_MEMORY, read_trace
from jobfit.core.engine.engine import Engine
from jobfit.core.engine.training import train
from jobfit.core.memory import examples_of, log_loss
from jobfit.core.records.decision import Mode
from jobfit.replay.driver import Driver, with_mode
from jobfit.settings import Settings

SETTINGS = with_mode(Settings(), Mode.OBSERVE)


def measure(name):
    runs, engine, losses = read_trace(name), Engine(SETTINGS), []

    def score_then_train(retrain):
        # The held-out rows are of jobs that ended after the model in use was trained.
        if (data := retrain.memory) and data.current:
            examples = examples_of(data.rows.array()[-data.held_out :])
            losses.append((log_loss(data.current, examples), log_loss(None, examples), data.held_out))
        return train(replace(retrain, profile=None, runtime=None))

    Driver(engine, SETTINGS, score_then_train).play(runs)
    if not losses:
        print(f"{name}: no model did as well as the bare rule", flush=True)
        return
    table = np.array(losses)
    trees, rule = np.average(table[:, :2], axis=0, weights=table[:, 2])
    print(f"{name}: memory log loss {trees:.4f}, bare rule {rule:.4f}", flush=True)


if __name__ == "__main__":
    for trace in WITH_MEMORY:
        measure(trace)
