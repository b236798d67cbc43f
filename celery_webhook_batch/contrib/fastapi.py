"""For FastAPI: `app.include_router(portal, prefix="/webhooks")`, and so too `api`."""

import inspect
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from copy import copy
from functools import lru_cache, partial
from typing import Any

import anyio
import fastapi
from anyio import from_thread, to_thread
from fastapi import params
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import Scope

from ..web.api import routes as api_routes
from ..web.api.problems import Problem
from ..web.exchange import Request, Serve
from ..web.portal import paths, routes
from .sqlalchemy.pages import project

__all__ = ["api", "portal"]


#: Beside FastAPI's own, so that a slow endpoint or database here holds up no other route.
_threads = anyio.CapacityLimiter(32)
_LONGEST_WAIT = 15
#: Keys of ours in a request's scope.
_IS_PROBE, _RESULT = "webhook_batch.is_probe", "webhook_batch.result"


class _LastResort(APIRoute):
    """A route that takes only a path which no other route has, wherever that one was added."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, found = (Match.NONE, {}) if _IS_PROBE in scope else super().matches(scope)
        if match is Match.NONE:
            return match, found
        variants = [path := scope["path"]]
        if not api_routes.find(found["path_params"]["rest"]):  # FastAPI redirects to this one.
            variants.append(path.rstrip("/") if path.endswith("/") else f"{path}/")
        is_taken = any(
            route.matches({**scope, "path": variant, _IS_PROBE: True})[0] is not Match.NONE
            for variant in variants
            for route in scope["app"].routes
        )
        return (Match.NONE, {}) if is_taken else (match, found)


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
    return Request(
        method=request.method,
        path=path if path.startswith(f"{root}/") else root + path,
        arguments=request.path_params,
        query=request.scope["query_string"].decode(errors="replace"),
        headers=request.headers,
        cookies=request.cookies,
        is_secure=request.scope["scheme"] == "https",
        read_form=read_form,
        read_body=lambda most: _run_async(partial(read_body, most)),
        call=partial(_call, request),
        run_async=_run_async,
    )


def _call(request: fastapi.Request, function: Callable[..., Any]) -> Any:
    """Call a function that finds the tenant: with the request, or as a dependency if it is one."""
    if not isinstance(function, Hashable) or not (dependency := _as_dependency(function)):
        return function(request)
    handler = _handler_of(dependency, request.app, tuple(request.path_params))
    try:
        _run_async(partial(handler, request))
    except RequestValidationError:  # A header is missing. A link may still open the portal.
        return None
    except HTTPException as error:
        # The security classes of older FastAPI versions give that detail with a 403.
        if error.status_code == 401 or error.detail == "Not authenticated":
            return None
        raise
    return request.scope.pop(_RESULT)


@lru_cache(maxsize=8)
def _as_dependency(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """Return what FastAPI can call for a function that uses `Depends`, `Header` or the like."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in callables have none.
        return None
    with suppress(Exception):  # An annotation may name what is imported only for type checkers.
        signature = inspect.signature(function, eval_str=True)
    parameters = list(signature.parameters.values())
    if not any(map(_is_injected, parameters)):
        return None
    first, *others = parameters
    if first.annotation is not first.empty or first.default is not first.empty:
        return function
    # FastAPI would take a plain `request` from the query.
    annotated = partial(function)
    vars(annotated)["__signature__"] = signature.replace(
        parameters=[first.replace(annotation=fastapi.Request), *others]
    )
    return annotated


def _is_injected(parameter: inspect.Parameter) -> bool:
    marks = (parameter.default, *getattr(parameter.annotation, "__metadata__", ()))
    return any(isinstance(mark, params.Depends | params.Param) for mark in marks)


@lru_cache(maxsize=32)
def _handler_of(
    dependency: Callable[..., Any], app: Any, path_names: tuple[str, ...]
) -> Callable[[fastapi.Request], Awaitable[Any]]:
    """Make a handler that leaves the dependency's result in the scope.

    The settings are not known yet when our routes are made, so those cannot declare it.
    """
    declared = fastapi.Depends(dependency)

    async def keep(request: fastapi.Request, result: Any = declared) -> None:
        request.scope[_RESULT] = result

    path = "/" + "/".join(f"{{{name}}}" for name in path_names)
    return APIRoute(path, keep, dependency_overrides_provider=app).get_route_handler()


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
