"""Puts saved messages back, at the end of their queues and in their order."""

from pathlib import Path

from ..base.interrupts import uninterrupted
from ..errors import FastDeleteError
from .broker import Broker, TaskList, script
from .report import Progress, Report
from .results import Results
from .savefile import SaveReader
from .search import Reader
from .walk import Walk

# Not repeated after a lost reply, which would spoil the count. The user's next run finishes it.
_RESTORE = script("restore", repeatable=False)


def restore(broker: Broker, path: Path, progress: Progress | None) -> Report:
    """Redis remembers which of a file's messages are back, so a second run only adds the rest."""
    try:
        with path.open("rb") as file:
            return _restore(broker, SaveReader(file, str(path)), progress)
    except OSError as error:
        reason = error.strerror or "it must be a regular file"
        raise FastDeleteError(f"Cannot read {str(path)!r}: {reason}.") from None


def _restore(broker: Broker, saved: SaveReader, progress: Progress | None) -> Report:
    for where in saved.lists:
        broker.is_list(where.name)
    read, report = Reader(broker), Report(total=saved.count, cut_short=not saved.is_whole)
    results = Results(broker.celery_app, read)
    bitmap = broker.key(f"fast-delete.restored.{saved.identity}")
    done = broker.call("GET", bitmap) or b""
    for block in saved.oldest_first():
        report.scanned += len(block.messages)
        messages = {n: raw for n, raw in block.messages.items() if not _is_set(done, n)}
        if not (messages and block.where):
            continue
        if not block.settled:
            queued = _still_queued(broker, block.where, set(messages.values()))
            messages = {
                n: raw
                for n, raw in messages.items()
                if raw not in queued and not ((task := read(raw)) and broker.is_held(task))
            }
        with uninterrupted():
            # Before the push, or this could erase the result of a task that has run.
            for task in filter(None, map(read, messages.values())):
                results.unmark(task)
            pairs: list[int | bytes] = [
                part for pair in reversed(messages.items()) for part in pair
            ]
            pushed = broker.run(_RESTORE, (broker.key(block.where.name), bitmap), *pairs)
            report.queues[block.where.queue] += pushed
            if progress:
                progress(report)
    if progress:
        progress(report)
    return report


def _is_set(bitmap: bytes, number: int) -> bool:
    return number // 8 < len(bitmap) and bool(bitmap[number // 8] & 0x80 >> number % 8)


def _still_queued(broker: Broker, where: TaskList, messages: set[bytes]) -> set[bytes]:
    windows = Walk(broker, where.name, ("",))
    return {entry.raw for window in windows for entry in window.candidates if entry.raw in messages}
