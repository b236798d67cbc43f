"""Holds `Outcome`, the result of one attempt to send a request."""

from collections.abc import Collection
from typing import NamedTuple


class Outcome(NamedTuple):
    """The result of one attempt to send a request: an HTTP status, or else an error."""

    status: int | None = None
    error: str | None = None
    duration: float = 0.0
    #: An excerpt of the response's body, with secrets masked.
    response: str = ""
    retry_after: str | None = None
    #: The request was sent and no response came back, so the endpoint may have accepted it.
    unanswered: bool = False
    #: A phrase that says where a redirect pointed, for the error message.
    redirect: str | None = None
    #: The statuses besides 2xx that count as delivered for this endpoint.
    success_statuses: Collection[int] = ()
    #: The failure is on the sender's side, and says nothing about the endpoint.
    our_fault: bool = False
    #: The worker that made the attempt died or stalled, so the result is unknown.
    abandoned: bool = False
    #: The host that the request was sent to, with the port if that is not the default.
    host: str | None = None
    #: When the request ended, in seconds since the epoch.
    ended: float | None = None
    #: The response's `webhook-challenge-response` header, which URL verification checks.
    challenge_response: str | None = None
    #: The statuses with which this endpoint asks for no more requests.
    gone_statuses: Collection[int] = (410,)
    #: For a destination that failed: the status with which a webhook receiver would have said the
    #: same. A service may report a failure inside a 200, or throttling as a 400.
    counts_as: int | None = None
    #: An event in the batch is too large for the destination, so no retry can succeed.
    is_unsendable: bool = False

    @property
    def meaning(self) -> int | None:
        """The HTTP status that decides whether the batch was delivered, and how to treat a failure.

        This is usually the response's status. A failed call to an AWS destination can set the field
        `counts_as`, which is then used instead. That is needed because AWS may report a failure
        with the status 200, or throttling with 400.
        """
        return self.counts_as or self.status

    @property
    def kind(self) -> str:
        """Return the label for metrics: "delivered", "rejected", "error" or "abandoned"."""
        if self.status is None:
            return "abandoned" if self.abandoned else "error"
        return "delivered" if self.delivered else "rejected"

    @property
    def delivered(self) -> bool:
        status = self.meaning or 0
        return 200 <= status < 300 or status in self.success_statuses

    @property
    def is_gone(self) -> bool:
        """Return whether the response's status, usually 410, tells the sender to stop sending."""
        return self.meaning in self.gone_statuses and not self.delivered

    @property
    def summary(self) -> str:
        """Return a short description for logs: the error, or else a text such as "HTTP 500"."""
        return self.error or f"HTTP {self.status}" + (f", {self.redirect}" if self.redirect else "")
