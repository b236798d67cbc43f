"""Validates a call, and passes it to the sink that is in use."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from celery import Celery

from ..base.encoding import AppId, encode_event, encode_events
from ..buffer import Append
from ..errors import BufferFull, ConfigurationError
from ..runtime.celery_apps import django_is_configured
from ..runtime.core import runtime_for
from .sink import Sink, stand_ins


@cache
def django_hooks() -> Any:
    from . import django_hooks as module

    return module


class Intake(Sink):
    #: False for a stand-in, which must see every event.
    is_live = True

    def encode_one(
        self, app_id: AppId, event: object, idempotency_key: object, ordering_key: object
    ) -> Append:
        encoded = encode_event(event, self.runtime.settings.max_event_bytes)
        return self._checked(app_id, [encoded], idempotency_key, ordering_key)

    def encode_many(
        self, app_id: AppId, events: Iterable[object], idempotency_key: object, ordering_key: object
    ) -> Append:
        settings, encoded, size = self.runtime.settings, [], 0
        for event in encode_events(events, settings.max_event_bytes):
            encoded.append(event)
            size += len(event)
            if size > settings.max_backlog_bytes:
                raise BufferFull(
                    f"These events alone pass the limit of {settings.max_backlog_bytes:,} bytes. "
                    "Nothing was stored. Send fewer, or raise webhook_batch_max_backlog_bytes."
                )
        return self._checked(app_id, encoded, idempotency_key, ordering_key)

    def submit(self, append: Append, using: str | None) -> None:
        """Store now, or when the caller's Django transaction commits."""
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
        """For a stand-in: the caller's transaction may be the only one that sees this endpoint."""

    def transaction(self, using: str | None) -> Any:
        if django_is_configured():
            return django_hooks().open_transaction(using)
        if using is not None:
            raise ConfigurationError("using= names a Django database, and Django is not set up.")
        return None

    def defer(self, connection: Any, append: Append) -> None:
        django_hooks().defer(connection, self, append)

    def _checked(
        self, app_id: AppId, events: list[bytes], idempotency_key: object, ordering_key: object
    ) -> Append:
        append = Append.of(app_id, events, idempotency_key, ordering_key)
        self.runtime.routes.check(append.app_id)
        return append


def intake_for(celery_app: Celery) -> Intake:
    runtime = runtime_for(celery_app)
    intake: Intake = runtime.shared(stand_ins[-1] if stand_ins else Intake)
    return intake
