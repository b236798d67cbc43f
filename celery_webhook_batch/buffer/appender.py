"""Appends events exactly once, even when a connection breaks under the call."""

import hashlib
import os
import time
from collections.abc import Sequence
from typing import Any

from ..base.encoding import SEPARATOR
from ..base.pooling import FreeList
from ..connection import Command
from ..errors import BufferFull, BufferUnavailable, WebhookBatchError
from .records import Append
from .store import Store, ms, refusal, script

_APPEND = script("append")

#: Longer than a copy of a command can plausibly linger in a network.
_RECEIPT_MS = b"120000"
# Asking Redis for its memory costs more than an append, so a busy producer asks only this often.
_MEMORY_CHECK_SECONDS, _MEMORY_CHECK_BYTES = 0.01, 32 * 1024

_OUT_OF_ORDER = [b"order", 0, 0]

#: A ticket if the caller must publish a flush; or why nothing was stored.
Result = str | WebhookBatchError | None


def _digest(key: str | None) -> bytes:
    if key is None:
        return b""
    return hashlib.blake2b(key.encode("utf-8", "surrogatepass"), digest_size=16).digest()


def _unavailable(error: BufferUnavailable, maybe_stored: bool) -> BufferUnavailable:
    fate = "Nothing was stored."
    if maybe_stored:
        fate = "The event may have been stored; an idempotency_key makes a retry safe."
    advice = "Check that Redis is up, and that its URL is right."
    return BufferUnavailable(f"{error} {fate} {advice}", maybe_stored)


class Appender:
    """Each append leaves a receipt in Redis, so that sending it again is safe.

    A receipt's key is reused by the next append, which keeps their number small. After a broken
    connection it is retired instead, so that it still stops the first copy if that arrives late.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._receipts: FreeList[bytes] = FreeList(1024)
        self._check_at = 0.0
        self._unchecked_bytes = 0

    def append(self, append: Append) -> str | None:
        """Returns a ticket if the caller must publish a flush."""
        # Not through _in_order and its lists: this is the call that users make for every event.
        link = self._store.link
        receipt, breaks = self._take_receipt(), link.breaks
        size = sum(map(len, append.events))
        [reply] = self._send(
            [self._call(append, size, (receipt,), os.urandom(8), _RECEIPT_MS, False)]
        )
        if link.breaks == breaks:
            self._receipts.offer(receipt)
        result = reply and self._result(append.app_id, reply)
        if isinstance(result, WebhookBatchError):
            raise result
        return result

    def append_admitted(self, appends: Sequence[Append]) -> list[Result]:
        """Store, in one round trip and whatever the backlog, what was admitted earlier."""
        link = self._store.link
        receipts = [self._take_receipt() for _ in appends]
        breaks = link.breaks
        results = self._in_order(appends, receipts, os.urandom(8), _RECEIPT_MS, admitted=True)
        if link.breaks == breaks:
            for receipt in receipts:
                self._receipts.offer(receipt)
        return results

    def append_once(
        self, appends: Sequence[Append], receipts: Sequence[str], seconds: float
    ) -> list[Result]:
        """Under the caller's own receipts: while one lasts, its append is never stored again."""
        names = [receipt.encode() for receipt in receipts]
        return self._in_order(appends, names, b"1", b"%d" % ms(seconds), admitted=False)

    def expire_receipts(self, receipts: Sequence[tuple[str, str]], seconds: int) -> None:
        """Each is an app id and a receipt."""
        keys = [self._store.keys.receipt(app_id, name.encode()) for app_id, name in receipts]
        if keys:
            self._store.read([("EXPIRE", key, seconds) for key in keys])

    def ask_for_room(self, append: Append, size: int) -> int:
        """Raise if `size` more bytes would be refused. Otherwise, how many would fit."""
        question = append._replace(events=())
        call = self._call(question, size, (b"none",), b"none", _RECEIPT_MS, admitted=False)
        try:
            [reply] = _APPEND.run(self._store.link, [call])
        except BufferUnavailable as error:
            raise _unavailable(error, maybe_stored=False) from None
        if isinstance(result := self._result(append.app_id, reply), WebhookBatchError):
            raise result
        return int(reply[2] - reply[1])

    def _take_receipt(self) -> bytes:
        return self._receipts.take() or os.urandom(8).hex().encode()

    def _in_order(
        self,
        appends: Sequence[Append],
        receipts: Sequence[bytes],
        value: bytes,
        receipt_ms: bytes,
        admitted: bool,
    ) -> list[Result]:
        calls = []
        latest: dict[str, tuple[bytes]] = {}
        for append, receipt in zip(appends, receipts, strict=True):
            names, size = (receipt, *latest.get(append.app_id, ())), sum(map(len, append.events))
            calls.append(self._call(append, size, names, value, receipt_ms, admitted))
            latest[append.app_id] = (receipt,)
        replies = self._send(calls)
        # A call that Redis redirected, or had no script for, ran after those behind it.
        if overtaking := [n for n, reply in enumerate(replies) if reply == _OUT_OF_ORDER]:
            for n, reply in zip(
                overtaking, self._send([calls[n] for n in overtaking]), strict=True
            ):
                replies[n] = reply
        return [
            self._result(one.app_id, reply) for one, reply in zip(appends, replies, strict=True)
        ]

    def _call(
        self,
        append: Append,
        size: int,
        receipts: Sequence[bytes],
        value: bytes,
        receipt_ms: bytes,
        admitted: bool,
    ) -> Command:
        store, (app_id, events, key) = self._store, append
        limit = -1 if admitted else store.settings.max_backlog_bytes
        check = b"1" if not admitted and self._memory_check_is_due(size) else b"0"
        return store.call(
            app_id,
            (value, receipt_ms, size, limit, check, _digest(key), SEPARATOR.join(events)),
            tuple([store.keys.receipt(app_id, name) for name in receipts]),
        )

    def _memory_check_is_due(self, size: int) -> bool:
        self._unchecked_bytes += size
        now = time.monotonic()
        if now < self._check_at and self._unchecked_bytes < _MEMORY_CHECK_BYTES:
            return self._store.link.sharded  # The last check may have been of another server.
        self._check_at, self._unchecked_bytes = now + _MEMORY_CHECK_SECONDS, 0
        return True

    def _send(self, calls: Sequence[Command]) -> list[Any]:
        try:
            return _APPEND.run(self._store.link, calls)
        except BufferUnavailable as error:
            raise _unavailable(error, error.maybe_stored) from None

    def _result(self, app_id: str, reply: bytes | list[Any] | Exception | None) -> Result:
        if reply is None:
            return None
        if isinstance(reply, bytes):
            return reply.decode()
        if isinstance(reply, Exception):
            return refusal(reply)
        cause, used, limit = reply
        if cause == b"room":
            return None
        if cause == b"backlog":
            return BacklogFull(
                f"App {app_id!r} holds {used:,} bytes, and more would pass its limit of {limit:,}. "
                "Nothing was stored. Fix its endpoint, or raise webhook_batch_max_backlog_bytes."
            )
        if cause == b"memory":
            self._check_at = 0.0
            return BufferFull(
                f"Redis uses {used:,} of its {limit:,} bytes, and events are refused above 90% "
                "of maxmemory. Nothing was stored. Let backlogs drain, or raise maxmemory."
            )
        return BufferFull(f"An earlier event of app {app_id!r} was refused. Nothing was stored.")


class BacklogFull(BufferFull):
    """The app's own limit was reached, as opposed to Redis's."""
