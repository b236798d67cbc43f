"""Where validated events go. Tests put a stand-in here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from ..base.encoding import MAX_EVENTS_IN_A_CALL
from ..buffer import Append, Wakeup
from ..errors import BufferUnavailable, WebhookBatchError
from ..runtime.core import Runtime
from .prepared_transaction import PreparedTransaction, UnfinishedTransactions

#: `capture_events` adds one. The last takes the place of `Intake` in every thread of the process.
stand_ins: list[Callable[[Runtime], Any]] = []


class TransactionCallbacks(NamedTuple):
    """What to call once a transaction has committed, or has certainly not. Neither raises."""

    confirm: Callable[[], None]
    cancel: Callable[[], None] = lambda: None


class Sink:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._unsettled = runtime.shared(UnfinishedTransactions)

    def store(self, append: Append) -> None:
        try:
            self._unsettled.finish_earlier((append,))
        except WebhookBatchError as error:
            raise BufferUnavailable(
                f"Nothing was stored, since an earlier transaction's events must go first: {error}"
            ) from None
        if ticket := self.runtime.appender.append_or_raise(append):
            self.runtime.wake([Wakeup(append.app_id, ticket)])

    def admit(self, append: Append, planned: int) -> float:
        """Raise if `planned` more bytes would not fit. Otherwise return the app's free bytes."""
        return self.runtime.appender.ask_for_room(append.app_id, planned, append.idempotency_key)

    def prepare(self, appends: Sequence[Append]) -> TransactionCallbacks:
        """Store what was admitted, just before its commit. If this raises, roll back."""
        transaction = PreparedTransaction(self.runtime, _merged(appends))
        transaction.prepare()
        return TransactionCallbacks(transaction.confirm, transaction.cancel)


def _merged(appends: Sequence[Append]) -> list[Append]:
    """As few appends as keep each app's order, each idempotency key and the limit on a call."""
    merged: list[Append] = []
    #: For each app, where in `merged` its append stands that later ones can still join.
    joinable: dict[str, int] = {}
    for append in appends:
        at = joinable.pop(append.app_id, None)
        if append.idempotency_key is not None:
            merged.append(append)
            continue
        if at is None or len(merged[at].events) + len(append.events) > MAX_EVENTS_IN_A_CALL:
            at = len(merged)
            merged.append(Append(append.app_id, []))
        cast(list[bytes], merged[at].events).extend(append.events)
        joinable[append.app_id] = at
    return merged


class Admissions:
    """Asks Redis for room once for each app in a transaction, and counts from there."""

    def __init__(self) -> None:
        self._planned: dict[str, int] = {}
        self._room: dict[str, float] = {}

    def admit(self, sink: Sink, append: Append) -> None:
        planned = self._planned.get(append.app_id, 0) + sum(map(len, append.events))
        if planned > self._room.get(append.app_id, 0):
            self._room[append.app_id] = sink.admit(append, planned)
        self._planned[append.app_id] = planned


#: Takes all of a transaction's items that were given with it, just before the commit.
Prepare = Callable[[list[Any]], TransactionCallbacks]


@dataclass(frozen=True)
class Gathering:
    """Equal for one callback, so that a transaction's items come to it together."""

    callback: Callable[[set[str]], None]

    def __call__(self, calls: list[set[str]]) -> TransactionCallbacks:
        return TransactionCallbacks(lambda: self.callback(set[str]().union(*calls)))


def prepare_all(items: Sequence[tuple[Prepare, object]]) -> list[TransactionCallbacks]:
    grouped: dict[Prepare, list[object]] = {}
    for prepare, item in items:
        grouped.setdefault(prepare, []).append(item)
    endings: list[TransactionCallbacks] = []
    try:
        for prepare, its_items in grouped.items():
            endings.append(prepare(its_items))
    except BaseException:
        end_all(endings, committed=False)
        raise
    return endings


def end_all(endings: Sequence[TransactionCallbacks], *, committed: bool) -> None:
    for ending in endings:
        (ending.confirm if committed else ending.cancel)()


def is_aborted(driver_connection: object) -> bool:
    """After an error in a transaction, PostgreSQL answers its commit with a silent rollback."""
    status = getattr(getattr(driver_connection, "info", None), "transaction_status", None)
    return bool(status == 3)  # INERROR, in psycopg 2 and 3.
