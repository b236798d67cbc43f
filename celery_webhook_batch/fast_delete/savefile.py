"""The file that holds removed messages: JSON lines, in blocks of one removal each."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ..errors import FastDeleteError
from .broker import TaskList

_HEADER = {"celery-fast-delete": 1}
_MAX_BLOCK = 1000


def _digest(raw: bytes) -> str:
    return hashlib.sha256(raw).hexdigest()[:32]


def _checksum(queue: str, name: str, raw: bytes) -> int:
    return zlib.crc32(raw, zlib.crc32(f"{queue}\n{name}\n".encode()))


class SaveWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            # Exclusive, since an earlier file may be the only copy of its tasks.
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
        self._write([_HEADER])

    def save(self, where: TaskList, messages: list[bytes]) -> None:
        """Returns once the messages are on disk."""
        self._write(
            [
                {
                    "queue": where.queue,
                    "list": where.name,
                    "crc": _checksum(*where, raw),
                    "message": raw.decode("utf-8", "surrogateescape"),
                }
                for raw in messages
            ],
            durably=True,
        )

    def settle(self, left: list[bytes]) -> None:
        """End a block. `left` were saved but not removed, so they must not be put back."""
        self._write([{"left": [_digest(raw) for raw in left]}], durably=bool(left))

    def close(self) -> None:
        with self._file:
            self._write([], durably=True)

    def _write(self, records: list[Any], durably: bool = False) -> None:
        data = memoryview("".join(json.dumps(record) + "\n" for record in records).encode())
        whole = self._file.tell()
        try:
            while data:
                data = data[self._file.write(data) :]
            if durably:
                os.fsync(self._file.fileno())
        except OSError as error:
            self._file.truncate(whole)  # Half a line would make the rest unreadable.
            raise FastDeleteError(f"Cannot write {str(self._path)!r}: {error.strerror}.") from None


@dataclass
class Block:
    where: TaskList | None = None
    #: Newest first.
    messages: list[bytes] = field(default_factory=list)
    #: False if the delete ended before it could record that these were removed.
    settled: bool = False


class SaveReader:
    """Making one checks the whole file."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name, self._line = file, name, 0
        self.lists: set[TaskList] = set()
        self.count = 0
        self._offsets: list[int] = []
        if self._record() != _HEADER:
            raise FastDeleteError(f"{name!r} was not written by this version's fast-delete --save.")
        identity = hashlib.sha256()
        while True:
            offset, block = file.tell(), self._block()
            if block is None:
                break
            if block.where:
                self._offsets.append(offset)
                self.lists.add(block.where)
                self.count += len(block.messages)
                identity.update(b"".join(block.messages))
        self.identity = identity.hexdigest()[:32]

    def oldest_first(self) -> Iterator[Block]:
        for offset in reversed(self._offsets):
            self._file.seek(offset)
            if block := self._block():
                yield block

    def _record(self) -> Any:
        for line in iter(self._file.readline, b""):
            self._line += 1
            if line.strip():
                try:
                    return json.loads(line) or {}
                except (ValueError, RecursionError):
                    raise self._damage() from None
        return None

    def _block(self) -> Block | None:
        block = Block()
        while (record := self._record()) is not None:
            try:
                if "left" in record:
                    left = set(record["left"])
                    if left:
                        block.messages = [one for one in block.messages if _digest(one) not in left]
                    block.settled = True
                    return block
                where = TaskList(record["queue"], record["list"])
                raw = record["message"].encode("utf-8", "surrogateescape")
                if record["crc"] != _checksum(*where, raw) or block.where not in (None, where):
                    raise ValueError
                if len(block.messages) >= _MAX_BLOCK:
                    raise ValueError
            except (LookupError, TypeError, AttributeError, ValueError):
                raise self._damage() from None
            block.where = where
            block.messages.append(raw)
        return block if block.where else None

    def _damage(self) -> FastDeleteError:
        return FastDeleteError(
            f"Line {self._line} of {self._name!r} is damaged, so nothing was restored. "
            "Mend or delete that line to restore the rest."
        )
