"""Records each attempt, for published events and for those of `buffer_event` alike."""

import logging
import re
import time
from collections.abc import Sequence
from datetime import timedelta

from ..base import entries
from ..base.cooldown import Cooldown
from ..base.encoding import SEPARATOR, is_endpoint_id
from ..base.outcome import Outcome
from ..base.text import printable
from ..buffer import Batch
from ..buffer.window import Fate
from ..delivery.hub import Attempted
from .context import Context, first_line
from .records import Attempt, Request

logger = logging.getLogger(__name__)

_CLAIMED_ID = re.compile(rb'\{"id":"(evt_\w+)"')


class Recorder:
    def __init__(self, hub: Context) -> None:
        self._hub, self._cooldown = hub, Cooldown()

    def record(self, attempts: Sequence[Attempted]) -> None:
        """If the database fails, delivery goes on without it."""
        hub, start = self._hub, time.monotonic()
        if not hub.settings.history or self._cooldown.is_active:
            return
        try:
            hub.store.add_attempts([self._attempt(one) for one in attempts])
        except hub.store.errors as error:
            self._cooldown.note_failure(start)
            hub.store.reset()
            names = ", ".join(one.batch.webhook_id for one in attempts)
            logger.warning("Batch %s is missing from the history: %s", names, first_line(error))

    def _attempt(self, attempted: Attempted) -> Attempt:
        batch, outcome = attempted.batch, attempted.outcome
        resent = self._resent_events(batch)
        if resent and outcome.delivered:
            rows = (entries.Row(event_id, generation=0) for event_id in resent)
            self._hub.store.settle([Fate(batch.app_id, row, "delivered") for row in rows])
        event_ids = [*entries.event_ids(batch.joined), *resent]
        error = printable(outcome.error or "")
        return Attempt(
            Request(batch.webhook_id, batch.app_id, batch.body.decode(), batch.size, event_ids),
            at=self._hub.store.now() - timedelta(seconds=time.time() - attempted.time),
            delivered=outcome.delivered,
            status=outcome.status,
            error=error,
            result=Outcome(outcome.status, error).summary,
            duration=outcome.duration,
            response=printable(outcome.response),
            is_replaced=attempted.is_recut,
        )

    def _resent_events(self, batch: Batch) -> list[str]:
        """The published events in a past request that is sent again, and so has no headings.

        A body can hold anything, so only the very bytes of a stored event count as that event.
        """
        if batch.role != "replay" or not is_endpoint_id(batch.app_id):
            return []
        bodies = set(batch.joined.split(SEPARATOR))
        claimed = {found[1].decode() for found in map(_CLAIMED_ID.match, bodies) if found}
        stored = self._hub.store.events(claimed)
        return [event.event_id for event in stored if event.body.encode() in bodies]
