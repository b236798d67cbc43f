"""Finds an app's endpoint, and the settings in force for it."""

import difflib
import math
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..base.encoding import is_endpoint_id
from ..base.text import name_and_line
from ..buffer import BatchLimits
from ..config.endpoint import Endpoint, as_endpoint
from ..config.format_names import UnknownFormat
from ..config.settings import Settings
from ..errors import ConfigurationError, DatabaseUnavailable, UnknownApp
from .hub_protocol import Hub, StoredEndpoint

NO_ENDPOINT = "webhook_batch_endpoints has no endpoint for this app"
#: So that no request starts more than a second after a pause was committed.
FRESH_FOR = 0.8
#: Requests are spaced a little wider than the limit needs, since networks bunch them.
_RATE_MARGIN = 1.02


class ResolverFailed(ConfigurationError):
    """Nothing is known about the endpoint just now, and that is not the endpoint's fault."""


class Route(NamedTuple):
    settings: Settings
    endpoint: Endpoint | None
    #: Why there is no endpoint.
    problem: str = ""
    #: False if the endpoint is not valid, so that `settings` may lack the endpoint's own overrides.
    is_known: bool = True
    #: The hub, if the app is one of its own, and what it has stored for it.
    hub: Hub | None = None
    stored: StoredEndpoint | None = None
    #: Until then, by `time.monotonic()`, a request may start without another look at the row.
    fresh_until: float = math.inf
    #: When the row was read, an erasure had yet to reach the app's events in Redis.
    is_being_erased: bool = False

    @property
    def hold(self) -> str | None:
        """Why the hub allows no request now."""
        return self.stored.hold if self.stored else None

    @property
    def limits(self) -> BatchLimits:
        settings = self.settings
        if self.endpoint is None:
            return BatchLimits(settings.max_events, settings.max_bytes, envelope=None)
        its_format = settings.format_named(self.endpoint.format)
        return BatchLimits(
            settings.max_events,
            settings.max_bytes,
            self.endpoint.gets_batches(its_format),
            settings.concurrency,
            spacing=_RATE_MARGIN / settings.rate_limit if settings.rate_limit else 0,
            format=self.endpoint.format,
            renders=its_format.render is not None,
            address=f"{zlib.crc32(self.endpoint.url.encode()):x}",
        )


class Routes:
    def __init__(self, settings: Settings, get_hub: Callable[[], Hub | None]) -> None:
        self._settings, self._get_hub = settings, get_hub
        endpoints = settings.endpoints
        self._resolver = endpoints if callable(endpoints) else None
        self._fixed = {
            app_id: Route(endpoint.applied_to(settings), endpoint)
            for app_id, endpoint in (endpoints.items() if isinstance(endpoints, Mapping) else ())
        }

    def hub_of(self, app_id: str) -> Hub | None:
        return self._get_hub() if is_endpoint_id(app_id) and app_id not in self._fixed else None

    def with_endpoints(self, app_ids: Sequence[str]) -> list[str]:
        """All but the apps that plainly have none here. They may be another project's."""
        hub, of_hub = self._get_hub(), set(filter(self.hub_of, app_ids))
        stored = hub.endpoints(list(of_hub)) if hub and of_hub else {}
        return [
            app_id
            for app_id in app_ids
            if (app_id in stored if app_id in of_hub else app_id in self._fixed or self._resolver)
        ]

    def check(self, app_id: str) -> None:
        """Raise `UnknownApp` if that is plain without asking a resolver."""
        if app_id in self._fixed or self._resolver or self.hub_of(app_id):
            return
        near = difflib.get_close_matches(app_id, list(self._fixed)[:1000], n=1)
        advice = f"Did you mean {near[0]!r}?" if near else "Add it there."
        if self._get_hub():
            advice += " If it is a tenant, use `publish`, or `publish_on` for a signal."
        raise UnknownApp(f"App {app_id!r} is not in webhook_batch_endpoints. {advice}")

    def queue(self, app_id: str) -> str | None:
        """The queue for an app's flush, as far as is known without asking a resolver."""
        route = self._fixed.get(app_id)
        return (route.settings if route else self._settings).queue

    def fixed_endpoints(self) -> list[Endpoint]:
        return [route.endpoint for route in self._fixed.values() if route.endpoint]

    def named_queues(self) -> set[str]:
        all_settings = (self._settings, *(route.settings for route in self._fixed.values()))
        return {settings.queue for settings in all_settings if settings.queue}

    def resolve(self, app_id: str) -> Route:
        """Unless `is_fixed(app_id)`, this runs the project's resolver or asks the hub."""
        if app_id in self._fixed:
            return self._fixed[app_id]
        try:
            hub, resolver = self.hub_of(app_id), self._resolver
            found = (
                self.resolve_stored(hub, [app_id])[app_id]
                if hub
                else self._route(resolver and partial(resolver, app_id))
            )
        except DatabaseUnavailable as error:
            found = ResolverFailed(str(error))
        if isinstance(found, ResolverFailed):
            raise found
        return found

    def resolve_stored(self, hub: Hub, app_ids: Sequence[str]) -> dict[str, Route | ResolverFailed]:
        """Raises `DatabaseUnavailable`."""
        fresh_until, stored = time.monotonic() + FRESH_FOR, hub.endpoints(app_ids)
        found = {
            app_id: self._route(endpoint.as_endpoint, hub, endpoint, fresh_until)
            for app_id, endpoint in stored.items()
        }
        return dict.fromkeys(app_ids, self._route(None, hub)) | found

    def _route(
        self,
        find: Callable[[], object] | None,
        hub: Hub | None = None,
        stored: StoredEndpoint | None = None,
        fresh_until: float = math.inf,
    ) -> Route | ResolverFailed:
        try:
            if (found := find() if find else None) is None:
                return Route(self._settings, None, NO_ENDPOINT, hub=hub, stored=stored)
            endpoint = as_endpoint(found)
            settings = endpoint.applied_to(self._settings)
            return Route(settings, endpoint, hub=hub, stored=stored, fresh_until=fresh_until)
        except (ResolverFailed, DatabaseUnavailable, UnknownFormat) as error:
            return ResolverFailed(str(error))
        except ConfigurationError as error:
            problem = f"the endpoint is not valid: {error}"
            return Route(self._settings, None, problem, is_known=False, hub=hub, stored=stored)
        except Exception as error:
            return ResolverFailed(f"the endpoint resolver raised {name_and_line(error)}")

    def is_fixed(self, app_id: str) -> bool:
        return app_id in self._fixed
