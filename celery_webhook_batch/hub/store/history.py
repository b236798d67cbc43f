"""Reads the history: the HTTP requests that were made, and the attempts at each.

The `links` table says which published events a request carried. It names each event by its
*position*, which is the event's row id.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields
from datetime import datetime
from urllib.parse import quote, unquote

from ...base import rendered_bodies
from ...base.encoding import split_body
from ...base.paging import STATEMENT_SIZE, pages, pages_by_size
from ..records import PastAttempt, PastRequest, RequestRecord, Timing
from ..search.search_terms import Query, search_text_of
from .database import Database, as_dict
from .events import position_of
from .sql import Sql, columns_of

#: The columns of a request's row that a later attempt can change.
OUTCOME_COLUMNS = ("last_attempt_at", "last_result", "delivered", "is_replaced")
_REQUEST_FIELDS = ("webhook_id", "app_id", "body", "event_count", "time_ms", "format", "rendered")
#: The columns of an attempt's row. The first two fields of the record come from its request.
ATTEMPT_FIELDS = tuple(field.name for field in fields(PastAttempt)[2:])
FROM_REQUESTS_AMONG = "FROM @requests AS request WHERE :among"
FROM_ATTEMPTS = (
    "FROM @attempts AS attempt JOIN @requests AS request ON request.id = attempt.batch_id"
)


def to_column(app_id: str) -> str:
    """Percent-encode an app id for storage, since it may hold a NUL and a text column may not."""
    return quote(app_id, safe="")


from_column = unquote


class History:
    """The store's operations that read recorded requests and attempts.

    A method that is called with `lock=True` locks each request that it reads.

    To save space, a request's stored `rendered` body may hold references to its events instead of
    their data. The module `rendered_bodies` describes the references. Only the methods
    `past_requests` and `rendered_starts` replace them with the data again.
    """

    db: Database

    def requests_with(
        self, positions: Collection[int], *, lock: bool = False
    ) -> Iterator[RequestRecord]:
        """Yield the requests that carried any of the events with these row ids, oldest first."""
        return read_requests(self.db, requests_carrying(self.db, positions), lock)

    def past_requests(
        self, webhook_ids: Collection[str], *, lock: bool = False
    ) -> list[PastRequest]:
        """Return the requests with these webhook ids, each with its outcome, oldest first."""
        requests = list(
            self._as_sent(read_requests(self.db, request_pks(self.db, webhook_ids).values(), lock))
        )
        rows = self.db.select_among(
            columns_of("request", ["webhook_id", *OUTCOME_COLUMNS]),
            # A locking read makes MariaDB return the current row, and not its snapshot's.
            FROM_REQUESTS_AMONG + self.db.dialect.lock * lock,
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
            ["request.app_id", "request.webhook_id", *columns_of("attempt", ATTEMPT_FIELDS)],
            f"{FROM_ATTEMPTS} WHERE :wanted ORDER BY attempt.at DESC, attempt.id DESC "
            "LIMIT :limit OFFSET :start",
            wanted=wanted,
            limit=2**62 if part.stop is None else part.stop - start,
            start=start,
        )
        return [PastAttempt(from_column(app_id), *values) for app_id, *values in rows]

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
            f"{FROM_REQUESTS_AMONG} AND rendered IS NOT NULL ORDER BY id",
            "id",
            last.values(),
            length=length + rendered_bodies.LONGEST_REFERENCE,
        )
        starts = {from_column(app_id): text[:length] for _, app_id, text in rows}
        shortened = [pk for pk, _, text in rows if rendered_bodies.may_have_references(text)]
        for request in self._as_sent(read_requests(self.db, shortened, lock=False)):
            starts[request.app_id] = (request.rendered or "")[:length]
        return starts

    def nth_latest_request_time(self, app_id: str, since: datetime, newer: int) -> datetime | None:
        """Return when one of the endpoint's recent requests was last attempted.

        `newer` is how many more recent requests to skip, so 0 selects the latest request. Only
        requests attempted since `since` count. Return `None` if there are too few of them.
        """
        rows = self.db.select(
            ["request.last_attempt_at"],
            ":recent ORDER BY last_attempt_at DESC LIMIT 1 OFFSET :newer",
            recent=_recent(app_id, since),
            newer=newer,
        )
        return rows[0][0] if rows else None

    def timings(self, app_id: str, since: datetime) -> list[Timing]:
        """Return the time, outcome and duration of each of an endpoint's attempts from `since`."""
        rows = self.db.select(
            columns_of("attempt", Timing._fields),
            "FROM @attempts AS attempt "
            "WHERE batch_id IN (SELECT request.id :recent) AND attempt.at >= :since",
            recent=_recent(app_id, since),
            since=since,
        )
        return list(map(Timing._make, rows))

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


def request_pks(db: Database, webhook_ids: Iterable[str]) -> dict[str, int]:
    """Return the primary key of each of these requests that is stored, by webhook id."""
    return as_dict(
        db.select_among(["webhook_id", "id"], FROM_REQUESTS_AMONG, "webhook_id", webhook_ids)
    )


def requests_carrying(db: Database, positions: Collection[int]) -> set[int]:
    """Return the primary keys of the requests that carried any of the events with these row ids."""
    rest = "FROM @links AS link WHERE :among"
    return set(db.column_among("DISTINCT batch_id", rest, "link.position", positions))


def read_requests(db: Database, pks: Iterable[int], lock: bool) -> Iterator[RequestRecord]:
    """Yield requests by primary key, oldest first. Large ones are read a few at a time."""
    in_order = f"{FROM_REQUESTS_AMONG} ORDER BY id"
    size = "LENGTH(body) + COALESCE(LENGTH(rendered), 0)"
    for page in pages(sorted(pks)):
        sizes = db.select_among(["id", size], in_order + db.dialect.lock * lock, "id", page)
        carried, links = defaultdict(list), "FROM @links AS link WHERE :among ORDER BY id"
        for pk, position in db.select_among(["batch_id", "link.position"], links, "batch_id", page):
            carried[pk].append(position)
        for part in pages_by_size(sizes, lambda row: row[1], 8 * STATEMENT_SIZE):
            wanted = (pk for pk, _ in part)
            for pk, *row in db.select_among(["id", *_REQUEST_FIELDS], in_order, "id", wanted):
                request = RequestRecord(**dict(zip(_REQUEST_FIELDS, row, strict=True)))
                yield request._replace(app_id=from_column(request.app_id), positions=carried[pk])


def lock_requests(db: Database, pks: Collection[int]) -> None:
    """Lock these requests' rows. Call this before changing their attempts.

    An erasure locks requests first and attempts second, so the opposite order would deadlock.
    """
    db.lock_rows("requests", pks)


def delete_requests(db: Database, pks: Collection[int]) -> None:
    lock_requests(db, pks)
    for table, column in (("links", "batch_id"), ("attempts", "batch_id"), ("requests", "id")):
        db.delete(table, column, pks)


def _carried(event_id: str) -> Sql:
    """Return the condition that the outer query's `request` carried this published event."""
    return Sql(
        "request.id IN (SELECT batch_id FROM @links AS link WHERE link.position = :position)",
        position=position_of(event_id),
    )


def _recent(app_id: str, since: datetime) -> Sql:
    """Return the FROM and WHERE clauses for the endpoint's requests attempted since `since`."""
    return Sql(
        "FROM @requests AS request WHERE last_attempt_at >= :since AND app_id = :app_id",
        since=since,
        app_id=to_column(app_id),
    )


def search_text_of_request(request: RequestRecord) -> str:
    """Return the text in which searches look for a recorded request.

    The text has the words of the events in the request's `body`, and then the words of its rendered
    body. Splitting text into words is slow, so call this when the request's row is written, and not
    for each attempt.
    """
    text = search_text_of(_events_in_body(request)) if request.body else ""
    return f"{text or ' '}|{search_text_of([request.rendered])}" if request.rendered else text


def _events_in_body(request: RequestRecord) -> list[str]:
    """Return the JSON of each event of a request that stores its whole body."""
    _, events = split_body(request.webhook_id, request.body.encode())
    return list(map(bytes.decode, events))
