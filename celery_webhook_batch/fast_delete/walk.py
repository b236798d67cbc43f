"""A cursor over one list that others push to, pop from and remove from.

It goes from the head to the tail, so new tasks never prolong it. It holds its place by *anchors*:
the next unread entry, then the last few that were kept. Entries never change their order, so
resuming at any anchor that is still there misses nothing. If all are gone it starts again.
"""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import FastDeleteError
from .broker import Broker, script

_SCAN, _REMOVE = script("scan"), script("remove")

MAX_WINDOW = 1000
MAX_REMOVALS = 100
#: Lua hashes every string that it reads, at about 2 ms for each MiB.
WINDOW_BYTES = 2**19


class Entry(NamedTuple):
    #: From the tail.
    position: int
    raw: bytes


class _Anchor(NamedTuple):
    position: int
    length: int
    raw: bytes
    start_after: int


_HEAD = _Anchor(0, 0, b"", 0)


@dataclass
class ScannedPage:
    candidates: list[Entry]
    #: How many entries lie beyond it.
    remaining: int
    #: Whether some of it may have been in an earlier window.
    revisited: bool


class Walk:
    def __init__(self, broker: Broker, name: str, prefilter: tuple[str, ...]) -> None:
        self._broker, self._name, self._prefilter = broker, name, prefilter
        self._key = broker.key(name)
        self._receipt = broker.key(f"fast-delete.receipt.{os.urandom(8).hex()}")
        self._calls = 0
        self._length = self._shift = self._position = 0
        self._removed: set[int] = set()
        self._missed = False
        self._entry_bytes = 0.0
        self._mean_bytes = 0.0

    def __iter__(self) -> Iterator[ScannedPage]:
        """A window comes again if `remove` did not find all that it was given."""
        self._length = self._position = self._broker.call("LLEN", self._key)
        self._measure()
        entries_left_to_read = 20 * self._length + 200 * MAX_WINDOW
        kept: deque[_Anchor] = deque(maxlen=8)
        ahead, revisited = None, False
        while entries_left_to_read > 0:
            anchor = ahead or (kept[-1] if kept else _HEAD)
            reply = self._broker.run(_SCAN, (self._key,), *self._sizes(), *anchor, *self._prefilter)
            entries_left_to_read -= max(reply[2] if reply else 0, MAX_WINDOW // 10, 1)
            if reply is None:
                if ahead is None:
                    kept.pop()
                ahead, revisited = None, True
                continue
            self._length, top, count, size, other_position, other, following, *flat = reply
            self._position, self._entry_bytes = top - count, size / max(count, 1)
            self._shift, self._removed, self._missed = 0, set(), False
            candidates = list(map(Entry, flat[::2], flat[1::2]))
            yield ScannedPage(candidates, self._position, revisited)
            if self._missed:
                revisited = True
                continue
            if self._position == 0:
                return
            survivors = [one for one in candidates if one.position not in self._removed]
            survivors += [Entry(other_position, other)] if other_position else []
            if survivors:
                position, raw = min(survivors)
                position += self._shift - sum(gone < position for gone in self._removed)
                kept.append(_Anchor(position, self._length, raw, 1))
            ahead = _Anchor(max(self._position + self._shift, 1), self._length, following, 0)
        raise FastDeleteError(
            f"The list {self._name!r} changed too fast to be read to its end. Run this again."
        )

    def portions(self, entries: list[Entry]) -> Iterator[list[Entry]]:
        """Split a window's matches into what one call may remove. Stops if one is not found."""
        start = 0
        while start < len(entries) and not self._missed:
            position = entries[start].position
            distance = max(min(position, self._length - position), 1)
            # Each removal walks from the nearer end, so fewer go at once deep inside. Not too
            # few, since each call also pays for one LREM that costs as much as 50 of them.
            count = min(MAX_REMOVALS, max(50, 1_500_000 // distance))
            yield entries[start : start + count]
            start += count

    def remove(self, entries: list[Entry]) -> list[bool]:
        """For each entry, whether this call removed it."""
        shift, flags = self._call(entries, self._shift, self._length)
        self._shift += shift
        self._removed.update(one.position for one, gone in zip(entries, flags, strict=True) if gone)
        self._missed = not all(flags)
        return flags

    def move(self, entries: list[Entry], length: int, target: str, new: list[bytes]) -> list[bool]:
        """Replace entries of an earlier walk with `new` ones on `target`. Go from the tail up.

        `length` is the list's when they were read.
        """
        old_length = self._length or length
        shift, flags = self._call(entries, self._shift, old_length, target, new)
        self._shift += shift - sum(flags)
        return flags

    @property
    def length(self) -> int:
        return self._length

    def _call(
        self,
        entries: list[Entry],
        shift: int,
        length: int,
        target: str = "",
        new: Sequence[bytes] = (),
    ) -> tuple[int, list[bool]]:
        """Returns how much further the entries had moved, and which were taken."""
        self._calls += 1
        pairs = [part for one in entries for part in (one.position + shift, one.raw)]
        keys = (self._key, self._receipt, *([self._broker.key(target)] if target else []))
        answer = self._broker.run(_REMOVE, keys, self._calls, length, *pairs, *new)
        _, moved_by, new_length, digits = answer.decode().split()
        self._length = int(new_length)
        return int(moved_by), [digit == "1" for digit in digits]

    def close(self) -> None:
        if self._calls:
            with suppress(FastDeleteError):  # It expires anyway.
                self._broker.call("DEL", self._receipt)

    def _measure(self) -> None:
        """Redis packs small entries into nodes of one size, so a sample foretells their total.

        Only huge entries make the true total differ.
        """
        self._mean_bytes = float("inf")
        with suppress(FastDeleteError):  # A managed Redis may forbid it.
            total, foretold = (
                self._broker.call("MEMORY", "USAGE", self._key, "SAMPLES", nodes) or 0
                for nodes in (0, 1000)
            )
            if abs(total - foretold) < max(4 * 2**20, total / 200):
                self._mean_bytes = total / max(self._length, 1)

    def _sizes(self) -> tuple[int, int, int]:
        """The most entries and bytes for a window, and how many entries to read at once."""
        fitting = min(MAX_WINDOW, int(WINDOW_BYTES / max(self._entry_bytes, 1)) + 1)
        if self._mean_bytes < 1.3 * self._entry_bytes:
            return fitting, WINDOW_BYTES, fitting
        # Huge entries may come next.
        # Read in small steps, as far as the cost of walking to each step allows.
        distance = min(self._position, self._length - self._position)
        step = min(fitting, max(3, distance // 5000)) if self._entry_bytes else 1
        return min(fitting, 40 * step), WINDOW_BYTES, step
