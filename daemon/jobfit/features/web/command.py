"""jobfit web"""

import hmac
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Annotated
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment
from wsgiref.util import shift_path_info

import typer
import waitress
from werkzeug.exceptions import Forbidden

from jobfit.errors import JobfitError
from jobfit.features.web.app import ask_for_page, create_app
from jobfit.features.web.page import Page
from jobfit.features.web.views import make_page
from jobfit.history.viewer import Viewer
from jobfit.options.daemon import own_user_name
from jobfit.options.groups import CommandApp
from jobfit.options.server import ServerOption, server_to_ask
from jobfit.options.store import StoreOptions
from jobfit.store.bulk import ended_span
from jobfit.store.runs import Scope
from jobfit.v1.user_pb2 import PageRequest

app = CommandApp()
_LOOPBACK = "127.0.0.1"


@app.command()
def web(
    *,
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="Default: any free one.")] = 0,
    user: Annotated[
        str | None,
        typer.Option("-u", "--user", metavar="USER", help='With a store: whose jobs are "my jobs".'),
    ] = None,
    storage: StoreOptions,
    server: ServerOption = None,
) -> None:
    """Serve pages about your jobs on loopback, at an address that holds a secret token.

    Whoever can read the store also gets the admins' pages. From your own computer, reach it with ssh -L.
    """
    settings = storage.settings
    with ExitStack() as stack:
        find_page: Callable[[PageRequest], Page]
        if address := server_to_ask(settings, server, settings.daemon.store, has_source=bool(storage.store)):
            if user:
                raise JobfitError("the daemon answers you only as yourself, so leave out --user")
            find_page = partial(ask_for_page, settings, address)
        else:
            store = stack.enter_context(storage.open_store())
            find_page = partial(
                _read_page, Viewer(store, settings, Scope(user or own_user_name()), is_admin=True)
            )
        token = secrets.token_urlsafe(24)
        try:
            listener = waitress.create_server(
                guarded(create_app(find_page), token), host=_LOOPBACK, port=port
            )
        except OSError as error:
            raise JobfitError(
                f"cannot listen on port {port}: {error.strerror}; choose another with --port"
            ) from None
        print(f"Open http://{_LOOPBACK}:{listener.effective_port}/{token}/", flush=True)
        print("Whoever has that address sees what you see. Ctrl-C stops it.", flush=True)
        listener.run()


def _read_page(viewer: Viewer, asked: PageRequest) -> Page:
    now = int(time.time())
    if viewer.settings.daemon.scheduler == "none":  # Nothing adds to this history, so it ends where it ends.
        now = (ended_span(viewer.store) or (0, now))[1]
    return make_page(viewer, asked, now)


def guarded(pages: WSGIApplication, token: str) -> WSGIApplication:
    """The token is the path's first part. A cookie would also go to other users' ports on the same host."""

    def guard(environment: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # Under any other name, a foreign page has pointed its own domain here.
        is_local = environment.get("HTTP_HOST", "").partition(":")[0].lower() in (_LOOPBACK, "localhost")
        given = shift_path_info(environment) or ""
        if not (is_local and hmac.compare_digest(given.encode(), token.encode())):
            return Forbidden("Use the address that `jobfit web` printed.")(environment, start_response)
        return pages(environment, start_response)

    return guard
