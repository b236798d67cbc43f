"""Requests and their attempts."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import starmap
from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce, Length, Lower

from ....base.encoding import is_endpoint_id
from ....hub.records import Answer, Attempt, Request
from ..databases import STATEMENT_SIZE, pages, pages_by_size
from ..models import BatchAttempt, SentBatch, SentEvent
from ..models.columns import from_column, to_column
from .writing import (
    delete,
    insert,
    joined_transaction,
    unlocked,
    update_each,
    write_first,
)

#: Any character but those of ASCII other than the percent sign, the ampersand and the backslash.
_NOT_PLAIN = r"[^\x01-\x24\x27-\x5b\x5d-\x7f]"


def delete_batches(pks: Collection[int]) -> None:
    with joined_transaction():
        for page in pages(pks):
            delete(SentEvent.objects.filter(batch__in=page))
            delete(BatchAttempt.objects.filter(batch__in=page))
            delete(SentBatch.objects.filter(pk__in=page))


def _pks(webhook_ids: Collection[str]) -> dict[str, int]:
    rows = SentBatch.objects.values_list("webhook_id", "pk")
    return dict(row for page in pages(webhook_ids) for row in rows.filter(webhook_id__in=page))


def _batches(attempts: Sequence[Attempt]) -> dict[str, dict[str, Any]]:
    """Their columns by webhook id, as these attempts leave them."""
    batches: dict[str, dict[str, Any]] = {}
    for attempt in sorted(attempts, key=lambda one: one.at):
        request = attempt.request
        earlier = batches.get(request.webhook_id, {})
        batches[request.webhook_id] = {
            "webhook_id": request.webhook_id,
            "app_id": to_column(request.app_id),
            "body": request.body,
            "time_ms": request.time_ms,
            "search_text": request.search_text or "",
            "format": request.format,
            "rendered": request.rendered,
            "event_count": request.event_count,
            "last_attempt_at": attempt.at,
            "last_result": attempt.result,
            "delivered": earlier.get("delivered") or attempt.delivered,
            "is_replaced": earlier.get("is_replaced") or attempt.is_replaced,
        }
    return batches


def _update(batches: dict[int, dict[str, Any]]) -> set[str]:
    """Returns the webhook ids of those that another transaction has locked, or has just deleted."""
    stored: Any = unlocked(SentBatch.objects.filter(pk__in=batches))
    rows = list(stored.values("id", "last_attempt_at", "last_result", "delivered", "is_replaced"))
    for row in rows:
        new = batches[row["id"]]
        if new["last_attempt_at"] >= row["last_attempt_at"]:
            row.update(last_attempt_at=new["last_attempt_at"], last_result=new["last_result"])
        row.update({flag: True for flag in ("delivered", "is_replaced") if new[flag]})
    update_each(SentBatch, rows)
    return {batches[pk]["webhook_id"] for pk in batches.keys() - {row["id"] for row in rows}}


def _add(attempts: Sequence[Attempt]) -> set[str]:
    batches = _batches(attempts)
    pks = _pks(batches.keys())
    left = _update({pk: batches.pop(webhook_id) for webhook_id, pk in pks.items()})
    insert(SentBatch, list(batches.values()), key="webhook_id")
    pks |= _pks(batches.keys())
    carried = {one.request.webhook_id: one.request.positions for one in attempts}
    links = [{"batch_id": pks[key], "position": one} for key in batches for one in carried[key]]
    insert(SentEvent, links)
    names = ("at", "delivered", "status", "error", "duration", "response", "is_erased", "host")
    rows = [
        {"batch_id": pks[one.request.webhook_id], **{name: getattr(one, name) for name in names}}
        for one in attempts
        if one.request.webhook_id not in left
    ]
    insert(BatchAttempt, rows)
    return left


def _requests(pks: Collection[int]) -> Iterator[Request]:
    """Oldest first, and a few large ones at a time."""
    for page in pages(sorted(pks)):
        carried = defaultdict(list)
        links = SentEvent.objects.filter(batch__in=page).order_by("pk")
        for pk, position in links.values_list("batch", "position"):
            carried[pk].append(position)
        rows = SentBatch.objects.order_by("pk")
        sizes = rows.filter(pk__in=page).values_list(
            "pk", Length("body") + Coalesce(Length("rendered"), 0)
        )
        for some in pages_by_size(sizes, lambda one: one[1], 8 * STATEMENT_SIZE):
            found = rows.filter(pk__in=[pk for pk, _ in some]).values_list(
                "pk", "webhook_id", "app_id", "body", "event_count", "time_ms", "format", "rendered"
            )
            for pk, webhook_id, app_id, body, count, time_ms, *own in found:
                yield Request(
                    webhook_id, from_column(app_id), body, count, carried[pk], time_ms, None, *own
                )


def _of_apps(
    rows: QuerySet[Any], app_column: str, app_ids: Collection[str], stored_too: bool, *more: str
) -> Iterator[tuple[Any, ...]]:
    """The app id and those columns. Python compares the ids again, since MariaDB ignores case."""
    wanted = {to_column(one) for one in app_ids if not (stored_too and is_endpoint_id(one))}
    scopes: list[tuple[Q, Callable[[str], bool]]] = [
        (Q((f"{app_column}__in", page)), set(page).__contains__) for page in pages(wanted)
    ]
    scopes += [(Q((f"{app_column}__startswith", "ep_")), is_endpoint_id)] * stored_too
    for scope, is_wanted in scopes:
        for column, *values in rows.filter(scope).values_list(app_column, *more):
            if is_wanted(column):
                yield from_column(column), *values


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

    def requests_with(self, positions: Collection[int]) -> Iterator[Request]:
        write_first()
        links = SentEvent.objects.values_list("batch", flat=True)
        return _requests(
            {pk for page in pages(positions) for pk in links.filter(position__in=page)}
        )

    def matching_requests(
        self, phrase: str, app_ids: Collection[str], stored_too: bool, since: datetime | None
    ) -> Iterator[Request]:
        write_first()
        rows = SentBatch.objects.filter(search_text__contains=phrase)
        if since:
            rows = rows.filter(last_attempt_at__gte=since)
        return _requests({pk for _, pk in _of_apps(rows, "app_id", app_ids, stored_too, "pk")})

    def answers(
        self, word: str, app_ids: Collection[str], stored_too: bool, since: datetime | None
    ) -> Iterator[Answer]:
        rows = BatchAttempt.objects.alias(lower=Lower("response")).order_by()
        rows = rows.filter(Q(lower__contains=word) | Q(response__regex=_NOT_PLAIN))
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
            names = ("body", "search_text", "event_count")
            kept: list[dict[str, Any]] = [
                {"id": pk, "is_replaced": True, "rendered": None}
                | {name: getattr(one, name) for name in names}
                for pk, one in found
                if one.event_count
            ]
            update_each(SentBatch, kept)
            _blank_answers(row["id"] for row in kept)
            for page in pages(removed):
                delete(SentEvent.objects.filter(position__in=page))
