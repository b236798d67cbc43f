"""What came of one attempt to send a batch."""

from collections.abc import Collection
from typing import NamedTuple


class Outcome(NamedTuple):
    status: int | None = None
    error: str | None = None
    duration: float = 0.0
    response: str = ""
    retry_after: str | None = None
    #: A request left, and no answer to it came back.
    unanswered: bool = False
    #: Where a redirect pointed, in words.
    redirect: str | None = None
    #: Those besides 2xx that mean delivered for this endpoint.
    success_statuses: Collection[int] = ()
    #: The failure is on our side, and says nothing about the endpoint.
    our_fault: bool = False
    #: The worker that made the attempt was lost.
    abandoned: bool = False
    #: Where the request was for, with the port if that is unusual.
    host: str | None = None
    #: When the request ended, in seconds since the epoch.
    ended: float | None = None
    challenge_response: str | None = None
    #: The statuses with which this endpoint asks for no more requests.
    gone_statuses: Collection[int] = (410,)

    @property
    def kind(self) -> str:
        """The label under which metrics count it."""
        if self.status is None:
            return "abandoned" if self.abandoned else "error"
        return "delivered" if self.delivered else "rejected"

    @property
    def delivered(self) -> bool:
        status = self.status or 0
        return 200 <= status < 300 or status in self.success_statuses

    @property
    def is_gone(self) -> bool:
        return self.status in self.gone_statuses and not self.delivered

    @property
    def summary(self) -> str:
        return self.error or f"HTTP {self.status}" + (f", {self.redirect}" if self.redirect else "")
