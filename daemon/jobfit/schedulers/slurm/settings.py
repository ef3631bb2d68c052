"""How jobfit talks to Slurm, and what it writes into the files that Slurm loads."""

from typing import Literal

from pydantic import Field, field_validator

from jobfit.section import Section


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


class PluginSettings(Section):
    """The job_submit plugin and the TaskProlog. Run `jobfit plugin` again after changing these."""

    retired_keys = frozenset({"scontrol", "site_epilog"})

    deadline_milliseconds: float = Field(default=20, ge=2, le=5000)
    """The longest that one submission waits for the daemon, encoding included."""
    site_task_prolog: str = ""
    """The path, on the nodes, of the site's own TaskProlog, which jobfit's runs."""
    trusted_users: tuple[str, ...] = ()
    """Who may write a tag into `comment`, besides root and SlurmUser: the daemon's user, if it is another."""

    @field_validator("site_task_prolog")
    @classmethod
    def _is_absolute(cls, path: str) -> str:
        if path and not (path.startswith("/") and path.isprintable()):
            raise ValueError(f"{path!r} is not an absolute path")
        return path
