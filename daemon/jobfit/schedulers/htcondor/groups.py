"""Similar jobs of one cluster, which are decided and changed together, as an array's tasks are."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from jobfit.schedulers.htcondor.formats.classad import Ad
from jobfit.schedulers.spans import Span, show_spans, spans_of

SPANS_IN_A_CONSTRAINT = 100
_MANY_JOBS = 250
_PER_JOB = ("procid", "globaljobid", "servertime")


@dataclass(slots=True)
class Group:
    ad: Ad  # The first job's.
    procs: list[int] = field(default_factory=list)

    @property
    def cluster(self) -> int:
        return int(self.ad.values["clusterid"])

    def job_ids(self) -> list[str]:
        return [f"{self.cluster}.{proc}" for proc in self.procs]

    @property
    def address(self) -> str:
        return address_of(self.cluster, spans_of(self.procs))

    def selection(self, condition: str | None = None) -> list[str] | str:
        """For an edit. A schedd is quicker to scan its queue once than to take a great many ids."""
        if len(self.procs) < _MANY_JOBS and not condition:
            return self.job_ids()
        is_scattered = len(spans_of(self.procs)) > SPANS_IN_A_CONSTRAINT
        constraint = self._scattered_constraint() if is_scattered else constraint_of(self.address)
        return f"{constraint} && {condition or 'true'}"

    def _scattered_constraint(self) -> str:
        """A text with an x for each of its jobs, so that the schedd makes one look-up and not thousands."""
        first, members = min(self.procs), set(self.procs)
        marks = "".join("x" if proc in members else "." for proc in range(first, max(members) + 1))
        return (
            f"ClusterId == {self.cluster} && ProcId >= {first}"
            f' && substr("{marks}", ProcId - {first}, 1) == "x"'
        )


def grouped(ads: Iterable[Ad], ignored: Collection[str] = ()) -> list[Group]:
    """Of a live schedd's ads, whose ids it guards. Nothing is evaluated, so that a long queue is quick."""
    per_job = {*_PER_JOB, *(name.lower() for name in ignored)}
    groups: dict[str, Group] = {}
    by_proc: dict[str, bool] = {}
    for ad in sorted(ads, key=lambda ad: (ad.values["clusterid"], ad.values["procid"])):
        key = repr(sorted(item for item in ad.values.items() if item[0] not in per_job))
        if key not in by_proc:
            by_proc[key] = "procid" in key.lower()  # A request may be an expression of it.
        if by_proc[key]:
            key += str(ad.values["procid"])
        if key not in groups:
            groups[key] = Group(ad)
        groups[key].procs.append(ad.values["procid"])
    return list(groups.values())


def address_of(cluster: int, spans: list[Span]) -> str:
    """12.0 for a job, and 12.[0-99,105] for several."""
    return f"{cluster}.{show_spans(spans)}"


def constraint_of(address: str) -> str:
    cluster, _, listed = address.partition(".")
    spans = (item.partition("-") for item in listed.strip("[]").split(","))
    tests = (f"ProcId >= {int(first)} && ProcId <= {int(last or first)}" for first, _, last in spans)
    return f"ClusterId == {int(cluster)} && ({' || '.join(tests)})"
