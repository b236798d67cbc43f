"""`HubContext`, which the hub's functions take as their first argument, `hub`."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from ..base.cooldown import Cooldown
from ..config.settings import Settings
from ..delivery.hub_protocol import Outbox
from ..errors import DatabaseUnavailable, WebhookBatchError
from ..intake.sink import intake_overrides
from ..runtime.core import Runtime
from .endpoints.record import EndpointRecord
from .events.notifier import Notifier
from .mail.mails import Mail
from .store.connector import describe_missing_table
from .store.store import Store
from .tenants.links import Grant


def first_line(error: Exception) -> str:
    """Return the first line of an error's message.

    The later lines of a database error may quote a row's data, so they must not be logged.
    """
    return str(error).partition("\n")[0]


@dataclass(eq=False)
class HubContext:
    """Bundles what the hub's functions need: the runtime, the SQL layer and a framework's hooks."""

    runtime: Runtime
    store: Store
    #: Sends a mail to the endpoint's `notify_email`, or raises.
    mail: Callable[[EndpointRecord, Mail], None]
    #: Is called after a worker has disabled an endpoint.
    on_disabled: Callable[[EndpointRecord], None]
    #: Returns the URL of a link into the customer portal.
    link: Callable[[Grant], str]
    #: The application's language, used for mails if an endpoint has no `notify_language`.
    language: str | None = None
    outbox: Outbox | None = None
    #: Is called with endpoints' app ids just before their rows are deleted.
    delete_model: Callable[[Sequence[str]], None] = lambda app_ids: None
    #: Is called after a change to an endpoint has committed, with the tenant, the app id, the
    #: action and the actor.
    on_changed: Callable[[str, str, str, str], None] = lambda tenant, app_id, action, actor: None
    #: Adds missing tables, columns and indexes, and yields a description of each step. It is `None`
    #: if the framework has its own migrations.
    migrate: Callable[[], Iterable[str]] | None = None
    #: Whether this process knows of a mail to a customer that is due to be sent.
    has_notices: bool = field(default=False, init=False)
    #: Whether this process knows of a job that may be unfinished, and the lock that it holds while
    #: it works on jobs.
    has_jobs: bool = field(default=False, init=False)
    running_jobs: threading.Lock = field(default_factory=threading.Lock, init=False)
    #: The backlogs that this process has yet to search for stale events in this round. Each item
    #: has an app id, the row id of the last event seen, and whether the endpoint polls.
    backlog_cursors: deque[tuple[str, int, bool]] = field(default_factory=deque, init=False)
    #: While this is active, the sweep applies changes to endpoints in Redis, and callers do not.
    sync_cooldown: Cooldown = field(default_factory=Cooldown, init=False)
    #: Whether this process has checked for pauses that releases before 0.4 left in Redis.
    has_seen_old_pauses: bool = field(default=False, init=False)
    #: The token with which this process has found that the database is no copy, whether it has
    #: since saved that token and the database's identity, and when it may next log about a copy.
    trusted_token: str | None = field(default=None, init=False)
    is_adoption_saved: bool = field(default=False, init=False)
    next_copy_error_at: float = field(default=0, init=False)

    @property
    def settings(self) -> Settings:
        return self.runtime.settings

    @property
    def failures(self) -> tuple[type[Exception], ...]:
        """The exceptions that the hub's functions raise when Redis or the database fails."""
        return WebhookBatchError, *self.store.errors

    @property
    def is_captured(self) -> bool:
        """Return whether the test helper `capture_events` is active.

        While it is, workers must not be notified of new events.
        """
        return bool(intake_overrides)

    def time_of(self, seconds: float) -> datetime:
        """Convert seconds since the epoch to a `datetime` of the same kind as `Store.now`."""
        return datetime.fromtimestamp(seconds, self.store.now().tzinfo)

    def redis_time(self) -> datetime:
        """Return the current time by Redis's clock.

        Use this for times that are compared across machines, such as the end of an erasure, since
        the clocks of a web server and a worker need not agree.
        """
        return self.time_of(self.runtime.schedule.now())

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn any database error in the block into `DatabaseUnavailable`.

        The code that sends webhooks does not know the exceptions of Django or SQLAlchemy.
        """
        try:
            yield
        except self.store.errors as error:
            # Our own errors already name their fix.
            if isinstance(error, WebhookBatchError):
                raise DatabaseUnavailable(str(error)) from None
            how_to_migrate = self.store.db.connector.how_to_migrate
            raise DatabaseUnavailable(
                describe_missing_table(error.__cause__, how_to_migrate)
                or f"The database cannot be used: {first_line(error).rstrip('.')}."
            ) from None

    def wake_after_commit(self, app_ids: Iterable[str]) -> None:
        """Once the transaction commits, notify workers that these endpoints have events to send."""
        self.store.after_commit_gathered(self._wake, app_ids)

    def _wake(self, app_ids: set[str], is_early: bool) -> None:
        if app_ids and not self.is_captured:
            self.runtime.shared(Notifier).notify(app_ids, is_early)
