"""The hub's errors whose messages are safe to show to a customer."""

from ..errors import WebhookBatchError, WrongState


class NotFound(WebhookBatchError):
    """The tenant has no such endpoint or event.

    The message does not reveal whether another tenant has an endpoint or event with that id.
    """


class NotAllowed(WrongState):
    """The caller's access does not allow the call, or the endpoint belongs to staff."""


class LimitReached(WebhookBatchError):
    """The tenant has reached a rate limit or a quota. Nothing was changed."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        """Keep `retry_after`: the seconds to wait, or `None` for a quota, which no wait lifts."""
        super().__init__(message)
        self.retry_after = retry_after


class InvalidEndpoint(WebhookBatchError):
    """An endpoint's fields failed validation.

    `problems` maps each invalid field's name to a message. A problem with the endpoint as a whole
    is under the key "".
    """

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__(" ".join(problems.values()))
        self.problems = problems
