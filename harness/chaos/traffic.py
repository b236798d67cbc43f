"""The fault run's producers, which make events in every way there is, and erase some.

The first producer is a Django project, and the second uses SQLAlchemy.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import django.db
from sqlalchemy import create_engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from celery_webhook_batch import BufferFull, BufferUnavailable, DatabaseUnavailable, buffer_events
from celery_webhook_batch.contrib import sqlalchemy as with_sqlalchemy

from .tenants import ERASING_TENANT, EVENTS_OF_A_PERSON, KEYED_TENANT, TENANTS, data_of, mail_of

#: Their endpoints are in the settings.
APPS = [f"app{n}" for n in range(17)]
#: Most apps have the default settings. The events of these have ordering keys.
TUNED = {
    **{name: {"concurrency": 4} for name in APPS[:4]},
    APPS[4]: {"concurrency": 8, "max_events": 10},
    APPS[5]: {"concurrency": 3, "rate_limit": "40/s"},
    APPS[6]: {"rate_limit": "20/s", "max_events": 200},
}
#: This app's endpoint refuses every event whose number divides by this, which is set aside.
STRICT_APP, BAD_EVERY = APPS[7], 2500
TUNED[STRICT_APP] = {"concurrency": 2, "set_aside_after": 2}
#: The first producer's events for these go through Django's outbox.
OUTBOX_APPS = APPS[14:]
STREAMS = APPS + TENANTS
KEYS = 7
PRODUCERS = 2
#: The producers' own rows. They commit with the events, and a restore takes both back.
TABLES = """
CREATE TABLE progress (stream text, producer int, sent int, PRIMARY KEY (stream, producer));
CREATE TABLE erased (mail text PRIMARY KEY, finished float)
"""
_NOTE_THE_FINISHED = """
UPDATE erased SET finished = {} WHERE finished IS NULL
AND NOT EXISTS (SELECT FROM webhook_batch_pendingerasure)
"""
_FAILURES = (BufferUnavailable, BufferFull, DatabaseUnavailable, DBAPIError, django.db.Error)
_SECONDS_BETWEEN_ERASURES = 4


class _RolledBack(Exception):
    pass


class _Transaction(NamedTuple):
    execute: Callable[[str], Any]
    publish_many: Callable[..., Any]
    history: Any


@contextmanager
def _in_django() -> Iterator[_Transaction]:
    from celery_webhook_batch.contrib.django import history, publish_many

    try:
        with django.db.transaction.atomic(), django.db.connection.cursor() as cursor:
            yield _Transaction(cursor.execute, publish_many, history)
    except _FAILURES:
        django.db.connection.close()
        raise


@contextmanager
def _in_sqlalchemy(engine) -> Iterator[_Transaction]:
    with Session(engine) as session, session.begin(), with_sqlalchemy.in_transaction(session):
        publish_many = partial(with_sqlalchemy.publish_many, session)
        yield _Transaction(
            session.connection().exec_driver_sql, publish_many, with_sqlalchemy.history
        )


class Producer:
    """Sends `each` numbered events on every stream, and retries as a user would."""

    def __init__(self, number: int, each: int, seed: int, database_url: str, journal: str) -> None:
        """`journal` is a file that gets each erasure's time and address, and is never restored."""
        self._journal = Path(journal)
        self._number, self._each, self._seed = number, each, seed
        self._rng = random.Random(f"{seed}-{number}")
        self._in_memory = create_engine("sqlite://")
        self._transaction = (
            partial(_in_sqlalchemy, create_engine(database_url)) if number else _in_django
        )
        self._with_rows = TENANTS if number else TENANTS + OUTBOX_APPS
        self._sent = dict.fromkeys(STREAMS, 0)
        self._next_erasure = 0.0

    def run(self, seconds: float, clock: str) -> None:
        """Over `seconds` from the time of the file `clock`, which is removed after the faults."""
        self._send_all(seconds, Path(clock))
        while Path(clock).exists():
            time.sleep(0.1)
        self._sent |= dict.fromkeys(self._with_rows, 0)  # Their rows may have been restored.
        self._send_all(0, Path(clock))

    def _send_all(self, seconds: float, clock: Path) -> None:
        while unfinished := [one for one in STREAMS if self._sent[one] < self._each]:
            stream = self._rng.choice(unfinished)
            if self._rng.random() < 0.1:
                with suppress(_RolledBack, *_FAILURES):
                    self._send(stream, roll_back=True)
            try:
                self._sent[stream] = self._send(stream)
                if stream == ERASING_TENANT and time.monotonic() > self._next_erasure:
                    self._erase_the_newest_person()
            except _FAILURES:
                time.sleep(0.02)
            with suppress(FileNotFoundError):
                done = sum(self._sent.values()) / self._each / len(STREAMS)
                time.sleep(max(0, clock.stat().st_mtime + seconds * done - time.time()))

    def _send(self, stream: str, roll_back: bool = False) -> int:
        """Sends the stream's next few events, and returns how many it has had."""
        if stream in self._with_rows:
            return self._send_with_a_row(stream, roll_back)
        numbers, key, options = self._next_events(stream, self._sent[stream], roll_back)
        events = [[stream, self._number, one, key] for one in numbers]
        if self._number:
            with Session(self._in_memory) as session, session.begin():
                session.execute(text("SELECT 1"))
                with_sqlalchemy.buffer_events(session, stream, events, **options)
                if roll_back:
                    raise _RolledBack
        elif not roll_back:
            buffer_events(stream, events, **options)
        return numbers.stop

    def _send_with_a_row(self, stream: str, roll_back: bool) -> int:
        own = f"WHERE stream = '{stream}' AND producer = {self._number}"
        with self._transaction() as (execute, publish_many, _):
            [sent] = execute(f"SELECT sent FROM progress {own}").fetchone()
            numbers, key, options = self._next_events(stream, sent, roll_back)
            if stream in TENANTS:
                pairs = [("a", data_of(stream, self._number, one, key)) for one in numbers]
                publish_many(pairs, tenant=stream, ordering_key=key)
            else:
                buffer_events(
                    stream, [[stream, self._number, one, key] for one in numbers], **options
                )
            execute(f"UPDATE progress SET sent = {numbers.stop} {own}")
            if roll_back:
                raise _RolledBack
        return numbers.stop

    def _next_events(self, stream: str, sent: int, roll_back: bool):
        """They are the same each time, so that the idempotency key fits a retry."""
        rng = random.Random(f"{self._seed}-{self._number}-{stream}-{sent}")
        stop = min(sent + rng.choice([1, 5, 60, 200]), self._each)
        numbers = range(-1, 0) if roll_back else range(sent, stop)
        key = rng.randrange(KEYS) if stream in (*TUNED, KEYED_TENANT) else None
        once = f"{self._number}-{numbers.start}"
        return numbers, key, {"idempotency_key": once, "ordering_key": key}

    def _erase_the_newest_person(self) -> None:
        """Whose events are likely to be on their way."""
        own, start = f"stream = '{ERASING_TENANT}' AND producer = {self._number}", time.monotonic()
        with self._transaction() as (execute, _, history):
            [sent] = execute(f"SELECT sent FROM progress WHERE {own}").fetchone()
            if sent < EVENTS_OF_A_PERSON:
                return
            mail = mail_of(self._number, sent - EVENTS_OF_A_PERSON)
            history.erase_text(mail, tenant=ERASING_TENANT)
            execute(f"INSERT INTO erased VALUES ('{mail}') ON CONFLICT DO NOTHING")
            # Before the commit, which can succeed although its answer is lost.
            with self._journal.open("a") as journal:
                print(time.time(), mail, file=journal)
        now = time.monotonic()
        self._next_erasure = now + _SECONDS_BETWEEN_ERASURES + 5 * (now - start)
        with self._transaction() as (execute, _, _):
            execute(_NOTE_THE_FINISHED.format(time.time()))


def is_bad(event: list) -> bool:
    return event[0] == STRICT_APP and event[2] % BAD_EVERY == 100
