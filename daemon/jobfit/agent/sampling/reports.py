"""How samples reach the daemon: they wait in files, and go over TCP with a token that root has had signed.

A report is the token and a newline, then records. The token is munge's or Slurm's. It holds LABEL, the
node's name, and the records' size and SHA-256. The daemon answers with a line: TAKEN, or a refusal.
"""

import hashlib
import json
import logging
import socket
import struct
import threading
import time
import zlib
from collections.abc import Mapping
from pathlib import Path

from jobfit.agent.node import AgentConfig
from jobfit.agent.sampling.source import Readings
from jobfit.errors import JobfitError
from jobfit.rpc.munge import Munge
from jobfit.rpc.sack import Sack
from jobfit.units import HOUR, MIB

log = logging.getLogger(__name__)

LABEL = b"jobfit samples\n"
TAKEN = b"taken\n"
# Its time, whether these jobs have ended, and the size of what follows: JSON of readings by job, under zlib.
RECORD = struct.Struct("!d?I")
MAX_REPORT_BYTES = MIB
KEEP_SECONDS = 2 * HOUR
TIMEOUT_SECONDS = 30
_PAUSE_SECONDS = 0.2


def record(at: float, has_ended: bool, jobs: Mapping[str, Readings]) -> bytes:
    packed = zlib.compress(json.dumps(jobs, separators=(",", ":")).encode(), 1)
    return RECORD.pack(at, has_ended, len(packed)) + packed


def payload(node: str, records: bytes) -> bytes:
    return LABEL + f"{node} {len(records)} {hashlib.sha256(records).hexdigest()}".encode()


def send(config: AgentConfig, records: bytes) -> None:
    sampling, sack = config.sampling, Sack(config.sampling.cluster)
    # Only the daemon can open it, so Slurm would not take it for root's credential.
    sign = sack.sign if sack.is_served() else Munge(sampling.munge_socket).seal
    token = sign(payload(config.node, records), sampling.daemon_uid)
    host, _, port = sampling.server.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), TIMEOUT_SECONDS) as daemon:
        daemon.sendall(token + b"\n" + records)
        if (answer := daemon.recv(64)) != TAKEN:
            raise JobfitError(f"it answered {answer.decode(errors='replace').strip()!r}")


class Outbox:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._folder = config.path("samples")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._has_news = threading.Event()

    def add(self, at: float, has_ended: bool, jobs: Mapping[str, Readings]) -> None:
        part = self._folder / "part"
        part.write_bytes(record(at, has_ended, jobs))
        part.replace(self._folder / f"{at:.6f}.{'ended' if has_ended else 'running'}")
        self._has_news.set()

    def send_for_ever(self) -> None:
        fault, server = "", self._config.sampling.server
        while True:
            self._has_news.clear()
            try:
                while paths := self._oldest():
                    send(self._config, b"".join(path.read_bytes() for path in paths))
                    for path in paths:
                        path.unlink()
                    if fault:
                        fault = ""
                        log.info("%s takes samples again", server)
                    time.sleep(_PAUSE_SECONDS)
                self._has_news.wait()
            except (OSError, JobfitError) as error:
                if str(error) != fault:
                    log.warning("samples wait here, as they cannot be sent to %s: %s", server, error)
                fault = str(error)
                time.sleep(self._config.sampling.sample_seconds)

    def _oldest(self) -> list[Path]:
        """As many as fit into a report."""
        paths, total_bytes = [], 0
        for path in sorted(self._folder.glob("*.*")):
            size = path.stat().st_size
            if float(path.stem) < time.time() - KEEP_SECONDS or size > MAX_REPORT_BYTES:
                path.unlink()
            elif (total_bytes := total_bytes + size) <= MAX_REPORT_BYTES:
                paths.append(path)
        return paths
