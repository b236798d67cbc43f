"""For Flask: `app.register_blueprint(portal, url_prefix="/webhooks")`, and so too `api`."""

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
from ..web.http_messages import Serve, WebRequest, read_up_to
from ..web.portal import paths, routes
from .sqlalchemy.pages import project

__all__ = ["api", "portal"]

_PORTALS_OWN_OPTIONS = ("frame_options", "content_security_policy")


def _blueprint(
    name: str, serve: Serve, its_paths: Mapping[str, str], **rule_options: Any
) -> flask.Blueprint:
    blueprint = flask.Blueprint(name, __name__)
    for page, path in its_paths.items():
        rule = re.sub(r"{(\w+)}", r"<\1>", f"/{path}")
        view = update_wrapper(partial(_view, serve, page), _view)  # Extensions read its name.
        if (
            serve is routes.serve
        ):  # Flask-Talisman would replace the headers that say who may frame.
            vars(view)["talisman_view_options"] = dict.fromkeys(_PORTALS_OWN_OPTIONS)
        blueprint.add_url_rule(rule, page, view, **rule_options)
    return blueprint


def _view(serve: Serve, page: str, /, **arguments: str) -> flask.Response:
    answer = serve(project(), page, _request(arguments))
    cookies = [("Set-Cookie", one.OutputString()) for one in answer.cookies]
    return flask.Response(answer.body, answer.status, [*answer.headers.items(), *cookies])


def _request(arguments: dict[str, str]) -> WebRequest:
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


def _read_body(most: int) -> bytes | None:
    request = flask.request
    if "transfer-encoding" in request.headers and "wsgi.input_terminated" not in request.environ:
        return None
    # If the project's code has read the stream already, Flask has kept the body.
    return read_up_to(request.stream.read, most) or request.get_data()


def _answer_unknown_paths(state: BlueprintSetupState) -> None:
    """Replace Flask's page for an unknown path under the API. A route would hide the project's."""
    prefix = (state.url_prefix or "").rstrip("/")
    rules = [Rule(f"{prefix}/"), Rule(f"{prefix}/<path:rest>")]
    under_the_api = Map(rules, converters=state.app.url_map.converters).bind("")

    @state.app.after_request
    def as_problem(response: flask.Response) -> flask.Response:
        is_unknown = isinstance(flask.request.routing_exception, NotFound)
        is_a_page = (response.status_code, response.mimetype) == (404, "text/html")
        if is_unknown and is_a_page and under_the_api.test(flask.request.path):
            problem = api_routes.not_found()
            response.set_data(problem.body)
            response.headers.remove("Content-Encoding")  # The page may have been compressed.
            response.headers.update(problem.headers)
        return response


portal = _blueprint("webhook_portal", routes.serve, paths.PATHS, methods=routes.METHODS)
api = _blueprint(
    "webhook_api",
    api_routes.serve,
    api_routes.PATHS,
    methods=api_routes.METHODS,
    strict_slashes=False,
)
api.record(_answer_unknown_paths)
