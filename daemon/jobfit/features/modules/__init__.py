"""Who loads which modules."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(
        Command("modules", Group.CLUSTER, "command", "Show who loads which modules, and which nobody does."),
    ),
    settings={"modules": "settings:ModuleSettings"},
)
