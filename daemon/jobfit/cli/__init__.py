"""The `jobfit` command, and the commands that install and operate the daemon."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(
        Command("setup", Group.INSTALL, "setup", "Show the changes that this site needs, and make them."),
        Command(
            "plugin",
            Group.INSTALL,
            "plugin",
            "Write the files that the scheduler loads, to install them by hand.",
        ),
        Command("config", Group.INSTALL, "config", "Print a sample configuration, or check one."),
        Command("doctor", Group.INSTALL, "doctor", "Check the whole chain, and say how to fix each fault."),
        Command("serve", Group.INSTALL, "serve", "Run the daemon."),
        Command("status", Group.OPERATE, "status", "Show what the daemon knows and does."),
        Command("pause", Group.OPERATE, "status:pause_app", "Stop changing jobs."),
        Command("resume", Group.OPERATE, "status:resume_app", "Start changing jobs again."),
        Command("undo", Group.OPERATE, "undo", "Restore every waiting job to what its user asked for."),
        Command("audit", Group.OPERATE, "audit", "List every change made to a job."),
        Command("store", Group.OPERATE, "store", "Back up, copy, prune or erase from the store."),
        Command("explain", Group.JOBS, "explain", "Say what was decided for a job, and why."),
        Command(
            "fit", Group.JOBS, "fit", "Ask the daemon what it would do with a job. Nothing is submitted."
        ),
    ),
)
