"""The requests that were made, and their attempts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote, unquote

from ...base.encoding import is_endpoint_id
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
from ..search.search_terms import Query
from .database import Database, as_dict
from .events import position_of
from .sql import ALWAYS, Sql, any_of, columns_of

#: Any character but those of ASCII other than the percent sign, the ampersand and the backslash.
_NOT_PLAIN = r"[^\x01-\x24\x27-\x5b\x5d-\x7f]"
#: What a later attempt can change in its request's row.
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
_AMONG = "FROM @requests AS request WHERE :among"
_ATTEMPTS = "FROM @attempts AS attempt JOIN @requests AS request ON request.id = attempt.batch_id"


def to_column(app_id: str) -> str:
    """Percent-encode an app id, which may hold a NUL, though a text column may not."""
    return quote(app_id, safe="")


from_column = unquote


class History:
    """Stores requests and attempts. With `lock`, a method locks each request that it reads."""

    db: Database

    def add_attempts(self, attempts: Sequence[AttemptRecord]) -> set[str]:
        """Store attempts in any order, and each request with the first attempt that comes.

        Return the webhook ids that were left out, since somebody has locked their rows.
        """
        with self.db.transaction():
            return {left for page in pages(attempts) for left in self._add_attempts(page)}

    def requests_with(
        self, positions: Collection[int], *, lock: bool = False
    ) -> Iterator[RequestRecord]:
        """Yield the requests that carried any of the events at these positions, oldest first."""
        rest = "FROM @links AS link WHERE :among"
        rows = self.db.select_among(["batch_id"], rest, "link.position", positions)
        return self._requests({pk for (pk,) in rows}, lock)

    def past_requests(
        self, webhook_ids: Collection[str], *, lock: bool = False
    ) -> list[PastRequest]:
        """Return these requests with their outcomes, oldest first."""
        requests = list(self._requests(self._pks(webhook_ids).values(), lock))
        rows = self.db.select_among(
            columns_of("request", ["webhook_id", *_OUTCOME]),
            _AMONG + self.db.dialect.lock * lock,  # A lock makes MariaDB look past a snapshot.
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
        """Return whether a later request to the same app carried one of its published events."""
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
        named: Query,
        app_ids: Collection[str] | None = None,
        part: slice = slice(None),
        until: datetime | None = None,
    ) -> list[PastAttempt]:
        """Return the attempts at the event or the request that the query names, newest first."""
        wanted = Sql("request.webhook_id = :id", id=named.webhook_id)
        if named.event_id:
            wanted = _carried(named.event_id)
        if until:
            wanted &= Sql("attempt.at <= :until", until=until)
        if app_ids is not None:
            wanted &= self.db.dialect.among("request.app_id", list(map(to_column, app_ids)))
        start = part.start or 0
        rows = self.db.select(
            ["request.app_id", "request.webhook_id", *columns_of("attempt", _ATTEMPT_FIELDS)],
            f"{_ATTEMPTS} WHERE :wanted ORDER BY attempt.at DESC, attempt.id DESC "
            "LIMIT :most OFFSET :start",
            wanted=wanted,
            most=2**62 if part.stop is None else part.stop - start,
            start=start,
        )
        return [PastAttempt(from_column(app_id), *fields) for app_id, *fields in rows]

    def rendered_starts(self, event_id: str, length: int) -> dict[str, str]:
        """Return, by app id, the start of the last body that a format made with this event."""
        rest = (
            "FROM @requests AS request WHERE :carried AND rendered IS NOT NULL "
            "ORDER BY last_attempt_at"
        )
        last = as_dict(self.db.select(["app_id", "id"], rest, carried=_carried(event_id)))
        columns = ["app_id", "SUBSTR(rendered, 1, :length)"]
        rows = self.db.select_among(
            columns, f"{_AMONG} ORDER BY id", "id", last.values(), length=length
        )
        return {from_column(app_id): text for app_id, text in rows}

    def request_time(self, app_id: str | None, since: datetime, newer: int) -> datetime | None:
        """Return when the request with so many newer ones was last tried, if that is since then."""
        rows = self.db.select(
            ["request.last_attempt_at"],
            ":recent ORDER BY last_attempt_at DESC LIMIT 1 OFFSET :newer",
            recent=_recent(app_id, since),
            newer=newer,
        )
        return rows[0][0] if rows else None

    def timings(self, app_id: str | None, since: datetime) -> list[Timing]:
        """Return the timings of the attempts since then, for one app or for all."""
        rows = self.db.select(
            columns_of("attempt", Timing._fields),
            "FROM @attempts AS attempt "
            "WHERE batch_id IN (SELECT request.id :recent) AND attempt.at >= :since",
            recent=_recent(app_id, since),
            since=since,
        )
        return list(map(Timing._make, rows))

    def matching_requests(
        self, texts: Sequence[str], apps: EndpointScope, since: datetime | None, *, lock: bool
    ) -> Iterator[RequestRecord]:
        """Yield the requests with any of the texts in their own search text."""
        has_text = any_of(self.db.dialect.contains("search_text", text) for text in texts)
        rest = Sql("FROM @requests AS request WHERE :has_text", has_text=has_text)
        return self._requests({pk for _, pk in self._of_apps(["id"], rest, apps, since)}, lock)

    def answers(
        self, word: str, apps: EndpointScope, since: datetime | None
    ) -> Iterator[StoredResponse]:
        """Yield at least the answers that have the word in any case, or might once decoded."""
        dialect = self.db.dialect
        may_be_encoded = Sql(dialect.regular_expression.format("response"), pattern=_NOT_PLAIN)
        may_match = dialect.contains("LOWER(response)", word) | may_be_encoded
        rest = Sql(f"{_ATTEMPTS} WHERE :may_match", may_match=may_match)
        return map(
            StoredResponse._make, self._of_apps(["webhook_id", "response"], rest, apps, since)
        )

    def blank_answers(self, webhook_ids: Collection[str]) -> None:
        with self.db.transaction():
            _lock_requests(self.db, pks := self._pks(webhook_ids).values())
            self._blank_answers(pks)

    def replace_requests(self, requests: Sequence[RequestRecord], removed: Collection[int]) -> None:
        """Store requests without the events at those positions, `rendered` or their answers.

        They must not be sent again. A request that has no event left is deleted.
        """
        with self.db.transaction():
            pks = self._pks([request.webhook_id for request in requests])
            found = {pks[each.webhook_id]: each for each in requests if each.webhook_id in pks}
            delete_requests(self.db, [pk for pk in found if not found[pk].event_count])
            kept = [
                {name: getattr(request, name) for name in ("body", "search_text", "event_count")}
                | {"id": pk, "is_replaced": True, "rendered": None}
                for pk, request in found.items()
                if request.event_count
            ]
            self.db.update_each("requests", kept)
            self._blank_answers(pk for pk in found if found[pk].event_count)
            self.db.delete("links", "position", removed)

    def _add_attempts(self, attempts: Sequence[AttemptRecord]) -> set[str]:
        db, new = self.db, _request_rows(attempts)
        pks = self._pks(new)
        known = {pk: new.pop(webhook_id) for webhook_id, pk in pks.items()}
        columns = ("id", *_OUTCOME)
        free = db.select_among(
            columns_of("request", columns), _AMONG + db.dialect.lock_if_free, "id", known
        )
        stored = (dict(zip(columns, row, strict=True)) for row in free)
        db.update_each("requests", [_with_outcome(row, known.pop(row["id"])) for row in stored])
        left = {row["webhook_id"] for row in known.values()}
        pks |= db.insert_by_key("requests", list(new.values()), "webhook_id")
        carried = {attempt.request.webhook_id: attempt.request.positions for attempt in attempts}
        links = [
            {"batch_id": pks[webhook_id], "position": position}
            for webhook_id in new
            for position in carried[webhook_id]
        ]
        db.insert("links", links)
        rows = [
            {"batch_id": pks[attempt.request.webhook_id]}
            | {name: getattr(attempt, name) for name in _ATTEMPT_FIELDS}
            for attempt in attempts
            if attempt.request.webhook_id not in left
        ]
        db.insert("attempts", rows)
        return left

    def _pks(self, webhook_ids: Iterable[str]) -> dict[str, int]:
        return as_dict(
            self.db.select_among(["webhook_id", "id"], _AMONG, "webhook_id", webhook_ids)
        )

    def _requests(self, pks: Iterable[int], lock: bool) -> Iterator[RequestRecord]:
        """Yield requests oldest first, and read only a few large ones at a time."""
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

    def _of_apps(
        self, columns: Sequence[str], rest: Sql, apps: EndpointScope, since: datetime | None
    ) -> Iterator[tuple[Any, ...]]:
        """Yield the app id and these columns, for these apps.

        The ids are compared again here, since MariaDB ignores their case.
        """
        wanted = {
            to_column(app_id)
            for app_id in apps.named
            if not (apps.all_stored and is_endpoint_id(app_id))
        }
        scopes: list[tuple[Sql, Any]] = [
            (self.db.dialect.among("app_id", page), set(page).__contains__)
            for page in pages(wanted)
        ]
        if apps.everything:
            scopes = [(ALWAYS, bool)]
        elif apps.all_stored:
            scopes.append((Sql("SUBSTR(app_id, 1, 3) = 'ep_'"), is_endpoint_id))
        recent = Sql("last_attempt_at >= :since", since=since) if since else ALWAYS
        for scope, is_wanted in scopes:
            rows = self.db.select(
                ["app_id", *columns], ":rest AND :scope", rest=rest, scope=scope & recent
            )
            yield from ((from_column(app_id), *row) for app_id, *row in rows if is_wanted(app_id))

    def _blank_answers(self, request_pks: Iterable[int]) -> None:
        self.db.run_among(
            "UPDATE @attempts SET response = '', is_erased = TRUE WHERE :among AND response <> ''",
            "batch_id",
            request_pks,
        )


def _lock_requests(db: Database, pks: Collection[int]) -> None:
    """Lock requests before their attempts, as an erasure does, or the two would deadlock."""
    db.select_among(["id"], f"{_AMONG} ORDER BY id{db.dialect.lock}", "id", sorted(pks))


def delete_requests(db: Database, pks: Collection[int]) -> None:
    _lock_requests(db, pks)
    for table, column in (("links", "batch_id"), ("attempts", "batch_id"), ("requests", "id")):
        db.delete(table, column, pks)


def _carried(event_id: str) -> Sql:
    return Sql(
        "request.id IN (SELECT batch_id FROM @links AS link WHERE link.position = :position)",
        position=position_of(event_id),
    )


def _recent(app_id: str | None, since: datetime) -> Sql:
    own = Sql("app_id = :app_id", app_id=to_column(app_id)) if app_id else ALWAYS
    return Sql(
        "FROM @requests AS request WHERE last_attempt_at >= :since AND :own", since=since, own=own
    )


def _request_rows(attempts: Sequence[AttemptRecord]) -> dict[str, dict[str, Any]]:
    """Return each request's row, by its webhook id, as these attempts leave it."""
    rows: dict[str, dict[str, Any]] = {}
    for attempt in sorted(attempts, key=lambda attempt: attempt.at):
        request = attempt.request
        earlier = rows.get(request.webhook_id, {})
        rows[request.webhook_id] = {name: getattr(request, name) for name in _REQUEST_FIELDS} | {
            "app_id": to_column(request.app_id),
            "search_text": request.search_text or "",
            "last_attempt_at": attempt.at,
            "last_result": attempt.result,
            "delivered": earlier.get("delivered") or attempt.delivered,
            "is_replaced": earlier.get("is_replaced") or attempt.is_replaced,
        }
    return rows


def _with_outcome(stored: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return a request's outcome after further attempts, which may be older than its last."""
    last = new if new["last_attempt_at"] >= stored["last_attempt_at"] else stored
    flags = {name: True for name in ("delivered", "is_replaced") if new[name]}
    return stored | {name: last[name] for name in ("last_attempt_at", "last_result")} | flags
