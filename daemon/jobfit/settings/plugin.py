"""What `jobfit plugin` writes into the files that Slurm loads."""

from pydantic import Field, field_validator

from jobfit.settings.section import Section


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
