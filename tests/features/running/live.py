"""What the tests on real schedulers share."""

import json
import time

from typer.testing import CliRunner

from jobfit.cli import audit
from jobfit.features.running import phases_command as phases
from jobfit.features.running import zombies_command as zombies

PATIENCE_SECONDS = 200
HUNG = "sleep 900"
# For about a quarter of the time, which spares the machine.
BUSY = """python3 -c '
import time
while True:
    sum(range(2000000))
    time.sleep(0.1)'"""
# Next to no CPU: only its I/O shows that it lives.
WRITING = """python3 -c '
import os, time
file = open(f"out{os.getpid()}", "wb", 0)
while True:
    file.write(bytes(50000))
    time.sleep(0.5)'"""


def quick(inbox):
    return {
        "running.enabled": True,
        "running.sample_seconds": 1,
        # Both schedulers count whole CPU seconds, and on a loaded machine one takes a while.
        "running.quiet_seconds": 18,
        "running.stale_seconds": 3,
        "running.grace_seconds": 2,
        "running.notify_command": ["sh", "-c", 'cat >> "$0"', str(inbox)],
    }


def ask(daemon, command, *arguments):
    """In this process and at a walk, since polling would otherwise take much CPU."""
    time.sleep(0.5)
    app = {"zombies": zombies, "phases": phases, "audit": audit}[command].app
    result = CliRunner().invoke(app, [*arguments, "--config", str(daemon.config), "--json"])
    return json.loads(result.stdout) if result.exit_code == 0 else []
