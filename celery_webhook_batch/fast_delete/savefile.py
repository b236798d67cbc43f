"""The file that holds removed messages: JSON lines, in blocks of one removal each."""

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
    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0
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
        self._write([{_FORMAT: 1, "id": os.urandom(16).hex()}])

    def save(self, where: TaskList, messages: list[bytes]) -> None:
        """Returns once the messages are on disk."""
        self._write(
            [
                {
                    "n": number,
                    "queue": where.queue,
                    "list": where.name,
                    "crc": _checksum(number, *where, raw),
                    "message": raw.decode("utf-8", "surrogateescape"),
                }
                for number, raw in enumerate(messages, self._count)
            ],
            durably=True,
        )
        self._count += len(messages)

    def settle(self, left: list[bytes]) -> None:
        """End a block. `left` were saved but not removed, so they must not be put back."""
        self._write([{"left": [_digest(raw) for raw in left]}], durably=bool(left))

    def close(self) -> None:
        with self._file:
            self._write([_END], durably=True)

    def _write(self, records: list[Any], durably: bool = False) -> None:
        data = memoryview("".join(json.dumps(record) + "\n" for record in records).encode())
        whole = self._file.tell()
        try:
            while data:
                data = data[self._file.write(data) :]
            if durably:
                os.fsync(self._file.fileno())
        except OSError as error:
            with suppress(OSError):  # Half a line would make what follows it unreadable.
                self._file.truncate(self._file.seek(whole))
            raise FastDeleteError(f"Cannot write {str(self._path)!r}: {error.strerror}.") from None


@dataclass
class Block:
    where: TaskList | None = None
    #: By their number in the file, newest first.
    messages: dict[int, bytes] = field(default_factory=dict)
    #: False if the delete ended before it could record that these were removed.
    settled: bool = False


class SaveReader:
    """Making one checks the whole file."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name, self._line = file, name, 0
        self.lists: set[TaskList] = set()
        self.count = 0
        self._offsets: list[int] = []
        #: False if the delete was killed, or this copy is cut short.
        self.is_whole = False
        header = self._record()
        if not (isinstance(header, dict) and header.get(_FORMAT) == 1 and header.get("id")):
            raise FastDeleteError(f"{name!r} was not written by this version's fast-delete --save.")
        self.identity = _digest(json.dumps(header["id"]).encode())
        while True:
            offset, block = file.tell(), self._block()
            if block is None:
                break
            if block.where:
                self._offsets.append(offset)
                self.lists.add(block.where)
                self.count += len(block.messages)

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
                    if not line.endswith(b"\n"):  # The delete was killed while it wrote this.
                        return None
                    raise self._damage() from None
        return None

    def _block(self) -> Block | None:
        block = Block()
        while (record := self._record()) is not None:
            try:
                if record == _END:
                    self.is_whole = True
                    continue
                if "left" in record:
                    left = set(record["left"])
                    if left:
                        block.messages = {
                            n: raw for n, raw in block.messages.items() if _digest(raw) not in left
                        }
                    block.settled = True
                    return block
                where = TaskList(record["queue"], record["list"])
                raw = record["message"].encode("utf-8", "surrogateescape")
                if record["crc"] != _checksum(record["n"], *where, raw) or block.where not in (
                    None,
                    where,
                ):
                    raise ValueError
                if len(block.messages) >= _MAX_BLOCK:
                    raise ValueError
            except (LookupError, TypeError, AttributeError, ValueError):
                raise self._damage() from None
            block.where = where
            block.messages[int(record["n"])] = raw
        return block if block.where else None

    def _damage(self) -> FastDeleteError:
        return FastDeleteError(
            f"Line {self._line} of {self._name!r} is damaged, so nothing was restored. "
            "Mend or delete that line to restore the rest."
        )
