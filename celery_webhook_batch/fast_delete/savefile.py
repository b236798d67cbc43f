"""Writes and reads the file in which `fast-delete --save` keeps the deleted messages.

The file is JSON lines: a header, the blocks, and an end line. A block has the messages of one
removal call to Redis, written before that call, and then a line that lists any that the call did
not remove.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ..errors import FastDeleteError
from .broker import TaskList

_FORMAT, _END = "celery-fast-delete", {"end": True}
_MAX_BLOCK = 1000


def _digest(raw: bytes) -> str:
    return hashlib.sha256(raw).hexdigest()[:32]


def _checksum(number: int, queue: str, name: str, raw: bytes) -> int:
    return zlib.crc32(raw, zlib.crc32(f"{number}\n{queue}\n{name}\n".encode()))


class SaveWriter:
    """Creates a file and appends task messages to it, so that deleted tasks can be restored.

    Each message is written before it is deleted from Redis.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0
        try:
            # Never overwrite a file, since it may be the only copy of the tasks in it.
            self._file = os.fdopen(
                os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", 0
            )
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise FastDeleteError(f"Cannot create {str(path)!r}: {error.strerror}.") from None
        self._write([{_FORMAT: 1, "id": os.urandom(16).hex()}])

    def save(self, task_list: TaskList, messages: list[bytes]) -> None:
        """Append messages that are about to be removed, and return once they are on disk."""
        self._write(
            [
                {
                    "n": number,
                    "queue": task_list.queue,
                    "list": task_list.name,
                    "crc": _checksum(number, *task_list, raw),
                    "message": raw.decode("utf-8", "surrogateescape"),
                }
                for number, raw in enumerate(messages, self._count)
            ],
            durably=True,
        )
        self._count += len(messages)

    def end_block(self, not_removed: list[bytes]) -> None:
        """Record that the removal of the last saved messages has finished.

        `not_removed` are the messages that were saved but not removed, which a restore must skip.
        """
        self._write([{"left": [_digest(raw) for raw in not_removed]}], durably=bool(not_removed))

    def close(self) -> None:
        with self._file:
            self._write([_END], durably=True)

    def _write(self, records: list[Any], durably: bool = False) -> None:
        data = memoryview("".join(json.dumps(record) + "\n" for record in records).encode())
        start = self._file.tell()
        try:
            while data:
                data = data[self._file.write(data) :]
            if durably:
                os.fsync(self._file.fileno())
        except OSError as error:
            with suppress(OSError):  # Half a line would make what follows it unreadable.
                self._file.truncate(self._file.seek(start))
            raise FastDeleteError(f"Cannot write {str(self._path)!r}: {error.strerror}.") from None


@dataclass
class Block:
    """A group of saved task messages from one Redis list, which one Redis call was to delete."""

    task_list: TaskList | None = None
    #: The messages by their number in the file, newest first.
    messages: dict[int, bytes] = field(default_factory=dict)
    #: `False` if the delete ended before it could record that the messages were removed.
    is_confirmed: bool = False


class SaveReader:
    """Reads a save file, which holds the task messages that a delete removed from Redis.

    The constructor checks the whole file, and raises `FastDeleteError` if a line is damaged.
    """

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name, self._line = file, name, 0
        self.lists: set[TaskList] = set()
        self.count = 0
        self._offsets: list[int] = []
        #: `False` if the file lacks its end line: the delete was killed, or this copy is cut short.
        self.is_complete = False
        header = self._read_record()
        if not (isinstance(header, dict) and header.get(_FORMAT) == 1 and header.get("id")):
            raise FastDeleteError(f"{name!r} was not written by this version's fast-delete --save.")
        self.identity = _digest(json.dumps(header["id"]).encode())
        while True:
            offset, block = file.tell(), self._read_block()
            if block is None:
                break
            if block.task_list:
                self._offsets.append(offset)
                self.lists.add(block.task_list)
                self.count += len(block.messages)

    def oldest_first(self) -> Iterator[Block]:
        """Yield the file's blocks of saved task messages, from the last block to the first.

        A delete saves the newest tasks of a Redis list first, so this order starts with the oldest.
        """
        for offset in reversed(self._offsets):
            self._file.seek(offset)
            if block := self._read_block():
                yield block

    def _read_record(self) -> Any:
        """Return the next line, decoded, or `None` at the end or for a half-written last line."""
        for line in iter(self._file.readline, b""):
            self._line += 1
            if line.strip():
                try:
                    return json.loads(line) or {}
                except (ValueError, RecursionError):
                    if not line.endswith(b"\n"):  # The delete was killed while it wrote this.
                        return None
                    raise self._damage_error() from None
        return None

    def _read_block(self) -> Block | None:
        """Read and check the next block of messages, or return `None` at the end of the file.

        A block has the messages that were saved for one Redis call that deletes tasks. The result
        leaves out any message that the file records as not deleted by that call.
        """
        block = Block()
        while (record := self._read_record()) is not None:
            try:
                if record == _END:
                    self.is_complete = True
                    continue
                if "left" in record:
                    not_removed = set(record["left"])
                    if not_removed:
                        block.messages = {
                            n: raw
                            for n, raw in block.messages.items()
                            if _digest(raw) not in not_removed
                        }
                    block.is_confirmed = True
                    return block
                task_list = TaskList(record["queue"], record["list"])
                raw = record["message"].encode("utf-8", "surrogateescape")
                if record["crc"] != _checksum(
                    record["n"], *task_list, raw
                ) or block.task_list not in (
                    None,
                    task_list,
                ):
                    raise ValueError
                if len(block.messages) >= _MAX_BLOCK:
                    raise ValueError
            except (LookupError, TypeError, AttributeError, ValueError):
                raise self._damage_error() from None
            block.task_list = task_list
            block.messages[int(record["n"])] = raw
        return block if block.task_list else None

    def _damage_error(self) -> FastDeleteError:
        return FastDeleteError(
            f"Line {self._line} of {self._name!r} is damaged, so nothing was restored. "
            "Repair or delete that line to restore the rest."
        )
