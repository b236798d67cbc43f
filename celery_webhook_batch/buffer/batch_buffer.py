"""The public face of the buffer, for use without Celery. The package itself does not use it."""

from collections.abc import Iterator

from ..base.encoding import AppId, clean_app_id, encode_events
from ..base.outcome import Outcome
from ..config.loading import load_settings
from ..connection import url_link
from .appender import Appender
from .claims import Claims
from .inspection import Inspection
from .records import Append, Batch, BatchLimits, Wave, WaveDecision
from .schedule import Schedule
from .scripts import ScriptRunner


class BatchBuffer:
    """Ordered batches of events for each app, in Redis. Make one with `from_url`."""

    def __init__(self, store: ScriptRunner) -> None:
        self._store = store
        self._appender, self._claims = Appender(store), Claims(store)
        self._schedule, self._inspection = Schedule(store), Inspection(store)
        self._limits = BatchLimits(store.settings.max_events, store.settings.max_bytes)

    @classmethod
    def from_url(cls, url: str, **settings: object) -> "BatchBuffer":
        """`settings` are the `webhook_batch_*` settings, without that prefix."""
        return cls(ScriptRunner(url_link(url), load_settings(settings)))

    def append_and_check_schedule(
        self, app_id: AppId, *events: object, idempotency_key: AppId | None = None
    ) -> str | None:
        """Append events. A ticket means that the caller took the lock and must schedule a flush."""
        encoded = list(encode_events(events, self._store.settings.max_event_bytes))
        return self._appender.append_or_raise(Append.of(app_id, encoded, idempotency_key, None))

    def claim(self, app_id: AppId, token: str | None = None) -> Batch | None:
        """The batch to send now, if any. The same token gives the same batch again."""
        step = self._claims.claim(clean_app_id(app_id), self._limits, token=token)
        # Without the time of this call, so that the same token gives an equal batch.
        return step.batches[0]._replace(claimed_at=0) if isinstance(step, Wave) else None

    def acknowledge(self, batch: Batch) -> bool:
        """Delete a delivered batch. False, with nothing changed, if its claim was taken over."""
        settlement = self._claims.acknowledge(batch, Outcome(200), self._limits, "none")
        if settlement.go_on:  # A worker had cut a larger wave, and then lost its claim.
            self._claims.release(Wave([batch]), [], WaveDecision())
        if settlement.next_step or settlement.go_on:
            self.clear_flush_lock(batch.app_id)  # This caller publishes nothing.
        return settlement.owned

    def should_schedule_flush(self, app_id: AppId) -> str | None:
        """A ticket, for one caller only, if there is work that no flush is going to do."""
        wakeups = self._schedule.announce([clean_app_id(app_id)])
        return wakeups[0].ticket if wakeups else None

    def has_remaining(self, app_id: AppId) -> bool:
        """Whether any event is undelivered, the claimed batch included."""
        return self._inspection.statuses([clean_app_id(app_id)])[0].events > 0

    def clear_flush_lock(self, app_id: AppId) -> None:
        """Release the debounce lock."""
        self._schedule.clear_locks([clean_app_id(app_id)])

    def due_apps(self) -> Iterator[str]:
        """Apps that recovery should look at. Call `should_schedule_flush` on each."""
        return iter(self._schedule.due_apps())
