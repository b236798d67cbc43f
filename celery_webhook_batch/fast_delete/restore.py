"""Puts saved messages back, at the end of their queues and in their order."""

from pathlib import Path

from ..errors import FastDeleteError
from .broker import Broker, script
from .job import Progress, Reader, Report, uninterrupted
from .results import Results
from .savefile import SaveReader

_RESTORE = script("restore")


def restore(broker: Broker, path: Path, progress: Progress | None) -> Report:
    """Redis remembers how far a file got, so a second run only finishes the first."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise FastDeleteError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    with file:
        saved = SaveReader(file, str(path))
        for where in saved.lists:
            broker.is_list(where.name)
        read, report = Reader(broker), Report(total=saved.count)
        results = Results(broker.app, read)
        counter = broker.key(f"fast-delete.restored.{saved.identity}")
        done = int((broker.call("GET", counter) or b"0").split()[0])
        for number, block in enumerate(saved.oldest_first(), start=1):
            report.scanned += len(block.messages)
            if number <= done or block.where is None:
                continue
            with uninterrupted():
                # Before the push, or this could erase the result of a task that has run.
                for task in filter(None, map(read, block.messages)):
                    results.unmark(task)
                keys, unsure = (broker.key(block.where.name), counter), int(not block.settled)
                pushed = broker.run(_RESTORE, keys, number, unsure, *reversed(block.messages))
                report.queues[block.where.queue] += pushed
                if progress:
                    progress(report)
        return report
