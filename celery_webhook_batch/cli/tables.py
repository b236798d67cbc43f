"""Formats plain-text tables for the commands, such as those of `status` and `log`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from ..base.text import format_duration, plural, printable

if TYPE_CHECKING:
    from ..operations import AppStatus, Attempt, Verdict


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    """Return the lines of a table with aligned columns. A cell of `None` is shown as "-"."""
    cells = [
        header,
        *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    """Yield a line that says whether the sending side is at fault, then each fault with its fix."""
    yield verdict.headline
    for fault in verdict.faults:
        yield f"  {fault.message} Fix: {fault.fix}"


def status_as_json(status: AppStatus) -> dict[str, object]:
    """Return an endpoint's status as a dict for JSON output.

    The field `silence` is left out. It is internal, and is used only to judge whether the sending
    side is at fault.
    """
    return {name: value for name, value in vars(status).items() if name != "silence"}


def _next_attempt(status: AppStatus) -> str | None:
    """Return the time until the next attempt, as in "in 5 s" or "due", or `None` if unplanned."""
    if status.next_attempt_at is None:
        return None
    wait = (status.next_attempt_at - datetime.now(timezone.utc)).total_seconds()
    return f"in {format_duration(wait)}" if wait > 0 else "due"


def status_table(statuses: Sequence[AppStatus]) -> list[str]:
    """Return the lines that `status` prints: a row for each endpoint, followed by any notes."""
    header: Sequence[str]
    rows: list[Sequence[object]]
    header = ("APP", "STATE", "EVENTS", "BYTES", "OLDEST", "ATTEMPTS", "NEXT", "DEAD", "LAST ERROR")
    rows = [
        (
            status.app_id,
            f"paused ({status.paused_reason})" if status.paused_reason else status.state,
            f"{status.events:,}" if status.is_exact else f"at least {status.events:,}",
            f"{status.bytes:,}",
            None if status.oldest_age is None else format_duration(status.oldest_age),
            status.attempts,
            _next_attempt(status),
            f"{status.dead_events:,}",
            status.last_error,
        )
        for status in statuses
    ]
    if any(status.tenant for status in statuses):
        header = (header[0], "TENANT", "HOST", *header[1:])
        rows = [
            (row[0], status.tenant, status.host, *row[1:])
            for status, row in zip(statuses, rows, strict=True)
        ]
    return table(header, rows) + [note for status in statuses for note in _notes(status)]


def _notes(status: AppStatus) -> Iterator[str]:
    """Yield a sentence for each trouble of an endpoint that the status table has no column for."""
    if status.refused_event:
        event = status.refused_event[:200]
        yield f"{status.app_id} is blocked by an event that its endpoint refuses: {event}"
    if status.render_error and status.dead_events:
        yield f"{status.app_id} has had an event set aside: {status.render_error.rstrip('.')}."
    if status.in_doubt:
        count = plural(status.in_doubt, "event")
        yield (
            f"{status.app_id} has {count} in doubt. If their transactions committed, "
            "`replay --in-doubt` sends them."
        )
    if status.in_outbox is None:
        yield f"{status.app_id} may have more events in a database that was not read."
    if status.in_outbox:
        yield f"{status.app_id} has {plural(status.in_outbox, 'event')} in the database's outbox."


def attempt_table(attempts: Sequence[Attempt]) -> list[str]:
    """Return the lines of a table with a row for each delivery attempt."""
    rows = [
        (
            f"{attempt.time:%Y-%m-%d %H:%M:%S}",
            attempt.webhook_id,
            attempt.events,
            attempt.error or attempt.status,
            f"{attempt.duration * 1000:,.0f} ms",
            attempt.response[:200].strip(),
        )
        for attempt in attempts
    ]
    return table(("TIME (UTC)", "WEBHOOK ID", "EVENTS", "RESULT", "TOOK", "RESPONSE"), rows)
