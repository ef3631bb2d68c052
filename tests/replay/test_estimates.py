from jobfit.core.records.run import Run, State
from jobfit.replay.estimates import Accuracy, accuracy, mean_of_last_two


def run(submit, seconds, user="ann", limit=1000, **fields):
    times = {"submit_time": submit, "end_time": submit + seconds, "elapsed_seconds": seconds}
    return Run(job_id="1", raw_job_id="1", user=user, time_limit_seconds=limit, **times, **fields)


def test_the_baseline_sees_only_the_users_jobs_that_are_known_to_have_ended():
    runs = [run(0, 100), run(0, 900), run(109, 20), run(110, 40), run(500, 1, "bo"), run(500, 1)]
    assert mean_of_last_two(runs, delay_seconds=10) == [None, None, None, 100, None, 30]


def test_accuracy_leaves_out_what_is_unknown():
    runs = [run(0, 100), run(0, 100), run(0, 1100), run(0, 100), run(0, 5, state=State.RUNNING)]
    assert accuracy(runs, [50, 800, 1000, None, 1000]) == Accuracy(3, 2, 2 / 3, 1 / 3)
    assert accuracy(runs, [None] * 5) is None
