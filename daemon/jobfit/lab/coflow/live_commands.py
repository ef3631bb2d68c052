"""jobfit coflow serve, and jobfit coflow copy"""

import asyncio
import os
import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from jobfit.errors import JobfitError
from jobfit.formats.values import expand_hosts
from jobfit.lab.coflow.comparison import PolicyName
from jobfit.lab.coflow.copying import Copy
from jobfit.lab.coflow.learned import load_network
from jobfit.lab.coflow.manifest import Manifest, read_manifest
from jobfit.lab.coflow.peers import Peers, is_local, load_secret, port_speed, resolve
from jobfit.lab.coflow.scheduler import Allocator, Scheduler, listening
from jobfit.lab.coflow.trace import GIGABIT_BYTES
from jobfit.options.terminal import progress_bar, tell
from jobfit.units import show_bytes

LIVE_POLICY = PolicyName.VARYS
_ADDRESS = "127.0.0.1:7466"
_SECRET = "~/.config/jobfit/coflow.key"


def serve(
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where copies reach it.")] = _ADDRESS,
    policy: Annotated[
        PolicyName, typer.Option(metavar="NAME", help=f"One of {', '.join(PolicyName)}.")
    ] = LIVE_POLICY,
) -> None:
    """Schedule the copies that report to it, until it is stopped. It keeps nothing, and sees no file."""
    _check_address("--listen", listen)

    async def run() -> None:
        scheduler = Scheduler(Allocator(policy, load_network()))
        async with listening(scheduler, listen) as port:
            deciding = asyncio.create_task(scheduler.run())
            for number in signal.SIGINT, signal.SIGTERM:
                asyncio.get_running_loop().add_signal_handler(number, deciding.cancel)
            print(f"Scheduling by {policy} on {listen.rpartition(':')[0]}:{port}", flush=True)
            with suppress(asyncio.CancelledError):
                await deciding

    asyncio.run(run())


def copy(
    manifest_path: Annotated[
        Path, typer.Argument(metavar="MANIFEST", help="Lines of HOST:/SOURCE HOST:/DESTINATION.")
    ],
    scheduler: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", envvar="JOBFIT_COFLOW_SCHEDULER", help="With none, the copy is unpaced."
        ),
    ] = None,
    host: Annotated[
        str | None, typer.Option(metavar="NAME", help="This host in MANIFEST. Default: found by address.")
    ] = None,
    port_gbps: Annotated[
        float | None, typer.Option(metavar="RATE", help="This host's Gbit/s. Default: its interface's.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The TCP port of every host. Default: one of 24000 to 31999."),
    ] = None,
    secret: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help=f"The same on every host; made if missing. Default: {_SECRET}."),
    ] = None,
    timeout: Annotated[
        int, typer.Option(min=1, max=86400, metavar="SECONDS", help="For a host that is absent or silent.")
    ] = 60,
) -> None:
    """Move the files that MANIFEST lists, as one coflow. Start it once on each of their hosts."""
    if scheduler:
        _check_address("--scheduler", scheduler)
    if port_gbps is not None and not 1e-6 <= port_gbps <= 1e6:
        raise JobfitError(f"--port-gbps {port_gbps:g} is not from 1e-06 to 1e+06")
    manifest = read_manifest(manifest_path)
    host = _this_host(manifest, host)
    if host is None:
        print("The manifest has no file for this host.")
        return
    peers = Peers(manifest, host, load_secret(secret or Path(_SECRET).expanduser()), timeout, port)
    others = [address for name, address in peers.addresses.items() if name != host]
    speed = port_gbps * GIGABIT_BYTES if port_gbps else port_speed(others[0]) if others else None
    if scheduler and others and not speed:
        tell(f"the speed of {host}'s port is unknown, so it sends unpaced; give --port-gbps")
    with progress_bar("Copying", 1) as advance:
        copied = asyncio.run(Copy(manifest, peers, scheduler, speed, tell, advance).run())
    sent = f"{copied.sent_files:,} sent ({show_bytes(copied.sent_bytes)} moved)"
    print(f"{host}: {sent}, {copied.received_files:,} received. Every host has all its files.")


def _check_address(option: str, address: str) -> None:
    found = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", address)
    if not found or int(found[2]) > 65535:
        raise JobfitError(f"{option} {address!r} is not HOST:PORT, such as head:7466")


def _this_host(manifest: Manifest, given: str | None) -> str | None:
    """None on a spare node of a job whose other nodes make the copy."""
    if given:
        if given.lower() not in manifest.hosts:
            raise JobfitError(f"--host {given!r} is not a host in {manifest.name}")
        return given.lower()
    if (node := os.environ.get("SLURMD_NODENAME", "").lower()) in manifest.hosts:
        return node
    if node and set(manifest.hosts) <= set(expand_hosts(os.environ.get("SLURM_STEP_NODELIST", "").lower())):
        return None
    local = [host for host, address in resolve(manifest).items() if is_local(address)]
    if len(local) == 1:
        return local[0]
    amount = "more than one" if local else "none"
    raise JobfitError(f"{amount} of the hosts in {manifest.name} is this one; name it with --host")
