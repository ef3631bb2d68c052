"""Finding a cluster's kinds of job."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(
        Command(
            "profiles",
            Group.CLUSTER,
            "command",
            "Discover the cluster's kinds of job, and where each runs best.",
            is_heavy=True,
        ),
        Command(
            "histogram",
            Group.CLUSTER,
            "histogram_command",
            "Draw how a metric, or an expression of metrics, is spread over jobs.",
            is_heavy=True,
        ),
    ),
    tasks="watch:start",
)
