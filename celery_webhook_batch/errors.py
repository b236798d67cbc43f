"""The errors that this package raises."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class WebhookBatchError(Exception):
    """The base of every error that this package raises."""


class ConfigurationError(WebhookBatchError):
    """A setting or an endpoint is missing or wrong."""


class UnknownApp(WebhookBatchError):
    """The app id is malformed, or names no endpoint."""


class InvalidEvent(WebhookBatchError):
    """The event cannot be sent as JSON, or is too large."""


class BufferFull(WebhookBatchError):
    """The app's backlog, or Redis, has no room. Nothing was stored."""


class BufferUnavailable(WebhookBatchError):
    """Redis did not do what was asked. If `maybe_stored` is true, it may have done it unseen."""

    def __init__(self, message: str, maybe_stored: bool = False) -> None:
        super().__init__(message)
        self.maybe_stored = maybe_stored


class FastDeleteError(WebhookBatchError):
    """A fast delete could not start or finish. `removed` tasks were removed before that."""

    removed = 0


class WrongState(WebhookBatchError):
    """An operator's action does not apply to the app as it is now. Nothing was changed."""


def handles_secrets(function: Callable[P, T]) -> Callable[P, T]:
    """Drop the frames under a `ConfigurationError`: debug pages show their local variables."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except ConfigurationError as error:
            del args, kwargs
            raise ConfigurationError(str(error)) from None

    return call
