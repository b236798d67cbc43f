"""Tells the hub what became of its rows, and fills an app's window in Redis from it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..base.text import name_and_line
from ..buffer import Window
from ..buffer.window import Exchange
from ..errors import BufferFull
from .hub import Hub, News, Page, Report, Room
from .routes import ResolverFailed, Route

#: An endpoint that is new or failing gets the small window, so that dead ones cost Redis little.
_SMALL_BYTES, _LARGE_BYTES = 128 * 1024, 2 * 2**20
_MOST_EVENTS = 4000


class Feeder:
    """Both methods raise `ResolverFailed` if the hub's database cannot be reached."""

    def __init__(
        self, app_id: str, route: Route, window: Window, call: Callable[[Callable[[], Any]], Any]
    ) -> None:
        """`call` runs a function where it may use the database."""
        self._app_id, self._route, self._window, self._call = app_id, route, window, call

    def refill(self) -> None:
        """Before a flush."""
        if not self._route.hub:
            return
        exchange = self._window.begin(self._app_id, refill=True)
        if not exchange.is_open:
            return
        page: Page | None = self._ask(partial(self._read, self._route.hub, exchange))
        try:
            self._window.finish(exchange, *page or ())
        except BufferFull as error:
            if exchange.condition.is_empty:  # Otherwise sending what is there frees memory.
                raise ResolverFailed(str(error)) from None

    def record(self, news: News | None = None) -> bool:
        """After a flush. Returns whether any row had been settled."""
        if not (hub := self._route.hub):
            return False
        exchange = self._window.begin(self._app_id, refill=False)
        report = Report(exchange.condition, self._route.stored, news or News())
        self._ask(partial(_tell, hub, exchange, report))
        if exchange.is_open:
            self._window.finish(exchange)
        return bool(exchange.fates)

    def _ask(self, function: Callable[[], Any]) -> Any:
        try:
            return self._call(function)
        except Exception as error:
            raise ResolverFailed(f"the event log raised {name_and_line(error)}") from None

    def _read(self, hub: Hub, exchange: Exchange) -> Page | None:
        hub.settle(exchange.fates)
        if exchange.rows is None:
            return None
        settings = self._route.settings
        size = _LARGE_BYTES if exchange.is_draining else _SMALL_BYTES
        most_events = max(_MOST_EVENTS, settings.max_events)
        most_bytes = min(max(size, settings.max_bytes), settings.max_backlog_bytes // 2)
        is_half_full = len(exchange.rows) > most_events // 2 or exchange.bytes > most_bytes // 2
        # One large event is no reason to stop: it can be set aside only if another follows it.
        if is_half_full and (len(exchange.rows) != 1 or exchange.bytes > 4 * _LARGE_BYTES):
            return Page([], has_more=True)
        free = most_events - len(exchange.rows), most_bytes - exchange.bytes
        return hub.read([Room(self._app_id, exchange.rows, *free)])[self._app_id]


def _tell(hub: Hub, exchange: Exchange, report: Report) -> None:
    if report.news.has_delivered:  # First, or recovery could take the empty queue for a skip.
        hub.review([report])
        hub.settle(exchange.fates)
    else:  # Whether rows still wait depends on their fates.
        hub.settle(exchange.fates)
        hub.review([report])
