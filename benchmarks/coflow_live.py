"""Goals: on real links the default policy's mean completion time is 1.5 times better than unpaced on a slice
of the Facebook trace, and within 20% of the simulator's; a lone coflow is within 5% of its unpaced time.

    python -m benchmarks.coflow_live [--json] [--only facebook|deepcs|lone] [--policy NAME]...

The scheduler is `jobfit coflow serve`. Each host runs its copies in one process, by the code of
`jobfit coflow copy`, so Python's start is not timed. A coflow's time runs from its arrival until its last
host returns. The simulator's ports carry what TCP's headers leave of the link.
Run it on a quiet machine: all hosts share its cores, and a late scheduler loses its gain.
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from jobfit.lab.coflow.comparison import PolicyName, new_policy
from jobfit.lab.coflow.copying import Copy
from jobfit.lab.coflow.fabric import completion_seconds
from jobfit.lab.coflow.learned import load_network
from jobfit.lab.coflow.live_commands import LIVE_POLICY
from jobfit.lab.coflow.manifest import read_manifest
from jobfit.lab.coflow.peers import Peers
from jobfit.lab.coflow.read import read_trace
from jobfit.lab.coflow.trace import Trace, draw_workload

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT / "scripts"))
from testbed.isolation import isolate, private_folder  # noqa: E402
from testbed.network import network  # noqa: E402

FACEBOOK = Path(os.environ.get("JOBFIT_SHARED", CHECKOUT.parent / "shared"), "data/coflow/fb2010.txt")
HOSTS = 8
LINK_BYTES_PER_SECOND = 4e6 / 8
PAYLOAD_BYTES_PER_SECOND = LINK_BYTES_PER_SECOND * 1448 / 1514
COFLOWS = 20
# Smaller coflows would be a packet or two at this scale, and one larger would be the whole run.
SLICE_BYTES = (1e8, 1e10)
BUSIEST_PORT_SECONDS = 18
UNPACED = "unpaced"
POLICIES = ["varys", "sincronia", "learned"]


def scaled(trace, keep, busiest_port_seconds):
    """Folds the hosts onto ours, joins the flows between each two, and scales sizes and times alike."""
    source, destination = trace.source % HOSTS, trace.destination % HOSTS
    keep = keep & (source != destination)
    names, coflow = np.unique(trace.coflow[keep], return_inverse=True)
    pairs, pair = np.unique([coflow, source[keep], destination[keep]], axis=1, return_inverse=True)
    sizes = np.bincount(pair.ravel(), trace.size_bytes[keep])
    busiest = max(np.bincount(ends, sizes).max() for ends in pairs[1:])
    scale = busiest_port_seconds * PAYLOAD_BYTES_PER_SECOND / busiest
    arrivals = trace.coflow_arrival_seconds()[names]
    arrivals = (arrivals - arrivals.min()) * scale * trace.port_bytes_per_second / PAYLOAD_BYTES_PER_SECOND
    return Trace(
        host_names=list(map(str, range(HOSTS))),
        coflow_names=list(map(str, names)),
        coflow=pairs[0],
        source=pairs[1],
        destination=pairs[2],
        size_bytes=np.ceil(sizes * scale),
        arrival_seconds=arrivals[pairs[0]],
        port_bytes_per_second=PAYLOAD_BYTES_PER_SECOND,
    )


def facebook(coflows=COFLOWS, busiest_port_seconds=BUSIEST_PORT_SECONDS):
    """The first coflows of middling size, as a burst: they arrive in a third of the busiest port's time."""
    trace = read_trace(FACEBOOK)
    sizes = np.bincount(trace.coflow, trace.size_bytes)
    chosen = np.flatnonzero((sizes >= SLICE_BYTES[0]) & (sizes <= SLICE_BYTES[1]))[:coflows]
    trace = scaled(trace, np.isin(trace.coflow, chosen), busiest_port_seconds)
    squeeze = busiest_port_seconds / 3 / (trace.arrival_seconds.max() or 1)
    return replace(trace, arrival_seconds=trace.arrival_seconds * squeeze)


def deepcs():
    trace = draw_workload(0.8, COFLOWS, seed=0, hosts=HOSTS)
    return scaled(trace, trace.coflow >= 0, BUSIEST_PORT_SECONDS)


def lone():
    trace = draw_workload(0.8, COFLOWS, seed=0, hosts=HOSTS)
    return scaled(trace, trace.coflow == np.bincount(trace.coflow).argmax(), 5)


async def run_copies(host, scheduler, start, arrivals):
    async def one(path, arrival):
        manifest = read_manifest(Path(path))
        if host not in manifest.hosts:
            return 0
        await asyncio.sleep(start + arrival - time.monotonic())
        peers = Peers(manifest, host, b"the benchmark's secret", 60)
        await Copy(manifest, peers, scheduler, LINK_BYTES_PER_SECOND).run()
        return time.monotonic() - start - arrival

    return await asyncio.gather(*(one(*item) for item in arrivals.items()))


def be_host(host):
    print(flush=True)
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            print(json.dumps(runner.run(run_copies(host, *json.loads(line)))), flush=True)


def measure(net, workers, trace, scheduler):
    """Each coflow's seconds."""
    folder = Path(tempfile.mkdtemp(dir=private_folder()))
    flows = zip(trace.coflow, trace.source, trace.destination, trace.size_bytes, strict=True)
    for number, (coflow, source, destination, size) in enumerate(flows):
        (folder / f"{number}.in").write_bytes(os.urandom(int(size)))
        with (folder / f"{coflow}.manifest").open("a") as manifest:
            path = folder / str(number)
            print(f"{net.hosts[source]}:{path}.in {net.hosts[destination]}:{path}.out", file=manifest)
    arrivals = {f"{folder}/{n}.manifest": at for n, at in enumerate(trace.coflow_arrival_seconds())}
    order = json.dumps([scheduler, time.monotonic() + 0.5, arrivals])
    for worker in workers:
        print(order, file=worker.stdin, flush=True)
    seconds = np.max([json.loads(worker.stdout.readline()) for worker in workers], axis=0)
    for path in folder.glob("*.in"):
        assert path.read_bytes() == path.with_suffix(".out").read_bytes(), path
    shutil.rmtree(folder)
    return seconds


def figures(trace, policy, seconds):
    name = PolicyName.FAIR if policy == UNPACED else PolicyName(policy)
    simulated = completion_seconds(trace, new_policy(name, trace, load_network()))
    return {
        "mean_seconds": seconds.mean(),
        "p95_seconds": np.percentile(seconds, 95),
        "simulated_mean_seconds": simulated.mean(),
        "simulated_p95_seconds": np.percentile(simulated, 95),
    }


def main():
    workloads = {"facebook": facebook, "deepcs": deepcs, "lone": lone}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--only", choices=workloads, action="append")
    parser.add_argument("--policy", choices=POLICIES, action="append", help="beside the default")
    parser.add_argument("--be-host", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.be_host:
        return be_host(options.be_host)
    if "facebook" in (options.only or workloads) and not FACEBOOK.exists():
        sys.exit(f"there is no {FACEBOOK}, and real data is not part of the project")
    isolate()
    default = str(LIVE_POLICY)
    policies = list(dict.fromkeys([default, *(options.policy or POLICIES)]))
    results = {}
    with network(HOSTS, LINK_BYTES_PER_SECOND * 8) as net:
        addresses = {policy: f"{net.HEAD}:{7466 + n}" for n, policy in enumerate(policies)}
        serve = [Path(sys.executable).with_name("jobfit"), "coflow", "serve"]
        servers = [net.start(net.HEAD, *serve, "--listen", at, "--policy", n) for n, at in addresses.items()]
        worker = [sys.executable, "-m", "benchmarks.coflow_live", "--be-host"]
        workers = [net.start(host, *worker, host, cwd=CHECKOUT) for host in net.hosts]
        for process in servers + workers:
            process.stdout.readline()
        for name in options.only or workloads:
            trace, results[name] = workloads[name](), {}
            for policy in [UNPACED, *([default] if name == "lone" else policies)]:
                seconds = measure(net, workers, trace, addresses.get(policy))
                results[name][policy] = row = figures(trace, policy, seconds)
                text = "mean {:.2f} s, p95 {:.2f} s; simulated {:.2f} s, {:.2f} s".format(*row.values())
                print(f"{name}, {policy}: {text}", file=sys.stderr if options.json else None, flush=True)

    summary = {"load_average": os.getloadavg()[1]}
    if rows := results.get("facebook"):
        summary["speedup"] = rows[UNPACED]["mean_seconds"] / rows[default]["mean_seconds"]
        summary["ratio_to_simulator"] = (
            rows[default]["mean_seconds"] / rows[default]["simulated_mean_seconds"]
        )
    if rows := results.get("lone"):
        summary["lone_ratio_to_unpaced"] = rows[default]["mean_seconds"] / rows[UNPACED]["mean_seconds"]
    if options.json:
        print(json.dumps({**summary, "policy": default, "hosts": HOSTS, **results}, indent=2))
    else:
        print(f"{default}:", ", ".join(f"{name} {value:.2f}" for name, value in summary.items()))
    return None


if __name__ == "__main__":
    main()
