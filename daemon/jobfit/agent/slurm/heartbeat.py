"""How an agent tells the daemon that it is alive: by one word in its node's Comment.

    jobfit-agent1:1798700180:cgroups:2048:1:1798700000

That is the time until which the word holds, the agent's state, the MiB overdrawn, the jobs that wait for
memory, and when it was written. Only root and Slurm's admins can write a node's Comment, whichever way Slurm
authenticates them.
"""

import re
import time
from dataclasses import astuple, dataclass, field

# A node is closed to new jobs by a reservation of this name and its own, which runs out by itself.
RESERVATION_PREFIX = "jobfit-"

# The states in which the promise is kept.
BY_CGROUPS = "cgroups"
BY_PROCESSES = "processes"  # Slurm enforces no limit, so the agent only guards.
# Every other state is a fault: what is wrong, and how to fix it.
_SETUP = "Run `jobfit-agent setup --apply` on the node."
FAULTS = {
    "cgroup_v1": ("it limits memory by cgroup v1", "Boot it with cgroup v2."),
    "hard_limit": ("its cgroup.conf makes the booking a hard limit", _SETUP),
    "swap_only": (
        "it limits swap and not RAM, which makes the booking a hard limit",
        "Set ConstrainRAMSpace=yes.",
    ),
    "old_slurmd": ("its slurmd has not read the new cgroup.conf", "Restart slurmd on the node."),
    "bad_config": ("its agent cannot read Slurm's configuration", "See the agent's log on the node."),
    "no_cgroups": ("the cgroups of its jobs cannot be found or written", "See the agent's log on the node."),
    "no_task_prolog": (
        "it does not run jobfit's TaskProlog",
        "Copy the folder jobfit beside its slurm.conf.",
    ),
    "no_perl": ("it has no /usr/bin/perl, which the TaskProlog needs", "Install Perl on the node."),
    "no_cli_filter": (
        "its srun does not load jobfit's cli_filter",
        "Copy cli_filter.lua beside its slurm.conf.",
    ),
}

_COUNT = r"(\d{1,12})"
_WORD = re.compile(rf"(?<!\S)jobfit-agent1:{_COUNT}:(\w{{1,40}}):{_COUNT}:{_COUNT}:{_COUNT}(?!\S)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Heartbeat:
    expiry_time: int  # 0 once the agent has stopped.
    state: str
    overdraft_mib: int = 0
    waiting_jobs: int = 0
    sent_time: int = field(default_factory=lambda: int(time.time()))

    def __str__(self) -> str:
        return ":".join(map(str, ("jobfit-agent1", *astuple(self))))

    @property
    def keeps_promise(self) -> bool:
        return self.state in (BY_CGROUPS, BY_PROCESSES)


def find_heartbeat(comment: str) -> Heartbeat | None:
    match = _WORD.search(comment)
    return Heartbeat(int(match[1]), match[2], *map(int, match.groups()[2:])) if match else None


def put_heartbeat(comment: str, heartbeat: Heartbeat | None) -> str:
    """The site's own text stays in front. None takes the word out."""
    return f"{_WORD.sub('', comment).strip()} {heartbeat or ''}".strip()
