"""Where validated events go. Tests put a stand-in here."""

import json
import logging
from collections.abc import Sequence
from typing import cast

from .. import signals
from ..base.encoding import MAX_EVENTS_IN_A_CALL
from ..base.entries import without_headings
from ..buffer import Append, Wakeup
from ..errors import WebhookBatchError
from ..runtime.core import Runtime

logger = logging.getLogger(__name__)


class Sink:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def store(self, append: Append) -> None:
        if ticket := self.runtime.appender.append_or_raise(append):
            self.runtime.wake([Wakeup(append.app_id, ticket)])

    def admit(self, append: Append, planned: int) -> float:
        """Raise if `planned` more bytes would not fit. Otherwise return the app's free bytes."""
        return self.runtime.appender.ask_for_room(append.app_id, planned, append.idempotency_key)

    def commit(self, appends: Sequence[Append]) -> None:
        """Store what was admitted. It never raises, since nobody could act on that any more."""
        appends = _merged(appends)
        try:
            results = self.runtime.appender.append(appends, admitted=True)
        except WebhookBatchError as error:
            results = [error] * len(appends)
        wakeups = []
        for append, result in zip(appends, results, strict=True):
            if isinstance(result, WebhookBatchError):
                _report_dropped(append, result)
            elif result:
                wakeups.append(Wakeup(append.app_id, result))
        try:
            self.runtime.wake(wakeups)
        except Exception:  # In eager mode the whole flush runs here.
            logger.exception("Could not flush after the commit.")


def _merged(appends: Sequence[Append]) -> list[Append]:
    """As few appends as keep each app's order, each idempotency key and the limit on a call."""
    merged: list[Append] = []
    #: For each app, where in `merged` its append stands that later ones can still join.
    joinable: dict[str, int] = {}
    for append in appends:
        at = joinable.pop(append.app_id, None)
        if append.idempotency_key is not None:
            merged.append(append)
            continue
        if at is None or len(merged[at].events) + len(append.events) > MAX_EVENTS_IN_A_CALL:
            at = len(merged)
            merged.append(Append(append.app_id, []))
        cast(list[bytes], merged[at].events).extend(append.events)
        if append.has_headings:
            merged[at] = merged[at]._replace(has_headings=True)
        joinable[append.app_id] = at
    return merged


def _report_dropped(append: Append, error: WebhookBatchError) -> None:
    logger.error(
        "Dropped %d events of app %r after their transaction committed. %s",
        *(len(append.events), append.app_id, error),
    )
    for event in append.events:
        signals.event_dropped.send(
            sender=append.app_id,
            app_id=append.app_id,
            event=json.loads(without_headings(event)),
            idempotency_key=append.idempotency_key,
            error=error,
        )


class Admissions:
    """Asks Redis for room once for each app in a transaction, and counts from there."""

    def __init__(self) -> None:
        self._planned: dict[str, int] = {}
        self._room: dict[str, float] = {}

    def admit(self, sink: Sink, append: Append) -> None:
        planned = self._planned.get(append.app_id, 0) + sum(map(len, append.events))
        if planned > self._room.get(append.app_id, 0):
            self._room[append.app_id] = sink.admit(append, planned)
        self._planned[append.app_id] = planned


def commit_all(items: Sequence[tuple[Sink, Append]]) -> None:
    by_sink: dict[Sink, list[Append]] = {}
    for sink, append in items:
        by_sink.setdefault(sink, []).append(append)
    for sink, appends in by_sink.items():
        sink.commit(appends)
