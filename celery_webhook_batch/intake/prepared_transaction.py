"""Makes events follow a database transaction, without a table of this package.

The events are stored in Redis as *prepared* just before the commit. After the commit they are
confirmed, which queues them for delivery. If the commit fails, they are cancelled.
"""

import atexit
import logging
import threading
import time
from collections.abc import Sequence
from itertools import takewhile

from ..buffer import Append, Wakeup
from ..buffer.prepared import with_record_names
from ..errors import BufferUnavailable, WebhookBatchError
from ..runtime.core import Runtime

logger = logging.getLogger(__name__)

#: How long Redis remembers that a transaction was confirmed. If the reply to a confirmation is lost
#: and Redis then stays unreachable for longer, the retry could store the events twice.
_RECEIPT_MS = 6 * 3600 * 1000
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 2


class PreparedTransaction:
    """The events of one database transaction, on their way into Redis.

    Call `prepare` before the commit, and then `confirm` or `cancel`. Only `prepare` raises if Redis
    fails; the other two are retried in the background.
    """

    def __init__(self, runtime: Runtime, appends: Sequence[Append]) -> None:
        self._runtime, self.appends = runtime, with_record_names(appends)
        self.app_ids = {append.app_id for append in appends}
        self._receipts = runtime.appender.take_receipts(len(appends), _RECEIPT_MS)
        self._has_committed = self._has_tried = False

    def prepare(self) -> None:
        """Store the events in Redis before the commit, without queueing them for delivery.

        If this raises, the caller must not commit.
        """
        try:
            self._runtime.prepared_events.prepare(self.appends)
        except WebhookBatchError as error:
            if getattr(error, "maybe_stored", True):
                # Cancel in the background, so that the caller does not wait for Redis again.
                self._runtime.shared(UnfinishedTransactions).add(self)
            raise BufferUnavailable(
                f"{error} The transaction's events could not be stored, so it was not committed."
            ) from None

    def confirm(self) -> None:
        """Queue the prepared events for delivery, now that the transaction has committed."""
        self._has_committed = True
        self._finish_now_or_later()

    def cancel(self) -> None:
        """Delete the prepared events, because the transaction did not commit."""
        self._finish_now_or_later()

    def finish(self) -> None:
        """Queue the events for delivery if the transaction committed, or else delete them.

        Raise if Redis fails. The method is then safe to call again.
        """
        if not self._has_committed:
            self._runtime.prepared_events.cancel(self.appends)
            return
        is_first, self._has_tried = not self._has_tried, True
        results = self._runtime.appender.append(
            self.appends, admitted=True, receipts=self._receipts, reuse_receipts=is_first
        )
        pairs = list(zip(self.appends, results, strict=True))
        tickets = {append.app_id: result for append, result in pairs if isinstance(result, str)}
        try:
            self._runtime.dispatch_flushes([Wakeup(*pair) for pair in tickets.items()])
        except Exception:  # In eager mode the whole flush runs here.
            logger.exception("Could not flush after the commit.")
        for result in results:
            if isinstance(result, WebhookBatchError):
                raise result

    def _finish_now_or_later(self) -> None:
        unfinished = self._runtime.shared(UnfinishedTransactions)
        try:
            unfinished.finish_earlier(self.appends)
            self.finish()
        except WebhookBatchError as error:
            logger.warning(
                "Could not report a transaction's outcome to Redis, and will keep trying. %s", error
            )
            unfinished.add(self)


class UnfinishedTransactions:
    """The ended database transactions whose outcome this process has failed to report to Redis.

    Redis holds each transaction's events until it learns whether to send or delete them. A
    background thread keeps trying to report, and there is a last try when the process exits.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._waiting: list[PreparedTransaction] = []
        self._lock, self._finishing = threading.Lock(), threading.Lock()
        self._has_thread = False
        runtime.on_close.append(self._try_all)

    def add(self, transaction: PreparedTransaction) -> None:
        with self._lock:
            self._waiting.append(transaction)
            if not self._has_thread:
                self._has_thread = True
                atexit.register(self._try_all)
                threading.Thread(
                    target=self._keep_trying, name="webhook-batch-confirm", daemon=True
                ).start()

    def finish_earlier(self, appends: Sequence[Append]) -> None:
        """Report to Redis the outcomes of earlier transactions for the endpoints in `appends`.

        These transactions have ended, but the first report failed, so their events are not yet
        queued. Reporting now keeps the new events from overtaking them. Raise if Redis fails again.
        """
        if not self._waiting:
            return
        app_ids = {append.app_id for append in appends}
        if not any(app_ids & transaction.app_ids for transaction in list(self._waiting)):
            return
        if not self._finishing.acquire(timeout=_LONGEST_WAIT):
            raise BufferUnavailable("Redis does not answer.")
        try:
            self._finish_in_order(app_ids)
        finally:
            self._finishing.release()

    def _finish_in_order(
        self, app_ids: set[str], before: PreparedTransaction | None = None
    ) -> None:
        """Report to Redis the outcome of each unfinished transaction that has events for `app_ids`.

        The oldest transaction goes first. If `before` is given, only transactions older than it are
        reported.

        A transaction may also have events for other endpoints. To keep their order too, older
        transactions for those endpoints are reported first.
        """
        for transaction in list(takewhile(lambda other: other is not before, self._waiting)):
            if transaction.app_ids & app_ids and transaction in self._waiting:
                self._finish_in_order(transaction.app_ids, before=transaction)
                transaction.finish()
                with self._lock:
                    self._waiting.remove(transaction)

    def _try_all(self) -> None:
        # Go on after an error: one endpoint that Redis refuses must not hold up the others.
        deadline = time.monotonic() + _LONGEST_WAIT
        for transaction in list(self._waiting):
            try:
                self.finish_earlier(transaction.appends)
            except WebhookBatchError:
                if time.monotonic() > deadline:
                    return

    def _keep_trying(self) -> None:
        wait = _FIRST_WAIT
        while True:
            time.sleep(wait)
            self._try_all()
            with self._lock:
                if not self._waiting:
                    self._has_thread = False
                    atexit.unregister(self._try_all)
                    return
            wait = min(2 * wait, _LONGEST_WAIT)
