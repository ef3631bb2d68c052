"""Web pages about a user's own jobs, standalone or as an Open OnDemand app."""

from jobfit.registry import Capability, Command, Group

CAPABILITY = Capability(
    commands=(Command("web", Group.JOBS, "command", "Serve pages about your jobs, account and cluster."),),
    setup_commands={"ondemand": "ondemand:setup_ondemand"},
    user_calls={"Page": "views:answer"},
)
