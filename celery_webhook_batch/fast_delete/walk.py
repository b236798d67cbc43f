"""A cursor over one Redis list that other clients push to, pop from and remove from meanwhile.

The cursor reads a page at a time, from the head (the newest task) to the tail, so new tasks never
prolong the walk. Positions shift, so it holds its place by *anchors*, which are entries that it can
look for: first the next unread entry, and then the last few that it read and did not remove.
Entries never change their order, so resuming at any anchor that is still there misses nothing. If
all anchors are gone, the walk starts again from the head.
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

#: The most entries that one script call reads.
MAX_PAGE_ENTRIES = 1000
#: The most entries that one script call removes.
MAX_REMOVALS = 100
#: The bytes after which a page ends. Lua hashes every string that it reads, which blocks Redis for
#: about 2 ms for each MiB.
PAGE_BYTES = 2**19


class Entry(NamedTuple):
    """A message in a Redis list, with the position at which it was read."""

    #: Counted from the tail, where the next task to run is 1.
    position: int
    raw: bytes


class _Anchor(NamedTuple):
    """A list entry from which a scan can resume, with its position and the list's length then."""

    position: int
    length: int
    raw: bytes
    #: 1 to resume after the entry, or 0 to resume with it.
    start_after: int


_HEAD = _Anchor(0, 0, b"", 0)


@dataclass
class ScannedPage:
    """The result of reading one page of a Redis list."""

    #: The entries that passed the text search in Redis, and so may match.
    candidates: list[Entry]
    #: How many entries lie between the page and the list's tail.
    remaining: int
    #: Whether some of the page's entries may have been in an earlier page.
    revisited: bool


class Walk:
    """Reads one Redis list in pages, and can remove the entries that it has read.

    `prefilter` comes from `Selection.prefilter`. It has substrings that a Lua script looks for in
    each entry, so that Redis returns only the entries that may match.
    """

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
        """Yield the list's pages, from the newest task to the oldest.

        The caller may call `remove` on a page's entries. If `remove` does not find one of them, the
        list has changed, so the page is read and yielded again. Raises `FastDeleteError` if the
        list changes too fast to be read to its end.
        """
        self._length = self._position = self._broker.call("LLEN", self._key)
        self._estimate_entry_size()
        entries_left_to_read = 20 * self._length + 200 * MAX_PAGE_ENTRIES
        kept: deque[_Anchor] = deque(maxlen=8)
        next_anchor, revisited = None, False
        while entries_left_to_read > 0:
            anchor = next_anchor or (kept[-1] if kept else _HEAD)
            reply = self._broker.run(
                _SCAN, (self._key,), *self._page_limits(), *anchor, *self._prefilter
            )
            entries_left_to_read -= max(reply[2] if reply else 0, MAX_PAGE_ENTRIES // 10, 1)
            if reply is None:
                if next_anchor is None:
                    kept.pop()
                next_anchor, revisited = None, True
                continue
            self._length, top, count, size, last_other_position, last_other, next_unread, *flat = (
                reply
            )
            self._position, self._entry_bytes = top - count, size / max(count, 1)
            self._shift, self._removed, self._missed = 0, set(), False
            candidates = list(map(Entry, flat[::2], flat[1::2]))
            yield ScannedPage(candidates, self._position, revisited)
            if self._missed:
                revisited = True
                continue
            if self._position == 0:
                return
            survivors = [entry for entry in candidates if entry.position not in self._removed]
            survivors += [Entry(last_other_position, last_other)] if last_other_position else []
            if survivors:
                position, raw = min(survivors)
                position += self._shift - sum(gone < position for gone in self._removed)
                kept.append(_Anchor(position, self._length, raw, 1))
            next_anchor = _Anchor(
                max(self._position + self._shift, 1), self._length, next_unread, 0
            )
        raise FastDeleteError(
            f"The list {self._name!r} changed too fast to be read to its end. Run this again."
        )

    def chunks(self, entries: list[Entry]) -> Iterator[list[Entry]]:
        """Split a page's matching entries into chunks that are small enough for one `remove` call.

        No more chunks are yielded once `remove` has failed to find an entry. The list has then
        changed, and the page must be read again.
        """
        start = 0
        while start < len(entries) and not self._missed:
            position = entries[start].position
            distance = max(min(position, self._length - position), 1)
            # For each entry, Redis walks the list from the nearer end, so chunks are smaller deep
            # inside the list. They stay above a minimum, since each call also pays for one LREM,
            # which costs as much as 50 entries.
            count = min(MAX_REMOVALS, max(50, 1_500_000 // distance))
            yield entries[start : start + count]
            start += count

    def remove(self, entries: list[Entry]) -> list[bool]:
        """Remove entries of the current page. Return, for each, whether this call removed it."""
        shift, flags = self._run_remove_script(entries, self._shift, self._length)
        self._shift += shift
        self._removed.update(
            entry.position for entry, gone in zip(entries, flags, strict=True) if gone
        )
        self._missed = not all(flags)
        return flags

    def move(
        self, entries: list[Entry], length: int, target: str, replacements: list[bytes]
    ) -> list[bool]:
        """Move entries from this Redis list to `target`, and return whether each was moved.

        Another `Walk` read the entries, when the list's length was `length`. `replacements` has the
        message to push to the list `target` for each entry. Successive calls must go from the
        oldest entries to the newest.
        """
        old_length = self._length or length
        shift, flags = self._run_remove_script(
            entries, self._shift, old_length, target, replacements
        )
        self._shift += shift - sum(flags)
        return flags

    @property
    def length(self) -> int:
        """Return the Redis list's length, as it was at the last read or removal."""
        return self._length

    def _run_remove_script(
        self,
        entries: list[Entry],
        shift: int,
        length: int,
        target: str = "",
        replacements: Sequence[bytes] = (),
    ) -> tuple[int, list[bool]]:
        """Remove entries from the Redis list by running `remove.lua`.

        Positions in the list change as tasks are added and removed. `shift` is the change that is
        already known, and is added to each entry's recorded position. Return a pair: the further
        change that the script found, and a flag for each entry that says whether it was removed.
        """
        self._calls += 1
        pairs = [part for entry in entries for part in (entry.position + shift, entry.raw)]
        keys = (self._key, self._receipt, *([self._broker.key(target)] if target else []))
        answer = self._broker.run(_REMOVE, keys, self._calls, length, *pairs, *replacements)
        _, moved_by, new_length, digits = answer.decode().split()
        self._length = int(new_length)
        return int(moved_by), [digit == "1" for digit in digits]

    def close(self) -> None:
        """Delete the Redis key in which the removal script saved its last reply.

        The script saves its reply so that a call that is sent twice removes entries only once.
        """
        if self._calls:
            with suppress(FastDeleteError):  # The receipt expires anyway.
                self._broker.call("DEL", self._receipt)

    def _estimate_entry_size(self) -> None:
        """Estimate the mean size of the list's entries, and store it in `_mean_bytes`.

        The estimate is infinity if the list may contain huge entries. To detect them, this compares
        the list's exact memory usage with the usage that Redis predicts from a sample. Redis packs
        small entries into nodes of equal size, so the two figures differ only if there are huge
        entries.
        """
        self._mean_bytes = float("inf")
        with suppress(FastDeleteError):  # A managed Redis may forbid MEMORY USAGE.
            total, predicted = (
                self._broker.call("MEMORY", "USAGE", self._key, "SAMPLES", nodes) or 0
                for nodes in (0, 1000)
            )
            if abs(total - predicted) < max(4 * 2**20, total / 200):
                self._mean_bytes = total / max(self._length, 1)

    def _page_limits(self) -> tuple[int, int, int]:
        """Return the next page's limits: (most entries, most bytes, entries for each LRANGE)."""
        fitting = min(MAX_PAGE_ENTRIES, int(PAGE_BYTES / max(self._entry_bytes, 1)) + 1)
        if self._mean_bytes < 1.3 * self._entry_bytes:
            return fitting, PAGE_BYTES, fitting
        # Huge entries may come next, so read in small steps. Steps are larger deep inside the list,
        # since Redis walks from an end to reach each step.
        distance = min(self._position, self._length - self._position)
        step = min(fitting, max(3, distance // 5000)) if self._entry_bytes else 1
        return min(fitting, 40 * step), PAGE_BYTES, step
