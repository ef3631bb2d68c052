"""How an agent tells the daemon that it is alive: by one word in its node's Comment.

    jobfit-agent1:1798700000:cgroups:2048:1

That is the time until which the word holds, the agent's state, the MiB overdrawn, and the jobs that wait for
memory. Only root and Slurm's admins can write a node's Comment, whichever way Slurm authenticates them.
"""

import re
from dataclasses import dataclass

# A node is closed to new jobs by a reservation of this name and its own, which runs out by itself.
RESERVATION_PREFIX = "jobfit-"

# The states in which the promise is kept.
BY_CGROUPS = "cgroups"
BY_PROCESSES = "processes"  # Slurm enforces no limit, so the agent only guards.
# Every other state is a fault: what is wrong, and how to mend it.
_SETUP = "Run `jobfit-agent setup --apply` on the node."
FAULTS = {
    "cgroup_v1": ("it limits memory by cgroup v1", "Boot it with cgroup v2."),
    "hard_limit": ("its cgroup.conf makes the booking a hard limit", _SETUP),
    "swap_only": (
        "it limits swap and not RAM, which makes the booking a hard limit",
        "Set ConstrainRAMSpace=yes.",
    ),
    "old_slurmd": ("its slurmd has not read the new cgroup.conf", "Restart slurmd on the node."),
    "no_cgroups": ("the cgroups of its jobs cannot be found or written", "See the agent's log on the node."),
    "no_task_prolog": (
        "it does not run jobfit's TaskProlog",
        "Copy the folder jobfit beside its slurm.conf.",
    ),
    "no_cli_filter": (
        "its srun does not load jobfit's cli_filter",
        "Copy cli_filter.lua beside its slurm.conf.",
    ),
}

_WORD = re.compile(r"(?<!\S)jobfit-agent1:(\d{1,12}):(\w{1,40}):(\d{1,12}):(\d{1,12})(?!\S)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Heartbeat:
    expiry_time: int  # 0 once the agent has stopped.
    state: str
    overdraft_mib: int = 0
    waiting_jobs: int = 0

    def __str__(self) -> str:
        return f"jobfit-agent1:{self.expiry_time}:{self.state}:{self.overdraft_mib}:{self.waiting_jobs}"

    @property
    def keeps_promise(self) -> bool:
        return self.state in (BY_CGROUPS, BY_PROCESSES)


def find_heartbeat(comment: str) -> Heartbeat | None:
    match = _WORD.search(comment)
    return Heartbeat(int(match[1]), match[2], int(match[3]), int(match[4])) if match else None


def put_heartbeat(comment: str, heartbeat: Heartbeat | None) -> str:
    """The site's own text stays in front. None takes the word out."""
    return f"{_WORD.sub('', comment).strip()} {heartbeat or ''}".strip()
