"""Running jobs that are rebooked by hand, as the daemon would, so that the agent can be tested with none."""

from dataclasses import replace

from jobfit.core.tag import RebookNote, find_notes, find_tag, put_notes
from testbed.slurm import slurm_version
from tests.support.booked_jobs import wait

SKIP_REASON = "only Slurm 26.05 and later can shrink a running job's memory"


def can_shrink_jobs():
    return slurm_version() >= (26, 5)


def keep(cluster, script, request, *options):
    """A job that is tagged and has its whole request, such as n1000."""
    memory = f"--mem{'-per-cpu' if request[0] == 'c' else ''}={request[1:]}"
    job_id = cluster.sbatch("--hold", "--time=60", memory, *options, script=script, user="alice")
    tag = f"jobfit1:{int(job_id):016x}:{request}:{request[1:]}:t0:kept"
    cluster.scontrol("update", f"JobId={job_id}", f"AdminComment={tag}")
    cluster.scontrol("release", job_id)
    return job_id


def pause(name):
    """A command that makes the file NAME, and ends at NAME.go."""
    return f"sh -c 'touch {name}; until [ -e {name}.go ]; do sleep 0.5; done'"


def notes_of(cluster, job_id):
    return find_notes(cluster.job(job_id)["AdminComment"])


def offer(cluster, job_id, unit_mib, node_mib=None):
    """Answers the job's latest measurement, if all its nodes have added to it. Gives the job."""
    job = cluster.job(job_id)
    notes = find_notes(job["AdminComment"])
    if notes.peak and notes.peak.is_from_all(int(job["NumNodes"].partition("-")[0])) and not notes.rebook:
        field = put_notes(
            job["AdminComment"], replace(notes, rebook=RebookNote(unit_mib, node_mib or unit_mib))
        )
        cluster.run("scontrol", "update", f"JobId={job_id}", f"AdminComment={field}", check=False)
    return job


def rebook(cluster, job_id, unit_mib, node_mib=None, seconds=300):
    def is_done():
        return find_tag(offer(cluster, job_id, unit_mib, node_mib)["AdminComment"]).is_cut

    wait(is_done, f"job {job_id} to be rebooked", seconds)
