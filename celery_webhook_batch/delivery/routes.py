"""Looks up the endpoint for an app id, together with the settings that apply to it.

An endpoint comes from `webhook_batch_endpoints`, which is a mapping or a resolver function, or it
is stored in the database.
"""

import difflib
import math
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..base.concealing import conceals_variables
from ..base.encoding import is_endpoint_id
from ..base.text import name_and_line
from ..buffer import BatchLimits
from ..config.endpoint import Endpoint, as_endpoint
from ..config.format_names import UnknownFormat
from ..config.settings import Settings
from ..errors import ConfigurationError, DatabaseUnavailable, UnknownApp
from .hub_protocol import Hub, StoredEndpoint

NO_ENDPOINT = "webhook_batch_endpoints has no endpoint with this app id"
#: A stored endpoint is read again before a request if it was read more than this many seconds ago.
#: So no request starts more than a second after a pause was committed.
FRESH_FOR = 0.8
#: Requests are spaced a little wider than the limit needs, since networks bunch them.
_RATE_MARGIN = 1.02
#: How many stored endpoints a process keeps in parsed form. Each takes a few kilobytes.
_MOST_PARSED = 5000


class ResolverFailed(ConfigurationError):
    """The endpoint could not be looked up just now, because of a fault on the sender's side."""


class Route(NamedTuple):
    """The result of looking up an app id: its endpoint, if any, and the settings that apply."""

    settings: Settings
    endpoint: Endpoint | None
    #: Why `endpoint` is `None`.
    problem: str = ""
    #: False if the endpoint is not valid, so that `settings` may lack the endpoint's own overrides.
    is_known: bool = True
    #: For the app id of a stored endpoint: the database interface, and the endpoint's record.
    hub: Hub | None = None
    stored: StoredEndpoint | None = None
    #: Until this `time.monotonic()`, a request may start without reading the stored endpoint again.
    fresh_until: float = math.inf
    #: Whether, at the lookup, an erasure had yet to remove the endpoint's events from Redis.
    is_being_erased: bool = False
    #: Whether stale events were dropped just after the lookup, with more events behind them.
    has_dropped: bool = False

    @property
    def hold(self) -> str | None:
        """Why nothing may be sent to the stored endpoint, such as "disabled", or else `None`."""
        return self.stored.hold if self.stored else None

    @property
    def limits(self) -> BatchLimits:
        """The size, format and rate limits with which Redis builds the endpoint's batches."""
        settings = self.settings
        if self.endpoint is None:
            return BatchLimits(settings.max_events, settings.max_bytes, envelope=None)
        endpoint_format = settings.format_named(self.endpoint.format)
        destination = self.endpoint.destination
        return BatchLimits(
            settings.max_events,
            settings.max_bytes,
            self.endpoint.gets_batches(endpoint_format),
            settings.concurrency,
            spacing=_RATE_MARGIN / settings.rate_limit if settings.rate_limit else 0,
            format=self.endpoint.format,
            renders=endpoint_format.render is not None,
            address=f"{zlib.crc32(self.endpoint.url.encode()):x}",
            one_per_key=bool(destination and destination.takes_one_per_group),
        )


class Routes:
    """Looks up endpoints by app id, in the settings or in the database."""

    def __init__(self, settings: Settings, get_hub: Callable[[], Hub | None]) -> None:
        self._settings, self._get_hub = settings, get_hub
        endpoints = settings.endpoints
        #: By app id, the least recently used first: a stored endpoint's `request_fields`, and the
        #: route that was built from them.
        self._parsed = OrderedDict[str, tuple[object, Route]]()
        self._parsed_lock = threading.Lock()
        self._resolver = endpoints if callable(endpoints) else None
        self._fixed = {
            app_id: Route(endpoint.applied_to(settings), endpoint)
            for app_id, endpoint in (endpoints.items() if isinstance(endpoints, Mapping) else ())
        }

    def hub_of(self, app_id: str) -> Hub | None:
        """Return the hub (the database interface) if the app id is that of a stored endpoint.

        This goes by the form of the id and makes no query, so the endpoint may not exist.
        """
        return self._get_hub() if is_endpoint_id(app_id) and app_id not in self._fixed else None

    def known_app_ids(self, app_ids: Sequence[str]) -> list[str]:
        """Return the app ids, without those for which this application certainly has no endpoint.

        The ids left out may belong to another application that shares the Redis. A resolver
        function is not called: it is assumed to know every id.
        """
        hub, stored_ids = self._get_hub(), set(filter(self.hub_of, app_ids))
        stored = hub.endpoints(list(stored_ids)).endpoints if hub and stored_ids else {}
        return [
            app_id
            for app_id in app_ids
            if (app_id in stored if app_id in stored_ids else self.may_resolve(app_id))
        ]

    def may_resolve(self, app_id: str) -> bool:
        """Return whether `webhook_batch_endpoints` may define an endpoint for the app id.

        That is so if the setting lists the app id. It is also so if the setting is a resolver
        function and the app id is not that of a stored endpoint. The function is not called.
        """
        return app_id in self._fixed or bool(self._resolver and not self.hub_of(app_id))

    def check(self, app_id: str) -> None:
        """Raise `UnknownApp` if the settings alone show that the app id has no endpoint.

        Neither the resolver function nor the database is asked.
        """
        if app_id in self._fixed or self._resolver or self.hub_of(app_id):
            return
        similar = difflib.get_close_matches(app_id, list(self._fixed)[:1000], n=1)
        advice = f"Did you mean {similar[0]!r}?" if similar else "Add it there."
        if self._get_hub():
            advice += " If it is a tenant, use `publish`, or `publish_on` for a signal."
        raise UnknownApp(f"App id {app_id!r} is not in webhook_batch_endpoints. {advice}")

    def queue(self, app_id: str) -> str | None:
        """Return the Celery queue for the endpoint's flushes, going by the settings alone.

        If `webhook_batch_endpoints` is a function, it is not called.
        """
        route = self._fixed.get(app_id)
        return (route.settings if route else self._settings).queue

    def fixed_endpoints(self) -> list[Endpoint]:
        """Return the endpoints in `webhook_batch_endpoints`, if that setting is a mapping."""
        return [route.endpoint for route in self._fixed.values() if route.endpoint]

    def named_queues(self) -> set[str]:
        """Return the Celery queues that the settings name, globally or for a single endpoint."""
        all_settings = (self._settings, *(route.settings for route in self._fixed.values()))
        return {settings.queue for settings in all_settings if settings.queue}

    def resolve(self, app_id: str) -> Route:
        """Look up the endpoint and settings for an app id. Raises `ResolverFailed` if that fails.

        Unless the settings list the endpoint, this calls the application's resolver function or
        queries the database.
        """
        if app_id in self._fixed:
            return self._fixed[app_id]
        try:
            hub, resolver = self.hub_of(app_id), self._resolver
            route = (
                self.resolve_stored(hub, [app_id])[app_id]
                if hub
                else self._build_route(resolver and partial(resolver, app_id))
            )
        except DatabaseUnavailable as error:
            route = ResolverFailed(str(error))
        if isinstance(route, ResolverFailed):
            raise route
        return route

    def resolve_stored(self, hub: Hub, app_ids: Sequence[str]) -> dict[str, Route | ResolverFailed]:
        """Read stored endpoints together, and return a route or an error for each app id.

        Raises `DatabaseUnavailable`.
        """
        fresh_until, stored = time.monotonic() + FRESH_FOR, hub.endpoints(app_ids)
        routes = dict.fromkeys(app_ids, self._build_route(None, hub))
        for app_id, record in stored.endpoints.items():
            route = self._parse_stored(app_id, record)
            if isinstance(route, Route):
                route = route._replace(
                    hub=hub,
                    stored=record,
                    fresh_until=fresh_until if route.endpoint else math.inf,
                    is_being_erased=app_id in stored.being_erased,
                )
            is_held_as_copy = stored.held_because and not record.hold
            routes[app_id] = ResolverFailed(stored.held_because) if is_held_as_copy else route
        return routes

    @conceals_variables
    def _parse_stored(self, app_id: str, record: StoredEndpoint) -> Route | ResolverFailed:
        """Return a stored endpoint's route, which is parsed again only if its fields changed."""
        fields = record.request_fields
        with self._parsed_lock:
            parsed_fields, route = self._parsed.get(app_id, (None, None))
            if route and parsed_fields == fields:
                self._parsed.move_to_end(app_id)
                return route
        new_route = self._build_route(record.as_endpoint)
        if isinstance(new_route, Route) and new_route.endpoint:
            with self._parsed_lock:
                self._parsed[app_id] = fields, new_route
                if len(self._parsed) > _MOST_PARSED:
                    self._parsed.popitem(last=False)
        return new_route

    def _build_route(
        self, find: Callable[[], object] | None, hub: Hub | None = None
    ) -> Route | ResolverFailed:
        """Return a route for the endpoint that `find` returns, or the error if `find` fails."""
        try:
            if (definition := find() if find else None) is None:
                return Route(self._settings, None, NO_ENDPOINT, hub=hub)
            endpoint = as_endpoint(definition)
            if (
                endpoint.destination
                and (kind := endpoint.destination.kind) not in self._settings.destinations
            ):
                return ResolverFailed(f"webhook_batch_destinations does not list {kind!r}")
            return Route(endpoint.applied_to(self._settings), endpoint)
        except (ResolverFailed, DatabaseUnavailable, UnknownFormat) as error:
            return ResolverFailed(str(error))
        except ConfigurationError as error:
            problem = f"the endpoint is not valid: {error}"
            return Route(self._settings, None, problem, is_known=False)
        except Exception as error:
            return ResolverFailed(f"the endpoint resolver raised {name_and_line(error)}")

    def is_fixed(self, app_id: str) -> bool:
        """Return whether `webhook_batch_endpoints` is a mapping that lists this app id."""
        return app_id in self._fixed
