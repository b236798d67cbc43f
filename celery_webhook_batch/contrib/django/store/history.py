"""Requests and their attempts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import starmap
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce, Left, Length, Lower

from ....base.paging import STATEMENT_SIZE, pages, pages_by_size
from ....hub.records import Answer, Attempt, PastAttempt, PastRequest, Request, Timing
from ....hub.search.searching import Query
from ....hub.store.rows import (
    ATTEMPT_COLUMNS,
    NOT_PLAIN,
    REQUEST_COLUMNS,
    REQUEST_OUTCOME,
    app_scopes,
    attempt_rows,
    from_column,
    link_rows,
    replaced_row,
    request_of,
    request_rows,
    to_column,
    with_outcome,
)
from ..models import BatchAttempt, SentBatch, SentEvent, WebhookEvent
from .writing import (
    delete,
    insert,
    joined_transaction,
    unlocked,
    update_each,
    write_first,
)


def delete_batches(pks: Collection[int]) -> None:
    with joined_transaction():
        write_first()
        for page in pages(pks):
            # Locked first, as an erasure does, or the two would deadlock.
            list(
                SentBatch.objects.filter(pk__in=page)
                .order_by("pk")
                .select_for_update()
                .values("pk")
            )
            delete(SentEvent.objects.filter(batch__in=page))
            delete(BatchAttempt.objects.filter(batch__in=page))
            delete(SentBatch.objects.filter(pk__in=page))


def _pks(webhook_ids: Collection[str]) -> dict[str, int]:
    rows = SentBatch.objects.values_list("webhook_id", "pk")
    return dict(row for page in pages(webhook_ids) for row in rows.filter(webhook_id__in=page))


def _update(batches: dict[int, dict[str, Any]]) -> set[str]:
    """Returns the webhook ids of those that another transaction has locked, or has just deleted."""
    stored: Any = unlocked(SentBatch.objects.filter(pk__in=batches))
    rows = [with_outcome(row, batches[row["id"]]) for row in stored.values("id", *REQUEST_OUTCOME)]
    update_each(SentBatch, rows)
    return {batches[pk]["webhook_id"] for pk in batches.keys() - {row["id"] for row in rows}}


def _add(attempts: Sequence[Attempt]) -> set[str]:
    batches = request_rows(attempts)
    pks = _pks(batches.keys())
    left = _update({pk: batches.pop(webhook_id) for webhook_id, pk in pks.items()})
    insert(SentBatch, list(batches.values()), key="webhook_id")
    pks |= _pks(batches.keys())
    insert(SentEvent, link_rows(attempts, pks, batches))
    insert(BatchAttempt, attempt_rows(attempts, pks, left))
    return left


def _requests(pks: Collection[int], lock: bool) -> Iterator[Request]:
    """Oldest first, and a few large ones at a time."""
    for page in pages(sorted(pks)):
        rows, carried = SentBatch.objects.order_by("pk"), defaultdict(list)
        sizes = (rows.select_for_update() if lock else rows).filter(pk__in=page)
        sized = list(sizes.values_list("pk", Length("body") + Coalesce(Length("rendered"), 0)))
        links = SentEvent.objects.filter(batch__in=page).order_by("pk")
        for pk, position in links.values_list("batch", "position"):
            carried[pk].append(position)
        for some in pages_by_size(sized, lambda one: one[1], 8 * STATEMENT_SIZE):
            found = rows.filter(pk__in=[pk for pk, _ in some]).values_list("pk", *REQUEST_COLUMNS)
            yield from (request_of(values, carried[pk]) for pk, *values in found)


def _of_apps(
    rows: QuerySet[Any], app_column: str, app_ids: Collection[str], stored_too: bool, *more: str
) -> Iterator[tuple[Any, ...]]:
    """The app id and those columns. Python compares the ids again, since MariaDB ignores case."""
    for page, is_wanted in app_scopes(app_ids, stored_too):
        scope = Q((f"{app_column}__in", page) if page else (f"{app_column}__startswith", "ep_"))
        for column, *values in rows.filter(scope).values_list(app_column, *more):
            if is_wanted(column):
                yield from_column(column), *values


def _carrying(event_id: str) -> QuerySet[Any, Any]:
    events = WebhookEvent.objects.filter(event_id=event_id).values("pk")
    return SentEvent.objects.filter(position__in=events).values("batch")


def _recent(app_id: str | None, since: datetime) -> QuerySet[SentBatch]:
    rows = SentBatch.objects.filter(last_attempt_at__gte=since)
    return rows.filter(app_id=to_column(app_id)) if app_id else rows


def _blank_answers(batch_pks: Iterable[int]) -> None:
    for page in pages(batch_pks):
        answered = BatchAttempt.objects.filter(batch__in=page).exclude(response="")
        answered.update(response="", is_erased=True)


class History:
    def add_attempts(self, attempts: Sequence[Attempt]) -> set[str]:
        left = set[str]()
        with joined_transaction():
            write_first()
            for page in pages(attempts):
                left |= _add(page)
        return left

    def requests_with(self, positions: Collection[int], *, lock: bool = False) -> Iterator[Request]:
        write_first()
        links = SentEvent.objects.values_list("batch", flat=True)
        return _requests(
            {pk for page in pages(positions) for pk in links.filter(position__in=page)}, lock
        )

    def past_requests(
        self, webhook_ids: Collection[str], *, lock: bool = False
    ) -> list[PastRequest]:
        if lock:
            write_first()
        rows = SentBatch.objects.values_list("webhook_id", *REQUEST_OUTCOME)
        requests = list(_requests(_pks(webhook_ids).values(), lock))
        found = {
            key: its
            for page in pages(webhook_ids)
            for key, *its in rows.filter(webhook_id__in=page)
        }
        return [
            PastRequest._make([one, *found[one.webhook_id]])
            for one in requests
            if one.webhook_id in found
        ]

    def is_overtaken(self, past: PastRequest) -> bool:
        later = SentEvent.objects.filter(
            position__in=SentEvent.objects.filter(batch__webhook_id=past.request.webhook_id).values(
                "position"
            ),
            batch__app_id=to_column(past.request.app_id),
            batch__last_attempt_at__gt=past.last_attempt_at,
        )
        return later.exclude(batch__webhook_id=past.request.webhook_id).exists()

    def past_attempts(
        self,
        named: Query,
        app_ids: Collection[str] | None = None,
        part: slice = slice(None),
        until: datetime | None = None,
    ) -> list[PastAttempt]:
        rows = BatchAttempt.objects.filter(
            Q(batch__in=_carrying(named.event_id))
            if named.event_id
            else Q(batch__webhook_id=named.webhook_id)
        )
        rows = rows.filter(at__lte=until) if until else rows
        if app_ids is not None:
            rows = rows.filter(batch__app_id__in=list(map(to_column, app_ids)))
        found = rows.order_by("-at", "-pk").values_list(
            "batch__app_id", "batch__webhook_id", *ATTEMPT_COLUMNS
        )
        return [PastAttempt(from_column(app_id), *values) for app_id, *values in found[part]]

    def rendered_starts(self, event_id: str, length: int) -> dict[str, str]:
        rows = SentBatch.objects.filter(pk__in=_carrying(event_id), rendered__isnull=False)
        last = dict(rows.order_by("last_attempt_at").values_list("app_id", "pk"))
        starts = SentBatch.objects.filter(pk__in=last.values()).order_by("pk")
        found = starts.values_list("app_id", Left("rendered", length))
        return {from_column(app_id): text for app_id, text in found}

    def request_time(self, app_id: str | None, since: datetime, newer: int) -> datetime | None:
        newest = _recent(app_id, since).order_by("-last_attempt_at")
        return newest.values_list("last_attempt_at", flat=True)[newer:].first()

    def timings(self, app_id: str | None, since: datetime) -> list[Timing]:
        rows = BatchAttempt.objects.filter(batch__in=_recent(app_id, since), at__gte=since)
        return list(map(Timing._make, rows.order_by().values_list(*Timing._fields)))

    def matching_requests(
        self,
        phrase: str,
        app_ids: Collection[str],
        stored_too: bool,
        since: datetime | None,
        *,
        lock: bool,
    ) -> Iterator[Request]:
        write_first()
        rows = SentBatch.objects.filter(search_text__contains=phrase)
        if since:
            rows = rows.filter(last_attempt_at__gte=since)
        return _requests(
            {pk for _, pk in _of_apps(rows, "app_id", app_ids, stored_too, "pk")}, lock
        )

    def answers(
        self, word: str, app_ids: Collection[str], stored_too: bool, since: datetime | None
    ) -> Iterator[Answer]:
        write_first()
        rows = BatchAttempt.objects.alias(lower=Lower("response")).order_by()
        rows = rows.filter(Q(lower__contains=word) | Q(response__regex=NOT_PLAIN))
        if since:
            rows = rows.filter(batch__last_attempt_at__gte=since)
        columns = ("batch__webhook_id", "response")
        return starmap(Answer, _of_apps(rows, "batch__app_id", app_ids, stored_too, *columns))

    def blank_answers(self, webhook_ids: Collection[str]) -> None:
        _blank_answers(_pks(webhook_ids).values())

    def replace_requests(self, requests: Sequence[Request], removed: Collection[int]) -> None:
        with joined_transaction():
            write_first()
            pks = _pks([one.webhook_id for one in requests])
            found = [(pks[one.webhook_id], one) for one in requests if one.webhook_id in pks]
            delete_batches([pk for pk, one in found if not one.event_count])
            kept = [replaced_row(pk, one) for pk, one in found if one.event_count]
            update_each(SentBatch, kept)
            _blank_answers(row["id"] for row in kept)
            for page in pages(removed):
                delete(SentEvent.objects.filter(position__in=page))
