"""Flask blueprints for the customer portal, the customer API and the staff console.

Mount one with `app.register_blueprint(portal, url_prefix="/webhooks")`.
"""

import re
from collections.abc import Mapping
from functools import partial, update_wrapper
from importlib import import_module
from typing import Any

import flask
from flask.blueprints import BlueprintSetupState
from werkzeug.exceptions import NotFound
from werkzeug.routing import Map, Rule

from ..web.api import routes as api_routes
from ..web.console import paths as console_paths
from ..web.console import routes as console_routes
from ..web.http_messages import Serve, WebRequest, read_up_to
from ..web.portal import paths, routes
from .sqlalchemy.pages import project

__all__ = ["api", "console", "portal"]

_TALISMAN_FRAMING_OPTIONS = ("frame_options", "content_security_policy")


def _make_blueprint(
    name: str, serve: Serve, page_paths: Mapping[str, str], **rule_options: Any
) -> flask.Blueprint:
    blueprint = flask.Blueprint(name, __name__)
    for page, path in page_paths.items():
        rule = re.sub(r"{(\w+)}", r"<\1>", f"/{path}")
        # Flask extensions read a view's `__name__`, which a `partial` lacks.
        view = update_wrapper(partial(_view, serve, page), _view)
        if serve is not api_routes.serve:
            # Keep Flask-Talisman from replacing the headers that say who may frame the page.
            vars(view)["talisman_view_options"] = dict.fromkeys(_TALISMAN_FRAMING_OPTIONS)
        blueprint.add_url_rule(rule, page, view, **rule_options)
    return blueprint


def _view(serve: Serve, page: str, /, **arguments: str) -> flask.Response:
    web_response = serve(project(), page, _to_web_request(arguments))
    cookies = [("Set-Cookie", cookie.OutputString()) for cookie in web_response.cookies]
    return flask.Response(
        web_response.body, web_response.status, [*web_response.headers.items(), *cookies]
    )


def _to_web_request(arguments: dict[str, str]) -> WebRequest:
    """Convert Flask's request to the framework-neutral one that the portal and API take."""
    request, app = flask.request, flask.current_app
    locale = "babel" in app.extensions and import_module("flask_babel").get_locale()
    return WebRequest(
        method=request.method,
        path=request.script_root + request.path,
        arguments=arguments,
        query=request.query_string.decode(errors="replace"),
        headers=request.headers,
        cookies=request.cookies,
        is_secure=request.is_secure,
        read_form=lambda: request.form.items(multi=True),
        read_body=_read_body,
        call=lambda function: function(request),
        run_async=lambda function: app.ensure_sync(function)(),
        language=str(locale) if locale else None,
    )


def _read_body(max_bytes: int) -> bytes | None:
    """Return the request's body, which may be cut off after `max_bytes`.

    Return `None` if the body was sent in chunks and the WSGI server does not pass chunks on.
    """
    request = flask.request
    if "transfer-encoding" in request.headers and "wsgi.input_terminated" not in request.environ:
        return None
    # If the application has already read the stream, Flask has cached the body.
    return read_up_to(request.stream.read, max_bytes) or request.get_data()


def _answer_unknown_paths(state: BlueprintSetupState) -> None:
    """Replace Flask's HTML 404 page with the API's JSON error for paths under the API's prefix.

    The prefix itself gets the API's index. This uses an `after_request` hook, because a catch-all
    route would hide the application's routes under the same prefix.
    """
    prefix = (state.url_prefix or "").rstrip("/")
    at_the_api, under_the_api = (
        Map([Rule(rule)], converters=state.app.url_map.converters).bind("")
        for rule in (f"{prefix}/", f"{prefix}/<path:rest>")
    )

    @state.app.after_request
    def as_json(response: flask.Response) -> flask.Response:
        is_unknown = isinstance(flask.request.routing_exception, NotFound)
        is_a_page = (response.status_code, response.mimetype) == (404, "text/html")
        if not (is_unknown and is_a_page):
            return response
        if at_the_api.test(flask.request.path):
            answer = api_routes.serve(project(), api_routes.OTHER, _to_web_request({"rest": ""}))
        elif under_the_api.test(flask.request.path):
            answer = api_routes.not_found()
        else:
            return response
        response.status_code = answer.status
        response.set_data(answer.body)
        response.headers.remove("Content-Encoding")  # The page may have been compressed.
        response.headers.update(answer.headers)
        return response


portal = _make_blueprint("webhook_portal", routes.serve, paths.PATHS, methods=routes.METHODS)
console = _make_blueprint(
    "webhook_console", console_routes.serve, console_paths.PATHS, methods=routes.METHODS
)
api = _make_blueprint(
    "webhook_api",
    api_routes.serve,
    api_routes.PATHS,
    methods=api_routes.METHODS,
    strict_slashes=False,
)
api.record(_answer_unknown_paths)
