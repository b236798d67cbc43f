"""Builds the public context managers that set a context variable, such as `not_watching`."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, cast

from ..errors import ConfigurationError

P = ParamSpec("P")
T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


class Block(AbstractContextManager[None]):
    """A context manager that can also decorate a `def` or an `async def`.

    The context managers that `contextlib.contextmanager` makes cannot decorate an `async def`. They
    exit as soon as the call has created the coroutine, before the coroutine's body runs.
    """

    def __init__(self, name: str, make_manager: Callable[[], AbstractContextManager[None]]) -> None:
        self._name, self._make_manager = name, make_manager

    def __enter__(self) -> None:
        self._manager = self._make_manager()
        self._manager.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._manager.__exit__(*error)

    def __call__(self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(
                f"{self._name} cannot decorate a generator, which runs only after the call has "
                "returned. Use `with` around the code that iterates over it."
            )

        def call(*arguments: Any, **keywords: Any) -> Any:
            with self._make_manager():
                return function(*arguments, **keywords)

        async def await_call(*arguments: Any, **keywords: Any) -> Any:
            with self._make_manager():
                return await function(*arguments, **keywords)

        wrapper = await_call if inspect.iscoroutinefunction(function) else call
        return cast(Function, wraps(function)(wrapper))


def block(generator: Callable[P, Iterator[None]]) -> Callable[P, Block]:
    """Decorate a generator function, as `contextmanager` does, so that it returns a `Block`.

    The generator cannot suppress an exception that is raised in the `with` block.
    """
    manager = contextmanager(generator)

    @wraps(generator)
    def make_block(*arguments: P.args, **keywords: P.kwargs) -> Block:
        return Block(generator.__name__, partial(manager, *arguments, **keywords))

    return make_block


def setting(variable: ContextVar[T], value: T, block_name: str) -> Iterator[None]:
    """Set a context variable to `value`, yield once, and then restore the variable.

    Use this with `yield from` in a generator that is decorated with `block`. `block_name` names
    that context manager in error messages.
    """
    token = variable.set(value)
    try:
        yield
    finally:
        try:
            variable.reset(token)
        except ValueError:
            raise ConfigurationError(
                f"A block of {block_name} began and ended in different threads or tasks, so it had "
                "no effect on the code in between. In FastAPI, make the dependency async."
            ) from None
