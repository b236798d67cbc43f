"""Finds an app's endpoint, and the settings in force for it."""

import difflib
from collections.abc import Mapping
from typing import NamedTuple

from ..base.text import name_and_line
from ..buffer import Limits
from ..config import plugins
from ..config.endpoint import Endpoint, as_endpoint
from ..config.settings import Settings
from ..errors import ConfigurationError, UnknownApp

NO_ENDPOINT = "webhook_batch_endpoints has no endpoint for this app"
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
    #: The event log that feeds the app, and why that allows no request now.
    log: plugins.EventLog | None = None
    hold: str | None = None

    @property
    def limits(self) -> Limits:
        settings = self.settings
        if self.endpoint is None:
            return Limits(settings.max_events, settings.max_bytes, envelope=None)
        return Limits(
            settings.max_events,
            settings.max_bytes,
            self.endpoint.envelope,
            settings.concurrency,
            spacing=_RATE_MARGIN / settings.rate_limit if settings.rate_limit else 0,
        )


class Routes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        endpoints = settings.endpoints
        self._resolver = endpoints if callable(endpoints) else None
        self._fixed = {
            app_id: Route(settings.overridden_by(endpoint), endpoint)
            for app_id, endpoint in (endpoints.items() if isinstance(endpoints, Mapping) else ())
        }

    def check(self, app_id: str) -> None:
        """Raise `UnknownApp` if that is plain without asking a resolver."""
        if app_id in self._fixed or self._resolver or plugins.event_log_of(app_id):
            return
        near = difflib.get_close_matches(app_id, list(self._fixed)[:1000], n=1)
        advice = f"Did you mean {near[0]!r}?" if near else "Add it there."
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
        """Unless `is_fixed(app_id)`, this runs the project's resolver."""
        if app_id in self._fixed:
            return self._fixed[app_id]
        unknown = Route(self._settings, None, NO_ENDPOINT, log=plugins.event_log_of(app_id))
        found: object
        try:
            if unknown.log:
                found, hold = unknown.log.resolve(app_id) or (None, None)
            else:
                found, hold = self._resolver(app_id) if self._resolver else None, None
            if found is None:
                return unknown
            endpoint = as_endpoint(found)
            return Route(
                self._settings.overridden_by(endpoint), endpoint, log=unknown.log, hold=hold
            )
        except ResolverFailed:
            raise
        except ConfigurationError as error:
            return unknown._replace(problem=f"the endpoint is not valid: {error}", is_known=False)
        except Exception as error:
            raise ResolverFailed(f"the endpoint resolver raised {name_and_line(error)}") from None

    def is_fixed(self, app_id: str) -> bool:
        return app_id in self._fixed
