"""Collects events in place of Redis."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from functools import partial
from http.client import parse_headers
from io import BytesIO
from typing import Any, NamedTuple, cast

from ..base.encoding import PUBLISHED, AppId, clean_app_id
from ..base.entries import without_headings
from ..buffer import Append
from ..delivery.composer import Composer
from ..delivery.routes import Route
from ..errors import ConfigurationError, UnknownApp
from ..intake import intake
from ..intake.sink import TransactionCallbacks, stand_ins
from ..runtime.core import Runtime


class CapturedEvent(NamedTuple):
    app_id: str
    #: As a receiver would decode it.
    event: Any


@dataclass(frozen=True)
class CapturedRequest:
    """What an endpoint would get, in its format and with its signature."""

    app_id: str
    method: str
    #: Its names ignore case.
    headers: Message = field(repr=False)
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


class Captured(Sequence[CapturedEvent]):
    """What would be sent, so far. It compares equal to a list of `(app_id, event)`."""

    def __init__(self) -> None:
        self._calls: list[tuple[Append, Callable[[], bool] | None]] = []
        self._runtime: Runtime | None = None
        self._routes: dict[str, Route] = {}

    def events(self, app_id: AppId | None = None) -> list[Any]:
        wanted = None if app_id is None else clean_app_id(app_id)
        return [one.event for one in self if wanted in (None, one.app_id)]

    def published(self, tenant: AppId | None = None) -> list[Any]:
        """What `publish` was given, whether or not an endpoint wants it."""
        found = (one for one in self._all() if one.app_id.startswith(PUBLISHED))
        return [
            one.event for one in found if tenant is None or one.app_id[1:] == clean_app_id(tenant)
        ]

    def requests(self, app_id: AppId | None = None) -> list[CapturedRequest]:
        """What a worker would send now, app by app. It raises if a format does."""
        wanted, by_app = None if app_id is None else clean_app_id(app_id), defaultdict(list)
        for its_app, event in self._entries():
            if wanted in (None, its_app) and not its_app.startswith(PUBLISHED):
                by_app[its_app].append(event)
        runtime = cast(Runtime, self._runtime)
        return [
            one
            for name, its in by_app.items()
            for one in _requests(runtime, name, self._routes.get(name), its)
        ]

    def clear(self) -> None:
        self._calls.clear()

    def _committed(self) -> list[Append]:
        return [append for append, test in self._calls if test is None or test()]

    def __iter__(self) -> Iterator[CapturedEvent]:
        return (one for one in self._all() if not one.app_id.startswith(PUBLISHED))

    def _all(self) -> Iterator[CapturedEvent]:
        return (CapturedEvent(app_id, json.loads(event)) for app_id, event in self._entries())

    def _entries(self) -> Iterator[tuple[str, bytes]]:
        seen = set()
        for app_id, events, key, *_ in self._committed():
            if key is None or (app_id, key) not in seen:
                seen.add((app_id, key))
                yield from ((app_id, without_headings(event)) for event in events)

    def __getitem__(self, index: Any) -> Any:
        return list(iter(self))[index]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Captured) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


def _requests(
    runtime: Runtime, app_id: str, known: Route | None, events: list[bytes]
) -> Iterator[CapturedRequest]:
    route = known or runtime.routes.resolve(app_id)
    if route.hold == "poll":
        return
    if route.endpoint is None:
        raise UnknownApp(f"App {app_id!r} would get no request: {route.problem.rstrip('.')}.")
    composer = Composer(app_id, route, route.endpoint, runtime.sender)
    length = route.limits.max_events if route.limits.envelope else 1
    for start in range(0, len(events), length):
        wire = BytesIO(composer.compose(composer.batch_of(events[start : start + length])).wire)
        method = wire.readline().split()[0].decode()
        yield CapturedRequest(app_id, method, parse_headers(wire), wire.read())


class _CapturingIntake(intake.Intake):
    is_live = False

    def __init__(self, captured: Captured, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._calls, captured._runtime = captured._calls, runtime
        self._routes = captured._routes

    def look_up(self, app_id: str) -> None:
        if self.runtime.routes.hub_of(app_id):
            with suppress(ConfigurationError):  # `requests` raises that, if it is ever called.
                self._routes[app_id] = self.runtime.routes.resolve(app_id)

    def store(self, append: Append) -> None:
        self._calls.append((append, None))

    def admit(self, append: Append, planned: int) -> float:
        return math.inf

    def prepare(self, appends: Sequence[Append]) -> TransactionCallbacks:
        return TransactionCallbacks(
            lambda: self._calls.extend((append, None) for append in appends)
        )

    def defer(self, connection: Any, append: Append) -> None:
        hooks = intake.django_hooks()
        if hooks.is_test_case(connection):
            self._calls.append((append, hooks.would_commit(connection)))
        else:
            hooks.defer(connection, self, append)


@contextmanager
def capture_events() -> Iterator[Captured]:
    """Validate events as production does, and collect them. Needs no Redis and no worker."""
    captured = Captured()
    stand_in = partial(_CapturingIntake, captured)
    stand_ins.append(stand_in)
    try:
        yield captured
    finally:
        stand_ins.remove(stand_in)
