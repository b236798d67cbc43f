"""For FastAPI: `app.include_router(portal, prefix="/webhooks")`, and so too `api`."""

from collections.abc import Awaitable, Callable, Hashable, Mapping
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any

import anyio
import fastapi
from anyio import from_thread, to_thread
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Scope

from ..web.api import routes as api_routes
from ..web.api.problems import Problem
from ..web.http_messages import Serve, WebRequest, WebResponse
from ..web.portal import paths, routes
from .fastapi_dependencies import Solution, as_dependency, solve
from .sqlalchemy.pages import project

__all__ = ["api", "portal"]


#: Beside FastAPI's own, so that a slow endpoint or database here holds up no other route.
_threads = anyio.CapacityLimiter(32)
_LONGEST_WAIT = 15
#: A key in the scope with which `_LastResort` asks the other routes.
_IS_PROBE = "webhook_batch.is_probe"


class _LastResort(APIRoute):
    """A route that takes only a path which no other route has, wherever that one was added.

    A catch-all, such as a front end's, does not get one of our own paths with a slash at its end.
    """

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, found = (Match.NONE, {}) if _IS_PROBE in scope else super().matches(scope)
        if match is Match.NONE:
            return match, found
        path = scope["path"]
        if api_routes.find(found["path_params"]["rest"]):
            others = _routes_for(scope, path)
            catch_alls = _routes_for(scope, path + api_routes.NO_SUCH_PATH)
            is_taken = any(other not in catch_alls for other in others)
        else:
            redirected_to = path.rstrip("/") if path.endswith("/") else f"{path}/"
            is_taken = bool(_routes_for(scope, path) or _routes_for(scope, redirected_to))
        return (Match.NONE, {}) if is_taken else (match, found)


def _routes_for(scope: Scope, path: str) -> list[object]:
    """Return what serves this path in the application, apart from the last resort."""
    probe = {**scope, "path": path, _IS_PROBE: True}
    matches = ((route, *route.matches(dict(probe))) for route in scope["app"].routes)
    return [
        found.get("endpoint", route) for route, match, found in matches if match is not Match.NONE
    ]


class _Unsolved(Exception):
    """Ends a thread's work on a request, since a dependency must first say who the tenant is."""

    def __init__(self, dependency: Callable[..., Any]) -> None:
        self.dependency = dependency


def _router(
    name: str, serve: Serve, its_paths: Mapping[str, str], methods: list[str]
) -> fastapi.APIRouter:
    router = fastapi.APIRouter(include_in_schema=False)
    for page, path in its_paths.items():
        router.add_api_route(f"/{path}", _view(serve, page), methods=methods, name=f"{name}.{page}")
    return router


def _view(serve: Serve, page: str) -> Callable[..., Awaitable[fastapi.Response]]:
    async def answer_to(request: WebRequest) -> WebResponse:
        with anyio.move_on_after(_LONGEST_WAIT):  # For a thread. One that has begun is awaited.
            return await to_thread.run_sync(
                lambda: serve(project(), page, request), limiter=_threads
            )
        return Problem(
            503, "Please try again in a while.", headers={"Retry-After": "30"}
        ).response()

    async def view(request: fastapi.Request, tasks: fastapi.BackgroundTasks) -> fastapi.Response:
        own_request, solution = _request(request), Solution(None)
        try:
            answer = await answer_to(own_request)
        except _Unsolved as unsolved:
            # It must run in the request's own task, where FastAPI later closes what it opened.
            # Nothing was changed yet, since a page or a call first asks who the tenant is.
            solution = await solve(unsolved.dependency, request, tasks)
            answer = await answer_to(replace(own_request, call=lambda _: solution.result))
        response = fastapi.Response(answer.body, answer.status, answer.headers)
        for cookie in answer.cookies:
            response.headers.append("Set-Cookie", cookie.OutputString())
        response.raw_headers += solution.headers
        return response

    return view


def _request(request: fastapi.Request) -> WebRequest:
    def read_form() -> list[tuple[str, str]]:
        # Of a copy, since a request keeps its form, where Sentry looks for it.
        pairs = _run_async(copy(request).form).multi_items()
        return [(name, value) for name, value in pairs if isinstance(value, str)]

    async def read_body(most: int) -> bytes:
        body = bytearray()
        async for chunk in copy(request).stream():
            body += chunk
            if len(body) >= most:
                break
        return bytes(body)

    # A server puts its own `root_path` in the path, and FastAPI's is not there.
    path, root = (
        request.scope["path"],
        request.scope.get("app_root_path", request.scope.get("root_path", "")),
    )
    return WebRequest(
        method=request.method,
        path=path if path.startswith(f"{root}/") else root + path,
        arguments=request.path_params,
        query=request.scope["query_string"].decode(errors="replace"),
        headers=request.headers,
        cookies=request.cookies,
        is_secure=request.scope["scheme"] == "https",
        read_form=read_form,
        read_body=cache(lambda most: _run_async(partial(read_body, most))),
        call=partial(_call, request),
        run_async=_run_async,
    )


def _call(request: fastapi.Request, function: Callable[..., Any]) -> Any:
    """Call a function that finds the tenant, unless it is a dependency."""
    if isinstance(function, Hashable) and (dependency := as_dependency(function)):
        raise _Unsolved(dependency)
    return function(request)


def _run_async(function: Callable[[], Awaitable[Any]]) -> Any:
    async def wait() -> Any:
        with anyio.CancelScope(shield=True):  # From the limit on waiting for a thread.
            return await function()

    return from_thread.run(wait)


portal = _router("webhook_portal", routes.serve, paths.PATHS, routes.METHODS)
api = _router("webhook_api", api_routes.serve, api_routes.PATHS, api_routes.METHODS)
api.add_api_route(
    "/{rest:path}",
    _view(api_routes.serve, api_routes.OTHER),
    methods=api_routes.METHODS,
    name=f"webhook_api.{api_routes.OTHER}",
    route_class_override=_LastResort,
)
