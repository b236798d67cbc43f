"""Appends events exactly once, even when a connection breaks under the call."""

import hashlib
import os
import time
from collections.abc import Sequence
from typing import Any

from ..connection import Command
from ..errors import BufferFull, BufferUnavailable, WebhookBatchError
from ..pooling import FreeList
from .records import Append
from .store import Store, refusal, script

_APPEND = script("append")

#: Longer than a copy of a command can plausibly linger in a network.
_RECEIPT_MS = b"120000"
# Asking Redis for its memory costs more than an append, so a busy producer asks only this often.
_MEMORY_CHECK_SECONDS, _MEMORY_CHECK_BYTES = 0.01, 32 * 1024

#: A ticket if the caller must publish a flush; or why nothing was stored.
Result = str | WebhookBatchError | None


def _digest(key: str | None) -> bytes:
    if key is None:
        return b""
    return hashlib.blake2b(key.encode("utf-8", "surrogatepass"), digest_size=16).digest()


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

    def append(self, append: Append, *, admitted: bool = False) -> str | None:
        """Returns a ticket if the caller must publish a flush."""
        link = self._store.link
        receipt, breaks = self._receipts.take() or os.urandom(8).hex().encode(), link.breaks
        call = self._call(append, (receipt,), os.urandom(8), _RECEIPT_MS, admitted)
        [result] = self._run([append], [call])
        if link.breaks == breaks:
            self._receipts.offer(receipt)
        if isinstance(result, WebhookBatchError):
            raise result
        return result

    def _call(
        self,
        append: Append,
        receipts: Sequence[bytes],
        receipt_value: bytes,
        receipt_ms: bytes,
        admitted: bool,
        size: int | None = None,
    ) -> Command:
        store, (app_id, events, key) = self._store, append
        size = sum(map(len, events)) if size is None else size
        limit = -1 if admitted else store.settings.max_backlog_bytes
        check = b"1" if not admitted and self._memory_check_is_due(size) else b"0"
        return store.call(
            app_id,
            (receipt_value, receipt_ms, size, limit, check, _digest(key), *events),
            tuple([store.keys.receipt(app_id, name) for name in receipts]),
        )

    def _memory_check_is_due(self, size: int) -> bool:
        self._unchecked_bytes += size
        now = time.monotonic()
        if now < self._check_at and self._unchecked_bytes < _MEMORY_CHECK_BYTES:
            return self._store.link.sharded  # The last check may have been of another server.
        self._check_at, self._unchecked_bytes = now + _MEMORY_CHECK_SECONDS, 0
        return True

    def _run(self, appends: Sequence[Append], calls: Sequence[Command]) -> list[Result]:
        try:
            replies = _APPEND.run(self._store.link, calls)
        except BufferUnavailable as error:
            fate = "Nothing was stored."
            if error.maybe_stored:
                fate = "The event may have been stored; an idempotency_key makes a retry safe."
            raise BufferUnavailable(
                f"{error} {fate} Check that Redis is up, and that its URL is right.",
                error.maybe_stored,
            ) from None
        return [
            self._result(one.app_id, reply) for one, reply in zip(appends, replies, strict=True)
        ]

    def _result(self, app_id: str, reply: bytes | list[Any] | Exception | None) -> Result:
        if reply is None:
            return None
        if isinstance(reply, bytes):
            return reply.decode()
        if isinstance(reply, Exception):
            return refusal(reply)
        cause, used, limit = reply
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
