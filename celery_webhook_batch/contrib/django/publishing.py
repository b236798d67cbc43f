"""Sends an event to a tenant's endpoints."""

import uuid
from datetime import datetime, timezone

from django.db import transaction
from django.db.models import Exists, OuterRef

from ...base.encoding import AppId, encode_event
from ...buffer import Append
from ...errors import InvalidEvent
from ...intake.entry import intake_for
from ...runtime.celery_apps import find_celery_app
from . import outbox, validation
from .models import OutboxEntry, endpoints


def publish(event_type: str, data: object, *, tenant: AppId, using: str | None = None) -> str:
    """Send `{"id", "type", "timestamp", "data"}` to the tenant's enabled, matching endpoints.

    Returns the event's id. Neither a dead endpoint nor Redis being down fails the call.
    """
    try:
        what = "tenant"
        tenant = validation.clean_tenant(tenant)
        what = "event type"
        event_type = validation.clean_event_type(event_type)
    except ValueError as error:
        raise InvalidEvent(f"The {what} {error}.") from None
    intake, event_id = intake_for(find_celery_app()), f"evt_{uuid.uuid4().hex}"
    event = {
        "id": event_id,
        "type": event_type,
        "timestamp": datetime.now(timezone.utc),
        "data": data,
    }
    encoded = [encode_event(event, intake.runtime.settings.max_event_bytes)]

    connection = intake.transaction(using)
    uses_outbox = intake.is_live and not (connection and not outbox.is_available(connection.alias))
    if uses_outbox and connection and connection.vendor == "sqlite":
        # Write first: SQLite fails at once a transaction that reads and then meets a writer.
        OutboxEntry.objects.using(connection.alias).filter(id=0).delete()
    query = endpoints().filter(tenant=tenant, enabled=True).order_by("pk")
    behind = Exists(OutboxEntry.objects.filter(app_id=OuterRef("app_id")))
    found = [
        (app_id, is_behind)
        for app_id, owner, patterns, is_behind in query.annotate(behind=behind).values_list(
            "app_id", "tenant", "event_types", "behind"
        )
        # Again here, since some databases ignore case and trailing spaces.
        if owner == tenant and validation.matches(patterns, event_type)
    ]
    appends = [Append(app_id, encoded) for app_id, _ in found]
    if not (appends and uses_outbox):
        for append in appends:
            intake.submit(append, using)
        return event_id

    box = intake.runtime.shared(outbox.Outbox)
    if connection:
        box.write(connection, box.rows(appends))
    elif any(is_behind for _, is_behind in found):
        with transaction.atomic(query.db):  # To queue up behind the rows that wait.
            box.write(transaction.get_connection(query.db), box.rows(appends))
    else:
        box.send_or_write(query.db, box.rows(appends))
    return event_id
