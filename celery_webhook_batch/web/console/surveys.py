"""Reads the state of all endpoints, to decide whether the sending side is at fault.

Every page for staff shows that verdict. To keep the pages fast, the result is reused for ten
seconds if there are many endpoints or events.
"""

import time
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ...hub.context import HubContext
from ...hub.status import roster
from ...hub.status.health import Health
from ...hub.status.roster import Entry
from ...operations import Metrics, Verdict, measuring

#: A survey reads a status for each active endpoint, and counts the waiting events. With more
#: endpoints or events than this, a survey is reused for some seconds.
_MANY_ENDPOINTS, _MANY_EVENTS, _SECONDS_REUSED = 1000, 10_000, 10


class Survey(NamedTuple):
    verdict: Verdict
    #: `None` if Redis or the database is down.
    metrics: Metrics | None

    def entries(self, hub: HubContext) -> list[Entry]:
        """Return an entry with the state of every endpoint.

        While the sending side has a fault, "healthy" is replaced with "unknown".
        """
        entries = roster.read(hub, self.metrics.apps if self.metrics else None)
        if not self.verdict.faults:
            return entries
        return [
            entry._replace(state="unknown") if entry.state == "healthy" else entry
            for entry in entries
        ]


#: The last large survey, and the `time.monotonic()` until which it may be reused.
_reusable = WeakKeyDictionary[HubContext, tuple[Survey, float]]()


def fresh(hub: HubContext) -> Survey:
    _reusable.pop(hub, None)
    survey = Survey(*measuring.survey(hub.runtime.celery_app))
    statuses = survey.metrics.apps if survey.metrics else []
    events = sum(status.events + status.dead_events for status in statuses)
    if len(statuses) > _MANY_ENDPOINTS or events > _MANY_EVENTS:
        _reusable[hub] = survey, time.monotonic() + _SECONDS_REUSED
    return survey


def recent(hub: HubContext) -> Survey:
    survey, until = _reusable.get(hub, (None, 0))
    return survey if survey and time.monotonic() < until else fresh(hub)


def in_light_of(verdict: Verdict, health: Health) -> Health:
    """Return the health, with "unknown" in place of "healthy" if the sending side has a fault."""
    if health.state != "healthy" or not verdict.faults:
        return health
    why = "While there is a fault on the sending side, it is not known whether deliveries work."
    return health._replace(state="unknown", why=why, what_next="")
