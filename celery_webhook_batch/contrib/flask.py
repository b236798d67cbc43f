"""For Flask: `app.register_blueprint(portal, url_prefix="/webhooks")`, and so too `api`."""

import re
from collections.abc import Mapping
from functools import partial, update_wrapper
from importlib import import_module

import flask

from ..web.api import routes as api_routes
from ..web.exchange import Request, Serve
from ..web.portal import paths, routes
from .sqlalchemy.pages import project

__all__ = ["api", "portal"]


def _blueprint(
    name: str, serve: Serve, its_paths: Mapping[str, str], methods: list[str]
) -> flask.Blueprint:
    blueprint = flask.Blueprint(name, __name__)
    for page, path in its_paths.items():
        rule = re.sub(r"{(\w+)}", r"<\1>", f"/{path}")
        view = update_wrapper(partial(_view, serve, page), _view)  # Extensions read its name.
        blueprint.add_url_rule(rule, page, view, methods=methods)
    return blueprint


def _view(serve: Serve, page: str, /, **arguments: str) -> flask.Response:
    answer = serve(project(), page, _request(arguments))
    cookies = [("Set-Cookie", one.OutputString()) for one in answer.cookies]
    return flask.Response(answer.body, answer.status, [*answer.headers.items(), *cookies])


def _request(arguments: dict[str, str]) -> Request:
    request, app = flask.request, flask.current_app
    locale = "babel" in app.extensions and import_module("flask_babel").get_locale()
    return Request(
        method=request.method,
        path=request.script_root + request.path,
        arguments=arguments,
        query=request.query_string.decode(errors="replace"),
        headers=request.headers,
        cookies=request.cookies,
        is_secure=request.is_secure,
        read_form=lambda: request.form.items(multi=True),
        read_body=request.get_data,
        native=request,
        run_async=lambda function: app.ensure_sync(function)(),
        language=str(locale) if locale else None,
    )


portal = _blueprint("webhook_portal", routes.serve, paths.PATHS, routes.METHODS)
api = _blueprint("webhook_api", api_routes.serve, api_routes.PATHS, api_routes.METHODS)
