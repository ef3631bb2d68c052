"""How jobfit talks to Slurm."""

from typing import Literal

from pydantic import Field

from jobfit.settings.section import Section


class SlurmSettings(Section):
    """How jobfit talks to Slurm."""

    tag_field: Literal["admin_comment", "comment"] = "admin_comment"
    """The job field that carries the tag. Run `jobfit plugin` again after changing it."""
    timeout_seconds: float = Field(default=60, gt=0)
    """How long one call to Slurm may take."""
    updates_per_second: float = Field(default=20, gt=0)
    """The most job updates that the daemon sends to the controller."""
    client: Literal["auto", "commands", "pyslurm"] = "auto"
    """What reads and changes jobs. auto takes pyslurm where one for the controller's release is installed."""
