"""Puts the tasks of a save file back at the end of their queues, in their order."""

from pathlib import Path

from ..base.interrupts import uninterrupted
from ..errors import FastDeleteError
from .broker import Broker, TaskList, script
from .report import Progress, Report
from .results import ResultMarker
from .savefile import SaveReader
from .search import TaskParser
from .walk import Walk

# The script is not sent again after a lost reply, since the count of restored tasks would then be
# wrong. The user's next run finishes the restore.
_RESTORE = script("restore", repeatable=False)


def restore(broker: Broker, path: Path, progress: Progress | None) -> Report:
    """Put the deleted tasks that were saved at `path` back in their queues, and return a report.

    Redis records which of the file's messages have been restored, so a second run skips them.
    """
    try:
        with path.open("rb") as file:
            return _restore(broker, SaveReader(file, str(path)), progress)
    except OSError as error:
        reason = error.strerror or "it must be a regular file"
        raise FastDeleteError(f"Cannot read {str(path)!r}: {reason}.") from None


def _restore(broker: Broker, saved: SaveReader, progress: Progress | None) -> Report:
    for task_list in saved.lists:
        broker.is_list(task_list.name)  # Raises if the key has another type.
    parse, report = TaskParser(broker), Report(total=saved.count, cut_short=not saved.is_complete)
    results = ResultMarker(broker.celery_app, parse)
    bitmap = broker.key(f"fast-delete.restored.{saved.identity}")
    restored = broker.call("GET", bitmap) or b""
    for block in saved.oldest_first():
        report.scanned += len(block.messages)
        messages = {n: raw for n, raw in block.messages.items() if not _is_set(restored, n)}
        if not (messages and block.task_list):
            continue
        if not block.is_confirmed:
            queued = _still_queued(broker, block.task_list, set(messages.values()))
            messages = {
                n: raw
                for n, raw in messages.items()
                if raw not in queued and not ((task := parse(raw)) and broker.is_held(task))
            }
        with uninterrupted():
            # Forget the REVOKED results before the push. After it, this could erase the result of a
            # task that has just run.
            for task in filter(None, map(parse, messages.values())):
                results.unmark(task)
            pairs: list[int | bytes] = [
                part for pair in reversed(messages.items()) for part in pair
            ]
            pushed = broker.run(_RESTORE, (broker.key(block.task_list.name), bitmap), *pairs)
            report.queues[block.task_list.queue] += pushed
            if progress:
                progress(report)
    if progress:
        progress(report)
    return report


def _is_set(bitmap: bytes, number: int) -> bool:
    """Return whether bit `number` is set in a Redis bitmap."""
    return number // 8 < len(bitmap) and bool(bitmap[number // 8] & 0x80 >> number % 8)


def _still_queued(broker: Broker, task_list: TaskList, messages: set[bytes]) -> set[bytes]:
    """Return the members of `messages` that are in the Redis list now."""
    pages = Walk(broker, task_list.name, ("",)).pages(lambda raw: raw if raw in messages else None)
    return {raw for page in pages for raw in page.matches.values()}
