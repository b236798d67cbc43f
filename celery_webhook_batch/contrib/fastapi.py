"""FastAPI routers for the customer portal, the customer API and the staff console.

Mount one with `app.include_router(portal, prefix="/webhooks")`.
"""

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
from ..web.console import paths as console_paths
from ..web.console import routes as console_routes
from ..web.http_messages import Serve, WebRequest, WebResponse
from ..web.portal import paths, routes
from .fastapi_dependencies import DependencyResult, as_dependency, solve
from .sqlalchemy.pages import project

__all__ = ["api", "console", "portal"]


#: Separate from FastAPI's thread limiter, so that a request that waits for a slow endpoint or
#: database holds up none of the application's other routes.
_thread_limiter = anyio.CapacityLimiter(32)
_MAX_THREAD_WAIT_SECONDS = 15
#: Marks a request's scope while `_FallbackRoute` tests which other routes match a path.
_IS_PROBE = "webhook_batch.is_probe"


class _FallbackRoute(APIRoute):
    """A catch-all route for the paths under the webhook API's prefix.

    It declines any path that another route of the application matches, even a route that was added
    later. There is one exception, for a path that is an API route plus a trailing slash. This route
    keeps such a path if the only other match is also a catch-all, such as a front end's.
    """

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, child_scope = (Match.NONE, {}) if _IS_PROBE in scope else super().matches(scope)
        if match is Match.NONE:
            return match, child_scope
        path = scope["path"]
        if api_routes.find(child_scope["path_params"]["rest"]):
            other_routes = _routes_for(scope, path)
            catch_alls = _routes_for(scope, path + api_routes.NO_SUCH_PATH)
            is_taken = any(route not in catch_alls for route in other_routes)
        else:
            redirected_to = path.rstrip("/") if path.endswith("/") else f"{path}/"
            is_taken = bool(_routes_for(scope, path) or _routes_for(scope, redirected_to))
        return (Match.NONE, {}) if is_taken else (match, child_scope)


def _routes_for(scope: Scope, path: str) -> list[object]:
    """Return the application's handlers that match the path, leaving out the API's catch-all."""
    probe = {**scope, "path": path, _IS_PROBE: True}
    matches = ((route, *route.matches(dict(probe))) for route in scope["app"].routes)
    return [
        child_scope.get("endpoint", route)
        for route, match, child_scope in matches
        if match is not Match.NONE
    ]


class _NeedsDependency(Exception):
    """Stops serving a request, because a FastAPI dependency must find the tenant first.

    The view then runs the dependency on the event loop, and serves the request again.
    """

    def __init__(self, dependency: Callable[..., Any]) -> None:
        self.dependency = dependency


def _make_router(
    name: str, serve: Serve, page_paths: Mapping[str, str], methods: list[str]
) -> fastapi.APIRouter:
    router = fastapi.APIRouter(include_in_schema=False)
    for page, path in page_paths.items():
        router.add_api_route(
            f"/{path}", _make_view(serve, page), methods=methods, name=f"{name}.{page}"
        )
    return router


def _make_view(serve: Serve, page: str) -> Callable[..., Awaitable[fastapi.Response]]:
    """Return a FastAPI view that serves the named portal page or API route on a separate thread."""

    async def serve_in_thread(request: WebRequest) -> WebResponse:
        # The timeout limits only the wait for a free thread. Once `serve` runs, it is awaited.
        with anyio.move_on_after(_MAX_THREAD_WAIT_SECONDS):
            return await to_thread.run_sync(
                lambda: serve(project(), page, request), limiter=_thread_limiter
            )
        return Problem(
            503, "Please try again in a while.", headers={"Retry-After": "30"}
        ).response()

    async def view(request: fastapi.Request, tasks: fastapi.BackgroundTasks) -> fastapi.Response:
        web_request, resolved = _to_web_request(request), DependencyResult(None)
        try:
            web_response = await serve_in_thread(web_request)
        except _NeedsDependency as unsolved:
            # The dependency must run in the request's own asyncio task, where FastAPI later closes
            # whatever it opened. Serving the request again is safe: every page and API route asks
            # who is signed in before it changes anything.
            resolved = await solve(unsolved.dependency, request, tasks)
            web_response = await serve_in_thread(
                replace(web_request, call=lambda _: resolved.result)
            )
        response = fastapi.Response(web_response.body, web_response.status, web_response.headers)
        for cookie in web_response.cookies:
            response.headers.append("Set-Cookie", cookie.OutputString())
        response.raw_headers += resolved.headers
        return response

    return view


def _to_web_request(request: fastapi.Request) -> WebRequest:
    """Convert FastAPI's request to the framework-neutral one that the portal and API take."""

    def read_form() -> list[tuple[str, str]]:
        # Read from a copy: a request caches its form, and Sentry would report the values in it.
        pairs = _run_async(copy(request).form).multi_items()
        return [(name, value) for name, value in pairs if isinstance(value, str)]

    async def read_body(max_bytes: int) -> bytes:
        body = bytearray()
        async for chunk in copy(request).stream():
            body += chunk
            if len(body) >= max_bytes:
                break
        return bytes(body)

    # `path` includes a `root_path` that was set on the server, but not one set on the FastAPI app.
    path = request.scope["path"]
    root = request.scope.get("app_root_path", request.scope.get("root_path", ""))
    return WebRequest(
        method=request.method,
        path=path if path.startswith(f"{root}/") else root + path,
        arguments=request.path_params,
        query=request.scope["query_string"].decode(errors="replace"),
        headers=request.headers,
        cookies=request.cookies,
        is_secure=request.scope["scheme"] == "https",
        read_form=read_form,
        read_body=cache(lambda max_bytes: _run_async(partial(read_body, max_bytes))),
        call=partial(_call_tenant_function, request),
        run_async=_run_async,
    )


def _call_tenant_function(request: fastapi.Request, function: Callable[..., Any]) -> Any:
    """Call the function in a setting such as `portal_tenant`, and return who it says is signed in.

    Raises `_NeedsDependency` instead if the function has to run as a FastAPI dependency.
    """
    if isinstance(function, Hashable) and (dependency := as_dependency(function)):
        raise _NeedsDependency(dependency)
    return function(request)


def _run_async(function: Callable[[], Awaitable[Any]]) -> Any:
    """Run an async function on the event loop from another thread, and return its result."""

    async def wait() -> Any:
        # The shield keeps the view's timeout, which is meant for the wait for a thread, from
        # cancelling the function.
        with anyio.CancelScope(shield=True):
            return await function()

    return from_thread.run(wait)


portal = _make_router("webhook_portal", routes.serve, paths.PATHS, routes.METHODS)
console = _make_router("webhook_console", console_routes.serve, console_paths.PATHS, routes.METHODS)
api = _make_router("webhook_api", api_routes.serve, api_routes.PATHS, api_routes.METHODS)
api.add_api_route(
    "/{rest:path}",
    _make_view(api_routes.serve, api_routes.OTHER),
    methods=api_routes.METHODS,
    name=f"webhook_api.{api_routes.OTHER}",
    route_class_override=_FallbackRoute,
)
