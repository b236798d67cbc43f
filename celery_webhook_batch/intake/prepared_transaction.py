"""Prepare, commit, confirm: how events follow a transaction, with no table of ours."""

import atexit
import logging
import threading
import time
from collections.abc import Sequence
from itertools import takewhile

from ..buffer import Append, Wakeup
from ..buffer.prepared import named
from ..errors import BufferUnavailable, WebhookBatchError
from ..runtime.core import Runtime

logger = logging.getLogger(__name__)

#: After a longer outage, a confirmation whose reply was lost could be stored twice.
_RECEIPT_MS = 6 * 3600 * 1000
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 2


class PreparedTransaction:
    """Call `prepare` before the commit, and then `confirm` or `cancel`. Only `prepare` raises."""

    def __init__(self, runtime: Runtime, appends: Sequence[Append]) -> None:
        self._runtime, self.appends = runtime, named(appends)
        self.app_ids = {append.app_id for append in appends}
        self._receipts = runtime.appender.take_receipts(len(appends), _RECEIPT_MS)
        self._has_committed = self._has_tried = False

    def prepare(self) -> None:
        try:
            self._runtime.prepared_events.prepare(self.appends)
        except WebhookBatchError as error:
            if getattr(error, "maybe_stored", True):
                self._runtime.shared(UnfinishedTransactions).add(
                    self
                )  # To be cancelled, without a second wait.
            raise BufferUnavailable(
                f"{error} The transaction's events could not be stored, so it was not committed."
            ) from None

    def confirm(self) -> None:
        self._has_committed = True
        self._settle_now_or_later()

    def cancel(self) -> None:
        self._settle_now_or_later()

    def finish(self) -> None:
        """Tell Redis the outcome. It is safe to call again after an error."""
        if not self._has_committed:
            self._runtime.prepared_events.cancel(self.appends)
            return
        is_first, self._has_tried = not self._has_tried, True
        results = self._runtime.appender.append(
            self.appends, admitted=True, receipts=self._receipts, reuse_receipts=is_first
        )
        pairs = list(zip(self.appends, results, strict=True))
        tickets = {one.app_id: result for one, result in pairs if isinstance(result, str)}
        try:
            self._runtime.wake([Wakeup(*pair) for pair in tickets.items()])
        except Exception:  # In eager mode the whole flush runs here.
            logger.exception("Could not flush after the commit.")
        for result in results:
            if isinstance(result, WebhookBatchError):
                raise result

    def _settle_now_or_later(self) -> None:
        unsettled = self._runtime.shared(UnfinishedTransactions)
        try:
            unsettled.finish_earlier(self.appends)
            self.finish()
        except WebhookBatchError as error:
            logger.warning("Redis has yet to learn how a transaction ended. Trying on. %s", error)
            unsettled.add(self)


class UnfinishedTransactions:
    """The transactions whose outcome this process could not give Redis. A thread keeps trying."""

    def __init__(self, runtime: Runtime) -> None:
        self._waiting: list[PreparedTransaction] = []
        self._lock, self._settling = threading.Lock(), threading.Lock()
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
        """Settle what these would overtake, or raise."""
        if not self._waiting:
            return
        app_ids = {append.app_id for append in appends}
        if not any(app_ids & one.app_ids for one in list(self._waiting)):
            return
        if not self._settling.acquire(timeout=_LONGEST_WAIT):
            raise BufferUnavailable("Redis does not answer.")
        try:
            self._settle(app_ids)
        finally:
            self._settling.release()

    def _settle(self, app_ids: set[str], before: PreparedTransaction | None = None) -> None:
        for transaction in list(takewhile(lambda one: one is not before, self._waiting)):
            if transaction.app_ids & app_ids and transaction in self._waiting:
                self._settle(transaction.app_ids, before=transaction)
                transaction.finish()
                with self._lock:
                    self._waiting.remove(transaction)

    def _try_all(self) -> None:
        # One app that Redis refuses must not hold up the others.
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
