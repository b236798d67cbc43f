"""Mails to customers that have yet to be sent."""

from collections.abc import Sequence
from datetime import datetime

from ....hub.records import Notice
from ..models import PendingNotice
from .writing import delete, joined_transaction, unlocked, write_first


class Notices:
    def add_notices(self, notices: Sequence[Notice]) -> None:
        PendingNotice.objects.bulk_create(
            (PendingNotice(**one._asdict() | {"id": None}) for one in notices), batch_size=100
        )

    def has_notices(self, due_by: datetime) -> bool:
        return PendingNotice.objects.filter(due_at__lte=due_by).exists()

    def take_notice(self, due_by: datetime, until: datetime) -> Notice | None:
        due = PendingNotice.objects.filter(due_at__lte=due_by).order_by("due_at", "pk")
        with joined_transaction():
            write_first()
            for values in unlocked(due).values_list(*Notice._fields)[:1]:
                notice = Notice(*values)
                PendingNotice.objects.filter(pk=notice.id).update(due_at=until)
                return notice
        return None

    def notices_of(self, app_id: str) -> list[Notice]:
        own = PendingNotice.objects.filter(app_id=app_id).order_by("pk")
        return list(map(Notice._make, own.values_list(*Notice._fields)))

    def finish_notice(self, notice: Notice, again_at: datetime | None) -> None:
        row = PendingNotice.objects.filter(pk=notice.id)
        if again_at:
            row.update(due_at=again_at, tries=notice.tries + 1)
        else:
            delete(row)
