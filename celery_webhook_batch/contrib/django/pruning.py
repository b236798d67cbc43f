"""Deletes what is old, delivered or purged, a page at a time."""

import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from .models import (
    BatchAttempt,
    Delivery,
    LimitedAction,
    PublishKey,
    Recovery,
    SentBatch,
    SentEvent,
    WebhookEvent,
)
from .models.columns import to_column
from .models.endpoint import ENDPOINT_APP_ID, primary
from .models.events import OWED

_PAGE = 900
_DAY = timedelta(days=1)


def _rows(model: Any) -> QuerySet[Any]:
    rows: QuerySet[Any] = model.objects.using(primary()).all()
    return rows


def _delete(rows: QuerySet[Any]) -> None:
    """With Django's private `_raw_delete`: `delete` would load each row to send its signals."""
    rows._raw_delete(primary())


def _pages(rows: QuerySet[Any], column: str = "pk") -> Iterator[list[Any]]:
    """The caller must take each page's rows out of `rows`."""
    while page := list(rows.values_list(column, flat=True)[:_PAGE]):
        yield page


def delete_events(pks: Sequence[int]) -> None:
    with transaction.atomic(primary()):
        _delete(_rows(Delivery).filter(event__in=pks))
        _delete(_rows(WebhookEvent).filter(pk__in=pks))


def delete_if_delivered_everywhere(event_pks: Sequence[int]) -> None:
    others = _rows(Delivery).filter(event__in=event_pks).exclude(state=Delivery.State.DELIVERED)
    delete_events(list(set(event_pks) - set(others.values_list("event", flat=True))))


def delete_batches(pks: Sequence[int]) -> None:
    with transaction.atomic(primary()):
        for model in (SentEvent, BatchAttempt):
            _delete(_rows(model).filter(batch__in=pks))
        _delete(_rows(SentBatch).filter(pk__in=pks))


def _prune_events(pks: list[int], look_again_from: Any) -> None:
    owed = _rows(Delivery).filter(event__in=pks, state__in=OWED).values_list("event", flat=True)
    kept = set(owed.distinct())
    _rows(WebhookEvent).filter(pk__in=kept).update(prunable_from=look_again_from)
    delete_events([pk for pk in pks if pk not in kept])


def prune(days: int, deadline: float) -> None:
    """The tables take turns, so that none falls behind while another has much to prune."""
    now = timezone.now()
    cutoff = now - timedelta(days=days)
    old_keys = _rows(PublishKey).filter(created_at__lt=now - _DAY)
    chores: list[tuple[Iterator[list[Any]], Callable[[list[Any]], None]]] = [
        (
            _pages(_rows(WebhookEvent).filter(prunable_from__lt=cutoff)),
            lambda pks: _prune_events(pks, cutoff + _DAY),
        ),
        (_pages(_rows(SentBatch).filter(last_attempt_at__lt=cutoff)), delete_batches),
        (_pages(old_keys), lambda pks: _delete(old_keys.filter(pk__in=pks))),
    ]
    _delete(_rows(Recovery).filter(created_at__lt=cutoff, position__gte=F("last")))
    _delete(_rows(LimitedAction).filter(at__lt=now - _DAY))
    while chores and time.monotonic() < deadline:
        pages, delete = chore = chores.pop(0)
        if page := next(pages, None):
            delete(page)
            chores.append(chore)


def purge(app_id: str) -> int:
    """Delete an app's history and rows, and the events that no other endpoint has a row for.

    Returns how many events it was still owed.
    """
    column = to_column(app_id)
    found = _rows(SentBatch).filter(app_id=column).values_list("pk", "app_id")
    pks = [pk for pk, owner in found if owner == column]  # Some collations ignore case.
    for start in range(0, len(pks), _PAGE):
        delete_batches(pks[start : start + _PAGE])
    if not ENDPOINT_APP_ID.fullmatch(app_id):
        return 0
    _delete(_rows(Recovery).filter(endpoint=app_id))
    own = _rows(Delivery).filter(endpoint=app_id)
    owed = own.filter(state__in=OWED).count()
    for event_pks in _pages(own, "event"):
        with transaction.atomic(primary()):
            _delete(own.filter(event__in=event_pks))
            shared = _rows(Delivery).filter(event__in=event_pks).values_list("event", flat=True)
            delete_events(list(set(event_pks) - set(shared)))
    return owed
