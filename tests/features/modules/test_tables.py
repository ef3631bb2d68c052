from sqlalchemy import func, select

from jobfit.core.records.run import Run, State
from jobfit.features.modules.ownership import check_named_jobs
from jobfit.features.modules.queries import LoadFilter, count_loads
from jobfit.features.modules.tables import (
    LOADS,
    SETS,
    LoadBatch,
    LoadWriter,
    Module,
    ModuleLoad,
    erase_loads,
    prune_loads,
)
from jobfit.store.runs import add_runs
from jobfit.units import DAY

NOW = 20_000 * DAY + 100
GCC, ODD = Module("gcc", "12", "/m/gcc/12.lua", False), Module("a_b!'; --é", "", "/m/x", True)


def write(store, loads, rows_per_day=None):
    batch = LoadBatch()
    for load in loads:
        batch.add(load)
    return LoadWriter(store, "").write(batch, rows_per_day=rows_per_day)


def rows(store):
    with store.engine.connect() as connection:
        return [connection.scalar(select(func.count()).select_from(table)) for table in (LOADS, SETS)]


def found(store, *keys, **wanted):
    return sorted(count_loads(store, keys, LoadFilter(**wanted)).select(*keys, "loads").iter_rows())


def test_an_array_costs_a_row_a_host_and_can_be_asked_about_pruned_and_erased(store):
    for first in (0, 5000):
        tasks = range(first, first + 5000)
        write(
            store, (ModuleLoad("ann", f"n{t % 4}.hpc", NOW + t, (GCC, ODD), str(9 + t), "9") for t in tasks)
        )
    write(store, [ModuleLoad("bob", "login", NOW - 9 * DAY, (GCC,))])
    assert rows(store) == [5, 3]
    by_module = count_loads(store, ["module"], LoadFilter()).sort("module").rows()
    assert by_module == [
        (ODD.name, 1, 1, 10_000, 10_000, NOW, NOW + 9999),
        ("gcc/12", 2, 1, 10_001, 0, NOW - 9 * DAY, NOW + 9999),
    ]
    assert found(store, "job_id", modules=("A_B!'*",), hosts=("n1",), job_ids=("9_3",)) == [("9", 2500)]
    assert found(store, "user", modules=("a_c", "g_c", "gc")) == []
    assert found(store, "user", end_time=NOW - DAY) == [("bob", 1)]
    assert found(store, "name", start_time=NOW, only_asked=True) == [(ODD.name, 10_000)]
    assert (
        prune_loads(store, NOW, dry_run=True)
        == prune_loads(store, NOW)
        == {"module_loads": 1, "module_sets": 1}
    )
    assert erase_loads(store, "ann") == {"module_loads": 4, "module_sets": 2}
    assert rows(store) == [0, 0]


def test_the_quota_outlasts_a_restart_and_a_job_counts_for_whoever_had_its_id_then(store):
    def load(job, time=NOW):
        return ModuleLoad("ann", "n1", time, (GCC,), job)

    assert write(store, map(load, "123"), rows_per_day=4) == []
    assert [key.job_id for key in write(store, map(load, "14"), rows_per_day=4)] == ["4"]
    assert write(store, [load("4", NOW + DAY)], rows_per_day=4) == []
    assert found(store, "job_id") == []

    def run(job, user, days_ago):
        time = NOW - days_ago * DAY
        return Run(
            job_id=job, raw_job_id=job, user=user, submit_time=time, end_time=time, state=State.COMPLETED
        )

    add_runs(
        store,
        [
            run("1", "bob", 9),
            run("1", "ann", 0),
            run("2", "ann", 9),
            run("2", "bob", 0),
            run("3", "bob", 400),
        ],
    )
    assert check_named_jobs(store, "", 0) == 1
    assert found(store, "job_id") == [("1", 2)]
    add_runs(store, [run("3", "ann", 0)])
    assert check_named_jobs(store, "", 0) == 0
    assert found(store, "job_id") == [("1", 2), ("3", 1)]
    assert found(store, "user") == [("ann", 5)]
