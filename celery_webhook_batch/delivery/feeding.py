"""Tells an event log what became of its rows, and fills an app's window in Redis from it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..base.text import name_and_line
from ..buffer import Window
from ..buffer.window import Exchange
from ..config.plugins import EventLog, Page
from ..errors import BufferFull
from .routes import ResolverFailed, Route

#: An endpoint that is new or failing gets the small window, so that dead ones cost Redis little.
_SMALL_BYTES, _LARGE_BYTES = 128 * 1024, 2 * 2**20
_MOST_EVENTS = 4000


class Feeder:
    """Both methods raise `ResolverFailed` if the log cannot be reached."""

    def __init__(
        self, app_id: str, route: Route, window: Window, call: Callable[[Callable[[], Any]], Any]
    ) -> None:
        """`call` runs a function where it may use the database."""
        self._app_id, self._route, self._window, self._call = app_id, route, window, call

    def refill(self) -> None:
        """Before a flush."""
        self._exchange(refill=True)

    def record(self) -> bool:
        """After a flush. Returns whether any row had been settled."""
        return self._exchange(refill=False)

    def _exchange(self, *, refill: bool) -> bool:
        log = self._route.log
        exchange = log and self._window.begin(self._app_id, refill=refill)
        if not (log and exchange):
            return False
        try:
            page: Page | None = self._call(partial(self._talk_to, log, exchange))
        except Exception as error:
            raise ResolverFailed(f"the event log raised {name_and_line(error)}") from None
        try:
            self._window.finish(exchange, page.entries if page else (), page.left if page else None)
        except BufferFull as error:
            if (
                not exchange.bytes
            ):  # Otherwise there is still something to send, which frees memory.
                raise ResolverFailed(str(error)) from None
        return bool(exchange.settled)

    def _talk_to(self, log: EventLog, exchange: Exchange) -> Page | None:
        for outcome in ("delivered", "set_aside"):
            if rows := [row for its, rows in exchange.settled if its == outcome for row in rows]:
                log.record(self._app_id, outcome, rows)
        if exchange.rows is None:
            return None
        settings = self._route.settings
        size = _LARGE_BYTES if exchange.is_draining else _SMALL_BYTES
        most_events = max(_MOST_EVENTS, settings.max_events)
        most_bytes = min(max(size, settings.max_bytes), settings.max_backlog_bytes // 2)
        is_half_full = len(exchange.rows) > most_events // 2 or exchange.bytes > most_bytes // 2
        # One large event is no reason to stop: it can be set aside only if another follows it.
        if is_half_full and (len(exchange.rows) != 1 or exchange.bytes > 4 * _LARGE_BYTES):
            return Page([], "more")
        room = most_events - len(exchange.rows), most_bytes - exchange.bytes
        return log.read(self._app_id, exchange.rows, *room)
