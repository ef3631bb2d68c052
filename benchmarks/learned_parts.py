"""Goal: the memory and profile models do better than the rules that they start from, on jobs yet to end.

python -m benchmarks.learned_parts
"""

from dataclasses import replace

import numpy as np

from benchmarks.traces import WITH_MEMORY, read_trace
from jobfit.engine.engine import Engine
from jobfit.engine.training import train
from jobfit.prediction.memory_training import examples_of, log_loss
from jobfit.prediction.profile import PROFILES, profile_of
from jobfit.records.decision import Mode
from jobfit.replay.driver import Driver, with_mode
from jobfit.settings import Settings

SETTINGS = with_mode(Settings(), Mode.OBSERVE)


def measure(name):
    runs, engine, losses = read_trace(name), Engine(SETTINGS), []

    def score_then_train(retrain):
        # The held-out rows are of jobs that ended after the model in use was trained.
        if (lesson := retrain.memory) and lesson.current:
            examples = examples_of(lesson.rows.array()[-lesson.held_out :])
            losses.append((log_loss(lesson.current, examples), log_loss(None, examples), lesson.held_out))
        return train(replace(retrain, runtime=None))

    with_trees = Driver(engine, SETTINGS, score_then_train).play(runs)
    without = Driver(Engine(SETTINGS), SETTINGS, lambda retrain: None).play(runs)

    # A job that gets no profile counts as wrong.
    truths = [None if (place := profile_of(job.run)) is None else PROFILES[place] for job in without]
    rows = [(t, a.profile, b.profile) for t, a, b in zip(truths, with_trees, without, strict=True) if t]
    answered = [row for row in rows if row[2]]
    print(
        f"{name}: profile right for {right(rows, 1):.1%}, last of its name {right(rows, 2):.1%}; "
        f"where that has an answer {right(answered, 1):.1%} against {right(answered, 2):.1%}",
        end="",
    )
    if losses:
        table = np.array(losses)
        trees, rule = np.average(table[:, :2], axis=0, weights=table[:, 2])
        print(f"; memory log loss {trees:.4f}, bare rule {rule:.4f}", end="")
    print(flush=True)


def right(rows, column):
    return sum(row[0] == row[column] for row in rows) / len(rows)


if __name__ == "__main__":
    for trace in (*WITH_MEMORY, "sandia-ross"):
        measure(trace)
