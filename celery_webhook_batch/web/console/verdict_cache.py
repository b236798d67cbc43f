"""Gives the verdict that every page for staff shows, without making each page slow."""

import time
from weakref import WeakKeyDictionary

from ...hub.context import HubContext
from ...hub.status.health import Health
from ...operations import Metrics, Verdict, measuring

#: The verdict takes a status for each active endpoint. With more endpoints than this, a verdict is
#: reused for some seconds.
_MANY_ENDPOINTS, _SECONDS_REUSED = 1000, 10
_recent = WeakKeyDictionary[HubContext, tuple[Verdict, float]]()


def survey(hub: HubContext) -> tuple[Verdict, Metrics | None]:
    """Return a fresh verdict and the metrics, which are `None` if Redis or the database is down."""
    verdict, metrics = measuring.survey(hub.runtime.celery_app)
    is_slow = metrics and len(metrics.apps) > _MANY_ENDPOINTS
    _recent[hub] = verdict, time.monotonic() + (_SECONDS_REUSED if is_slow else 0)
    return verdict, metrics


def recent_verdict(hub: HubContext) -> Verdict:
    verdict, good_until = _recent.get(hub, (Verdict(), 0))
    return verdict if time.monotonic() < good_until else survey(hub)[0]


def in_light_of(verdict: Verdict, health: Health) -> Health:
    """Return the health, with "unknown" in place of "healthy" while the verdict is bad."""
    if health.state != "healthy" or not verdict.faults:
        return health
    why = "While there is a fault on the sending side, it is not known whether deliveries work."
    return health._replace(state="unknown", why=why, what_next="")
