"""Reports what flushes do: records attempts for the history, and sends this package's signals."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .. import signals
from ..base.entries import without_headings
from ..base.outcome import Outcome
from ..buffer import Append, Batch, Settlement
from ..delivery.hub_protocol import AttemptReport, Hub
from ..errors import DatabaseUnavailable

logger = logging.getLogger(__name__)

#: Runs or queues a function that sends a signal. Its arguments are that function, the app id, and
#: the bytes that the function keeps in memory (`None` unless the signal is about an attempt).
Dispatch = Callable[[Callable[[], object], str, int | None], object]


class Reporter:
    """A `FlushObserver` that records a flush's attempts, and sends the signals about them.

    Each attempt is passed to `record`. Without `record`, nothing is recorded. `dispatch` is given
    each function that sends a signal, and by default calls it at once. `tenant` is passed to the
    signals' receivers.
    """

    def __init__(
        self,
        record: Callable[[AttemptReport], None] | None = None,
        dispatch: Dispatch = lambda call, *_: call(),
        tenant: str | None = None,
    ) -> None:
        self._record, self._dispatch, self._tenant = record, dispatch, tenant

    def for_tenant(self, tenant: str) -> "Reporter":
        """Return a copy of this reporter whose signals name the tenant."""
        return Reporter(self._record, self._dispatch, tenant)

    def attempted(
        self, batch: Batch, outcome: Outcome, settlement: Settlement, recut: bool = False
    ) -> None:
        signal = signals.batch_delivered if outcome.delivered else signals.batch_failed
        is_purged = settlement.result == "purged"
        if self._record and not is_purged:
            self._record(AttemptReport(batch, outcome, outcome.ended or time.time(), recut))

        def send() -> None:
            signal.send(
                sender=batch.app_id,
                app_id=batch.app_id,
                tenant=self._tenant,
                webhook_id=batch.webhook_id,
                body=batch.body,
                attempt=batch.attempt,
                status=outcome.status,
                error=outcome.error,
                duration=outcome.duration,
                response=outcome.response,
                events=batch.size,
                settled=is_settled,
                recut=recut,
                purged=is_purged,
            )

        if signal.receivers:
            # Keep only this flag: the settlement may hold the next batches, which can be large.
            is_settled = settlement.owned
            self._dispatch(send, batch.app_id, len(batch.joined))

    def set_aside(self, batch: Batch, outcome: Outcome, reason: str) -> None:
        self._send(
            signals.events_set_aside,
            batch.app_id,
            # No request was made, so there is no id that a signal receiver could resend.
            webhook_id=None if reason == "unrendered" else batch.webhook_id,
            body=batch.body,
            events=batch.size,
            reason=reason,
            error=outcome.summary,
        )

    def began_failing(self, app_id: str, error: str) -> None:
        self._send(signals.app_failing, app_id, error=error)

    def recovered(self, app_id: str) -> None:
        self._send(signals.app_recovered, app_id)

    def paused(self, app_id: str, reason: str) -> None:
        self._send(signals.app_paused, app_id, reason=reason)

    def _send(self, signal: Any, app_id: str, **arguments: Any) -> None:
        if signal.receivers:
            send = partial(
                signal.send, sender=app_id, app_id=app_id, tenant=self._tenant, **arguments
            )
            self._dispatch(send, app_id, None)


def report_in_doubt(append: Append, hub: Hub | None) -> None:
    """Log an error and send a signal about events whose transaction may not have committed.

    The events were stored in Redis just before the commit, and their process never reported the
    result. `hub` is given if the app id is that of a stored endpoint.
    """
    logger.error(
        "%d events of endpoint %r are in doubt: their process did not say whether their "
        "transaction committed. See them with `celery webhooks peek`; `replay --in-doubt` sends "
        "them.",
        *(len(append.events), append.app_id),
    )
    stored = None
    if hub and signals.events_set_aside.receivers:
        with suppress(DatabaseUnavailable):  # The signal is sent only once, so it cannot wait.
            stored = hub.endpoints([append.app_id]).endpoints.get(append.app_id)
    signals.events_set_aside.send(
        sender=append.app_id,
        app_id=append.app_id,
        tenant=stored.tenant if stored else None,
        webhook_id=None,
        body=b"[%s]" % without_headings(b",".join(append.events)),
        events=len(append.events),
        reason="in_doubt",
        error="their transaction may or may not have committed",
    )
