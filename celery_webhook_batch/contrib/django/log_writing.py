"""Writes published events to the log, in the caller's transaction, and wakes their endpoints."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db import connections, transaction
from django.utils import timezone

from ...base.cooldown import Cooldown
from ...config import catalogue
from ...errors import WebhookBatchError
from ...hub.searching import fold_json
from ...intake import django_hooks
from ...intake.sink import Ending
from ...runtime.core import Runtime
from .models import Delivery, PublishKey, WebhookEndpoint, WebhookEvent
from .models.columns import digest
from .models.endpoint import endpoints, primary

logger = logging.getLogger(__name__)

_EVENTS_IN_A_QUERY = 500


class Publication(NamedTuple):
    """The events of one call. It is JSON too, for the outbox of another database."""

    tenant: str
    #: For each event: its id, its type, and the JSON that is sent.
    events: Sequence[Sequence[str]]
    #: In seconds since the epoch.
    time: float
    ordering_digest: str = ""
    idempotency_digest: str | None = None
    span: str = ""

    def to_json(self) -> bytes:
        return json.dumps(self).encode()


class Subscriber(NamedTuple):
    pk: int
    app_id: str
    patterns: list[str]
    enabled: bool
    paused_by: str | None


def subscribers_of(tenant: str) -> list[Subscriber]:
    rows = (
        endpoints()
        .filter(tenant=tenant)
        .values_list("tenant", "pk", "app_id", "event_types", "enabled", "paused_by")
    )
    # Compared again here, since some databases ignore case and trailing spaces.
    return [Subscriber(*row[1:]) for row in rows if row[0] == tenant]


class LogWriter:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._cooldown = Cooldown()

    def write(self, publication: Publication) -> str | None:
        """Returns the id of an earlier event, if that had the same idempotency key."""
        connection = connections[primary()]
        if connection.vendor == "sqlite" and connection.in_atomic_block:
            # Write first: SQLite fails at once a transaction that reads and then meets a writer.
            Delivery.objects.using(connection.alias).filter(pk=0).delete()
        if not (subscribers := subscribers_of(publication.tenant)):
            return None
        with transaction.atomic(connection.alias, savepoint=False):
            if earlier := _earlier_event(publication):
                return earlier
            app_ids = _insert(
                publication, subscribers, keep_unwanted=self._runtime.settings.history
            )
            django_hooks.hold(connection, self._wake_after_commit, app_ids)
        return None

    def wake(self, app_ids: Iterable[str], *, is_running: bool = False) -> None:
        """It never raises: the rows are stored, and recovery looks for those that wait."""
        started = time.monotonic()
        try:
            if not self._cooldown.is_active:
                self._runtime.wake(self._runtime.window.poke(list(app_ids), is_running=is_running))
        except WebhookBatchError as error:
            self._cooldown.note_failure(started)
            logger.warning("Published events wait in the database for recovery. %s", error)
        except Exception:  # In eager mode the whole flush runs here.
            logger.exception("Could not flush after the commit.")

    def _wake_after_commit(self, calls: list[set[str]]) -> Ending:
        return Ending(lambda: self.wake(set[str]().union(*calls)))


def _earlier_event(publication: Publication) -> str | None:
    if publication.idempotency_digest is None:
        return None
    keys, event_id = PublishKey.objects.using(primary()), publication.events[0][0]
    keys.bulk_create([PublishKey(publication.idempotency_digest, event_id)], ignore_conflicts=True)
    # For update, so that MySQL sees a row that was committed after this transaction began.
    first = keys.select_for_update().get(pk=publication.idempotency_digest).event_id
    return None if first == event_id else first


def _insert(
    publication: Publication, subscribers: list[Subscriber], *, keep_unwanted: bool
) -> set[str]:
    """Returns the app ids of the endpoints that have something new to send."""
    types = {event_type for _, event_type, _ in publication.events}
    audience = {
        name: [one for one in subscribers if catalogue.matches(one.patterns, name)]
        for name in types
    }
    events = [event for event in publication.events if keep_unwanted or audience[event[1]]]
    for start in range(0, len(events), _EVENTS_IN_A_QUERY):
        some, by_type = events[start : start + _EVENTS_IN_A_QUERY], defaultdict(list)
        WebhookEvent.objects.using(primary()).bulk_create(_rows(publication, some))
        for event_id, event_type, _ in some:
            by_type[event_type].append(event_id)
        for event_type, event_ids in by_type.items():
            if audience[event_type]:
                _insert_deliveries(event_ids, audience[event_type])
    return {
        one.app_id
        for wanting in audience.values()
        for one in wanting
        if one.enabled and not one.paused_by
    }


def _rows(publication: Publication, events: Sequence[Sequence[str]]) -> list[WebhookEvent]:
    now = datetime.fromtimestamp(publication.time, timezone.now().tzinfo)
    tenant_digest = digest(publication.tenant)
    return [
        WebhookEvent(
            event_id=event_id,
            tenant=publication.tenant,
            tenant_digest=tenant_digest,
            event_type=event_type,
            created_at=now,
            body=body,
            size=len(body.encode()),
            search_text=fold_json(body),
            ordering_digest=publication.ordering_digest,
            span=publication.span,
            prunable_from=now,
        )
        for event_id, event_type, body in events
    ]


def _insert_deliveries(event_ids: list[str], subscribers: list[Subscriber]) -> None:
    """In SQL, since the ORM would take time, and on SQLite queries, for each endpoint."""
    connection = connections[primary()]
    delivery, event, endpoint = (
        connection.ops.quote_name(model._meta.db_table)
        for model in (Delivery, WebhookEvent, WebhookEndpoint)
    )
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {delivery} (event_id, endpoint_id, state, generation) "
            "SELECT e.id, p.app_id, CASE WHEN p.enabled THEN 'waiting' ELSE 'not_sent' END, 0 "
            f"FROM {event} e, {endpoint} p "
            f"WHERE e.event_id IN ({', '.join(['%s'] * len(event_ids))}) "
            f"AND p.id IN ({', '.join(f'{one.pk:d}' for one in subscribers)})",
            event_ids,
        )
