"""Runs as a file that `sacct -P` could have written, for tests of whole commands."""

from jobfit.units import KIB, MIB

_HEADER = (
    "JobID|User|JobName|Comment|Submit|Start|End|ElapsedRaw|TimelimitRaw|State|NNodes|AllocCPUS|ReqMem|MaxRSS"
)


def write_sacct(path, runs):
    def line(*values):
        return "|".join("" if value is None else str(value) for value in values)

    lines = [_HEADER]
    for run in runs:
        times = run.submit_time, run.start_time, run.end_time, run.elapsed_seconds
        minutes = run.time_limit_seconds // 60 if run.time_limit_seconds else "UNLIMITED"
        rest = run.state.upper(), run.nodes, run.cpus
        asked = run.requested_memory_bytes and f"{run.requested_memory_bytes // MIB}M"
        peak = run.peak_memory_bytes and f"{run.peak_memory_bytes // KIB}K"
        lines.append(line(run.job_id, run.user, run.name, run.comment, *times, minutes, *rest, asked, None))
        lines.append(line(f"{run.job_id}.batch", None, "batch", None, *times, None, *rest, None, peak))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path
