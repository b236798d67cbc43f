"""For FastAPI: `app.include_router(portal, prefix="/webhooks")`, and so too `api`."""

from collections.abc import Awaitable, Callable, Mapping
from copy import copy
from typing import Any

import anyio
import fastapi
from anyio import from_thread, to_thread

from ..web.api import routes as api_routes
from ..web.api.problems import Problem
from ..web.api.reading import LARGEST_BODY
from ..web.exchange import Request, Serve
from ..web.portal import paths, routes
from .sqlalchemy.pages import project

__all__ = ["api", "portal"]


#: Beside FastAPI's own, so that a slow endpoint or database here holds up no other route.
_threads = anyio.CapacityLimiter(32)
_LONGEST_WAIT = 15


def _router(
    name: str, serve: Serve, its_paths: Mapping[str, str], methods: list[str]
) -> fastapi.APIRouter:
    router = fastapi.APIRouter(include_in_schema=False)
    for page, path in its_paths.items():
        router.add_api_route(f"/{path}", _view(serve, page), methods=methods, name=f"{name}.{page}")
    return router


def _view(serve: Serve, page: str) -> Callable[[fastapi.Request], Awaitable[fastapi.Response]]:
    async def view(request: fastapi.Request) -> fastapi.Response:
        answer = Problem(
            503, "Please try again in a while.", headers={"Retry-After": "30"}
        ).response()
        with anyio.move_on_after(_LONGEST_WAIT):  # For a thread. One that has begun is awaited.
            answer = await to_thread.run_sync(
                lambda: serve(project(), page, _request(request)), limiter=_threads
            )
        response = fastapi.Response(answer.body, answer.status, answer.headers)
        for cookie in answer.cookies:
            response.headers.append("Set-Cookie", cookie.OutputString())
        return response

    return view


def _request(request: fastapi.Request) -> Request:
    def read_form() -> list[tuple[str, str]]:
        # Of a copy, since a request keeps its form, where Sentry looks for it.
        pairs = _run_async(copy(request).form).multi_items()
        return [(name, value) for name, value in pairs if isinstance(value, str)]

    async def read_body() -> bytes:
        body = b""
        async for chunk in copy(request).stream():
            if len(body := body + chunk) > LARGEST_BODY:  # It need not have said its length.
                break
        return body

    # A server puts its own `root_path` in the path, and FastAPI's is not there.
    path, root = (
        request.scope["path"],
        request.scope.get("app_root_path", request.scope.get("root_path", "")),
    )
    return Request(
        method=request.method,
        path=path if path.startswith(f"{root}/") else root + path,
        arguments=request.path_params,
        query=request.scope["query_string"].decode(errors="replace"),
        headers=request.headers,
        cookies=request.cookies,
        is_secure=request.scope["scheme"] == "https",
        read_form=read_form,
        read_body=lambda: _run_async(read_body),
        native=request,
        run_async=_run_async,
    )


def _run_async(function: Callable[[], Awaitable[Any]]) -> Any:
    async def wait() -> Any:
        with anyio.CancelScope(shield=True):  # From the limit on waiting for a thread.
            return await function()

    return from_thread.run(wait)


portal = _router("webhook_portal", routes.serve, paths.PATHS, routes.METHODS)
api = _router("webhook_api", api_routes.serve, api_routes.PATHS, api_routes.METHODS)
