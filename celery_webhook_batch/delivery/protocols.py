"""What a flush needs from its surroundings. `runtime/` provides them."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from ..base.outcome import Outcome
from ..buffer import Batch, Pace, Settlement, Wave
from ..buffer.claims import Wanted

T = TypeVar("T")


class FlushObserver(Protocol):
    def attempted(
        self, batch: Batch, outcome: Outcome, settlement: Settlement, recut: bool = False
    ) -> None:
        """`recut` says that the batch's events go on in other batches."""

    def set_aside(self, batch: Batch, outcome: Outcome, reason: str) -> None: ...

    def paused(self, app_id: str, reason: str) -> None: ...

    def began_failing(self, app_id: str, error: str) -> None: ...

    def recovered(self, app_id: str) -> None: ...


class FlushHost(Protocol):
    """Where a flush runs: on a seat of the worker's pool, or in a caller's own thread."""

    @property
    def room_for(self) -> Pace:
        """The slowest apps that it may serve."""

    @property
    def is_closing(self) -> bool:
        """Whether its process is about to end."""

    def holds(self, wave: Wave) -> None:
        """Is told of each wave that the flush claims."""

    def wanted(self) -> Wanted:
        """Which next wave the flush should go on with."""

    def must_stop(self) -> bool:
        """Whether the flush should leave even the rest of its wave."""

    def is_running(self, app_id: str) -> bool:
        """Read a stored endpoint's row again. False if it is held back, deleted or unreadable."""

    def start_thread(self, function: Callable[[], None]) -> bool:
        """Run a function beside the flush, if there is room."""

    def wait(self, function: Callable[[], T]) -> T:
        """Call a function that waits, and so leaves the CPU to other flushes."""

    def call_user_code(self, function: Callable[[], T]) -> T:
        """For an endpoint's `signer`."""

    def call_format(self, name: str, party: str, function: Callable[[], T]) -> T:
        """For a format's own code. Raises `TooSlow` if too much of that is under way."""


class UserCodeContext(Protocol):
    """What the project's code and its database library expect around them, as in a task."""

    def enter_thread(self) -> None: ...

    def call(self, function: Callable[[], T]) -> T: ...

    def release(self) -> None:
        """Close what this thread has opened."""
