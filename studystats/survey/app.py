"""The Flask app: the limits, headers and error pages that apply to every request.

Forms are signed, and refused from other sites. A request may have 256 KB.
"""

import functools
import zlib
from importlib import resources
from typing import cast
from urllib.parse import urlsplit

from flask import Flask, Response, abort, current_app, render_template, request
from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader
from werkzeug.exceptions import HTTPException

from studystats.common.html.page import get_environment, read_asset
from studystats.common.html.texts import use_translation
from studystats.study.forms.texts import TEXTS, format_text
from studystats.study.session import StudySession
from studystats.survey.rendering import Site, render_prose, site
from studystats.survey.views import views

MAX_REQUEST_BYTES = 256 * 1024
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self' data:; style-src 'self'; script-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}


def create_app(session: StudySession, preview_key: str) -> Flask:
    """Return the WSGI app of `session`, with its preview at /preview/`preview_key`.

    This migrates a database of an older format, so the caller must hold the directory's lock.
    """
    session.reject_simulated()
    session.database.migrate_format()
    app = Flask(__name__, static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES, PROVIDE_AUTOMATIC_OPTIONS=False)
    app.url_map.strict_slashes = app.url_map.merge_slashes = False
    app.jinja_env = _get_survey_environment()  # type: ignore[assignment]
    script = (resources.files("studystats.survey") / "static" / "survey.js").read_text(encoding="utf-8")
    assets = {
        "page.css": (read_asset("page.css"), "text/css"),
        "reader.js": (read_asset("reader.js"), "text/javascript"),
        "survey.js": (script, "text/javascript"),
    }
    variables = {
        # Browsers cache the assets, so their URLs must change with their content.
        "asset_version": zlib.crc32(repr(assets).encode()),
        "settings": session.settings,
        "format_text": format_text,
        "render_prose": render_prose,
    }
    app.context_processor(lambda: variables)
    app.extensions["study"] = Site(session, preview_key)

    @app.get("/static/<name>")
    def send_asset(name: str) -> Response:
        body, mimetype = assets.get(name) or abort(404)
        return Response(body, mimetype=mimetype, headers={"Cache-Control": "max-age=3600"})

    app.wsgi_app = use_translation(session.study.texts)(app.wsgi_app)  # type: ignore[method-assign]
    app.register_blueprint(views)
    app.before_request(_reject_cross_site_post)
    app.after_request(_add_security_headers)
    app.after_request(_expose_redirect)
    app.register_error_handler(Exception, _render_error)
    return app


@functools.cache
def _get_survey_environment() -> Environment:
    """Return the environment that all apps share, so that each template is compiled once."""
    environment = get_environment("studystats.study")
    loader = ChoiceLoader([PackageLoader("studystats.survey"), cast(BaseLoader, environment.loader)])
    return environment.overlay(loader=loader, auto_reload=False)


def _reject_cross_site_post() -> None:
    if request.method != "POST" or request.routing_exception:
        return
    if fetch_site := request.headers.get("Sec-Fetch-Site"):
        is_allowed = fetch_site in ("same-origin", "none")
    else:
        origin = request.headers.get("Origin", request.host).rpartition("://")[2]
        is_allowed = origin in (request.host, urlsplit(site.session.settings.url).netloc or request.host)
    if not is_allowed:
        abort(403)


def _add_security_headers(response: Response) -> Response:
    response.headers.update(SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _expose_redirect(response: Response) -> Response:
    # fetch() cannot read a redirect's Location, to which survey.js must navigate.
    if response.status_code == 303 and request.headers.get("X-Requested-With") == "fetch":
        response.status_code = 204
    return response


def _render_error(error: Exception) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        key = str(error.code if f"{error.code}.heading" in TEXTS else 400)
        return render_template("message.html", key=key), error.code or 400
    # Flask's own message would log the path, which contains the participant's token.
    current_app.logger.error("A request failed", exc_info=error)
    return render_template("message.html", key="500"), 500
