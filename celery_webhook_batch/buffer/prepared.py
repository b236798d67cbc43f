"""Events that wait in Redis for the outcome of their database transaction.

`Appender` confirms them. Those that nobody confirms or cancels in time are *in doubt*.
"""

import json
import os
from collections.abc import Iterator, Sequence

from ..base.encoding import SEPARATOR
from .records import Append
from .scripts import ScriptRunner, ms, script

_PREPARE, _CANCEL, _DOUBT = script("prepare"), script("cancel"), script("doubt")
_PAGE = 100


def named(appends: Sequence[Append]) -> list[Append]:
    """Give each the name of a record. The names of one transaction sort in its order."""
    transaction = os.urandom(12).hex()
    return [
        append._replace(prepared=f"{transaction}.{n:07}.{len(append.events)}")
        for n, append in enumerate(appends)
    ]


class PreparedEvents:
    def __init__(self, store: ScriptRunner) -> None:
        self._store = store

    def prepare(self, appends: Sequence[Append]) -> None:
        """In one round trip."""
        doubt_after_ms = ms(self._store.settings.claim_timeout)
        calls = [
            (
                *self._store.call(one.app_id, name=one.prepared, doubt_after_ms=doubt_after_ms),
                SEPARATOR.join([json.dumps(one.idempotency_key).encode(), *one.events]),
            )
            for one in appends
        ]
        self._store.run_all(_PREPARE, calls, replicated=True)

    def cancel(self, appends: Sequence[Append]) -> None:
        calls = [self._store.call(one.app_id, name=one.prepared) for one in appends]
        self._store.run_all(_CANCEL, calls)

    def mark_overdue(self, app_id: str) -> Iterator[Append]:
        """Put the app's overdue records in doubt, and give each that this did it to."""
        while names := self._store.run(_DOUBT, app_id)["names"]:
            yield from self._read(app_id, names)

    def in_doubt(self, app_id: str) -> Iterator[Append]:
        """Oldest first."""
        key = self._store.keys.one(app_id, b"prepared-at")
        names: list[bytes] = []
        while True:
            page = ("ZRANGEBYSCORE", key, "-inf", "(0", "LIMIT", len(names), _PAGE)
            if not (more := self._store.run_commands([page])[0]):
                return self._read(app_id, names)
            names += more

    def names(self, app_id: str) -> list[bytes]:
        """Return the names of all the app's records, in doubt or not, in no particular order."""
        key, names, cursor = self._store.keys.one(app_id, b"prepared-at"), set[bytes](), b"0"
        while True:
            [(cursor, names_and_scores)] = self._store.run_commands(
                [("ZSCAN", key, cursor, "COUNT", _PAGE)]
            )
            names.update(names_and_scores[::2])
            if not int(cursor):
                return list(names)

    def all(self, app_id: str) -> Iterator[Append]:
        return self._read(app_id, self.names(app_id))

    def _read(self, app_id: str, names: Sequence[bytes]) -> Iterator[Append]:
        key = self._store.keys.one(app_id, b"prepared")
        for name in names:
            if record := self._store.run_commands([("HGET", key, name)])[0]:
                idempotency_key, *entries = record.split(SEPARATOR)
                yield Append(
                    app_id,
                    entries,
                    json.loads(idempotency_key),
                    name.decode(),
                )
