"""Recoveries, and the deliveries that each sends again."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime

from django.db.models import Count, F, Max, Min, QuerySet

from ....base.paging import pages
from ....hub import records
from ..models import Delivery, Recovery
from .events import send_again
from .writing import joined_transaction, unlocked, write_first


def _candidates(recovery: records.Recovery, spared_from: datetime) -> QuerySet[Delivery]:
    found = Delivery.objects.filter(
        endpoint__app_id=recovery.app_id, event__created_at__range=(recovery.since, recovery.until)
    )
    if recovery.last:
        found = found.filter(event__gt=recovery.position, event__lte=recovery.last)
    return found.exclude(state="delivered", resent_at__gte=spared_from)


class Recoveries:
    def running_recoveries(self, app_ids: Collection[str]) -> list[records.Recovery]:
        running = Recovery.objects.filter(position__lt=F("last")).order_by("pk")
        return [
            one.record
            for page in pages(app_ids)
            for one in running.filter(endpoint__app_id__in=page)
        ]

    def measure_recovery(
        self, recovery: records.Recovery, states: Sequence[records.State], spared_from: datetime
    ) -> records.Recovery:
        rows = _candidates(recovery, spared_from).filter(state__in=states)
        found = rows.aggregate(total=Count("pk"), first=Min("event"), last=Max("event"))
        return replace(
            recovery,
            total=found["total"],
            position=(found["first"] or 1) - 1,
            last=found["last"] or 0,
        )

    def add_recovery(self, recovery: records.Recovery) -> records.Recovery:
        (row := Recovery.of(recovery)).save()
        return row.record

    def advance_recovery(
        self, recovery: records.Recovery, spared_from: datetime, most: int
    ) -> records.Recovery:
        ahead = _candidates(recovery, spared_from).order_by("event")
        # One state at a time, so that each query follows the index.
        page = sorted(
            row
            for state in recovery.states
            for row in ahead.filter(state=state).values_list("event", "pk")[:most]
        )[:most]
        position = page[-1][0] if len(page) == most else recovery.last
        with joined_transaction():
            write_first()
            unmoved = Recovery.objects.filter(pk=recovery.id, position=recovery.position)
            parts = [Delivery.objects.filter(pk__in=pks) for pks in pages(pk for _, pk in page)]
            if sum(len(unlocked(rows).values("pk")) for rows in (unmoved, *parts)) <= len(page):
                return recovery
            unmoved.update(position=position, in_line=F("in_line") + len(page))
            for rows in parts:
                send_again(rows, recovery.created_at)
        return replace(recovery, position=position, in_line=recovery.in_line + len(page))

    def last_recovery(self, app_id: str) -> records.Recovery | None:
        row = Recovery.objects.filter(endpoint__app_id=app_id, total__gt=0).order_by("pk").last()
        return row.record if row else None

    def catch_ups_since(self, moment: datetime) -> list[records.Recovery]:
        rows = Recovery.objects.filter(only_missed=True, created_at__gte=moment).order_by("pk")
        return [one.record for one in rows]

    def recovery_progress(
        self, recovery: records.Recovery
    ) -> tuple[records.Recovery, dict[records.State, int]]:
        row = Recovery.objects.filter(pk=recovery.id).first()
        now = row.record if row else replace(recovery, position=recovery.last)
        own = Delivery.objects.filter(
            endpoint__app_id=now.app_id, event__lte=now.position, resent_at=now.created_at
        )
        return now, {state: own.filter(state=state).count() for state in records.UNDELIVERED}
