"""Queries on the history: the HTTP requests that were made, and the attempts at each.

The `links` table says which published events a request carried. It names each event by its
*position*, which is the event's row id.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any
from urllib.parse import quote, unquote

from ...base import rendered_bodies
from ...base.encoding import is_endpoint_id, split_body
from ...base.paging import STATEMENT_SIZE, pages, pages_by_size
from ..records import (
    AttemptRecord,
    EndpointScope,
    PastAttempt,
    PastRequest,
    RequestRecord,
    StoredResponse,
    Timing,
)
from ..search.search_terms import Query, search_text_of
from .database import Database, as_dict
from .events import position_of
from .sql import ALWAYS, Sql, any_of, columns_of

#: Matches a character that may hide a word from a plain search: anything outside ASCII, and the
#: percent sign, ampersand and backslash, which begin escapes.
_NOT_PLAIN = r"[^\x01-\x24\x27-\x5b\x5d-\x7f]"
#: The columns of a request's row that a later attempt can change.
_OUTCOME = ("last_attempt_at", "last_result", "delivered", "is_replaced")
_REQUEST_FIELDS = ("webhook_id", "app_id", "body", "event_count", "time_ms", "format", "rendered")
_ATTEMPT_FIELDS = (
    "at",
    "delivered",
    "status",
    "error",
    "duration",
    "response",
    "is_erased",
    "host",
)
_attempt_values = attrgetter(*_ATTEMPT_FIELDS)
_AMONG = "FROM @requests AS request WHERE :among"
_ATTEMPTS = "FROM @attempts AS attempt JOIN @requests AS request ON request.id = attempt.batch_id"


def to_column(app_id: str) -> str:
    """Percent-encode an app id for storage, since it may hold a NUL and a text column may not."""
    return quote(app_id, safe="")


from_column = unquote


class History:
    """The store's operations on recorded requests and attempts.

    A method that is called with `lock=True` locks each request that it reads.

    A stored `rendered` body may have references in place of its events' data, as `rendered_bodies`
    describes. Only `past_requests` and `rendered_starts` put that data back.
    """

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

    def requests_with(
        self, positions: Collection[int], *, lock: bool = False
    ) -> Iterator[RequestRecord]:
        """Yield the requests that carried any of the events with these row ids, oldest first."""
        rest = "FROM @links AS link WHERE :among"
        rows = self.db.select_among(["batch_id"], rest, "link.position", positions)
        return self._requests({pk for (pk,) in rows}, lock)

    def past_requests(
        self, webhook_ids: Collection[str], *, lock: bool = False
    ) -> list[PastRequest]:
        """Return the requests with these webhook ids, each with its outcome, oldest first."""
        requests = list(self._as_sent(self._requests(self._pks(webhook_ids).values(), lock)))
        rows = self.db.select_among(
            columns_of("request", ["webhook_id", *_OUTCOME]),
            # A locking read makes MariaDB return the current row, and not its snapshot's.
            _AMONG + self.db.dialect.lock * lock,
            "webhook_id",
            webhook_ids,
        )
        outcomes = {row[0]: row[1:] for row in rows}
        return [
            PastRequest._make([request, *outcomes[request.webhook_id]])
            for request in requests
            if request.webhook_id in outcomes
        ]

    def is_overtaken(self, past: PastRequest) -> bool:
        """Return whether any published event in the request `past` was sent again later.

        Only a different request to the same endpoint counts.
        """
        return bool(
            self.db.select_among(
                ["request.id"],
                "FROM @links AS link JOIN @requests AS request ON request.id = link.batch_id "
                "WHERE :among AND :same_app AND last_attempt_at > :at AND webhook_id <> :id "
                "LIMIT 1",
                "link.position",
                past.request.positions,
                same_app=self.db.dialect.equals("app_id", to_column(past.request.app_id)),
                at=past.last_attempt_at,
                id=past.request.webhook_id,
            )
        )

    def past_attempts(
        self,
        query: Query,
        app_ids: Collection[str] | None = None,
        part: slice = slice(None),
        until: datetime | None = None,
    ) -> list[PastAttempt]:
        """Return the attempts for the event id or the webhook id in `query`, newest first.

        `app_ids` and `until` narrow the result, and `part` selects a slice of it.
        """
        wanted = Sql("request.webhook_id = :id", id=query.webhook_id)
        if query.event_id:
            wanted = _carried(query.event_id)
        if until:
            wanted &= Sql("attempt.at <= :until", until=until)
        if app_ids is not None:
            wanted &= self.db.dialect.among("request.app_id", list(map(to_column, app_ids)))
        start = part.start or 0
        rows = self.db.select(
            ["request.app_id", "request.webhook_id", *columns_of("attempt", _ATTEMPT_FIELDS)],
            f"{_ATTEMPTS} WHERE :wanted ORDER BY attempt.at DESC, attempt.id DESC "
            "LIMIT :limit OFFSET :start",
            wanted=wanted,
            limit=2**62 if part.stop is None else part.stop - start,
            start=start,
        )
        return [PastAttempt(from_column(app_id), *fields) for app_id, *fields in rows]

    def rendered_starts(self, event_id: str, length: int) -> dict[str, str]:
        """Return, by app id, the start of the last custom-format body that carried this event.

        Each body is cut to `length` characters. Requests in the standard format are left out.
        """
        rest = (
            "FROM @requests AS request WHERE :carried AND rendered IS NOT NULL "
            "ORDER BY last_attempt_at"
        )
        last = as_dict(self.db.select(["app_id", "id"], rest, carried=_carried(event_id)))
        rows = self.db.select_among(
            ["id", "app_id", "SUBSTR(rendered, 1, :length)"],
            f"{_AMONG} AND rendered IS NOT NULL ORDER BY id",
            "id",
            last.values(),
            length=length + rendered_bodies.LONGEST_REFERENCE,
        )
        starts = {from_column(app_id): text[:length] for _, app_id, text in rows}
        shortened = [pk for pk, _, text in rows if rendered_bodies.may_have_references(text)]
        for request in self._as_sent(self._requests(shortened, lock=False)):
            starts[request.app_id] = (request.rendered or "")[:length]
        return starts

    def nth_latest_request_time(
        self, app_id: str | None, since: datetime, newer: int
    ) -> datetime | None:
        """Return the last attempt time of the request that has exactly `newer` more recent ones.

        Only requests attempted since `since` count. Return `None` if there are too few of them.
        With no `app_id`, the requests of all endpoints count.
        """
        rows = self.db.select(
            ["request.last_attempt_at"],
            ":recent ORDER BY last_attempt_at DESC LIMIT 1 OFFSET :newer",
            recent=_recent(app_id, since),
            newer=newer,
        )
        return rows[0][0] if rows else None

    def timings(self, app_id: str | None, since: datetime) -> list[Timing]:
        """Return the time, outcome and duration of each of an endpoint's attempts since `since`.

        If `app_id` is `None`, include the attempts of all endpoints.
        """
        rows = self.db.select(
            columns_of("attempt", Timing._fields),
            "FROM @attempts AS attempt "
            "WHERE batch_id IN (SELECT request.id :recent) AND attempt.at >= :since",
            recent=_recent(app_id, since),
            since=since,
        )
        return list(map(Timing._make, rows))

    def matching_requests(
        self, texts: Sequence[str], scope: EndpointScope, since: datetime | None, *, lock: bool
    ) -> Iterator[RequestRecord]:
        """Yield the requests in `scope` whose `search_text` column contains any of `texts`.

        That column covers only the bodies that are stored in the request's own row. Published
        events that the request merely refers to are in the events table, and are not searched.
        """
        has_text = any_of(self.db.dialect.contains("search_text", text) for text in texts)
        rest = Sql("FROM @requests AS request WHERE :has_text", has_text=has_text)
        return self._requests(
            {pk for _, pk in self._select_in_scope(["id"], rest, scope, since)}, lock
        )

    def candidate_responses(
        self, word: str, scope: EndpointScope, since: datetime | None
    ) -> Iterator[StoredResponse]:
        """Yield the stored responses that might contain `word`. The caller must check each one.

        `word` must be in lower case. A response is yielded if it contains the word, ignoring case.
        A response with escapes or non-ASCII characters is also yielded, since decoding it might
        reveal the word.
        """
        dialect = self.db.dialect
        may_be_encoded = Sql(dialect.regular_expression.format("response"), pattern=_NOT_PLAIN)
        may_match = dialect.contains("LOWER(response)", word) | may_be_encoded
        rest = Sql(f"{_ATTEMPTS} WHERE :may_match", may_match=may_match)
        return map(
            StoredResponse._make,
            self._select_in_scope(["webhook_id", "response"], rest, scope, since),
        )

    def blank_responses(self, webhook_ids: Collection[str]) -> None:
        """Erase the stored response of every attempt at these requests."""
        with self.db.transaction():
            _lock_requests(self.db, pks := self._pks(webhook_ids).values())
            self._blank_responses(pks)

    def replace_requests(self, requests: Sequence[RequestRecord], removed: Collection[int]) -> None:
        """Overwrite stored requests with these copies, from which an erasure has removed events.

        Each request loses its rendered body and its responses, and is marked so that it is never
        sent again. A request with no events left is deleted. `removed` has the row ids of erased
        published events, whose links to requests are deleted too.
        """
        with self.db.transaction():
            pks = self._pks([request.webhook_id for request in requests])
            by_pk = {
                pks[request.webhook_id]: request
                for request in requests
                if request.webhook_id in pks
            }
            delete_requests(self.db, [pk for pk in by_pk if not by_pk[pk].event_count])
            kept = [
                {
                    "id": pk,
                    "body": request.body,
                    "search_text": _search_text(request._replace(rendered=None)),
                    "event_count": request.event_count,
                    "is_replaced": True,
                    "rendered": None,
                }
                for pk, request in by_pk.items()
                if request.event_count
            ]
            self.db.update_each("requests", kept)
            self._blank_responses(pk for pk in by_pk if by_pk[pk].event_count)
            self.db.delete("links", "position", removed)

    def _add_attempts(self, attempts: Sequence[AttemptRecord]) -> set[str]:
        """Record one page of attempts, and return the webhook ids of the skipped requests.

        A request's attempts are skipped if another transaction has locked the request's row.
        """
        db, requests = self.db, _with_outcomes(attempts)
        pks = self._pks(requests)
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
                zip(_ATTEMPT_FIELDS, _attempt_values(attempt), strict=True),
                batch_id=pks[attempt.request.webhook_id],
            )
            for attempt in attempts
            if attempt.request.webhook_id not in skipped
        ]
        db.insert("attempts", rows)
        return skipped

    def _update_outcomes(self, by_pk: Mapping[int, PastRequest]) -> set[str]:
        """Merge new outcomes into stored requests. Return the webhook ids of the locked ones."""
        db, columns = self.db, ("id", *_OUTCOME)
        locked_by_us = db.select_among(
            columns_of("request", columns), _AMONG + db.dialect.lock_if_free, "id", by_pk
        )
        stored = {row[0]: dict(zip(columns, row, strict=True)) for row in locked_by_us}
        db.update_each("requests", [_with_outcome(row, by_pk[pk]) for pk, row in stored.items()])
        return {past.request.webhook_id for pk, past in by_pk.items() if pk not in stored}

    def _pks(self, webhook_ids: Iterable[str]) -> dict[str, int]:
        """Return the primary key of each of these requests that is stored, by webhook id."""
        return as_dict(
            self.db.select_among(["webhook_id", "id"], _AMONG, "webhook_id", webhook_ids)
        )

    def _as_sent(self, requests: Iterable[RequestRecord]) -> Iterator[RequestRecord]:
        """Yield the requests, with the events' data in place of references in rendered bodies."""
        logged: dict[int, str] = {}
        for request in requests:
            if not (request.rendered and rendered_bodies.may_have_references(request.rendered)):
                yield request
                continue
            if request.body:
                events = _events_in_body(request)
            else:
                unread, rest = set(request.positions) - logged.keys(), "FROM @events WHERE :among"
                logged |= as_dict(self.db.select_among(["id", "body"], rest, "id", unread))
                events = [logged.get(position, "") for position in request.positions]
            sent = rendered_bodies.restored(request.webhook_id, request.rendered, events)
            yield request._replace(rendered=sent)

    def _requests(self, pks: Iterable[int], lock: bool) -> Iterator[RequestRecord]:
        """Yield requests by primary key, oldest first. Large ones are read a few at a time."""
        db, in_order = self.db, f"{_AMONG} ORDER BY id"
        size = "LENGTH(body) + COALESCE(LENGTH(rendered), 0)"
        for page in pages(sorted(pks)):
            sizes = db.select_among(["id", size], in_order + db.dialect.lock * lock, "id", page)
            carried, links = defaultdict(list), "FROM @links AS link WHERE :among ORDER BY id"
            for pk, position in db.select_among(
                ["batch_id", "link.position"], links, "batch_id", page
            ):
                carried[pk].append(position)
            for part in pages_by_size(sizes, lambda row: row[1], 8 * STATEMENT_SIZE):
                wanted = (pk for pk, _ in part)
                for pk, *row in db.select_among(["id", *_REQUEST_FIELDS], in_order, "id", wanted):
                    request = RequestRecord(**dict(zip(_REQUEST_FIELDS, row, strict=True)))
                    yield request._replace(
                        app_id=from_column(request.app_id), positions=carried[pk]
                    )

    def _select_in_scope(
        self, columns: Sequence[str], rest: Sql, scope: EndpointScope, since: datetime | None
    ) -> Iterator[tuple[Any, ...]]:
        """Run `SELECT app_id, <columns> <rest>`, and yield the rows of the endpoints in `scope`.

        With `since`, older requests are left out. The app ids are compared again in Python, since
        MariaDB ignores their case.
        """
        wanted = {
            to_column(app_id)
            for app_id in scope.named
            if not (scope.all_stored and is_endpoint_id(app_id))
        }
        conditions: list[tuple[Sql, Any]] = [
            (self.db.dialect.among("app_id", page), set(page).__contains__)
            for page in pages(wanted)
        ]
        if scope.everything:
            conditions = [(ALWAYS, bool)]
        elif scope.all_stored:
            conditions.append((Sql("SUBSTR(app_id, 1, 3) = 'ep_'"), is_endpoint_id))
        recent = Sql("last_attempt_at >= :since", since=since) if since else ALWAYS
        for condition, is_wanted in conditions:
            rows = self.db.select(
                ["app_id", *columns], ":rest AND :scope", rest=rest, scope=condition & recent
            )
            yield from ((from_column(app_id), *row) for app_id, *row in rows if is_wanted(app_id))

    def _blank_responses(self, request_pks: Iterable[int]) -> None:
        self.db.run_among(
            "UPDATE @attempts SET response = '', is_erased = TRUE WHERE :among AND response <> ''",
            "batch_id",
            request_pks,
        )


def _lock_requests(db: Database, pks: Collection[int]) -> None:
    """Lock these requests' rows. Call this before changing their attempts.

    An erasure locks requests first and attempts second, so the opposite order would deadlock.
    """
    db.lock_rows("requests", pks)


def delete_requests(db: Database, pks: Collection[int]) -> None:
    _lock_requests(db, pks)
    for table, column in (("links", "batch_id"), ("attempts", "batch_id"), ("requests", "id")):
        db.delete(table, column, pks)


def _carried(event_id: str) -> Sql:
    """Return the condition that the outer query's `request` carried this published event."""
    return Sql(
        "request.id IN (SELECT batch_id FROM @links AS link WHERE link.position = :position)",
        position=position_of(event_id),
    )


def _recent(app_id: str | None, since: datetime) -> Sql:
    """Return the FROM and WHERE clauses that select the requests attempted since `since`.

    With an `app_id`, the clauses select only that endpoint's requests.
    """
    of_endpoint = Sql("app_id = :app_id", app_id=to_column(app_id)) if app_id else ALWAYS
    return Sql(
        "FROM @requests AS request WHERE last_attempt_at >= :since AND :of_endpoint",
        since=since,
        of_endpoint=of_endpoint,
    )


def _with_outcomes(attempts: Sequence[AttemptRecord]) -> dict[str, PastRequest]:
    """Return each request that the attempts name, with their overall outcome, by webhook id."""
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
        "search_text": _search_text(request),
        "last_attempt_at": past.last_attempt_at,
        "last_result": past.last_result,
        "delivered": past.delivered,
        "is_replaced": past.is_replaced,
    }


def _search_text(request: RequestRecord) -> str:
    """Return the words of the events in a request's `body`, and those of its rendered body.

    Splitting text into words is slow, so it is done when the row is written, and not per attempt.
    """
    text = search_text_of(_events_in_body(request)) if request.body else ""
    return f"{text or ' '}|{search_text_of([request.rendered])}" if request.rendered else text


def _events_in_body(request: RequestRecord) -> list[str]:
    """Return the JSON of each event of a request that stores its whole body."""
    _, events = split_body(request.webhook_id, request.body.encode())
    return list(map(bytes.decode, events))


def _with_outcome(stored: dict[str, Any], new: PastRequest) -> dict[str, Any]:
    """Merge the outcome of new attempts into a request's stored outcome, and return the result.

    Attempts can be recorded out of order, so the new ones may be older than the stored one.
    """
    merged = stored | {name: True for name in ("delivered", "is_replaced") if getattr(new, name)}
    if new.last_attempt_at >= stored["last_attempt_at"]:
        merged.update(last_attempt_at=new.last_attempt_at, last_result=new.last_result)
    return merged
