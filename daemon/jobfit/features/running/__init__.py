"""Running jobs: their samples, phases and zombies."""

from jobfit.registry import Capability, Command, Group, Process

CAPABILITY = Capability(
    commands=(
        Command(
            "zombies",
            Group.CLUSTER,
            "zombies_command",
            "List running jobs that hang or leave GPUs idle.",
        ),
        Command(
            "phases",
            Group.CLUSTER,
            "phases_command",
            "Show the phases that a job, or a group of jobs, goes through.",
        ),
    ),
    settings={"running": "settings:RunningSettings"},
    sampling_table="running",
    job_samples="views:job_samples",
    user_calls={"Phases": "phases_command:answer_user"},
    upkeep="tables:UPKEEP",
    processes=(
        Process(
            "running",
            "service:run",
            lambda settings: settings.running.enabled and settings.daemon.scheduler != "none",
        ),
    ),
)
