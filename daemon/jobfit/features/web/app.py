"""The WSGI app. It holds no rights of its own: it shows what the daemon tells the user who runs it."""

from collections.abc import Callable
from functools import partial

from flask import Flask, Response, request, url_for
from werkzeug.exceptions import HTTPException

from jobfit.errors import JobfitError
from jobfit.features.web.page import DAYS, PAGE, Page
from jobfit.render.page import render_page
from jobfit.rpc.sealed import ask_daemon
from jobfit.settings import Settings, load_settings
from jobfit.settings.users import local_address
from jobfit.units import printable
from jobfit.v1.user_pb2 import JsonResponse, PageRequest

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'self'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_USUAL_DAYS = {"cluster": 7}
_MAX_NAME_LENGTH = 200


def ask_for_page(settings: Settings, address: str, asked: PageRequest) -> Page:
    return PAGE.validate_json(ask_daemon(settings, address, "Page", asked, JsonResponse).json)


def _ask_the_sites_daemon(asked: PageRequest) -> Page:
    settings = load_settings()
    if not (address := settings.users.server or local_address(settings.users.listen)):
        raise JobfitError(
            "this host does not know where the daemon is; an admin must run `jobfit setup users`"
        )
    return ask_for_page(settings, address, asked)


def create_app(find_page: Callable[[PageRequest], Page] = _ask_the_sites_daemon) -> Flask:
    app = Flask(__name__, static_folder=None)

    def show(view: str) -> Response:
        days = request.args.get("days", type=int)
        days = days if days in DAYS else _USUAL_DAYS.get(view, 30)
        name = printable(request.args.get("name", "").strip()[:_MAX_NAME_LENGTH])
        try:
            page = find_page(PageRequest(view=view, name=name, days=days))
        except JobfitError as error:
            summary = f"Your jobs are not affected. The cause: {printable(str(error))}"
            page = Page("jobfit is not answering", summary, status=503)
        return _respond(page, view, name, days)

    for view, path in {"jobs": "/", "job": "/job", "account": "/account", "cluster": "/cluster"}.items():
        app.add_url_rule(path, view, partial(show, view))

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        return _respond(Page(error.name, "There is no such page.", status=error.code or 500), "", "", 0)

    return app


def _respond(page: Page, view: str, name: str, days: int) -> Response:
    periods = DAYS if page.status == 200 and view != "job" else ()
    values = {"page": page, "view": view, "name": name, "days": days, "periods": periods}
    html = render_page("features/web/page.html", title=page.title, url_for=url_for, **values)
    return Response(html, page.status, _HEADERS)
