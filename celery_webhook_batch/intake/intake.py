"""Validates and encodes the events of a call such as `buffer_event`, and has them stored."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from celery import Celery

from ..base.encoding import AppId, encode_event, encode_events
from ..buffer import Append
from ..errors import BufferFull, ConfigurationError
from ..runtime.celery_apps import django_is_configured
from ..runtime.core import runtime_for
from .sink import Sink, intake_overrides


@cache
def django_hooks() -> Any:
    """Return the `django_hooks` module, which is imported on first use because it needs Django."""
    from . import django_hooks as module

    return module


class Intake(Sink):
    """Encodes the application's events, and stores them in Redis or in the database outbox.

    Events that are given inside a database transaction reach Redis only if it commits.
    """

    #: False in the subclass that `capture_events` uses. That subclass must see every event, so
    #: nothing may go to the outbox or the event log.
    is_live = True

    def note_instance(self, event_id: str, instance: object) -> None:
        """Do nothing. This is a hook for the test helper `capture_events`.

        The helper's override remembers the instance from which a typed event was made.
        """

    def encode_one(
        self, app_id: AppId, event: object, idempotency_key: object, ordering_key: object
    ) -> Append:
        """Validate the arguments, and return an `Append` that holds the event as JSON."""
        encoded = encode_event(event, self.runtime.settings.max_event_bytes)
        return self._build_append(app_id, [encoded], idempotency_key, ordering_key)

    def encode_many(
        self, app_id: AppId, events: Iterable[object], idempotency_key: object, ordering_key: object
    ) -> Append:
        """Validate the arguments, and return one `Append` that holds all the events as JSON."""
        settings, encoded, size = self.runtime.settings, [], 0
        for event in encode_events(events, settings.max_event_bytes):
            encoded.append(event)
            size += len(event)
            if size > settings.max_backlog_bytes:
                raise BufferFull(
                    f"These events alone pass the limit of {settings.max_backlog_bytes:,} bytes. "
                    "Nothing was stored. Send fewer, or raise webhook_batch_max_backlog_bytes."
                )
        return self._build_append(app_id, encoded, idempotency_key, ordering_key)

    def submit(self, append: Append, using: str | None) -> None:
        """Store the events in Redis now, or on commit if the database `using` is in a transaction.

        `using` is a Django database alias. If the database outbox is enabled, the events may be
        saved in the outbox instead, and moved to Redis later. The outbox is used inside a
        transaction, or if it still holds earlier events that must be sent first.
        """
        connection = self.transaction(using)
        if not append.events:
            return
        hub = self.runtime.hub
        if hub and self.is_live and hub.outbox and hub.outbox.store(connection, append):
            return
        if connection is None:
            self.store(append)
        else:
            self.defer(connection, append)

    def look_up(self, app_id: str) -> None:
        """Do nothing. This is a hook for the test helper `capture_events`.

        The helper's override reads the endpoint's configuration from the database at once. A later
        read could fail, because the endpoint's row may be visible only in the caller's transaction.
        """

    def transaction(self, using: str | None) -> Any:
        """Return the Django connection `using` if it is in a transaction, or else `None`."""
        if django_is_configured():
            return django_hooks().open_transaction(using)
        if using is not None:
            raise ConfigurationError("using= names a Django database, and Django is not set up.")
        return None

    def defer(self, connection: Any, append: Append) -> None:
        """Have the events stored when the Django connection's transaction commits."""
        django_hooks().defer(connection, self, append)

    def _build_append(
        self, app_id: AppId, events: list[bytes], idempotency_key: object, ordering_key: object
    ) -> Append:
        """Validate the app id and the keys, and return the `Append` for the encoded events."""
        append = Append.from_call(app_id, events, idempotency_key, ordering_key)
        self.runtime.routes.check(append.app_id)
        return append


def intake_for(celery_app: Celery) -> Intake:
    """Return the Celery app's `Intake`.

    While the test helper `capture_events` is active, return the `Intake` that captures events.
    """
    runtime = runtime_for(celery_app)
    intake: Intake = runtime.shared(intake_overrides[-1] if intake_overrides else Intake)
    return intake
