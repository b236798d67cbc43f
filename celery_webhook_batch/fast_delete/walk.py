"""A cursor over one Redis list that other clients push to, pop from and remove from meanwhile.

The cursor reads a page at a time, from the head (the newest task) to the tail, so new tasks never
prolong the walk. Positions shift, so it holds its place by *anchors*, which are entries that it can
look for: first the next unread entry, and then the last few that it read and did not remove.
Entries never change their order, so resuming at any anchor that is still there misses nothing. If
all anchors are gone, the walk starts again from the head.

To remove entries, Redis must step over every entry between them and the nearer end of the list.
That costs the same for one entry as for many, so a page gathers the matches of several *scans*
(calls of `scan.lua`), and they are removed in as few calls as possible.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from ..errors import FastDeleteError
from .broker import Broker, script

_SCAN, _REMOVE = script("scan"), script("remove")

#: The most entries that one scan reads.
MAX_SCAN_ENTRIES = 1000
#: The bytes after which a scan ends. Lua hashes every string that it reads, which blocks Redis for
#: about 2 ms for each MiB.
SCAN_BYTES = 2**19
#: The most entries that one script call removes.
MAX_REMOVALS = 100
#: A page ends after this many scans, or once the entries that it holds have this many bytes.
_MAX_PAGE_SCANS, _MAX_PAGE_BYTES = 64, 2**20

#: What the caller makes of a matching entry, such as the parsed task.
Match = TypeVar("Match")


class Entry(NamedTuple):
    """A message in a Redis list, with the position at which it was read."""

    #: Counted from the tail, where the next task to run is 1.
    position: int
    raw: bytes
    #: The number of the scan that read the entry, counted within its page.
    scan: int


def _are_near(first: Entry, last: Entry) -> bool:
    """Return whether two entries of a page are close enough to handle in one script call.

    The call has to read every entry between the two, and those may be huge. So the distance is
    measured in scans and not in entries, because each scan reads a limited number of bytes.
    """
    return last.scan - first.scan < 3


class _Anchor(NamedTuple):
    """A list entry from which a scan can resume, with its position and the list's length then."""

    position: int
    length: int
    raw: bytes
    #: 1 to resume after the entry, or 0 to resume with it.
    start_after: int


_HEAD = _Anchor(0, 0, b"", 0)


@dataclass
class ScannedPage(Generic[Match]):
    """The result of reading one page of a Redis list."""

    #: Whether some of the page's entries may have been in an earlier page.
    revisited: bool
    #: The matching entries, newest first, with what the caller's `match` function made of each.
    matches: dict[Entry, Match] = field(default_factory=dict)
    #: How many entries lie between the page and the list's tail.
    remaining: int = 0
    #: The bytes of the entry that follows the page.
    next_unread: bytes = b""
    #: For each scan, the entries that may serve as anchors: its last match, the last entry that
    #: `match` rejected, and the last entry that the prefilter left out.
    scan_ends: list[list[Entry]] = field(default_factory=list)

    def shift(self, distance: int) -> None:
        """Add `distance` to the position of every entry, after the list's tail has changed."""

        def shifted(entry: Entry) -> Entry:
            return Entry(entry.position + distance, entry.raw, entry.scan)

        self.matches = {shifted(entry): task for entry, task in self.matches.items()}
        self.scan_ends = [list(map(shifted, entries)) for entries in self.scan_ends]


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
        self._length = self._shift = self._position = self._entries_left_to_read = 0
        self._removed: set[int] = set()
        #: The first entry of the current page that `remove` did not find.
        self._missed: Entry | None = None
        self._entry_bytes = 0.0
        self._mean_bytes = 0.0

    def pages(self, match: Callable[[bytes], Match | None]) -> Iterator[ScannedPage[Match]]:
        """Yield the list's pages, from the newest task to the oldest.

        `match` is called with each entry that passes the prefilter, and returns `None` unless the
        entry matches. The caller may call `remove` on a page's matches. If `remove` does not find
        one of them, the list has changed, so the rest of the page is read and yielded again. Raises
        `FastDeleteError` if the list changes too fast to be read to its end.
        """
        self._length = self._position = self._broker.call("LLEN", self._key)
        self._estimate_entry_size()
        self._entries_left_to_read = 20 * self._length + 200 * MAX_SCAN_ENTRIES
        kept: deque[_Anchor] = deque(maxlen=8)
        next_anchor, revisited, max_scans = None, False, 1
        while self._entries_left_to_read > 0:
            anchor = next_anchor or (kept[-1] if kept else _HEAD)
            page = self._read_page(anchor, match, max_scans, revisited)
            if page is None:
                if next_anchor is None:
                    kept.pop()
                next_anchor, revisited, max_scans = None, True, 1
                continue
            self._shift, self._removed, self._missed = 0, set(), None
            yield page
            if self._missed:
                # Only the scans before the missed entry have had all their matches removed.
                if anchors := self._surviving_anchors(page.scan_ends[: self._missed.scan]):
                    kept.extend(anchors)
                    next_anchor = None
                # A short page is less likely to change again before its matches are removed.
                revisited, max_scans = True, 1
                continue
            if page.remaining == 0:
                return
            kept.extend(self._surviving_anchors(page.scan_ends))
            position = max(page.remaining + self._shift, 1)
            next_anchor = _Anchor(position, self._length, page.next_unread, 0)
            max_scans = min(2 * max_scans, _MAX_PAGE_SCANS)
        raise FastDeleteError(
            f"The list {self._name!r} changed too fast to be read to its end. Run this again."
        )

    def _read_page(
        self,
        anchor: _Anchor,
        match: Callable[[bytes], Match | None],
        max_scans: int,
        revisited: bool,
    ) -> ScannedPage[Match] | None:
        """Read a page that starts at `anchor`, or return `None` if the anchor is gone.

        The positions in the page are those at the time of its last scan.
        """
        page: ScannedPage[Match] = ScannedPage(revisited)
        page_bytes = 0
        for scan in range(max_scans):
            reply = self._broker.run(
                _SCAN, (self._key,), *self._scan_limits(), *anchor, *self._prefilter
            )
            self._entries_left_to_read -= max(reply[2] if reply else 0, MAX_SCAN_ENTRIES // 10, 1)
            if reply is None:
                return page if scan else None
            self._length, top, count, size, other_position, other, page.next_unread, *flat = reply
            if scan and top != anchor.position:
                page.shift(top - anchor.position)
            self._position = page.remaining = top - count
            self._entry_bytes = size / max(count, 1)
            last_entries = {}
            if other_position:
                last_entries["filtered out"] = Entry(other_position, other, scan)
            for position, raw in zip(flat[::2], flat[1::2], strict=True):
                entry, found = Entry(position, raw, scan), match(raw)
                last_entries["rejected" if found is None else "match"] = entry
                if found is not None:
                    page.matches[entry] = found
                    page_bytes += len(raw)
            page.scan_ends.append(list(last_entries.values()))
            page_bytes += sum(len(entry.raw) for entry in last_entries.values())
            if page.remaining == 0 or page_bytes >= _MAX_PAGE_BYTES:
                break
            anchor = _Anchor(page.remaining, self._length, page.next_unread, 0)
        return page

    def _surviving_anchors(self, scan_ends: list[list[Entry]]) -> list[_Anchor]:
        """Return the entries at which the walk can resume, at most one for each scan.

        `scan_ends` has the last few entries that each scan read. An entry that has since been
        removed from the list cannot be used.
        """
        anchors = []
        for entries in scan_ends:
            if survivors := [entry for entry in entries if entry.position not in self._removed]:
                position, raw, _ = min(survivors)
                position += self._shift - sum(gone < position for gone in self._removed)
                anchors.append(_Anchor(position, self._length, raw, 1))
        return anchors

    def chunks(self, entries: list[Entry]) -> Iterator[list[Entry]]:
        """Split a page's matching entries into chunks that are small enough for one `remove` call.

        No more chunks are yielded once `remove` has failed to find an entry. The list has then
        changed, and the page must be read again.
        """
        chunk: list[Entry] = []
        size = 0
        for entry in entries:
            # Entries that lie far apart are checked one by one, which doubles the work for each.
            limit = MAX_REMOVALS if chunk and _are_near(chunk[0], entry) else MAX_REMOVALS / 2
            if len(chunk) >= limit or size >= SCAN_BYTES:
                yield chunk
                if self._missed:
                    return
                chunk, size = [], 0
            chunk.append(entry)
            size += len(entry.raw)
        if chunk:
            yield chunk

    def remove(self, entries: list[Entry]) -> list[bool]:
        """Remove entries of the current page. Return, for each, whether this call removed it."""
        shift, flags = self._run_remove_script(entries, self._shift, self._length)
        self._shift += shift
        for entry, is_removed in zip(entries, flags, strict=True):
            if is_removed:
                self._removed.add(entry.position)
            else:
                self._missed = self._missed or entry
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
        is_compact = int(_are_near(entries[0], entries[-1]))
        answer = self._broker.run(
            _REMOVE, keys, self._calls, length, is_compact, *pairs, *replacements
        )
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

    def _scan_limits(self) -> tuple[int, int, int]:
        """Return the next scan's limits: (most entries, most bytes, entries for each LRANGE)."""
        fitting = min(MAX_SCAN_ENTRIES, int(SCAN_BYTES / max(self._entry_bytes, 1)) + 1)
        if self._mean_bytes < 1.3 * self._entry_bytes:
            return fitting, SCAN_BYTES, fitting
        # Huge entries may come next, so read in small steps. Steps are larger deep inside the list,
        # since Redis walks from an end to reach each step.
        distance = min(self._position, self._length - self._position)
        step = min(fitting, max(3, distance // 5000)) if self._entry_bytes else 1
        return min(fitting, 40 * step), SCAN_BYTES, step
