"""Goal: `jobfit coflow simulate` runs fb2010 under Varys in seconds, in under 1 GiB.

python -m benchmarks.coflow_speed
"""

import json
import resource
import subprocess
import sys
from pathlib import Path

from benchmarks.support.traces import HISTORY
from jobfit.units import GIB, KIB

FB2010 = HISTORY.parent / "coflow/fb2010.txt"
_TRACE_SECONDS = 3629


def main():
    if not FB2010.exists():
        print(f"skipped: there is no {FB2010}, and real data is not part of the project")
        return
    jobfit = Path(sys.executable).with_name("jobfit")
    output = subprocess.check_output([jobfit, "coflow", "simulate", FB2010, "--policy", "varys", "--json"])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = usage.ru_utime + usage.ru_stime
    print(f"mean completion {json.loads(output)['mean_completion_seconds']:.2f} s")
    print(f"{seconds:.1f} s of CPU, {_TRACE_SECONDS / seconds:.0f} times as fast as the traffic came")
    print(f"peak memory {usage.ru_maxrss * KIB / GIB:.2f} GiB (goal 1)")


if __name__ == "__main__":
    main()
