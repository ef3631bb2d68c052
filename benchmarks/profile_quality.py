"""Both methods of discovery side by side: noise, separation, and stability from month to month."""

import argparse

from benchmarks.support.traces import read_trace
from jobfit.features.profiles.discover import Method, discover, score_method
from jobfit.features.profiles.jobs import Jobs
from jobfit.features.profiles.report import comparison_section, score
from jobfit.parallel import HERE
from jobfit.render.sections import terminal_text
from jobfit.replay.driver import peaks_repeat_requests


def trace_jobs(name):
    runs = sorted(read_trace(name), key=lambda run: run.submit_time)
    jobs = Jobs.of_runs(runs)
    return jobs.without("peak_memory") if peaks_repeat_requests(runs) else jobs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", default=["sandia-ross", "hpc2n", "mason"])
    for name in parser.parse_args().traces:
        jobs = trace_jobs(name)
        found = [discover(jobs, method) for method in Method]
        section = comparison_section([score_method(jobs, one, HERE) for one in found])
        print(terminal_text(f"{name}: {len(jobs):,} jobs", [section], {}, 110))
        print(f"  DBSCAN's silhouette as the study counts it: {score(found[1].grouping.chosen.silhouette)}")
        print(f"  The default's profiles: {', '.join(found[0].profiles.names)}\n", flush=True)


if __name__ == "__main__":
    main()
