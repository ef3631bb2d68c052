"""What the agent on each node is told, through the TaskProlog that `jobfit plugin` writes."""

from pydantic import Field

from jobfit.section import AddressOrEmpty, Section


class AgentSettings(Section):
    """The agent on each Slurm node. After a change, run `jobfit plugin` and copy its files to the nodes."""

    max_wait_seconds: int = Field(default=14_400, ge=0)
    """The longest that an overdrawn job waits for memory, in all of its run, before it is evicted."""
    heartbeat_seconds: int = Field(default=60, ge=1)
    """How often an agent sends its news. With none, all agents together send some ten beats in this time."""
    rebook_after_seconds: int = Field(default=3600, ge=0)
    """From Slurm 26.05, the age at which a running job may first be rebooked to what it uses. 0 is never."""
    listen: AddressOrEmpty = ""
    """HOST:PORT at which the daemon takes agents' samples. `jobfit setup slurm` sets 0.0.0.0:9820."""
    server: AddressOrEmpty = ""
    """That HOST:PORT, as the nodes reach it. Empty turns the agents' sampling off."""
    daemon_uid: int = Field(default=0, ge=0, lt=2**32 - 1)
    """Who runs the daemon, and so may open the agents' tokens. `jobfit setup slurm` sets it."""
    sample_seconds: int = Field(default=60, ge=1, le=600)
    """How often an agent samples each job. It looks at memory and GPUs twelve times as often."""
    folder: str = Field(default="/run/jobfit-agent", pattern=r"^/[\w./-]+$")
    """Where the agent keeps its socket and what it knows of running jobs. Its unit allows only this one."""
