"""Who loads which modules."""

from jobfit.registry import Capability, Command, Group, Process

CAPABILITY = Capability(
    commands=(
        Command("modules", Group.CLUSTER, "command", "Show who loads which modules, and which nobody does."),
    ),
    job_modules="queries:job_modules",
    settings={"modules": "settings:ModuleSettings"},
    setup_commands={"lmod": "setup:lmod"},
    checks="setup:module_checks",
    upkeep="tables:UPKEEP",
    processes=(Process("modules", "service:run", lambda settings: settings.modules.enabled),),
    log_importer="site_log:ModuleLogImporter",
)
