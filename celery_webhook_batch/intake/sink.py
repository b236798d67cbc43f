"""Stores validated events in Redis, either at once or around a transaction's commit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from ..base.encoding import MAX_EVENTS_IN_A_CALL
from ..buffer import Append, Wakeup
from ..errors import BufferUnavailable, WebhookBatchError
from ..runtime.core import Runtime
from .prepared_transaction import PreparedTransaction, UnfinishedTransactions

#: Factories of replacements for `Intake`, which `capture_events` adds in tests. The last in the
#: list is used, in every thread of the process.
intake_overrides: list[Callable[[Runtime], Any]] = []


class TransactionCallbacks(NamedTuple):
    """The function to call if a transaction commits, and the one if it certainly did not.

    Neither function raises.
    """

    confirm: Callable[[], None]
    cancel: Callable[[], None] = lambda: None


class Sink:
    """Writes validated events to Redis. `Intake` extends it with validation and encoding."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._unfinished = runtime.shared(UnfinishedTransactions)

    def store(self, append: Append) -> None:
        """Append the events to Redis now, and schedule a flush if one is needed."""
        try:
            self._unfinished.finish_earlier((append,))
        except WebhookBatchError as error:
            raise BufferUnavailable(
                f"Nothing was stored, since an earlier transaction's events must go first: {error}"
            ) from None
        if ticket := self.runtime.appender.append_or_raise(append):
            self.runtime.dispatch_flushes([Wakeup(append.app_id, ticket)])

    def admit(self, append: Append, planned: int) -> float:
        """Return how many bytes the endpoint's backlog has free, without storing anything.

        `planned` is the number of bytes that the caller's transaction will add to the backlog,
        including `append`. Raise `BufferFull` if that many would not fit.
        """
        return self.runtime.appender.check_capacity(append.app_id, planned, append.idempotency_key)

    def prepare(self, appends: Sequence[Append]) -> TransactionCallbacks:
        """Store a transaction's events in Redis just before it commits, without queueing them.

        Return two callbacks: `confirm` queues the events for delivery, and `cancel` deletes them.
        If this method raises, the caller must roll back.
        """
        transaction = PreparedTransaction(self.runtime, _merge_appends(appends))
        transaction.prepare()
        return TransactionCallbacks(transaction.confirm, transaction.cancel)


def _merge_appends(appends: Sequence[Append]) -> list[Append]:
    """Combine the `Append`s for each endpoint into as few as possible, keeping the events' order.

    An `Append` with an idempotency key stays separate. Combining never takes an `Append` past
    `MAX_EVENTS_IN_A_CALL` events.
    """
    merged: list[Append] = []
    #: For each app id, the index in `merged` of the append that later events can still join.
    joinable: dict[str, int] = {}
    for append in appends:
        index = joinable.pop(append.app_id, None)
        if append.idempotency_key is not None:
            merged.append(append)
            continue
        if index is None or len(merged[index].events) + len(append.events) > MAX_EVENTS_IN_A_CALL:
            index = len(merged)
            merged.append(Append(append.app_id, []))
        cast(list[bytes], merged[index].events).extend(append.events)
        joinable[append.app_id] = index
    return merged


class Admissions:
    """Checks that one transaction's events fit in their endpoints' backlogs.

    It asks Redis once for each endpoint's free bytes, and asks again only when those are used up.
    """

    def __init__(self) -> None:
        self._planned_bytes: dict[str, int] = {}
        self._free_bytes: dict[str, float] = {}

    def admit(self, sink: Sink, append: Append) -> None:
        """Add the size of `append` to the transaction's total for that endpoint.

        Raise `BufferFull` if the total would not fit in the endpoint's backlog.
        """
        planned = self._planned_bytes.get(append.app_id, 0) + sum(map(len, append.events))
        if planned > self._free_bytes.get(append.app_id, 0):
            self._free_bytes[append.app_id] = sink.admit(append, planned)
        self._planned_bytes[append.app_id] = planned


#: A function that is called just before a commit, with all the items that the transaction kept for
#: it. It returns what to call once the outcome of the commit is known.
Prepare = Callable[[list[Any]], TransactionCallbacks]


@dataclass(frozen=True)
class MergedCallback:
    """A pre-commit hook that arranges one call of `callback` after the transaction commits.

    During the transaction, code registers the hook any number of times, each time with a set of
    strings. `callback` is called with the union of the sets. Instances with the same `callback`
    compare equal, so they count as one hook.
    """

    #: It is called with the strings and with `is_early`.
    callback: Callable[[set[str], bool], None]
    #: Whether the call comes just before the commit, because there is no hook for after it.
    is_early: bool = False

    def __call__(self, items: list[set[str]]) -> TransactionCallbacks:
        return TransactionCallbacks(lambda: self.callback(set[str]().union(*items), self.is_early))


def prepare_all(items: Sequence[tuple[Prepare, object]]) -> list[TransactionCallbacks]:
    """Run a transaction's pre-commit functions, and return the callbacks that they return.

    `items` holds `(function, item)` pairs. Each distinct function is called once, with a list of
    the items that are paired with it. If a function raises, the earlier functions' `cancel`
    callbacks are called.
    """
    grouped: dict[Prepare, list[object]] = {}
    for prepare, item in items:
        grouped.setdefault(prepare, []).append(item)
    callbacks: list[TransactionCallbacks] = []
    try:
        for prepare, group in grouped.items():
            callbacks.append(prepare(group))
    except BaseException:
        confirm_or_cancel(callbacks, committed=False)
        raise
    return callbacks


def confirm_or_cancel(callbacks: Sequence[TransactionCallbacks], *, committed: bool) -> None:
    """Call each `confirm` callback if the transaction committed, and otherwise each `cancel`."""
    for pair in callbacks:
        (pair.confirm if committed else pair.cancel)()


def is_aborted(driver_connection: object) -> bool:
    """Return whether a PostgreSQL connection's transaction has failed and cannot commit.

    After an error in a transaction, PostgreSQL answers COMMIT by silently rolling back.
    """
    status = getattr(getattr(driver_connection, "info", None), "transaction_status", None)
    return bool(status == 3)  # INERROR, in psycopg 2 and 3.
