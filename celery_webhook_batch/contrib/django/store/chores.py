"""Work that must survive a crash, limits, and deleting what is old or purged."""

import secrets
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Exists, F, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from ....base.paging import PAGE, pages_by_size
from ....hub import records
from ....hub.records import OWED, Erasure, Sync
from ....hub.store.rows import (
    EVENTS_IN_A_PAGE,
    LINKS_IN_A_PAGE,
    erasure_of,
    erasure_row,
    to_column,
    tombstone_of,
    tombstone_row,
)
from ..models import (
    Delivery,
    LimitedAction,
    LinkRevocation,
    PendingErasure,
    PendingSync,
    PublishKey,
    Recovery,
    SentBatch,
    SentEvent,
    Tombstone,
    WebhookEvent,
)
from .events import delete_events, still_needed
from .history import delete_batches
from .keys import first_event_of
from .writing import delete, joined_transaction, unlocked, write_first

#: For a query of deliveries.
_RECOVERY_AHEAD = Recovery.objects.filter(
    endpoint=OuterRef("endpoint"), position__lt=OuterRef("event"), last__gte=OuterRef("event")
)


def _page(rows: QuerySet[Any], column: str = "pk") -> list[Any]:
    return list(rows.values_list(column, flat=True)[:PAGE])


def _delete_a_page(rows: QuerySet[Any]) -> bool:
    if pks := _page(rows):
        delete(rows.filter(pk__in=pks))
    return bool(pks)


class Chores:
    def add_sync(self, sync: Sync) -> Sync:
        row = PendingSync.objects.create(
            app_id=sync.app_id, due_at=sync.due_at, ends_any_pause=sync.ends_any_pause
        )
        return sync._replace(id=row.pk)

    def due_syncs(self, most: int) -> list[Sync]:
        rows = PendingSync.objects.filter(due_at__lte=timezone.now()).order_by("pk")[:most]
        return [
            Sync(one.app_id, one.due_at, one.ends_any_pause is not False, one.pk) for one in rows
        ]

    def delete_sync(self, sync: Sync) -> None:
        delete(PendingSync.objects.filter(pk=sync.id))

    def add_erasure(self, erasure: Erasure) -> Erasure:
        return erasure._replace(id=PendingErasure.objects.create(**erasure_row(erasure)).pk)

    def erasures(self, most: int) -> list[Erasure]:
        found = PendingErasure.objects.order_by("until").values_list(*Erasure._fields)
        return list(map(erasure_of, found[:most]))

    def delete_erasure(self, erasure: Erasure) -> None:
        delete(PendingErasure.objects.filter(pk=erasure.id))

    def add_tombstone(self, tombstone: records.Tombstone) -> records.Tombstone:
        return tombstone._replace(id=Tombstone.objects.create(**tombstone_row(tombstone)).pk)

    def close_tombstone(self, tombstone_id: int, until: datetime) -> None:
        Tombstone.objects.filter(pk=tombstone_id).update(until=until)

    def tombstones(self, since: datetime) -> list[records.Tombstone]:
        found = Tombstone.objects.filter(until__gte=since).values_list(*records.Tombstone._fields)
        return list(map(tombstone_of, found))

    def is_first(self, key: str) -> bool:
        with joined_transaction():
            return first_event_of(key, own := secrets.token_hex(16)) == own

    def take_turn(self, key: str, most: int, seconds: float) -> bool:
        """It writes before it counts, so that callers at the same time see each other."""
        own = LimitedAction.objects.create(digest=key)
        recent = LimitedAction.objects.filter(
            digest=key, at__gt=own.at - timedelta(seconds=seconds)
        )
        if is_over := recent.count() > most:
            own.delete()
        return not is_over

    def give_turn_back(self, key: str) -> None:
        if last := LimitedAction.objects.filter(digest=key).order_by("pk").last():
            last.delete()

    def revoke_links(self, key: str, until: float) -> None:
        LinkRevocation.objects.create(digest=key, until=until)
        _delete_a_page(LinkRevocation.objects.filter(digest=key, until__lt=until))

    def links_revoked_until(self, key: str) -> float | None:
        last: float | None = LinkRevocation.objects.filter(digest=key).aggregate(at=Max("until"))[
            "at"
        ]
        return last

    def prune_events(self, before: datetime, look_again_from: datetime) -> bool:
        old = WebhookEvent.objects.filter(prunable_from__lt=before).order_by("prunable_from")
        with joined_transaction():
            write_first()
            if not (pks := set(unlocked(old).values_list("pk", flat=True)[:EVENTS_IN_A_PAGE])):
                return False
            carried = SentEvent.objects.filter(position__in=pks).values_list("position", flat=True)
            kept = set(carried.distinct())
            kept |= still_needed(pks - kept, ~Q(state__in=OWED) & ~Q(Exists(_RECOVERY_AHEAD)))
            WebhookEvent.objects.filter(pk__in=kept).update(prunable_from=look_again_from)
            delete_events(pks - kept)
        return True

    def prune_requests(self, before: datetime) -> bool:
        old = SentBatch.objects.filter(last_attempt_at__lt=before).order_by("last_attempt_at")
        with joined_transaction():
            write_first()
            sizes = unlocked(old).values_list("pk", "event_count")[:PAGE]
            page = next(pages_by_size(sizes, lambda one: one[1], LINKS_IN_A_PAGE), [])
            delete_batches([pk for pk, _ in page])
        return bool(page)

    def prune_keys(self, before: datetime) -> bool:
        return (
            _delete_a_page(PublishKey.objects.filter(created_at__lt=before))
            | _delete_a_page(LimitedAction.objects.filter(at__lt=before))
            | _delete_a_page(Tombstone.objects.filter(until__lt=before))
        )

    def prune_recoveries(self, before: datetime) -> bool:
        return _delete_a_page(
            Recovery.objects.filter(created_at__lt=before, position__gte=F("last"))
        )

    def holds_more_than(self, app_id: str, count: int) -> bool:
        column = to_column(app_id)
        return (
            SentBatch.objects.filter(app_id=column)[count:].exists()
            or Delivery.objects.filter(endpoint__app_id=column)[count:].exists()
        )

    def purge(self, app_id: str) -> int:
        column = to_column(app_id)
        while pks := _page(SentBatch.objects.filter(app_id=column)):
            delete_batches(pks)
        own = Delivery.objects.filter(endpoint__app_id=column)
        if list(own.values_list("endpoint__app_id", flat=True)[:1]) != [column]:
            return 0
        delete(Recovery.objects.filter(endpoint__app_id=column))
        owed = own.filter(state__in=OWED).count()
        while event_pks := _page(own, "event"):
            with joined_transaction():
                write_first()
                # Or two purges would each leave an event for the other's delivery.
                _page(
                    WebhookEvent.objects.filter(pk__in=event_pks).order_by("pk").select_for_update()
                )
                delete(own.filter(event__in=event_pks))
                shared = Delivery.objects.filter(event__in=event_pks).values_list(
                    "event", flat=True
                )
                delete_events(set(event_pks) - set(shared))
        return owed
