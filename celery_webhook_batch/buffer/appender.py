"""Appends events exactly once, even when a connection breaks under the call."""

import hashlib
import os
import struct
import time
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ..base.encoding import SEPARATOR
from ..connection import Command, NotReplicated
from ..errors import BufferFull, BufferUnavailable, WebhookBatchError
from .keys import APPEND_KEYS
from .records import Append
from .scripts import ScriptReply, ScriptRunner, ms, refusal, script

_APPEND = script("append")

#: Longer than a copy of a command can plausibly linger in a network.
_RECEIPT_MS = 120_000
_MOST_SPARE_RECEIPTS = 1024
#: ElastiCache Serverless takes at most 3,999 in a request.
_MOST_ARGUMENTS = 3000
# Asking Redis for its memory costs more than an append, so a busy producer asks only this often.
_MEMORY_CHECK_SECONDS, _MEMORY_CHECK_BYTES = 0.01, 32 * 1024

#: As append.lua unpacks them.
_NUMBERS = struct.Struct(">ddd???")
_STORED, _OVERTAKING = [b"stored"], [b"overtaking"]

#: A ticket if the caller must publish a flush, or why nothing was stored.
Result = str | WebhookBatchError | None


class Receipts(NamedTuple):
    """One for each append of a call. While they last, repeating that call stores nothing twice."""

    names: Sequence[bytes]
    nonce: bytes
    lifetime_ms: int


class Appender:
    """Each append leaves a receipt in Redis, so that sending it again is safe.

    The next append reuses the receipt's key, which keeps their number small. After a broken
    connection the key is retired instead, so that it still stops a first copy that arrives late.
    """

    def __init__(self, store: ScriptRunner) -> None:
        self._store = store
        self._spare_receipts: deque[bytes] = deque(maxlen=_MOST_SPARE_RECEIPTS)
        self._delay_ms = ms(store.settings.delay)
        self._receipt_key = lru_cache(maxsize=4096)(store.keys.receipt)
        self._pid = os.getpid()
        self._check_memory_at = 0.0
        self._unchecked_bytes = 0

    def append(
        self,
        appends: Sequence[Append],
        *,
        admitted: bool = False,
        receipts: Receipts | None = None,
        reuse_receipts: bool = False,
    ) -> list[Result]:
        """Store each append all or none, in order and in one round trip.

        What `ask_for_room` has `admitted` is stored whatever the backlog is by now.
        `reuse_receipts` says that this is the first call with `receipts`, and the last if it works.
        """
        breaks, calls = self._store.link.breaks, []
        names, nonce, lifetime_ms = receipts or self.take_receipts(len(appends))
        latest: dict[str, bytes] = {}
        for append, name in zip(appends, names, strict=True):
            earlier, latest[append.app_id] = latest.get(append.app_id), name
            calls.append(self._call(append, name, earlier, nonce, lifetime_ms, admitted))
        replies = self._send(calls)
        # A call that Redis redirected, or had no script for, ran after those behind it.
        if _OVERTAKING in replies:
            again = [n for n, reply in enumerate(replies) if reply == _OVERTAKING]
            for n, reply in zip(again, self._send([calls[n] for n in again]), strict=True):
                replies[n] = reply
        results = list(map(self._result, appends, replies))
        is_final = receipts is None or (
            reuse_receipts and all(type(one) is list for one in replies)
        )
        if is_final and self._store.link.breaks == breaks:
            self._spare_receipts.extend(names)
        return results

    def append_or_raise(self, append: Append) -> str | None:
        """Returns a ticket if the caller must publish a flush."""
        link, receipt = self._store.link, self._take_receipt()
        breaks = link.breaks
        [flat] = self._send([self._call(append, receipt, None, os.urandom(8), _RECEIPT_MS, False)])
        if link.breaks == breaks:
            self._spare_receipts.append(receipt)
        if isinstance(result := self._result(append, flat), WebhookBatchError):
            raise result
        return result

    def ask_for_room(self, app_id: str, size: int, idempotency_key: str | None) -> int:
        """Raise if `size` more bytes would be refused. Otherwise return how many would fit."""
        question = Append(app_id, (), idempotency_key)
        call = self._call(question, b"none", None, b"none", _RECEIPT_MS, False, size)
        [flat] = self._send([call], only_asking=True)
        if isinstance(result := self._result(question, flat), WebhookBatchError):
            raise result
        room = ScriptReply(flat)
        return int(room["limit"] - room["used"])

    def expire_receipts(self, receipts: Sequence[tuple[str, str]], seconds: int) -> None:
        """Each is an app id and the name of a receipt."""
        keys = [self._store.keys.receipt(app_id, name.encode()) for app_id, name in receipts]
        if keys:
            self._store.run_commands([("EXPIRE", key, seconds) for key in keys])

    def take_receipts(self, count: int, lifetime_ms: int = _RECEIPT_MS) -> Receipts:
        return Receipts([self._take_receipt() for _ in range(count)], os.urandom(8), lifetime_ms)

    def _take_receipt(self) -> bytes:
        if self._pid != os.getpid():  # The parent of this forked process still uses the old ones.
            self._pid = os.getpid()
            self._spare_receipts.clear()
        try:
            return self._spare_receipts.pop()
        except IndexError:
            return os.urandom(8).hex().encode()

    def _call(
        self,
        append: Append,
        receipt: bytes,
        earlier_receipt: bytes | None,
        nonce: bytes,
        receipt_ms: int,
        admitted: bool,
        size: int | None = None,
    ) -> Command:
        store, (app_id, events, idempotency_key, prepared) = self._store, append
        size = sum(map(len, events)) if size is None else size
        keys, digest = store.keys_of(app_id), b""
        if idempotency_key is not None:
            text = idempotency_key.encode("utf-8", "surrogatepass")
            digest = hashlib.blake2b(text, digest_size=16).digest()
        elif not prepared:
            keys = keys[APPEND_KEYS]
        if earlier_receipt:
            keys += (store.keys.receipt(app_id, earlier_receipt),)
        keys += (self._receipt_key(app_id, receipt),)
        is_joined = len(events) > _MOST_ARGUMENTS
        numbers = _NUMBERS.pack(
            -1 if admitted else store.settings.max_backlog_bytes,
            store.lock_ms,
            self._delay_ms,
            not admitted and self._memory_check_is_due(size),
            earlier_receipt,
            is_joined,
        )
        return (
            len(keys), *keys, app_id, nonce, receipt_ms, digest, prepared or b"", size, numbers,
            *((SEPARATOR.join(events),) if is_joined else events),
        )  # fmt: skip

    def _memory_check_is_due(self, size: int) -> bool:
        self._unchecked_bytes += size
        now = time.monotonic()
        if now < self._check_memory_at and self._unchecked_bytes < _MEMORY_CHECK_BYTES:
            return self._store.link.sharded  # The last check may have been of another server.
        self._check_memory_at, self._unchecked_bytes = now + _MEMORY_CHECK_SECONDS, 0
        return True

    def _send(self, calls: Sequence[Command], *, only_asking: bool = False) -> list[Any]:
        try:
            return _APPEND.run(self._store.link, calls, replicated=not only_asking)
        except BufferUnavailable as error:
            maybe_stored, fate = error.maybe_stored and not only_asking, "Nothing was stored."
            if maybe_stored:
                fate = "The event may have been stored; an idempotency_key makes a retry safe."
            advice = "Check that Redis is up, and that its URL is right."
            if isinstance(error, NotReplicated):
                advice = "Check the replica, or set webhook_batch_replicas."
            raise BufferUnavailable(f"{error} {fate} {advice}", maybe_stored) from None

    def _result(self, append: Append, flat: list[Any] | Exception) -> Result:
        if flat == _STORED:
            return None
        if isinstance(flat, Exception):
            return refusal(flat)
        reply, app_id = ScriptReply(flat), append.app_id
        if reply.tag == "backlog":
            return BufferFull(
                f"App {app_id!r} holds {reply['used']:,} bytes, and more would pass its limit of "
                f"{reply['limit']:,}. Nothing was stored. "
                "Fix its endpoint, or raise webhook_batch_max_backlog_bytes."
            )
        if reply.tag == "memory":
            self._check_memory_at = 0.0
            whose = "" if reply["percent"] == 90 else "of a failing, slow or paused app "
            return BufferFull(
                f"Redis uses {reply['used']:,} of its {reply['limit']:,} bytes, and events {whose}"
                f"are refused above {reply['percent']}% of maxmemory. Nothing was stored. "
                "Let backlogs drain, or raise maxmemory."
            )
        if reply.tag == "overtaking":
            return BufferFull(
                f"An earlier event of app {app_id!r} was refused. Nothing was stored."
            )
        return reply.text("ticket")
