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
    """The app's backlog, or Redis, has no room. Nothing was stored."""


class BufferUnavailable(WebhookBatchError):
    """Redis did not do what was asked. If `maybe_stored` is true, it may have done it unseen."""

    def __init__(self, message: str, maybe_stored: bool = False) -> None:
        super().__init__(message)
        self.maybe_stored = maybe_stored


class DatabaseUnavailable(WebhookBatchError):
    """The answer depends on a database that cannot be read."""


class FastDeleteError(WebhookBatchError):
    """A fast delete could not start or finish. `removed` tasks were removed before that."""

    removed = 0


class WrongState(WebhookBatchError):
    """An operator's action does not apply to the app as it is now. Nothing was changed."""
