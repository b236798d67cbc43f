"""The errors that this package raises."""


class WebhookBatchError(Exception):
    """The base of every error that this package raises."""


class ConfigurationError(WebhookBatchError):
    """A setting or an endpoint is missing or wrong."""


class UnknownApp(WebhookBatchError):
    """The app id is malformed, or names no endpoint."""


class InvalidEvent(WebhookBatchError):
    """The event cannot be sent as JSON, or is too large."""


class BufferFull(WebhookBatchError):
    """The endpoint's backlog is at its limit, or Redis is out of memory. Nothing was stored."""


class BufferUnavailable(WebhookBatchError):
    """Redis could not be reached, or did not carry out or confirm a command.

    If `maybe_stored` is true, the write may have taken effect even though it was not confirmed.
    """

    def __init__(self, message: str, maybe_stored: bool = False) -> None:
        super().__init__(message)
        self.maybe_stored = maybe_stored


class DatabaseUnavailable(WebhookBatchError):
    """The operation needs a database that cannot be read."""


class FastDeleteError(WebhookBatchError):
    """A fast delete of queued Celery tasks could not start or finish.

    `removed` is the number of tasks that were removed before the failure.
    """

    removed = 0


class WrongState(WebhookBatchError):
    """An operator's action does not apply to the endpoint's current state. Nothing was changed."""
