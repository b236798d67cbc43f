"""Plain-text views of what `operations` returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from ..base.text import plural, printable, span

if TYPE_CHECKING:
    from ..operations import AppStatus, Attempt


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [
        header,
        *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _next_attempt(status: AppStatus) -> str | None:
    if status.next_attempt_at is None:
        return None
    wait = (status.next_attempt_at - datetime.now(timezone.utc)).total_seconds()
    return f"in {span(wait)}" if wait > 0 else "due"


def status_table(statuses: Sequence[AppStatus]) -> list[str]:
    header: Sequence[str]
    rows: list[Sequence[object]]
    header = ("APP", "STATE", "EVENTS", "BYTES", "OLDEST", "ATTEMPTS", "NEXT", "DEAD", "LAST ERROR")
    rows = [
        (
            one.app_id,
            f"paused ({one.paused_reason})" if one.paused_reason else one.state,
            f"{one.events:,}",
            f"{one.bytes:,}",
            None if one.oldest_age is None else span(one.oldest_age),
            one.attempts,
            _next_attempt(one),
            f"{one.dead_events:,}",
            one.last_error,
        )
        for one in statuses
    ]
    if any(one.tenant for one in statuses):
        header = (header[0], "TENANT", "HOST", *header[1:])
        rows = [
            (row[0], one.tenant, one.host, *row[1:])
            for one, row in zip(statuses, rows, strict=True)
        ]
    return table(header, rows) + [note for one in statuses for note in _notes(one)]


def _notes(one: AppStatus) -> Iterator[str]:
    if one.refused_event:
        event = one.refused_event[:200]
        yield f"{one.app_id} is blocked by an event that its endpoint refuses: {event}"
    if one.render_error and one.dead_events:
        yield f"{one.app_id} has had an event set aside: {one.render_error.rstrip('.')}."
    if one.in_doubt:
        count = plural(one.in_doubt, "event")
        yield f"{one.app_id} has {count} in doubt; `replay --in-doubt` sends them."
    if one.in_outbox is None:
        yield f"{one.app_id} may have further events in a database that was not read."
    if one.in_outbox:
        yield f"{one.app_id} has {plural(one.in_outbox, 'event')} in the database's outbox."


def attempt_table(attempts: Sequence[Attempt]) -> list[str]:
    rows = [
        (
            f"{one.time:%Y-%m-%d %H:%M:%S}",
            one.webhook_id,
            one.events,
            one.status or one.error,
            f"{one.duration * 1000:,.0f} ms",
            one.response[:200].strip(),
        )
        for one in attempts
    ]
    return table(("TIME (UTC)", "WEBHOOK ID", "EVENTS", "RESULT", "TOOK", "RESPONSE"), rows)
