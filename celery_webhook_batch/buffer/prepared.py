"""Keeps prepared events: events that wait in Redis to learn whether their transaction commits.

They are stored just before the commit, as one record for each append. After the commit, `Appender`
confirms a record by moving its events to the backlog. A record that nobody confirms or cancels in
time is *in doubt*.
"""

import json
import os
from collections.abc import Iterator, Sequence

from ..base.encoding import SEPARATOR
from .records import Append
from .scripts import ScriptRunner, ms, script

_PREPARE, _CANCEL, _DOUBT = script("prepare"), script("cancel"), script("doubt")
_PAGE = 100


def with_record_names(appends: Sequence[Append]) -> list[Append]:
    """Return copies of one transaction's appends, with `prepared` set to a unique name in each.

    Redis keeps the append's events under that name until the transaction has ended. The names sort
    in the order of the appends.
    """
    transaction = os.urandom(12).hex()
    return [
        append._replace(prepared=f"{transaction}.{n:07}.{len(append.events)}")
        for n, append in enumerate(appends)
    ]


class PreparedEvents:
    """Stores, cancels and lists the events that wait in Redis for their transaction's commit."""

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts

    def prepare(self, appends: Sequence[Append]) -> None:
        """Store events in Redis just before their transaction commits, in one round trip.

        Each append becomes one record, whose events are not sent until it is confirmed.
        """
        doubt_after_ms = ms(self._scripts.settings.claim_timeout)
        calls = [
            (
                *self._scripts.call(
                    append.app_id, name=append.prepared, doubt_after_ms=doubt_after_ms
                ),
                SEPARATOR.join([json.dumps(append.idempotency_key).encode(), *append.events]),
            )
            for append in appends
        ]
        self._scripts.run_all(_PREPARE, calls, replicated=True)

    def cancel(self, appends: Sequence[Append]) -> None:
        """Delete events that were stored ahead of a commit, because the commit did not happen."""
        calls = [self._scripts.call(append.app_id, name=append.prepared) for append in appends]
        self._scripts.run_all(_CANCEL, calls)

    def mark_overdue(self, app_id: str) -> Iterator[Append]:
        """Yield the endpoint's prepared events that nobody confirmed or cancelled in time.

        Prepared events are stored in Redis just before their database transaction commits. This
        method marks the overdue ones as in doubt, so that no later call yields them again.
        """
        while names := self._scripts.run(_DOUBT, app_id)["names"]:
            yield from self._read(app_id, names)

    def in_doubt(self, app_id: str) -> Iterator[Append]:
        """Return the endpoint's prepared events that are marked as in doubt, oldest first.

        Prepared events are stored in Redis just before their database transaction commits. They are
        in doubt if nobody reported in time whether the commit succeeded.
        """
        key = self._scripts.keys.of_kind(app_id, b"prepared-at")
        names: list[bytes] = []
        while True:
            command = ("ZRANGEBYSCORE", key, "-inf", "(0", "LIMIT", len(names), _PAGE)
            if not (page := self._scripts.run_commands([command])[0]):
                return self._read(app_id, names)
            names += page

    def names(self, app_id: str) -> list[bytes]:
        """Return the names of the endpoint's records of events that await a commit, unordered."""
        key, names, cursor = self._scripts.keys.of_kind(app_id, b"prepared-at"), set[bytes](), b"0"
        while True:
            [(cursor, names_and_scores)] = self._scripts.run_commands(
                [("ZSCAN", key, cursor, "COUNT", _PAGE)]
            )
            names.update(names_and_scores[::2])
            if not int(cursor):
                return list(names)

    def all(self, app_id: str) -> Iterator[Append]:
        """Return all of the endpoint's prepared events.

        Prepared events are stored in Redis just before their database transaction commits. The
        result includes those for which nobody reported in time whether the commit succeeded.
        """
        return self._read(app_id, self.names(app_id))

    def _read(self, app_id: str, names: Sequence[bytes]) -> Iterator[Append]:
        """Yield an `Append` for each record in `names`, skipping records that no longer exist.

        A record holds events that were stored in Redis just before their transaction's commit.
        """
        key = self._scripts.keys.of_kind(app_id, b"prepared")
        for name in names:
            if record := self._scripts.run_commands([("HGET", key, name)])[0]:
                idempotency_key, *entries = record.split(SEPARATOR)
                yield Append(
                    app_id,
                    entries,
                    json.loads(idempotency_key),
                    name.decode(),
                )
