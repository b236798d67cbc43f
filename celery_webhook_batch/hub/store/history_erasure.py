"""Finds a text in the recorded requests and responses, and erases parts of the history."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from ...base.encoding import is_endpoint_id
from ...base.paging import pages
from ..records import EndpointScope, RequestRecord, StoredResponse
from .database import Database
from .history import (
    FROM_ATTEMPTS,
    delete_requests,
    from_column,
    lock_requests,
    read_requests,
    request_pks,
    search_text_of_request,
    to_column,
)
from .sql import ALWAYS, Sql, any_of

#: Matches a character that may hide a word from a plain search: anything outside ASCII, and the
#: percent sign, ampersand and backslash, which begin escapes.
_NOT_PLAIN = r"[^\x01-\x24\x27-\x5b\x5d-\x7f]"


class HistoryErasure:
    """The store's operations that an erasure needs on recorded requests and attempts.

    A method that is called with `lock=True` locks each request that it reads.
    """

    db: Database

    def matching_requests(
        self, texts: Sequence[str], scope: EndpointScope, since: datetime | None, *, lock: bool
    ) -> Iterator[RequestRecord]:
        """Yield the requests in `scope` whose `search_text` column contains any of `texts`.

        That column covers only the bodies that are stored in the request's own row. Published
        events that the request merely refers to are in the events table, and are not searched.
        """
        has_text = any_of(self.db.dialect.contains("search_text", text) for text in texts)
        rest = Sql("FROM @requests AS request WHERE :has_text", has_text=has_text)
        return read_requests(
            self.db, {pk for _, pk in self._select_in_scope(["id"], rest, scope, since)}, lock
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
        rest = Sql(f"{FROM_ATTEMPTS} WHERE :may_match", may_match=may_match)
        return map(
            StoredResponse._make,
            self._select_in_scope(["webhook_id", "response"], rest, scope, since),
        )

    def blank_responses(self, webhook_ids: Collection[str]) -> None:
        """Erase the stored response of every attempt at these requests."""
        with self.db.transaction():
            lock_requests(self.db, pks := request_pks(self.db, webhook_ids).values())
            self._blank_responses(pks)

    def replace_requests(self, requests: Sequence[RequestRecord], removed: Collection[int]) -> None:
        """Overwrite stored requests with these copies, from which an erasure has removed events.

        Each request loses its rendered body and its responses, and is marked so that it is never
        sent again. A request with no events left is deleted. `removed` has the row ids of erased
        published events, whose links to requests are deleted too.
        """
        with self.db.transaction():
            pks = request_pks(self.db, [request.webhook_id for request in requests])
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
                    "search_text": search_text_of_request(request._replace(rendered=None)),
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

    def _blank_responses(self, pks: Iterable[int]) -> None:
        self.db.run_among(
            "UPDATE @attempts SET response = '', is_erased = TRUE WHERE :among AND response <> ''",
            "batch_id",
            pks,
        )
