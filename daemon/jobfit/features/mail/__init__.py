"""A weekly mail about waste, to users, coordinators and admins."""

from jobfit.registry import Capability, Command, Group, Process

CAPABILITY = Capability(
    commands=(Command("mail", Group.OPERATE, "command", "Show or send the weekly mails, or stop your own."),),
    settings={"mail": "settings:MailSettings"},
    processes=(Process("mail", "service:run", lambda settings: settings.mail.enabled),),
    upkeep="sending:UPKEEP",
    user_calls={"SetMail": "command:answer"},
)
