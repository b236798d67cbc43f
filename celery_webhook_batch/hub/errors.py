"""The errors of the hub whose messages a customer may read."""

from ..errors import WebhookBatchError


class NotFound(WebhookBatchError):
    """The tenant has no such endpoint or event. Whether another has is not told."""


class LimitReached(WebhookBatchError):
    """The tenant may have or do no more of this just now. Nothing was changed."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        """`retry_after` is in seconds, or `None` for a limit on how many there may be at once."""
        super().__init__(message)
        self.retry_after = retry_after


class InvalidEndpoint(WebhookBatchError):
    """`problems` has a sentence for each field that is wrong, or under "" for the whole."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__(" ".join(problems.values()))
        self.problems = problems
