"""`capture_events`, which collects events in memory during a test, in place of Redis."""

import copy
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
from typing import Any, NamedTuple, TypeVar, cast

from ..base.encoding import PUBLISHED_PREFIX, AppId, clean_app_id
from ..base.entries import without_headings
from ..base.paging import pages
from ..buffer import Append
from ..delivery.composer import Composer
from ..delivery.routes import Route
from ..errors import ConfigurationError, UnknownApp
from ..http import OutgoingRequest
from ..intake import intake
from ..intake.sink import TransactionCallbacks, intake_overrides
from ..runtime.celery_apps import find_celery_app
from ..runtime.core import Runtime, runtime_for

T = TypeVar("T")


class CapturedEvent(NamedTuple):
    """An event that a test's code would have sent, with the app id of its endpoint."""

    app_id: str
    #: The event after a round trip through JSON, as a receiver would decode it.
    event: Any


@dataclass(frozen=True)
class CapturedRequest:
    """The HTTP request that an endpoint would get, in its format and with its signature."""

    app_id: str
    method: str
    #: Header names can be looked up in any case.
    headers: Message = field(repr=False)
    body: bytes

    def json(self) -> Any:
        """Return the body, decoded from JSON."""
        return json.loads(self.body)


class Captured(Sequence[CapturedEvent]):
    """The events that have been captured so far, as a sequence of `(app_id, event)` pairs.

    It compares equal to a list of such pairs. Events that were rolled back, and repeats of an
    idempotency key, are left out.
    """

    def __init__(self) -> None:
        #: Each captured call. Inside Django's `TestCase`, which never commits, a call comes with a
        #: function that returns whether it would have committed.
        self._calls: list[tuple[Append, Callable[[], bool] | None]] = []
        self._runtime: Runtime | None = None
        self._routes: dict[str, Route] = {}
        #: By event id, the instance from which each typed event was made.
        self._instances: dict[str, Any] = {}

    def events(self, app_id: AppId | None = None) -> list[Any]:
        """Return the events that would be sent to one endpoint, or by default to any, in order."""
        wanted = None if app_id is None else clean_app_id(app_id)
        return [captured.event for captured in self if wanted in (None, captured.app_id)]

    def published(self, tenant: AppId | None = None) -> list[Any]:
        """Return the events that were given to `publish` for one tenant, or by default for any.

        An event is included whether or not an endpoint subscribes to it.
        """
        published = (
            captured
            for captured in self._all_events()
            if captured.app_id.startswith(PUBLISHED_PREFIX)
        )
        return [
            captured.event
            for captured in published
            if tenant is None or captured.app_id[1:] == clean_app_id(tenant)
        ]

    def instances(self, cls: type[T], tenant: AppId | None = None) -> list[T]:
        """Return the published events whose type has the class `cls`, as instances of that class.

        Each is a copy of the event's data as it was when it was published. With `tenant`, only that
        tenant's events are returned. Raises `ValueError` if no type in the catalogue has the class,
        since the result would otherwise be empty whatever was published.
        """
        runtime = self._runtime or runtime_for(find_celery_app())
        event_types = runtime.settings.catalogue.values()
        names = {entry.name for entry in event_types if entry.model and entry.model.cls is cls}
        if not names:
            raise ValueError(f"{cls!r} is not the class of any type in webhook_batch_event_types.")
        published = self.published(tenant)
        return [self._instances[event["id"]] for event in published if event["type"] in names]

    def requests(self, app_id: AppId | None = None) -> list[CapturedRequest]:
        """Return the HTTP requests that a worker would send now, to one endpoint or to all.

        They are grouped by endpoint, and a batch has up to `max_events` events. Raises `UnknownApp`
        if an app id has no usable endpoint, and also raises if the endpoint's format fails.
        """
        wanted, by_app_id = None if app_id is None else clean_app_id(app_id), defaultdict(list)
        for event_app_id, event in self._entries():
            if wanted in (None, event_app_id) and not event_app_id.startswith(PUBLISHED_PREFIX):
                by_app_id[event_app_id].append(event)
        runtime = cast(Runtime, self._runtime)
        return [
            request
            for endpoint_app_id, events in by_app_id.items()
            for request in _build_requests(
                runtime, endpoint_app_id, self._routes.get(endpoint_app_id), events
            )
        ]

    def clear(self) -> None:
        """Forget all events that have been captured so far."""
        self._calls.clear()

    def _committed(self) -> list[Append]:
        """Return the events of each captured call, leaving out calls that were rolled back.

        Django's `TestCase` never commits, so there a call counts if it would have been committed.
        """
        return [
            append for append, would_commit in self._calls if would_commit is None or would_commit()
        ]

    def __iter__(self) -> Iterator[CapturedEvent]:
        return (
            captured
            for captured in self._all_events()
            if not captured.app_id.startswith(PUBLISHED_PREFIX)
        )

    def _all_events(self) -> Iterator[CapturedEvent]:
        """Yield every captured event, including the extra record of each `publish` call.

        `Captured.published` reads those extra records. Their `app_id` is `PUBLISHED_PREFIX`
        followed by the tenant.
        """
        return (CapturedEvent(app_id, json.loads(event)) for app_id, event in self._entries())

    def _entries(self) -> Iterator[tuple[str, bytes]]:
        """Yield (app id, JSON) for each committed event, skipping repeats of an idempotency key."""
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


def _build_requests(
    runtime: Runtime, app_id: str, known_route: Route | None, events: list[bytes]
) -> Iterator[CapturedRequest]:
    """Yield the signed requests that would carry the events to one endpoint.

    `known_route` is the endpoint's configuration from when the events were captured. If it is
    `None`, the configuration is looked up now. No request is built for an endpoint that polls for
    its events, or for a queue, bucket or bus on AWS.
    """
    route = known_route or runtime.routes.resolve(app_id)
    if (route.stored and route.stored.polls) or (route.endpoint and route.endpoint.destination):
        return
    if route.endpoint is None:
        raise UnknownApp(f"Endpoint {app_id!r} would get no request: {route.problem.rstrip('.')}.")
    composer = Composer(app_id, route, route.endpoint, runtime.sender)
    batch_size = route.limits.max_events if route.limits.envelope else 1
    for page in pages(events, batch_size):
        request = composer.compose(composer.build_batch(page))
        wire = BytesIO(cast(OutgoingRequest, request).wire)
        method = wire.readline().split()[0].decode()
        yield CapturedRequest(app_id, method, parse_headers(wire), wire.read())


class _CapturingIntake(intake.Intake):
    """A stand-in for `Intake` that validates events as usual, but records them in a `Captured`."""

    is_live = False

    def __init__(self, captured: Captured, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._calls, captured._runtime = captured._calls, runtime
        self._routes, self._instances = captured._routes, captured._instances

    def note_instance(self, event_id: str, instance: object) -> None:
        """Keep a copy of the instance, which cannot always be rebuilt from the event's JSON."""
        self._instances[event_id] = copy.deepcopy(instance)

    def look_up(self, app_id: str) -> None:
        """Read an endpoint's configuration from the database, and keep it for `Captured.requests`.

        The read cannot wait until the requests are built. The endpoint may be visible only inside
        the transaction that is open now.
        """
        if self.runtime.routes.hub_of(app_id):
            with suppress(ConfigurationError):  # `Captured.requests` raises this error later.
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
    """Collect the events that the code inside the `with` block would send, in a `Captured`.

    Events are validated as in production, but no Redis and no worker is needed. The capture covers
    every thread of the process.
    """
    captured = Captured()
    stand_in = partial(_CapturingIntake, captured)
    intake_overrides.append(stand_in)
    try:
        yield captured
    finally:
        intake_overrides.remove(stand_in)
