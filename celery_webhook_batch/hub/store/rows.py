"""How records are laid out in columns. Every store has the same tables, and so uses these."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ...base.encoding import is_endpoint_id
from ...base.entries import Row
from ...base.paging import PAGE, STATEMENT_SIZE, pages, pages_by_size
from ..records import (
    Attempt,
    Erasure,
    Event,
    LoggedEvent,
    Notice,
    Request,
    Subscriber,
    Sync,
    Tombstone,
    Waiting,
)
from ..search.searching import search_text_of_published

Columns = dict[str, Any]

#: Any character but those of ASCII other than the percent sign, the ampersand and the backslash.
NOT_PLAIN = r"[^\x01-\x24\x27-\x5b\x5d-\x7f]"
#: What a later attempt can change in its request's row.
REQUEST_OUTCOME = ("last_attempt_at", "last_result", "delivered", "is_replaced")
#: Those of a `Request` but `positions` and `search_text`, in its order.
REQUEST_COLUMNS = ("webhook_id", "app_id", "body", "event_count", "time_ms", "format", "rendered")
ATTEMPT_COLUMNS = (
    "at",
    "delivered",
    "status",
    "error",
    "duration",
    "response",
    "is_erased",
    "host",
)
SUBSCRIBER_COLUMNS = (
    "tenant",
    "paused_by",
    "gone_at",
    "challenge_due_at",
    "kind",
    *Subscriber._fields[:-1],
)
#: The body, or its start, comes after these.
LOGGED_COLUMNS = ("id", "event_id", "tenant", "event_type", "created_at")
#: Each page of pruning is a transaction, and these keep it short.
EVENTS_IN_A_PAGE, LINKS_IN_A_PAGE = 500, 10_000
#: A search by fate looks at so many pairs of an endpoint and a state one by one.
FEW_FATES = 20
#: Well under SQLite's limit.
PARTS_IN_A_UNION = 128


def to_column(app_id: str) -> str:
    """An app id may hold a NUL, which a text column may not."""
    return quote(app_id, safe="")


from_column = unquote


def event_row(event: Event) -> Columns:
    return event._asdict() | {
        "size": len(event.body.encode()),
        "search_text": search_text_of_published(event.body),
        "prunable_from": event.created_at,
    }


def subscribers_of(tenant: str, found: Iterable[Sequence[Any]]) -> list[Subscriber]:
    """From `SUBSCRIBER_COLUMNS`. Tenants are compared again, since MariaDB ignores case."""
    pairs = (
        (
            its_tenant,
            Subscriber._make([*own, own[-1] and not (paused or gone or due or kind == "poll")]),
        )
        for its_tenant, paused, gone, due, kind, *own in found
    )
    return [one for its_tenant, one in pairs if its_tenant == tenant or one.all_tenants]


def waiting_of(app_ids: Iterable[str], found: Iterable[Sequence[Any]]) -> dict[str, list[Waiting]]:
    """From an app id, an event id, `generation`, `is_replay`, and the event's part of `Waiting`."""
    by_app: dict[str, list[Waiting]] = {app_id: [] for app_id in app_ids}
    for app_id, event_id, generation, is_replay, *event in found:
        by_app[app_id].append(Waiting._make([Row(event_id, generation), *event, bool(is_replay)]))
    return by_app


def logged_events(
    found: Sequence[Sequence[Any]], fates: Iterable[Sequence[Any]]
) -> list[LoggedEvent]:
    """From `LOGGED_COLUMNS` and the body; and each delivery's position, app id and state."""
    states = defaultdict[int, Any](dict)
    for position, app_id, state in fates:
        states[position][app_id] = state
    return [LoggedEvent(*list[Any]([*values, states[position]])) for position, *values in found]


def audience_pages(
    audiences: Mapping[tuple[int, ...], Collection[str]],
) -> Iterator[list[tuple[tuple[int, ...], list[str]]]]:
    """Pairs of endpoints' ids and events' ids, as many as one statement can make deliveries of."""
    parts = [(ids, page) for ids, its in audiences.items() for page in pages(its, PAGE // 2)]
    return pages_by_size(parts, lambda one: len(one[1]), PAGE // 2, PARTS_IN_A_UNION)


def request_rows(attempts: Sequence[Attempt]) -> dict[str, Columns]:
    """By webhook id, as these attempts leave them."""
    rows: dict[str, Columns] = {}
    for attempt in sorted(attempts, key=lambda one: one.at):
        request = attempt.request
        earlier = rows.get(request.webhook_id, {})
        rows[request.webhook_id] = {name: getattr(request, name) for name in REQUEST_COLUMNS} | {
            "app_id": to_column(request.app_id),
            "search_text": request.search_text or "",
            "last_attempt_at": attempt.at,
            "last_result": attempt.result,
            "delivered": earlier.get("delivered") or attempt.delivered,
            "is_replaced": earlier.get("is_replaced") or attempt.is_replaced,
        }
    return rows


def with_outcome(stored: Mapping[str, Any], new: Columns) -> Columns:
    """A request's `REQUEST_OUTCOME` after further attempts, which may be older than its last."""
    last = new if new["last_attempt_at"] >= stored["last_attempt_at"] else stored
    flags = {name: True for name in ("delivered", "is_replaced") if new[name]}
    return {**stored, **{name: last[name] for name in ("last_attempt_at", "last_result")}, **flags}


def link_rows(
    attempts: Sequence[Attempt], pks: Mapping[str, int], new: Collection[str]
) -> list[Columns]:
    carried = {one.request.webhook_id: one.request.positions for one in attempts}
    return [{"batch_id": pks[key], "position": one} for key in new for one in carried[key]]


def attempt_rows(
    attempts: Sequence[Attempt], pks: Mapping[str, int], left: Collection[str]
) -> list[Columns]:
    return [
        {"batch_id": pks[key], **{name: getattr(one, name) for name in ATTEMPT_COLUMNS}}
        for one in attempts
        if (key := one.request.webhook_id) not in left
    ]


def replaced_row(pk: int, request: Request) -> Columns:
    kept = {name: getattr(request, name) for name in ("body", "search_text", "event_count")}
    return {"id": pk, "is_replaced": True, "rendered": None, **kept}


def request_of(values: Sequence[Any], positions: Sequence[int]) -> Request:
    """From its `REQUEST_COLUMNS`."""
    named = dict(zip(REQUEST_COLUMNS, values, strict=True))
    return Request(**named, positions=positions)._replace(app_id=from_column(named["app_id"]))


def app_scopes(
    app_ids: Collection[str], stored_too: bool
) -> Iterator[tuple[list[str] | None, Callable[[str], bool]]]:
    """Values of an app id column, or `None` for all that start with ep_; and the exact test."""
    wanted = {to_column(one) for one in app_ids if not (stored_too and is_endpoint_id(one))}
    yield from ((page, set(page).__contains__) for page in pages(wanted))
    if stored_too:
        yield None, is_endpoint_id


def erasure_row(erasure: Erasure) -> Columns:
    return without_id(_rekeyed(erasure, to_column))


def erasure_of(values: Sequence[Any]) -> Erasure:
    return _rekeyed(Erasure._make(values), from_column)


def tombstone_row(tombstone: Tombstone) -> Columns:
    return without_id(tombstone._replace(app_ids=list(map(to_column, tombstone.app_ids))))


def tombstone_of(values: Sequence[Any]) -> Tombstone:
    return Tombstone._make([list(map(from_column, values[0])), *values[1:]])


def without_id(record: Erasure | Notice | Sync | Tombstone) -> Columns:
    return {name: value for name, value in record._asdict().items() if name != "id"}


def _rekeyed(erasure: Erasure, convert: Callable[[str], str]) -> Erasure:
    webhook_ids, digests = (
        None if some is None else {convert(app_id): value for app_id, value in some.items()}
        for some in (erasure.webhook_ids, erasure.digests)
    )
    return erasure._replace(webhook_ids=webhook_ids or {}, digests=digests)


class Statement(NamedTuple):
    rows: list[Mapping[str, Any]]
    #: Columns of the last row, each with a text that must be appended to it afterwards.
    tails: list[tuple[str, str]]


def statements(
    rows: Sequence[Mapping[str, Any]], length: int, *, is_limited: bool
) -> Iterator[Statement]:
    """With `is_limited`, a text that is too long for one statement is cut into parts."""

    def size(row: Mapping[str, Any]) -> int:
        return sum(len(value) for value in row.values() if isinstance(value, str))

    for page in pages_by_size(rows, size, STATEMENT_SIZE, length):
        texts = {}
        if is_limited and size(last := page[-1]) > STATEMENT_SIZE:
            texts = {name: text for name, text in last.items() if isinstance(text, str)}
            page[-1] = {**last, **{name: text[:STATEMENT_SIZE] for name, text in texts.items()}}
        tails = [
            (name, text[start : start + STATEMENT_SIZE])
            for name, text in texts.items()
            for start in range(STATEMENT_SIZE, len(text), STATEMENT_SIZE)
        ]
        yield Statement(page, tails)
