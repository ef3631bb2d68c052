"""Following a schedd's history, which is read from its newest record back, and of which little is kept.

A schedd does not say whether it found the record at which it was told to stop. So it is told to stop at the
last but one that we have read. The last must then be in its answer, or rotation has outrun us.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from jobfit.core.records.run import Run
from jobfit.formats.run_frame import frames_of, with_doubts
from jobfit.schedulers.htcondor.formats.classad import Ad, BadAd
from jobfit.schedulers.htcondor.formats.runs import RUN_ATTRIBUTES, runs_of
from jobfit.schedulers.htcondor.queue import OnBadAd
from jobfit.schedulers.htcondor.schedd import Schedd
from jobfit.store.database import Store
from jobfit.store.marks import read_marks, write_marks
from jobfit.store.run_writer import Added
from jobfit.store.runs import add_frames

# The bindings hold a whole answer in memory. A schedd keeps about 20,000 jobs by default.
_MAX_ADS = 50_000


@dataclass(frozen=True, slots=True)
class Read:
    added: Added
    has_gap: bool = False  # Jobs may have ended that can no longer be read.


def follow(store: Store, schedd: Schedd, cluster: str, first_time: int, now: int, on_bad_ad: OnBadAd) -> Read:
    """Read what has ended since the last call, or else since `first_time`."""
    prefix = _prefix(schedd)
    marks = read_marks(store, prefix)
    first_time = marks.get("first_time", first_time)
    since = f"EnteredCurrentStatus < {first_time}"
    if "stop_cluster" in marks:
        since = f"ClusterId == {marks['stop_cluster']} && ProcId == {marks['stop_proc']}"
    ads = schedd.history("true", RUN_ATTRIBUTES, _MAX_ADS, since)
    ids = [(ad.values.get("clusterid"), ad.values.get("procid")) for ad in ads]
    news, has_gap = ads, False
    if "last_cluster" in marks and ads:
        last = marks["last_cluster"], marks["last_proc"]
        has_gap = last not in ids
        news = ads if has_gap else ads[: ids.index(last)]
    added = _add(store, reversed(news), schedd.name(), cluster, on_bad_ad)
    if news:
        moved = {"first_time": first_time, **_newest_two(ids)}
        if has_gap:
            moved["gap_time"] = now
        # After the runs, so that a crash between the two only means reading them again.
        write_marks(store, prefix, moved)
    return Read(added, has_gap)


def _newest_two(ids: list[tuple[Any, Any]]) -> dict[str, int]:
    sound = [(cluster, proc) for cluster, proc in ids if type(cluster) is int and type(proc) is int]
    marks: dict[str, int] = {}
    for name, (cluster, proc) in zip(("last", "stop"), sound, strict=False):
        marks |= {f"{name}_cluster": cluster, f"{name}_proc": proc}
    return marks


def last_gap_time(store: Store, schedd: Schedd) -> int | None:
    return read_marks(store, _prefix(schedd)).get("gap_time")


def import_span(
    store: Store, schedd: Schedd, cluster: str, span: tuple[int, int], on_bad_ad: OnBadAd
) -> Added:
    constraint = f"EnteredCurrentStatus >= {span[0]} && EnteredCurrentStatus <= {span[1]}"
    ads = schedd.history(constraint, RUN_ATTRIBUTES, -1, "ClusterId == 0")
    return _add(store, reversed(ads), schedd.name(), cluster, on_bad_ad)


def _prefix(schedd: Schedd) -> str:
    return f"following schedd {schedd.name()}: "


def _add(store: Store, ads: Iterable[Ad], schedd_name: str, cluster: str, on_bad_ad: OnBadAd) -> Added:
    def runs() -> Iterator[Run]:
        for ad in ads:
            try:
                yield from (replace(run, cluster=cluster) for run in runs_of(ad, schedd_name))
            except BadAd as fault:
                on_bad_ad(ad, fault)

    return add_frames(store, map(with_doubts, frames_of(runs())))
