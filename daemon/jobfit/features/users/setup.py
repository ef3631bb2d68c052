"""jobfit setup users"""

import socket
from typing import Annotated

import typer

from jobfit.errors import JobfitError
from jobfit.options.common import ConfigOption, JsonOption
from jobfit.section import split_address
from jobfit.setup.command import ApplyOption, UserOption, carry_out
from jobfit.setup.own_config import OwnConfig
from jobfit.setup.plan import Plan
from jobfit.setup.service import daemon_user, plan_reload

_USUAL_LISTEN = "0.0.0.0:9818"


def setup_users(
    server: Annotated[
        str | None,
        typer.Option("--server", metavar="HOST:PORT", help="On a login node: the daemon's address."),
    ] = None,
    user: UserOption = None,
    apply: ApplyOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let users ask about their own jobs. On the daemon's host it prints the line to run on login nodes."""
    own, plan = OwnConfig(config), Plan()
    if server:
        try:
            split_address(server)
        except ValueError as error:
            raise JobfitError(f"--server: {error}") from None
        if not (user := user or own.settings.users.daemon_user):
            raise JobfitError(
                "give --daemon-user too, as `jobfit setup users` prints it on the daemon's host"
            )
        own.set({"users.server": server, "users.daemon_user": user})
        own.add_to(plan)
        carry_out(plan, apply, as_json, ["Try `jobfit report` as a user."])
        return
    uid = own.settings.users.daemon_user if not user else ""
    uid = uid or str(daemon_user(user).pw_uid)
    listen = own.settings.users.listen or _USUAL_LISTEN
    own.set({"users.listen": listen, "users.daemon_user": uid})
    if own.add_to(plan):
        plan_reload(plan)
    host, port = split_address(listen)
    address = f"{socket.gethostname()}:{port}" if host in ("0.0.0.0", "::") else listen
    step = f"On each login node, run `jobfit setup users --server {address} --daemon-user {uid} --apply`."
    carry_out(plan, apply, as_json, [step])
