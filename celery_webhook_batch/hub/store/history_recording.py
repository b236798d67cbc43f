"""Writes attempts to the history, and stores each request with its first attempt."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from ...base.paging import pages
from ..records import AttemptRecord, PastRequest
from .database import Database
from .history import (
    ATTEMPT_FIELDS,
    FROM_REQUESTS_AMONG,
    OUTCOME_COLUMNS,
    request_pks,
    search_text_of_request,
    to_column,
)
from .sql import columns_of

_attempt_values = attrgetter(*ATTEMPT_FIELDS)


class HistoryRecording:
    """The store's operation that records attempts."""

    db: Database

    def add_attempts(self, attempts: Sequence[AttemptRecord]) -> set[str]:
        """Record attempts, in any order. A request is stored with the first attempt that names it.

        Return the webhook ids of the requests whose attempts were not recorded, because another
        transaction has locked the request's row.
        """
        with self.db.transaction():
            return {
                webhook_id for page in pages(attempts) for webhook_id in self._add_attempts(page)
            }

    def _add_attempts(self, attempts: Sequence[AttemptRecord]) -> set[str]:
        """Record one page of attempts, and return the webhook ids of the skipped requests.

        A request's attempts are skipped if another transaction has locked the request's row.
        """
        db, requests = self.db, _with_outcomes(attempts)
        pks = request_pks(self.db, requests)
        skipped = self._update_outcomes({pk: requests[key] for key, pk in pks.items()})
        new = [past for webhook_id, past in requests.items() if webhook_id not in pks]
        pks |= db.insert_by_key("requests", list(map(_request_row, new)), "webhook_id")
        links = [
            {"batch_id": pks[past.request.webhook_id], "position": position}
            for past in new
            for position in past.request.positions
        ]
        db.insert("links", links)
        rows = [
            dict(
                zip(ATTEMPT_FIELDS, _attempt_values(attempt), strict=True),
                batch_id=pks[attempt.request.webhook_id],
            )
            for attempt in attempts
            if attempt.request.webhook_id not in skipped
        ]
        db.insert("attempts", rows)
        return skipped

    def _update_outcomes(self, by_pk: Mapping[int, PastRequest]) -> set[str]:
        """Update stored requests with the outcomes of their new attempts.

        A request is skipped if another transaction has locked it. Return the webhook ids of the
        skipped requests.
        """
        db, columns = self.db, ("id", *OUTCOME_COLUMNS)
        locked_by_us = db.select_among(
            columns_of("request", columns),
            FROM_REQUESTS_AMONG + db.dialect.lock_if_free,
            "id",
            by_pk,
        )
        stored = {row[0]: dict(zip(columns, row, strict=True)) for row in locked_by_us}
        db.update_each("requests", [_with_outcome(row, by_pk[pk]) for pk, row in stored.items()])
        return {past.request.webhook_id for pk, past in by_pk.items() if pk not in stored}


def _with_outcomes(attempts: Sequence[AttemptRecord]) -> dict[str, PastRequest]:
    """Group the attempts by webhook id, and return each request with its combined outcome."""
    requests: dict[str, PastRequest] = {}
    for attempt in sorted(attempts, key=attrgetter("at")):
        delivered, is_replaced = attempt.delivered, attempt.is_replaced
        if earlier := requests.get(attempt.request.webhook_id):
            delivered |= earlier.delivered
            is_replaced |= bool(earlier.is_replaced)
        requests[attempt.request.webhook_id] = PastRequest(
            attempt.request, attempt.at, attempt.result, delivered, is_replaced
        )
    return requests


def _request_row(past: PastRequest) -> dict[str, Any]:
    """Return the row to insert for a request that is not stored yet."""
    request = past.request
    return {
        "webhook_id": request.webhook_id,
        "app_id": to_column(request.app_id),
        "body": request.body,
        "event_count": request.event_count,
        "time_ms": request.time_ms,
        "format": request.format,
        "rendered": request.rendered,
        "search_text": search_text_of_request(request),
        "last_attempt_at": past.last_attempt_at,
        "last_result": past.last_result,
        "delivered": past.delivered,
        "is_replaced": past.is_replaced,
    }


def _with_outcome(stored: dict[str, Any], new: PastRequest) -> dict[str, Any]:
    """Merge the outcome of new attempts into a request's stored outcome, and return the result.

    Attempts can be recorded out of order, so the new ones may be older than the stored one.
    """
    merged = stored | {name: True for name in ("delivered", "is_replaced") if getattr(new, name)}
    if new.last_attempt_at >= stored["last_attempt_at"]:
        merged.update(last_attempt_at=new.last_attempt_at, last_result=new.last_result)
    return merged
