"""What `jobfit plugin` writes into the files that slurmctld loads."""

from pydantic import Field, field_validator

from jobfit.settings.section import Section


class PluginSettings(Section):
    """The job_submit plugin and the rescue epilog. Run `jobfit plugin` again after changing these."""

    deadline_milliseconds: float = Field(default=20, ge=2, le=5000)
    """The longest that one submission waits for the daemon, encoding included."""
    scontrol: str = ""
    """The path of scontrol on the controller, with squeue and sacct beside it. Empty looks on the PATH."""
    site_epilog: str = ""
    """The path of the site's own EpilogSlurmctld, which jobfit's runs after the rescue."""
    trusted_users: tuple[str, ...] = ()
    """Who may write a tag into `comment`, besides root and SlurmUser: the daemon's user, if it is another."""

    @field_validator("scontrol", "site_epilog")
    @classmethod
    def _is_absolute(cls, path: str) -> str:
        if path and not (path.startswith("/") and path.isprintable()):
            raise ValueError(f"{path!r} is not an absolute path")
        return path
