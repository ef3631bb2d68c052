"""A steady stream of real jobs, each of which has a known right ending."""

import itertools
import string
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

from jobfit.core.tag import find_tag, find_wait_seconds
from jobfit.units import MIB
from testbed.isolation import wait_until
from testbed.past import OPTIONS, teach
from testbed.slurm import hog

USERS = ("alice", "bob")
# A node, in a partition of the same name, that cannot hold what a holder and a borrower use.
SMALL_NODE = "small"
SMALL_NODE_MIB = 800
# Bookings rise as the daemon learns that borrowers grow. The holder leaves room for any that saves a tenth.
_HOLDER_ASKED_MIB, _HOLDER_MIB = 150, 130
_BORROWER_ASKED_MIB, _BORROWER_MIB = 720, 700
_SHORTAGE_OPTIONS = (f"--partition={SMALL_NODE}", "--time=60")
_GROWN_MIB = 400
_STEADY_FAMILIES = 10
# In each twenty jobs, one outgrows its booking and one waits for that one. One in a hundred fails by itself.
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


def _hold_until(path, mib):
    """A shell command that takes its memory, says so, and keeps it until the file is there."""
    take = f"vec($held, {mib} * 1048576 - 1, 8) = 1"
    wait = f'select undef, undef, undef, 0.2 until -e "{path}"'
    return f"""perl -e '{take}; mkdir "{path}-taken"; {wait}'"""


class JobStream:
    def __init__(self, cluster, daemon, jobs_per_second, growing_families, shortages):
        self.cluster = cluster
        self.jobs = []
        self.refusals = []
        self.during = "no fault"
        self._gap_seconds = 1 / jobs_per_second
        self._growing_families = growing_families
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._submit_steadily, daemon=True)
        self._shortages = itertools.count()
        borrowers = [_family("borrows", number) for number in range(shortages)]
        teach(daemon, borrowers, count=60, first_id=3_000_000, asked_mib=_BORROWER_ASKED_MIB)
        teach(daemon, [_family("steady", number) for number in range(_STEADY_FAMILIES)])
        teach(
            daemon,
            [_family("grows", number) for number in range(growing_families)],
            count=15,
            first_id=2_000_000,
        )

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def wait_for_more(self, count):
        target = len(self.jobs) + len(self.refusals) + count
        wait_until(lambda: len(self.jobs) + len(self.refusals) >= target, f"{count} more jobs", 600)

    @contextmanager
    def shortage(self, agent):
        """On the small node, a booked job waits for the memory that a job of full size holds.

        Gives a function that tells the booked job to end, and waits until it has.
        """
        number = next(self._shortages)
        user, name = _family("borrows", number)
        first, second = (self.cluster.work / f"{kind}-{number}" for kind in ("holds", "borrows"))
        options = (*_SHORTAGE_OPTIONS, f"--mem={_HOLDER_ASKED_MIB}", "--comment=jobfit=off")
        holder = self._submit("holds", user, "holds", _hold_until(first, _HOLDER_MIB), options)
        wait_until(first.with_name(f"{first.name}-taken").exists, "the small node to fill")
        work = _hold_until(second, _BORROWER_MIB)
        borrower = wait_until(lambda: self._submit_booked(user, name, work), "a booking")
        try:
            wait_until(lambda: agent.heartbeat().waiting_jobs, f"job {borrower} to wait for memory")
        except TimeoutError as error:
            error.add_note(self.cluster.scontrol("show", "job", borrower))
            raise

        def finish(path, job_id):
            path.touch()
            self.cluster.wait_for(job_id)

        yield lambda: finish(second, borrower)
        finish(first, holder)
        finish(second, borrower)
        wait_until(lambda: not agent.heartbeat().waiting_jobs, "the shortage to end")

    def _submit_booked(self, user, name, work):
        """None if it went through unbooked, as it does for a while after the daemon has answered late."""
        job_id = self._sbatch(
            user, name, work, (*_SHORTAGE_OPTIONS, f"--mem={_BORROWER_ASKED_MIB}", "--hold")
        )
        tag = find_tag(self.cluster.job(job_id).get("AdminComment", ""))
        if not (tag and tag.is_cut):
            self.cluster.run("scancel", job_id)
            return None
        self.jobs.append(StreamJob(job_id, "borrows", self.during))
        self.cluster.scontrol("release", job_id)
        return job_id

    def _submit(self, kind, user, name, work, options):
        job_id = self._sbatch(user, name, work, options)
        self.jobs.append(StreamJob(job_id, kind, self.during))
        return job_id

    def _sbatch(self, user, name, work, options):
        script = f"echo $SLURM_JOB_ID >>started-$USER; {work} && echo $SLURM_JOB_ID >>finished-$USER"
        options = (f"--job-name={name}", "--output=/dev/null", *options)
        return self.cluster.sbatch(*options, script=script, user=user)

    def _submit_steadily(self):
        last_id = None
        for number in itertools.count():
            if self._stop.wait(self._gap_seconds):
                return
            user, name = _family("steady", number % _STEADY_FAMILIES)
            kind, work, options = "steady", "sleep 1.5", OPTIONS
            if number % _CYCLE == 0:
                user, name = _family("grows", number // _CYCLE % self._growing_families)
                kind, work = "grows", hog(_GROWN_MIB)
            elif number % _CYCLE == 1:
                kind, options = "dependent", (*OPTIONS, f"--dependency=afterok:{last_id}")
            elif number % 100 == 2:
                kind, work = "fails", "false"
            try:
                last_id = self._submit(kind, user, name, work, options)
            except Exception as refusal:
                self.refusals.append(f"during {self.during}: {refusal}")

    def settle(self):
        """Once the stream has stopped: gives counts, and a line for each job that ended wrongly.

        A job that was left stopped, or a node that was left closed, makes it time out.
        """

        def has_settled():
            reasons = set(self.cluster.run("squeue", "-ho", "%r").stdout.split())
            return reasons <= {"DependencyNeverSatisfied"}

        wait_until(has_settled, "the queue to empty", 900)
        wait_until(
            lambda: "jobfit-" not in self.cluster.scontrol("show", "reservation"), "every node to open"
        )
        endings = wait_until(self._accounted_endings, "accounting to hold every job", 300)
        started, finished = self._marks("started"), self._marks("finished")
        counts, wrong = Counter(), list(self.refusals)
        for job in self.jobs:
            state, field = endings[job.job_id]
            tag = find_tag(field)
            is_booked = bool(tag and tag.is_cut)
            counts.update(
                ["jobs", job.kind, "booked" if is_booked else tag.state.value if tag else "untagged"]
            )
            if is_booked and job.kind in ("grows", "borrows"):
                used_mib = _GROWN_MIB if job.kind == "grows" else _BORROWER_MIB
                counts["over booking"] += tag.held_unit_bytes < used_mib * MIB
            counts["waited for memory"] += find_wait_seconds(field) > 0
            runs = started[job.job_id], finished[job.job_id]
            if state != job.right_state or runs != (1, state == "COMPLETED"):
                wrong.append(f"{job}: ended {state}, started and finished {runs} times, tag {field!r}")
        return counts, wrong

    def _marks(self, kind):
        paths = self.cluster.work.glob(f"{kind}-*")
        return Counter(job_id for path in paths for job_id in path.read_text().split())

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
