"""What came of one attempt to send a batch."""

from typing import NamedTuple


class Outcome(NamedTuple):
    status: int | None = None
    error: str | None = None
    duration: float = 0.0
    response: str = ""
    retry_after: str | None = None
    #: A request left, and no answer to it came back.
    unanswered: bool = False

    @property
    def delivered(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def summary(self) -> str:
        return self.error or f"HTTP {self.status}"
