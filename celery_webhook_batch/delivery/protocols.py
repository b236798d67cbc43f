"""The interfaces that a flush needs from its surroundings. `runtime/` implements them."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from ..base.outcome import Outcome
from ..buffer import Batch, Pace, Settlement, Wave
from ..buffer.claims import Wanted

T = TypeVar("T")


class FlushObserver(Protocol):
    """Is notified of what happens in a flush, in order to record it and to send signals."""

    def attempted(
        self, batch: Batch, outcome: Outcome, settlement: Settlement, recut: bool = False
    ) -> None:
        """Report an attempt. `recut` says that the batch's events go again in smaller batches."""

    def set_aside(self, batch: Batch, outcome: Outcome, reason: str) -> None:
        """Report that a batch has become a dead letter."""

    def paused(self, app_id: str, reason: str) -> None:
        """Report that a failure has paused the endpoint."""

    def began_failing(self, app_id: str, error: str) -> None:
        """Report that the endpoint has now been failing for long enough to count as an incident."""

    def recovered(self, app_id: str) -> None:
        """Report that a delivery has succeeded, which ends the endpoint's incident."""


class FlushHost(Protocol):
    """The place where a flush runs: a slot in the worker's pool, or the caller's own thread."""

    @property
    def slowest_pace(self) -> Pace:
        """The slowest kind of endpoint that this flush may send to: "quick", "unknown" or "slow".

        An endpoint's kind depends on how long its last attempt took.
        """

    @property
    def is_closing(self) -> bool:
        """Whether the process is about to end."""

    def note_claimed(self, wave: Wave) -> None:
        """Record that the flush has claimed these batches, so that a pool can account for them."""

    def next_wave_wanted(self) -> Wanted:
        """Return whether the flush should claim more batches after it has sent its current ones.

        The answer is "none" (no), "full" (only if a full batch is waiting) or "any" (yes).
        """

    def must_stop(self) -> bool:
        """Return whether the flush must stop now, leaving even its claimed batches unsent."""

    def may_send_to(self, app_id: str) -> bool:
        """Read a stored endpoint from the database again, and return whether it may be sent to.

        Return False if the endpoint cannot be read, is deleted, or is on hold (paused or disabled,
        for example).
        """

    def start_thread(self, function: Callable[[], None]) -> bool:
        """Run a function on another thread. Return False, and do not run it, if none is free."""

    def wait(self, function: Callable[[], T]) -> T:
        """Call a function that blocks, and let other flushes use the CPU meanwhile."""

    def call_user_code(self, function: Callable[[], T]) -> T:
        """Call a function that runs the application's code, such as an endpoint's `signer`."""

    def call_format(self, name: str, owner: str, function: Callable[[], T]) -> T:
        """Call a function that runs the `render` or `sign` of the format called `name`.

        `owner` is the endpoint's tenant, or else its app id. Raises `TooSlow` if too many calls of
        the format are under way.
        """


class UserCodeContext(Protocol):
    """Lets background threads run the application's code as it would run in a Celery task."""

    def enter_thread(self) -> None:
        """Prepare the current thread for running the application's code."""

    def call(self, function: Callable[[], T]) -> T:
        """Call a function as if inside a task, and return its result."""

    def release(self) -> None:
        """Close the database connections that the current thread has opened."""
