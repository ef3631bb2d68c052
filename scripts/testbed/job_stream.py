"""A steady stream of real jobs, each of which has a known right ending."""

import itertools
import string
import threading
from collections import Counter
from dataclasses import dataclass

from jobfit.tag import TagState, find_tag
from testbed.isolation import wait_until
from testbed.past import OPTIONS, teach
from testbed.slurm import hog

USERS = ("alice", "bob")
_STEADY_FAMILIES = 10
# In each twenty jobs, one outgrows its history and one waits for that one. One in a hundred fails by itself.
_CYCLE = 20
_FIRST_LETTER = 6  # After f, or a name would look like a hexadecimal id.


@dataclass(frozen=True)
class StreamJob:
    job_id: str
    kind: str
    during: str

    @property
    def right_state(self):
        return "FAILED" if self.kind == "fails" else "COMPLETED"


def _family(kind, number):
    """Spelled in letters, since names that differ in digits alone are one family."""
    letters = "".join(string.ascii_lowercase[_FIRST_LETTER + int(digit)] for digit in str(number))
    return USERS[number % len(USERS)], f"{kind}-{letters}"


class JobStream:
    def __init__(self, cluster, daemon, jobs_per_second, growing_families):
        self.cluster = cluster
        self.jobs = []
        self.refusals = []
        self.during = "no fault"
        self._gap_seconds = 1 / jobs_per_second
        self._growing_families = growing_families
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._submit_steadily, daemon=True)
        teach(daemon, [_family("steady", number) for number in range(_STEADY_FAMILIES)])
        teach(daemon, [_family("grows", number) for number in range(growing_families)], count=15)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def wait_for_more(self, count):
        target = len(self.jobs) + len(self.refusals) + count
        wait_until(lambda: len(self.jobs) + len(self.refusals) >= target, f"{count} more jobs", 600)

    def _submit_steadily(self):
        for number in itertools.count():
            if self._stop.wait(self._gap_seconds):
                return
            user, name = _family("steady", number % _STEADY_FAMILIES)
            kind, script, options = "steady", "sleep 1.5", []
            if number % _CYCLE == 0:
                user, name = _family("grows", number // _CYCLE % self._growing_families)
                kind, script = "grows", hog(400)
            elif number % _CYCLE == 1:
                kind, options = "dependent", [f"--dependency=afterok:{self.jobs[-1].job_id}"]
            elif number % 100 == 2:
                kind, script = "fails", "false"
            script = f"{script} && echo $SLURM_JOB_ID >>finished-$USER"
            try:
                job_id = self.cluster.sbatch(
                    f"--job-name={name}", "--output=/dev/null", *OPTIONS, *options, script=script, user=user
                )
            except Exception as refusal:
                self.refusals.append(f"during {self.during}: {refusal}")
            else:
                self.jobs.append(StreamJob(job_id, kind, self.during))

    def settle(self):
        """Once the stream has stopped: gives counts, and a line for each job that ended wrongly."""

        def has_settled():
            reasons = self.cluster.run("squeue", "-ho", "%r").stdout
            return not reasons or "DependencyNeverSatisfied" in reasons

        wait_until(has_settled, "the queue to empty", 900)
        endings = wait_until(self._accounted_endings, "accounting to hold every job", 300)
        finished = Counter(
            job_id for path in self.cluster.work.glob("finished-*") for job_id in path.read_text().split()
        )
        counts, wrong = Counter(), list(self.refusals)
        for job in self.jobs:
            state, field = endings[job.job_id]
            tag = find_tag(field)
            counts.update(["jobs", job.kind, tag.state.value if tag else "untagged"])
            counts["grows and was rescued"] += bool(
                job.kind == "grows" and tag and tag.state is TagState.RESCUED
            )
            if state != job.right_state or finished[job.job_id] != (state == "COMPLETED"):
                wrong.append(f"{job}: ended {state}, finished {finished[job.job_id]} times, tag {field!r}")
        return counts, wrong

    def _accounted_endings(self):
        fields = "JobID,State,AdminComment"
        rows = self.cluster.run("sacct", "-aXPn", "-S", "now-1day", "-o", fields).stdout.splitlines()
        endings = {job_id: (state, tag) for job_id, state, tag in (row.split("|", 2) for row in rows)}
        stranded = set(self.cluster.run("squeue", "-ho", "%i").stdout.split())
        unfinished = ("PENDING", "RUNNING", "REQUEUED")
        for job in self.jobs:
            if job.job_id not in endings or (
                endings[job.job_id][0] in unfinished and job.job_id not in stranded
            ):
                return None
        return endings
