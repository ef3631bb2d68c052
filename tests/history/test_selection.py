import json

import pytest

from jobfit.core.tag import REHEARSAL_ID, REHEARSAL_NAME
from jobfit.history.options import History
from jobfit.history.selection import load_runs, submitted_frames
from jobfit.store.database import Store
from jobfit.store.runs import latest_ended
from tests.support.history_files import TEN_O_CLOCK, jobfit


@pytest.mark.parametrize(
    "rehearsal", [f"{REHEARSAL_NAME}|", f"jobfit-re+|jobfit1:{REHEARSAL_ID}:n512:64:t0:cut"]
)
def test_a_rehearsal_is_listed_and_teaches_nothing(tmp_path, rehearsal):
    rows = (f"{number}|{job}|COMPLETED|{TEN_O_CLOCK}" for number, job in enumerate([rehearsal, "sim|"]))
    (tmp_path / "dump").write_text("\n".join(["JobID|JobName|AdminComment|State|Submit", *rows]))
    jobfit("import", tmp_path / "dump", "--store", tmp_path / "db")
    history = History(store=str(tmp_path / "db"))

    assert len(json.loads(jobfit("jobs", "--store", tmp_path / "db", "--json"))) == 2
    assert [run.name for run in load_runs(history)] == ["sim"]
    assert [name for frame in submitted_frames(history) for name in frame["name"]] == ["sim"]
    with Store.open(str(tmp_path / "db"), create=False) as store:
        assert [run.name for run in latest_ended(store, None, 10)[0]] == ["sim"]
