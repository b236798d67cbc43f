"""Customers' endpoints."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Exists, F, Model, OuterRef, Q, QuerySet

from ....base.paging import pages
from ....hub.endpoints.record import CREDENTIALS, FIELDS, EndpointRecord
from ....hub.store.protocol import Selection
from ..databases import primary
from ..fates import FOR_ALL_TENANTS, has_deliveries
from ..models import Recovery, WebhookEndpoint
from .writing import joined_transaction, unlocked, write_first

_UNSTOPPED = Q(enabled=True, paused_by=None)
_ACTIVE = _UNSTOPPED & Q(gone_at=None)
_POLLING = _ACTIVE & Q(kind="poll", kind__isnull=False)
_UNVERIFIED = _ACTIVE & Q(challenge_due_at__isnull=False)
_RUNNING = _ACTIVE & ~_POLLING & ~_UNVERIFIED


def _records(rows: QuerySet[WebhookEndpoint]) -> list[EndpointRecord]:
    found: Any = rows.order_by("pk").values(*FIELDS)
    return [EndpointRecord(**values) for values in found]


def _named(rows: QuerySet[WebhookEndpoint], app_ids: Collection[str]) -> list[EndpointRecord]:
    wanted = set(app_ids)
    found = (one for page in pages(wanted) for one in _records(rows.filter(app_id__in=page)))
    return [one for one in found if one.app_id in wanted]


class Endpoints:
    def endpoints(self, app_ids: Collection[str]) -> list[EndpointRecord]:
        return _named(WebhookEndpoint.objects.all(), app_ids)

    def lock_endpoints(self, app_ids: Collection[str], *, wait: bool) -> list[EndpointRecord]:
        write_first()
        rows = WebhookEndpoint.objects.all()
        return _named(rows.select_for_update() if wait else unlocked(rows), app_ids)

    def endpoints_of(self, tenant: str, *, lock: bool = False) -> list[EndpointRecord]:
        rows = WebhookEndpoint.objects.filter(tenant=tenant)
        if lock:  # In a statement of its own, so that the next sees what was added while it waited.
            rows.update(tenant=F("tenant"))
        return [one for one in _records(rows) if one.tenant == tenant]

    def app_ids(self, selection: Selection) -> list[str]:
        recoveries = Recovery.objects.filter(endpoint=OuterRef("app_id"), position__lt=F("last"))
        is_failing, has_waiting = Q(failing_since__isnull=False), has_deliveries("waiting")
        condition = {
            "all": Q(),
            "all_tenants": FOR_ALL_TENANTS,
            "waiting": _RUNNING & (has_waiting | Exists(recoveries)),
            "held": ~_RUNNING,
            "disabled": Q(enabled=False),
            "paused": Q(enabled=True) & ~_UNSTOPPED,
            "gone": _UNSTOPPED & ~_ACTIVE,
            "unverified": _UNVERIFIED,
            "polling": _POLLING,
            "failing": _RUNNING & is_failing,
            "set_aside": has_deliveries("set_aside"),
            "troubled": ~_POLLING
            & (~_RUNNING | is_failing | has_waiting | has_deliveries("set_aside")),
            "drained": is_failing & Q(gone_at=None) & ~has_waiting,
        }[selection]
        return list(WebhookEndpoint.objects.filter(condition).values_list("app_id", flat=True))

    def outside_formats(self, names: Collection[str]) -> dict[str, str]:
        rows: Any = WebhookEndpoint.objects.filter(enabled=True, format__isnull=False)
        return dict(rows.exclude(format__in=names).values_list("app_id", "format"))

    def failing_before(self, moment: datetime) -> list[str]:
        is_overdue = Q(failing_since__lt=moment) | Q(silent_since__lt=moment)
        rows = WebhookEndpoint.objects.filter(_UNSTOPPED, is_overdue)
        return list(rows.values_list("app_id", flat=True))

    def due_challenges(self, by: datetime, most: int) -> list[str]:
        due = WebhookEndpoint.objects.filter(_ACTIVE, challenge_due_at__lte=by)
        first = due.order_by("challenges", "challenge_due_at")[:most]
        return list(first.values_list("app_id", flat=True))

    def add_endpoint(self, endpoint: EndpointRecord) -> EndpointRecord:
        row = WebhookEndpoint.of(endpoint)
        same = WebhookEndpoint.objects.filter(creation_digest=endpoint.creation_digest)
        with joined_transaction():
            try:
                with transaction.atomic(primary()):
                    Model.save(row)  # With Django's signals, but past our own `save`.
            except IntegrityError:
                # For update, so that MySQL sees a row that came after this transaction began.
                if earlier := endpoint.creation_digest and _records(same.select_for_update()):
                    return earlier[0]
                raise
        return row.record

    def update_endpoints(
        self, revisions: Sequence[tuple[EndpointRecord, EndpointRecord]], *, by_person: bool
    ) -> None:
        alike = defaultdict(list)  # In an outage, thousands change in the same way.
        for old, new in revisions:
            if (names := sorted(new.differences(old))) and by_person:
                Model.save(WebhookEndpoint.of(new), update_fields=names)
            elif names:
                values = {name: getattr(new, name) for name in names}
                alike[repr(values)].append((new.id or 0, values))
        for same in alike.values():
            for pks in pages(pk for pk, _ in same):
                WebhookEndpoint.objects.filter(pk__in=pks).update(**same[0][1])

    def rewrite_credentials(self, endpoint: EndpointRecord) -> None:
        values = {name: getattr(endpoint, name) for name in CREDENTIALS}
        WebhookEndpoint.objects.filter(pk=endpoint.id or 0).update(
            host=endpoint.host_of_url, **values
        )

    def delete_endpoint(self, app_id: str) -> None:
        write_first()
        for row in WebhookEndpoint.objects.filter(app_id=app_id):
            row.is_deleted_by_the_hub = True
            row.delete()
