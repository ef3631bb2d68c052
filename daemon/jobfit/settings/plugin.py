"""What `jobfit plugin` writes into the files that slurmctld loads."""

from pydantic import Field

from jobfit.settings.section import Section


class PluginSettings(Section):
    """The job_submit plugin. Run `jobfit plugin` again after changing these."""

    deadline_milliseconds: float = Field(default=20, gt=0, le=5000)
    """The longest that one submission waits for the daemon, encoding included."""
