"""Holds `BatchBuffer`, the public interface for using the Redis buffer without Celery.

The rest of the package does not use it.
"""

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
    """Keeps each endpoint's events in Redis, and hands them out in order, as batches.

    Create an instance with `from_url`.
    """

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts
        self._appender, self._claims = Appender(scripts), Claims(scripts)
        self._schedule, self._inspection = Schedule(scripts), Inspection(scripts)
        self._limits = BatchLimits(scripts.settings.max_events, scripts.settings.max_bytes)

    @classmethod
    def from_url(cls, url: str, **settings: object) -> "BatchBuffer":
        """Return a buffer that uses the Redis at `url`.

        `settings` are the `webhook_batch_*` settings, without that prefix.
        """
        return cls(ScriptRunner(url_link(url), load_settings(settings)))

    def append_and_check_schedule(
        self, app_id: AppId, *events: object, idempotency_key: AppId | None = None
    ) -> str | None:
        """Append events to the endpoint's backlog, and say whether to schedule a flush.

        An endpoint's debounce lock keeps a second flush from being scheduled. If this call takes
        the lock, it returns a ticket (a non-empty string), and the caller must schedule the flush.
        Otherwise it returns `None`.
        """
        encoded = list(encode_events(events, self._scripts.settings.max_event_bytes))
        return self._appender.append_or_raise(
            Append.from_call(app_id, encoded, idempotency_key, None)
        )

    def claim(self, app_id: AppId, token: str | None = None) -> Batch | None:
        """Claim and return the endpoint's next batch, or `None` if none can be sent now.

        Calling again with the same `token` returns the same batch, until it is acknowledged.
        """
        step = self._claims.claim(clean_app_id(app_id), self._limits, token=token)
        # Leave out the time of this call, so that the same token returns an equal batch.
        return step.batches[0]._replace(claimed_at=0) if isinstance(step, Wave) else None

    def acknowledge(self, batch: Batch) -> bool:
        """Delete a delivered batch, and return True.

        If another caller has taken over the batch's claim, change nothing and return False.
        """
        settlement = self._claims.acknowledge(batch, Outcome(200), self._limits, "none")
        # The batch was taken over from a worker that had claimed several, so release the rest.
        if settlement.go_on:
            self._claims.release(Wave([batch]), [], WaveDecision())
        if settlement.next_step or settlement.go_on:
            # The script scheduled a flush, but this class publishes no flush messages.
            self.clear_flush_lock(batch.app_id)
        return settlement.owned

    def should_schedule_flush(self, app_id: AppId) -> str | None:
        """Say whether the caller must schedule a flush for the endpoint.

        If the endpoint has work that is due and no flush is scheduled, return a ticket (a non-empty
        string that identifies the new flush). Otherwise return `None`.

        Returning a ticket takes the endpoint's debounce lock, so concurrent callers get `None`.
        """
        wakeups = self._schedule.announce([clean_app_id(app_id)])
        return wakeups[0].ticket if wakeups else None

    def has_remaining(self, app_id: AppId) -> bool:
        """Return whether the endpoint has undelivered events, counting a claimed batch."""
        return self._inspection.statuses([clean_app_id(app_id)])[0].events > 0

    def clear_flush_lock(self, app_id: AppId) -> None:
        """Release the endpoint's debounce lock, so that another flush can be scheduled."""
        self._schedule.clear_locks([clean_app_id(app_id)])

    def due_apps(self) -> Iterator[str]:
        """Return the app ids that may be overdue for a flush.

        Call `should_schedule_flush` on each of them.
        """
        return iter(self._schedule.due_apps())
