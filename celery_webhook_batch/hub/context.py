"""What the hub's rules work with."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ..base.cooldown import Cooldown
from ..config.settings import Settings
from ..delivery.hub_protocol import Outbox
from ..errors import DatabaseUnavailable, WebhookBatchError
from ..intake.sink import stand_ins
from ..runtime.core import Runtime
from .endpoints.record import EndpointRecord
from .mail.mails import Mail
from .store.store import Store
from .tenants.links import Grant

logger = logging.getLogger(__name__)


def first_line(error: Exception) -> str:
    """Of a database's error, whose later lines may quote a row."""
    return str(error).partition("\n")[0]


@dataclass(eq=False)
class HubContext:
    runtime: Runtime
    store: Store
    #: Sends it to the endpoint's `notify_email`, or raises.
    mail: Callable[[EndpointRecord, Mail], None]
    #: Is told when a worker has disabled an endpoint.
    on_disabled: Callable[[EndpointRecord], None]
    #: Makes the address of a link into the portal.
    link: Callable[[Grant], str]
    #: The project's, for the mails of an endpoint that has none.
    language: str | None = None
    outbox: Outbox | None = None
    #: Is called with an endpoint's app id just before its row is deleted.
    delete_model: Callable[[str], None] = lambda app_id: None
    #: Adds what the tables lack, and yields each step. `None` if the framework has migrations.
    migrate: Callable[[], Iterable[str]] | None = None
    #: Whether this process knows of a mail that is due.
    has_notices: bool = field(default=False, init=False)
    has_seen_old_pauses: bool = field(default=False, init=False)
    _redis_cooldown: Cooldown = field(default_factory=Cooldown, init=False)

    @property
    def settings(self) -> Settings:
        return self.runtime.settings

    @property
    def is_captured(self) -> bool:
        """Whether a test in this process captures events, so that workers must hear of nothing."""
        return bool(stand_ins)

    def time_of(self, seconds: float) -> datetime:
        """Seconds since the epoch, in the form of the store's times."""
        return self.store.now() - timedelta(seconds=time.time() - seconds)

    def redis_time(self) -> datetime:
        """For tombstones, since the clocks of a web server and a worker need not agree."""
        return self.time_of(self.runtime.schedule.now())

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """For callers in the engine, which knows no database's own errors."""
        try:
            yield
        except self.store.errors as error:
            if isinstance(error, WebhookBatchError):  # It names its own fix.
                raise DatabaseUnavailable(str(error)) from None
            raise DatabaseUnavailable(
                f"The database cannot be reached: {first_line(error).rstrip('.')}."
            ) from None

    def wake_after_commit(self, app_ids: Iterable[str]) -> None:
        """Have workers look at these endpoints' rows."""
        self.store.gather(self._wake, app_ids)

    def _wake(self, app_ids: set[str]) -> None:
        """It never raises: the rows are stored, and recovery looks for those that wait."""
        started = time.monotonic()
        try:
            if app_ids and not (self._redis_cooldown.is_active or self.is_captured):
                self.runtime.wake(self.runtime.window.notify_waiting(list(app_ids)))
        except WebhookBatchError as error:
            self._redis_cooldown.note_failure(started)
            logger.warning("Published events wait in the database for recovery. %s", error)
        except Exception:  # In eager mode the whole flush runs here.
            logger.exception("Could not flush after the commit.")
