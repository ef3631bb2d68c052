"""`jobfit setup`. Schedulers and features bring its commands."""

from jobfit.options.groups import CommandApp
from jobfit.registry import capabilities, load

app = CommandApp()


@app.callback()
def setup() -> None:
    """Show the exact changes that this site needs. Nothing is changed without --apply, and the scheduler is
    never restarted. Run it again after an upgrade of jobfit or of the scheduler.
    """


for _folder, _capability in capabilities():
    for _name, _function in _capability.setup_commands.items():
        app.command(_name)(load(_folder, _function))
