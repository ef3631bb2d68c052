"""Like jobs of one cluster, which are decided and changed together, as an array's tasks are."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import groupby

from jobfit.formats.htcondor.classad import Ad

SPANS_IN_A_CONSTRAINT = 100
_MANY_JOBS = 250
_UNLIKE = ("procid", "globaljobid", "servertime")


@dataclass(slots=True)
class Group:
    ad: Ad  # The first job's.
    procs: list[int] = field(default_factory=list)

    @property
    def cluster(self) -> int:
        return int(self.ad.values["clusterid"])

    def job_ids(self) -> list[str]:
        return [f"{self.cluster}.{proc}" for proc in self.procs]

    def selection(self, condition: str | None = None) -> list[str] | str:
        """For an edit. A schedd is quicker to scan its queue once than to take a great many ids.

        Jobs that are too scattered for a constraint are selected whatever the condition.
        """
        spans = spans_of(self.procs)
        if (len(self.procs) < _MANY_JOBS and not condition) or len(spans) > SPANS_IN_A_CONSTRAINT:
            return self.job_ids()
        return f"{constraint_of(address_of(self.cluster, spans))} && {condition or 'true'}"


def grouped(ads: Iterable[Ad], ignored: Collection[str] = ()) -> list[Group]:
    """Of a live schedd's ads, whose ids it guards. Nothing is evaluated, so that a long queue is quick."""
    unlike = {*_UNLIKE, *(name.lower() for name in ignored)}
    groups: dict[str, Group] = {}
    by_proc: dict[str, bool] = {}
    for ad in sorted(ads, key=lambda ad: (ad.values["clusterid"], ad.values["procid"])):
        key = repr(sorted(item for item in ad.values.items() if item[0] not in unlike))
        if key not in by_proc:
            by_proc[key] = "procid" in key.lower()  # A request may be an expression of it.
        if by_proc[key]:
            key += str(ad.values["procid"])
        if key not in groups:
            groups[key] = Group(ad)
        groups[key].procs.append(ad.values["procid"])
    return list(groups.values())


def spans_of(procs: Iterable[int]) -> list[tuple[int, int]]:
    runs = groupby(enumerate(sorted(procs)), key=lambda pair: pair[1] - pair[0])
    return [(members[0][1], members[-1][1]) for members in (list(run) for _, run in runs)]


def address_of(cluster: int, spans: list[tuple[int, int]]) -> str:
    """12.0 for a job, and 12.[0-99,105] for several."""
    listed = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
    return f"{cluster}.{listed}" if listed.isdigit() else f"{cluster}.[{listed}]"


def constraint_of(address: str) -> str:
    cluster, _, listed = address.partition(".")
    spans = (item.partition("-") for item in listed.strip("[]").split(","))
    tests = (f"ProcId >= {int(first)} && ProcId <= {int(last or first)}" for first, _, last in spans)
    return f"ClusterId == {int(cluster)} && ({' || '.join(tests)})"
