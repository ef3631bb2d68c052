"""jobfit mail"""

import time
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from jobfit.errors import JobfitError
from jobfit.features.mail.letters import OWN_TEMPLATES, STOPPED, last_week, write_letters
from jobfit.features.mail.sending import send_letters, sent_letters
from jobfit.history.filters import parse_time_flag
from jobfit.history.viewer import Viewer
from jobfit.options.daemon import own_user_name
from jobfit.options.groups import CommandApp
from jobfit.options.server import ServerOption, server_to_ask
from jobfit.options.store import StoreOptions
from jobfit.options.terminal import tell
from jobfit.render.files import write_text
from jobfit.render.wording import counted
from jobfit.rpc.sealed import ask_daemon
from jobfit.store.choices import Choice, set_choices
from jobfit.units import listed, printable
from jobfit.v1.user_pb2 import SetMailRequest

app = CommandApp()


@app.command()
def mail(
    *,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show every mail. This is the default.")] = False,
    send: Annotated[bool, typer.Option("--send", help="Send those that have not been sent.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Stop your own mail.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Get it again.")] = False,
    user: Annotated[
        str | None, typer.Option("-u", "--user", metavar="USER", help="For admins: whose to stop or resume.")
    ] = None,
    week: Annotated[
        str | None, typer.Option("--week", metavar="DATE", help="A day in the week. Default: last week.")
    ] = None,
    templates: Annotated[
        Path | None, typer.Option("--templates", metavar="FOLDER", help="Copy the templates there, to edit.")
    ] = None,
    storage: StoreOptions,
    server: ServerOption = None,
) -> None:
    """Show the weekly mails to users, coordinators and admins. With mail.enabled the daemon sends them."""
    if dry_run + send + stop + resume + bool(templates) > 1:
        raise JobfitError("choose one of --dry-run, --send, --stop, --resume and --templates")
    if user and not (stop or resume):
        raise JobfitError("--user goes with --stop or --resume")
    settings = storage.settings
    address = server_to_ask(settings, server, settings.daemon.store, has_source=bool(storage.store))
    if templates:
        _copy_templates(templates)
    elif address and (user or not (stop or resume)):
        raise JobfitError("from here you can only --stop or --resume your own mail; the rest needs the store")
    elif stop or resume:
        name = user or own_user_name()
        if address:
            ask_daemon(settings, address, "SetMail", SetMailRequest(stopped=stop), SetMailRequest)
        else:
            with storage.open_store() as store:
                set_choices(store, settings.daemon.cluster, [(Choice(STOPPED, name), stop)])
        print(f"{printable(name)} {'gets no more weekly mail' if stop else 'may get the weekly mail again'}.")
    else:
        _show_or_send(storage, week, send)


def answer(viewer: Viewer, body: bytes) -> SetMailRequest:
    """In the daemon."""
    request = SetMailRequest.FromString(body)
    set_choices(
        viewer.store, viewer.settings.daemon.cluster, [(Choice(STOPPED, viewer.scope.user), request.stopped)]
    )
    return request


def _show_or_send(storage: StoreOptions, week: str | None, send: bool) -> None:
    settings = storage.settings
    latest = last_week(settings, time.time())
    monday = (
        last_week(settings, parse_time_flag(week, settings.history.time_zone)) + timedelta(7)
        if week
        else latest
    )
    if send and monday > latest:
        raise JobfitError(f"the week of {monday} is not over, and its mails can be sent only once")
    with storage.open_store() as store:
        letters = write_letters(store, settings, monday, tell)
        if nameless := [letter.user for letter in letters if not letter.address]:
            tell(f"these names make no address, and get no mail: {listed(nameless, 10)}")
        if send:
            count, refusals = send_letters(store, settings, monday, letters)
            print(f"Sent {counted(count, 'mail')} for the week of {monday}.")
            if refusals:
                raise JobfitError(f"run this again for those that were refused: {listed(refusals, 10)}")
            return
        sent = sent_letters(store, settings.daemon.cluster, monday)
    due = [letter for letter in letters if letter.address and (letter.kind, letter.user) not in sent]
    for letter in letters:
        if letter.address:
            note = " (sent already)" if (letter.kind, letter.user) in sent else ""
            print(f"To: {letter.address}{note}\nSubject: {letter.subject}\n\n{letter.body}\n{'-' * 72}")
    print(f"{counted(len(due), 'mail')} would be sent for the week of {monday}. Nothing was sent.")


def _copy_templates(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for template in OWN_TEMPLATES.glob("*.txt"):
        if not (folder / template.name).exists():
            write_text(template.read_text(encoding="utf-8"), folder / template.name)
    print(f"The templates are in {folder}, and those that were there are kept. Name it in mail.templates.")
