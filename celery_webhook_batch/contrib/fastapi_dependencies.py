"""Runs the function in `api_tenant`, `portal_tenant` or `console_staff` as a FastAPI dependency.

These functions are settings, and say who is making a request. The pages' and the API's
routes are built before the settings are known, so they cannot declare the dependency as usual.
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

#: The key in a request's scope where the dependency's result, response and tasks are saved.
_RESULT_KEY = "webhook_batch.solved"


class DependencyResult(NamedTuple):
    """The outcome of running the FastAPI dependency that finds a request's tenant."""

    #: What the dependency returned, or `None` if the caller is not signed in.
    result: object
    #: The headers that the dependency added to the response, such as a renewed cookie.
    headers: Sequence[tuple[bytes, bytes]] = ()


@lru_cache(maxsize=8)
def as_dependency(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """Return the function as a FastAPI dependency, or `None` if it takes only the request.

    A function that takes only the request can be called directly, without FastAPI's injection.
    """
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in callables have no signature.
        return None
    with suppress(Exception):  # An annotation may name what is imported only for type checkers.
        signature = inspect.signature(function, eval_str=True)
    if _takes_only_the_request(signature):
        return None
    parameters = dict(signature.parameters)
    request = parameters.get("request") or next(iter(parameters.values()), None)
    if not (request and request.annotation is request.empty and request.default is request.empty):
        return function
    # Annotate the request parameter. Otherwise FastAPI would read it from the query string.
    parameters[request.name] = request.replace(annotation=fastapi.Request)
    annotated = partial(function)
    vars(annotated)["__signature__"] = signature.replace(parameters=list(parameters.values()))
    return annotated


async def solve(
    dependency: Callable[..., Any], request: fastapi.Request, tasks: fastapi.BackgroundTasks
) -> DependencyResult:
    """Run the dependency as a route would, and add its background tasks to `tasks`.

    The returned `result` is `None` if the request is not authenticated. Any other `HTTPException`
    from the dependency is raised.
    """
    try:
        await _make_handler(dependency, request.app, tuple(request.path_params))(request)
    # A required value, such as a header, is missing. A portal link may still grant access.
    except RequestValidationError:
        return DependencyResult(None)
    except HTTPException as error:
        # In older FastAPI versions, the security classes raise a 403 with this detail, not a 401.
        if error.status_code == 401 or error.detail == "Not authenticated":
            return DependencyResult(None)
        raise
    result, response, dependency_tasks = request.scope.pop(_RESULT_KEY)
    tasks.add_task(dependency_tasks)
    return DependencyResult(result, response.headers.raw)


def _takes_only_the_request(signature: inspect.Signature) -> bool:
    """Return whether a function with this signature can be called with just the request.

    It cannot if FastAPI must inject a parameter, or if the parameter is annotated as a plain value
    such as `str`, which would come from the path or the query.
    """
    try:
        [name] = signature.bind("the request").arguments
    except TypeError:
        return False
    is_a_value = signature.parameters[name].annotation in (str, int, UUID, str | None)
    return not (is_a_value or any(map(_is_injected, signature.parameters.values())))


def _is_injected(parameter: inspect.Parameter) -> bool:
    """Return whether the parameter is marked with `Depends`, `Header`, `Query` or the like."""
    marks = (parameter.default, *getattr(parameter.annotation, "__metadata__", ()))
    return any(isinstance(mark, params.Depends | params.Param) for mark in marks)


@lru_cache(maxsize=32)
def _make_handler(
    dependency: Callable[..., Any], app: Any, path_names: tuple[str, ...]
) -> Callable[[fastapi.Request], Awaitable[Any]]:
    """Return a route handler that just runs the dependency, saving its result in the ASGI scope."""
    declared = fastapi.Depends(dependency)

    async def save_result(
        request: fastapi.Request,
        response: fastapi.Response,
        tasks: fastapi.BackgroundTasks,
        result: Any = declared,
    ) -> None:
        request.scope[_RESULT_KEY] = result, response, tasks

    path = "/" + "/".join(f"{{{name}}}" for name in path_names)
    return APIRoute(path, save_result, dependency_overrides_provider=app).get_route_handler()
