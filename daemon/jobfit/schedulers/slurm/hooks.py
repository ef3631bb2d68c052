"""Reading jobfit's files where Slurm's configuration names them."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

_HEAD_BYTES = 16384


def read_head(path: Path) -> str:
    """Enough for a script's settings. A site's own program may be a large binary."""
    with path.open("rb") as file:
        return os.fsdecode(file.read(_HEAD_BYTES))


def setting_in(script: str, name: str) -> str:
    """The value of a line `name=value`, as `jobfit plugin` writes them into a shell script."""
    found = re.search(rf"^{name}=(.*)$", script, re.MULTILINE)
    try:
        return " ".join(shlex.split(found[1])) if found else ""
    except ValueError:
        return ""


def is_our_task_prolog(script: str) -> bool:
    return "\n# jobfit-task-prolog\n" in script


def find_old_epilog(epilogs: Iterable[str]) -> str | None:
    """Of these EpilogSlurmctld, the one by which release 0.1.0 reran the cut jobs that failed."""
    for epilog in epilogs:
        try:
            if "\n# jobfit-epilog " in read_head(Path(epilog)):
                return epilog
        except OSError:
            if epilog.endswith("/jobfit/epilog"):
                return epilog
    return None
