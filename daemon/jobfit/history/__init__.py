"""Job histories: reading files of any format, importing and listing them."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(
        Command(
            "import",
            Group.TRY,
            "import_command",
            "Read history files or the scheduler's accounting into the store.",
            is_heavy=True,
        ),
        Command("jobs", Group.JOBS, "jobs_command", "List jobs with their requests, use and efficiency."),
    ),
)
