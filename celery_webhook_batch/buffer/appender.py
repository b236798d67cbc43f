"""Appends events to Redis exactly once, even if the connection breaks during the call."""

import hashlib
import os
import struct
import time
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ..base.encoding import SEPARATOR, is_endpoint_id
from ..connection import Command, NotReplicated
from ..errors import BufferFull, BufferUnavailable, WebhookBatchError
from .keys import APPEND_KEYS
from .records import Append
from .scripts import ScriptReply, ScriptRunner, ms, script, translate_error

_APPEND = script("append")

#: How long a receipt lasts: longer than a copy of a command can plausibly linger in a network.
_RECEIPT_MS = 120_000
_MAX_SPARE_RECEIPTS = 1024
#: More events than this are joined into one argument, because ElastiCache Serverless takes at most
#: 3,999 arguments in a request.
_MAX_ARGUMENTS = 3000
# Asking Redis for its memory use costs more than an append. So a busy producer asks again only
# after this much time, or after appending this many bytes.
_MEMORY_CHECK_SECONDS, _MEMORY_CHECK_BYTES = 0.01, 32 * 1024

#: The numbers and flags that append.lua takes in one binary argument.
_PACKED_ARGUMENTS = struct.Struct(">ddd???")
_STORED, _OVERTAKING = [b"stored"], [b"overtaking"]

#: A ticket if the events were stored and the caller must publish a flush message, `None` if they
#: were stored and no message is needed, or the error for which nothing was stored.
AppendResult = str | WebhookBatchError | None


class Receipts(NamedTuple):
    """The receipts for one call of `Appender.append`, with a name for each of its appends.

    A receipt is a Redis key that records that an append was stored. While the receipts last,
    repeating the call with them stores nothing twice.
    """

    names: Sequence[bytes]
    nonce: bytes
    lifetime_ms: int


class Appender:
    """Adds events to endpoints' backlogs in Redis, exactly once.

    Each command that adds events sets a receipt, which is a short-lived Redis key. A second copy of
    the command finds the receipt and does nothing. So the command can be sent again after a
    connection breaks.

    A later command normally reuses the same key with a new value, which keeps the number of keys
    small. The key is not reused after a broken connection. The first copy of the command could
    still arrive late, and the receipt must be there to stop it.
    """

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts
        self._spare_receipts: deque[bytes] = deque(maxlen=_MAX_SPARE_RECEIPTS)
        self._delay_ms = ms(scripts.settings.delay)
        self._receipt_key = lru_cache(maxsize=4096)(scripts.keys.receipt)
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
    ) -> list[AppendResult]:
        """Store the appends in order and in one round trip, and return a result for each.

        Each append is stored whole or not at all. A refused append's result is the error. A stored
        append's result is `None`, or a ticket: a string that identifies a newly scheduled flush.
        The caller must publish a Celery message with that ticket, to start the flush.

        - `admitted` skips the limits on the backlog and on memory, for events that have already
          passed `check_capacity`.
        - `receipts` lets the caller repeat the call without storing anything twice.
        - `reuse_receipts` promises that this is the first call with `receipts`, and the last if it
          succeeds, so that later appends can reuse their keys.
        """
        breaks, calls = self._scripts.link.breaks, []
        names, nonce, lifetime_ms = receipts or self.take_receipts(len(appends))
        last_receipts: dict[str, bytes] = {}
        for append, name in zip(appends, names, strict=True):
            earlier_receipt, last_receipts[append.app_id] = last_receipts.get(append.app_id), name
            calls.append(
                self._build_call(append, name, earlier_receipt, nonce, lifetime_ms, admitted)
            )
        replies = self._send(calls)
        # If Redis redirected a call or lacked the script, that call ran after the later ones. Those
        # refused to overtake it, so send them again.
        if _OVERTAKING in replies:
            to_repeat = [n for n, reply in enumerate(replies) if reply == _OVERTAKING]
            for n, reply in zip(to_repeat, self._send([calls[n] for n in to_repeat]), strict=True):
                replies[n] = reply
        results = list(map(self._parse_reply, appends, replies))
        is_final = receipts is None or (
            reuse_receipts and all(type(reply) is list for reply in replies)
        )
        if is_final and self._scripts.link.breaks == breaks:
            self._spare_receipts.extend(names)
        return results

    def append_or_raise(self, append: Append) -> str | None:
        """Store the events of `append` in Redis, or raise an error if they are refused.

        Return a ticket or `None`. A ticket is a string that identifies a newly scheduled flush. The
        caller must publish a Celery message with that ticket, to start the flush.
        """
        link, receipt = self._scripts.link, self._take_receipt()
        breaks = link.breaks
        [flat] = self._send(
            [self._build_call(append, receipt, None, os.urandom(8), _RECEIPT_MS, False)]
        )
        if link.breaks == breaks:
            self._spare_receipts.append(receipt)
        if isinstance(result := self._parse_reply(append, flat), WebhookBatchError):
            raise result
        return result

    def check_capacity(self, app_id: str, size: int, idempotency_key: str | None) -> int:
        """Return how many bytes the endpoint's backlog has free, without storing anything.

        Raise `BufferFull` if an append of `size` bytes would be refused.
        """
        empty_append = Append(app_id, (), idempotency_key)
        call = self._build_call(empty_append, b"none", None, b"none", _RECEIPT_MS, False, size)
        [flat] = self._send([call], is_check_only=True)
        if isinstance(result := self._parse_reply(empty_append, flat), WebhookBatchError):
            raise result
        capacity = ScriptReply(flat)
        return int(capacity["limit"] - capacity["used"])

    def expire_receipts(self, receipts: Sequence[tuple[str, str]], seconds: int) -> None:
        """Have the receipts of earlier appends expire in `seconds`.

        A receipt is the Redis key that stops an append from being stored twice. Each is given as
        `(app id, name)`.
        """
        keys = [self._scripts.keys.receipt(app_id, name.encode()) for app_id, name in receipts]
        if keys:
            self._scripts.run_commands([("EXPIRE", key, seconds) for key in keys])

    def take_receipts(self, count: int, lifetime_ms: int = _RECEIPT_MS) -> Receipts:
        """Reserve `count` receipts to pass to `append`, one for each `Append` in the call.

        A receipt is a Redis key that records that events were stored. Repeating the call with the
        same receipts stores nothing twice.
        """
        return Receipts([self._take_receipt() for _ in range(count)], os.urandom(8), lifetime_ms)

    def _take_receipt(self) -> bytes:
        if self._pid != os.getpid():  # After a fork, the parent still uses the spare receipts.
            self._pid = os.getpid()
            self._spare_receipts.clear()
        try:
            return self._spare_receipts.pop()
        except IndexError:
            return os.urandom(8).hex().encode()

    def _build_call(
        self,
        append: Append,
        receipt: bytes,
        earlier_receipt: bytes | None,
        nonce: bytes,
        receipt_ms: int,
        admitted: bool,
        size: int | None = None,
    ) -> Command:
        """Build the keys and arguments for one run of append.lua.

        The comments in append.lua describe each key and argument.
        """
        scripts, (app_id, events, idempotency_key, prepared) = self._scripts, append
        size = sum(map(len, events)) if size is None else size
        keys, digest = scripts.keys_of(app_id), b""
        if idempotency_key is not None:
            text = idempotency_key.encode("utf-8", "surrogatepass")
            digest = hashlib.blake2b(text, digest_size=16).digest()
        elif not (prepared or is_endpoint_id(app_id)):
            keys = keys[APPEND_KEYS]
        if earlier_receipt:
            keys += (scripts.keys.receipt(app_id, earlier_receipt),)
        keys += (self._receipt_key(app_id, receipt),)
        is_joined = len(events) > _MAX_ARGUMENTS
        packed = _PACKED_ARGUMENTS.pack(
            -1 if admitted else scripts.settings.max_backlog_bytes,
            scripts.lock_ms,
            self._delay_ms,
            not admitted and self._memory_check_is_due(size),
            earlier_receipt,
            is_joined,
        )
        return (
            len(keys), *keys, app_id, nonce, receipt_ms, digest, prepared or b"", size, packed,
            *((SEPARATOR.join(events),) if is_joined else events),
        )  # fmt: skip

    def _memory_check_is_due(self, size: int) -> bool:
        """Return whether this append, of `size` bytes, should check Redis's memory use."""
        self._unchecked_bytes += size
        now = time.monotonic()
        if now < self._check_memory_at and self._unchecked_bytes < _MEMORY_CHECK_BYTES:
            # In a Cluster, always check: the last check may have been on another server.
            return self._scripts.link.sharded
        self._check_memory_at, self._unchecked_bytes = now + _MEMORY_CHECK_SECONDS, 0
        return True

    def _send(self, calls: Sequence[Command], *, is_check_only: bool = False) -> list[Any]:
        """Run append.lua for each call, and return the replies.

        If Redis fails, raise `BufferUnavailable`, which says whether events may have been stored.
        """
        try:
            return _APPEND.run(self._scripts.link, calls, replicated=not is_check_only)
        except BufferUnavailable as error:
            maybe_stored, consequence = (
                error.maybe_stored and not is_check_only,
                "Nothing was stored.",
            )
            if maybe_stored:
                consequence = (
                    "The event may have been stored; an idempotency_key makes a retry safe."
                )
            advice = "Check that Redis is up, and that its URL is right."
            if isinstance(error, NotReplicated):
                advice = "Check the replica, or set webhook_batch_replicas."
            raise BufferUnavailable(f"{error} {consequence} {advice}", maybe_stored) from None

    def _parse_reply(self, append: Append, flat: list[Any] | Exception) -> AppendResult:
        if flat == _STORED:
            return None
        if isinstance(flat, Exception):
            return translate_error(flat)
        reply, app_id = ScriptReply(flat), append.app_id
        if reply.tag == "backlog":
            return BufferFull(
                f"The backlog of endpoint {app_id!r} holds {reply['used']:,} bytes, and more would "
                f"pass its limit of {reply['limit']:,}. Nothing was stored. "
                "Fix the endpoint, or raise webhook_batch_max_backlog_bytes."
            )
        if reply.tag == "memory":
            self._check_memory_at = 0.0
            which_events = (
                "" if reply["percent"] == 90 else "of a failing, slow or paused endpoint "
            )
            return BufferFull(
                f"Redis uses {reply['used']:,} of its {reply['limit']:,} bytes, and events "
                f"{which_events}are refused above {reply['percent']}% of maxmemory. "
                "Nothing was stored. Let backlogs drain, or raise maxmemory."
            )
        if reply.tag == "overtaking":
            return BufferFull(
                f"An earlier event for endpoint {app_id!r} was refused. Nothing was stored."
            )
        return reply.text("ticket")
