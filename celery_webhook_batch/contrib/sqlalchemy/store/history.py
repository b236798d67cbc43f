"""Requests and their attempts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Select, Text, func, select

from ....base.paging import STATEMENT_SIZE, pages, pages_by_size
from ....hub.records import Answer, Attempt, PastAttempt, PastRequest, Request, Timing
from ....hub.search.searching import Query
from ....hub.store import rows
from .base import Base, columns, unlocked


class History(Base):
    def add_attempts(self, attempts: Sequence[Attempt]) -> set[str]:
        with self.db.transaction():
            return {left for page in pages(attempts) for left in self._add(page)}

    def _add(self, attempts: Sequence[Attempt]) -> set[str]:
        new = rows.request_rows(attempts)
        pks = self._pks(new)
        known = {pk: new.pop(webhook_id) for webhook_id, pk in pks.items()}
        query = unlocked(columns(self.t.requests, ("id", *rows.REQUEST_OUTCOME)))
        free = {row.id: row._asdict() for row in self._each(query, self.t.requests.c.id, known)}
        self.db.update_each(
            self.t.requests, [rows.with_outcome(row, known[pk]) for pk, row in free.items()]
        )
        left = {row["webhook_id"] for pk, row in known.items() if pk not in free}
        self.db.insert(self.t.requests, list(new.values()), "webhook_id")
        pks |= self._pks(new)
        self.db.insert(self.t.links, rows.link_rows(attempts, pks, new))
        self.db.insert(self.t.attempts, rows.attempt_rows(attempts, pks, left))
        return left

    def requests_with(self, positions: Collection[int], *, lock: bool = False) -> Iterator[Request]:
        links = self.t.links.c
        return self._requests(
            {pk for (pk,) in self._each(select(links.batch_id), links.position, positions)}, lock
        )

    def past_requests(
        self, webhook_ids: Collection[str], *, lock: bool = False
    ) -> list[PastRequest]:
        requests = list(self._requests(self._pks(webhook_ids).values(), lock))
        query = columns(self.t.requests, ("webhook_id", *rows.REQUEST_OUTCOME))
        query = query.with_for_update() if lock else query  # So MariaDB looks past a snapshot.
        found = {
            key: its for key, *its in self._each(query, self.t.requests.c.webhook_id, webhook_ids)
        }
        return [
            PastRequest._make([one, *found[one.webhook_id]])
            for one in requests
            if one.webhook_id in found
        ]

    def is_overtaken(self, past: PastRequest) -> bool:
        b, links, request = self.t.requests.c, self.t.links.c, past.request
        later = (
            select(b.id)
            .join_from(self.t.links, self.t.requests, b.id == links.batch_id)
            .where(
                self._is(b.app_id, rows.to_column(request.app_id)),
                b.last_attempt_at > past.last_attempt_at,
                b.webhook_id != request.webhook_id,
            )
        )
        return bool(self._each(later.limit(1), links.position, request.positions))

    def past_attempts(
        self,
        named: Query,
        app_ids: Collection[str] | None = None,
        part: slice = slice(None),
        until: datetime | None = None,
    ) -> list[PastAttempt]:
        a, b = self.t.attempts.c, self.t.requests.c
        query = self._attempts(
            select(b.app_id, b.webhook_id, *(a[one] for one in rows.ATTEMPT_COLUMNS))
        )
        carrying = a.batch_id.in_(self._carrying(named.event_id))
        query = query.where(carrying if named.event_id else b.webhook_id == named.webhook_id)
        query = query.where(a.at <= until) if until else query
        if app_ids is not None:
            query = query.where(b.app_id.in_(list(map(rows.to_column, app_ids))))
        found = self.db.all(query.order_by(a.at.desc(), a.id.desc()).slice(part.start, part.stop))
        return [PastAttempt(rows.from_column(app_id), *values) for app_id, *values in found]

    def rendered_starts(self, event_id: str, length: int) -> dict[str, str]:
        b = self.t.requests.c
        own = select(b.app_id, b.id).where(
            b.id.in_(self._carrying(event_id)), b.rendered.is_not(None)
        )
        last = dict(self.db.all(own.order_by(b.last_attempt_at)))
        starts = select(b.app_id, func.substr(b.rendered, 1, length)).order_by(b.id)
        return {
            rows.from_column(app_id): text
            for app_id, text in self._each(starts, b.id, last.values())
        }

    def request_time(self, app_id: str | None, since: datetime, newer: int) -> datetime | None:
        at = self.t.requests.c.last_attempt_at
        newest = self._recent(at, app_id, since).order_by(at.desc())
        return next(iter(self.db.column(newest.offset(newer).limit(1))), None)

    def timings(self, app_id: str | None, since: datetime) -> list[Timing]:
        a, recent = self.t.attempts.c, self._recent(self.t.requests.c.id, app_id, since)
        query = columns(self.t.attempts, Timing._fields).where(
            a.batch_id.in_(recent), a.at >= since
        )
        return list(map(Timing._make, self.db.all(query)))

    def matching_requests(
        self,
        phrase: str,
        app_ids: Collection[str],
        stored_too: bool,
        since: datetime | None,
        *,
        lock: bool,
    ) -> Iterator[Request]:
        b = self.t.requests.c
        query = select(b.app_id, b.id).where(self._has(b.search_text, phrase))
        return self._requests(
            {pk for _, pk in self._of_apps(query, app_ids, stored_too, since)}, lock
        )

    def answers(
        self, word: str, app_ids: Collection[str], stored_too: bool, since: datetime | None
    ) -> Iterator[Answer]:
        b, response = self.t.requests.c, self.t.attempts.c.response
        query = self._attempts(select(b.app_id, b.webhook_id, response)).where(
            self._has(func.lower(response, type_=Text), word)
            | self._cased(response).regexp_match(rows.NOT_PLAIN)
        )
        return map(Answer._make, self._of_apps(query, app_ids, stored_too, since))

    def blank_answers(self, webhook_ids: Collection[str]) -> None:
        self._blank_answers(self._pks(webhook_ids).values())

    def replace_requests(self, requests: Sequence[Request], removed: Collection[int]) -> None:
        with self.db.transaction():
            pks = self._pks([one.webhook_id for one in requests])
            found = [(pks[one.webhook_id], one) for one in requests if one.webhook_id in pks]
            self._delete_requests([pk for pk, one in found if not one.event_count])
            kept = [rows.replaced_row(pk, one) for pk, one in found if one.event_count]
            self.db.update_each(self.t.requests, kept)
            self._blank_answers(row["id"] for row in kept)
            self._delete(self.t.links.c.position, removed)

    def _pks(self, webhook_ids: Iterable[str]) -> dict[str, int]:
        b = self.t.requests.c
        return dict(self._each(select(b.webhook_id, b.id), b.webhook_id, webhook_ids))

    def _carrying(self, event_id: str) -> Select[Any]:
        e, links = self.t.events.c, self.t.links.c
        position = select(e.id).where(e.event_id == event_id).scalar_subquery()
        return select(links.batch_id).where(links.position == position)

    def _recent(self, column: Any, app_id: str | None, since: datetime) -> Select[Any]:
        b = self.t.requests.c
        query: Select[Any] = select(column).where(b.last_attempt_at >= since)
        return query.where(b.app_id == rows.to_column(app_id)) if app_id else query

    def _attempts(self, query: Select[Any]) -> Select[Any]:
        return query.join_from(
            self.t.attempts, self.t.requests, self.t.requests.c.id == self.t.attempts.c.batch_id
        )

    def _requests(self, pks: Iterable[int], lock: bool) -> Iterator[Request]:
        """Oldest first, and a few large ones at a time."""
        b, links = self.t.requests.c, self.t.links.c
        size = func.length(b.body) + func.coalesce(func.length(b.rendered), 0)
        whole = columns(self.t.requests, ("id", *rows.REQUEST_COLUMNS)).order_by(b.id)
        sized = select(b.id, size).order_by(b.id)
        for page in pages(sorted(pks)):
            sizes = self._each(sized.with_for_update() if lock else sized, b.id, page)
            carried = defaultdict(list)
            for pk, position in self._each(
                select(links.batch_id, links.position).order_by(links.id), links.batch_id, page
            ):
                carried[pk].append(position)
            for some in pages_by_size(sizes, lambda one: one[1], 8 * STATEMENT_SIZE):
                for pk, *values in self._each(whole, b.id, (pk for pk, _ in some)):
                    yield rows.request_of(values, carried[pk])

    def _of_apps(
        self, query: Select[Any], app_ids: Collection[str], stored_too: bool, since: datetime | None
    ) -> Iterator[tuple[Any, ...]]:
        """The query's first column is the app id."""
        b = self.t.requests.c
        query = query.where(b.last_attempt_at >= since) if since else query
        for page, is_wanted in rows.app_scopes(app_ids, stored_too):
            scope = b.app_id.in_(page) if page else b.app_id.startswith("ep_", autoescape=True)
            for column, *values in self.db.all(query.where(scope)):
                if is_wanted(column):
                    yield rows.from_column(column), *values

    def _blank_answers(self, request_pks: Iterable[int]) -> None:
        a = self.t.attempts.c
        for page in pages(request_pks):
            answered = self.t.attempts.update().where(
                self._among(a.batch_id, page), a.response != ""
            )
            self.db.run(answered.values(response="", is_erased=True))
