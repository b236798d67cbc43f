"""Runs `api_tenant` or `portal_tenant` as a FastAPI dependency.

The settings are not known yet when our routes are made, so the routes cannot declare it.
"""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple
from uuid import UUID

import fastapi
from fastapi import params
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

#: The key in a request's scope under which the handler leaves what it was given.
_SOLVED = "webhook_batch.solved"


class Solution(NamedTuple):
    #: What the dependency returned, or `None` if the caller is not signed in.
    result: object
    #: What it added to the response, such as a renewed cookie.
    headers: Sequence[tuple[bytes, bytes]] = ()


@lru_cache(maxsize=8)
def as_dependency(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """Return what FastAPI can call for the function, or `None` if it takes only the request."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in callables have none.
        return None
    with suppress(Exception):  # An annotation may name what is imported only for type checkers.
        signature = inspect.signature(function, eval_str=True)
    if _takes_only_the_request(signature):
        return None
    parameters = dict(signature.parameters)
    request = parameters.get("request") or next(iter(parameters.values()), None)
    if not (request and request.annotation is request.empty and request.default is request.empty):
        return function
    # FastAPI would take a parameter with no annotation from the query.
    parameters[request.name] = request.replace(annotation=fastapi.Request)
    annotated = partial(function)
    vars(annotated)["__signature__"] = signature.replace(parameters=list(parameters.values()))
    return annotated


async def solve(
    dependency: Callable[..., Any], request: fastapi.Request, tasks: fastapi.BackgroundTasks
) -> Solution:
    """Call the dependency as a route would, and add its background tasks to `tasks`."""
    try:
        await _handler_of(dependency, request.app, tuple(request.path_params))(request)
    except RequestValidationError:  # A header is missing. A link may still open the portal.
        return Solution(None)
    except HTTPException as error:
        # The security classes of older FastAPI versions give that detail with a 403.
        if error.status_code == 401 or error.detail == "Not authenticated":
            return Solution(None)
        raise
    result, response, own_tasks = request.scope.pop(_SOLVED)
    tasks.add_task(own_tasks)
    return Solution(result, response.headers.raw)


def _takes_only_the_request(signature: inspect.Signature) -> bool:
    try:
        [name] = signature.bind("the request").arguments
    except TypeError:
        return False
    is_a_value = signature.parameters[name].annotation in (str, int, UUID, str | None)
    return not (is_a_value or any(map(_is_injected, signature.parameters.values())))


def _is_injected(parameter: inspect.Parameter) -> bool:
    marks = (parameter.default, *getattr(parameter.annotation, "__metadata__", ()))
    return any(isinstance(mark, params.Depends | params.Param) for mark in marks)


@lru_cache(maxsize=32)
def _handler_of(
    dependency: Callable[..., Any], app: Any, path_names: tuple[str, ...]
) -> Callable[[fastapi.Request], Awaitable[Any]]:
    """Make a route's handler that does nothing but declare the dependency."""
    declared = fastapi.Depends(dependency)

    async def keep(
        request: fastapi.Request,
        response: fastapi.Response,
        tasks: fastapi.BackgroundTasks,
        result: Any = declared,
    ) -> None:
        request.scope[_SOLVED] = result, response, tasks

    path = "/" + "/".join(f"{{{name}}}" for name in path_names)
    return APIRoute(path, keep, dependency_overrides_provider=app).get_route_handler()
