"""The fault run's producers, which make events in every way there is, and erase some.

The first producer is a Django project, and the second uses SQLAlchemy.
"""

import random
import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from celery_webhook_batch import buffer_events
from celery_webhook_batch.contrib import sqlalchemy as with_sqlalchemy

from .application import FAILURES, Application, RolledBack
from .tenants import ERASING, EVENTS_OF_A_PERSON, STOCK, TENANTS, WITH_KEYS, data_of, mail_of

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
TABLES = [
    "CREATE TABLE progress (stream char(20), producer int, sent int, UNIQUE (stream, producer))",
    "CREATE TABLE erased (mail varchar(99), finished double precision)",
]
MOST_IN_A_CALL = 200
_SECONDS_BETWEEN_ERASURES = 4


class Producer:
    """Sends `each` numbered events on every stream, and retries as a user would."""

    def __init__(self, number: int, each: int, seed: int, database_url: str, journal: str) -> None:
        """`journal` is a file that gets each erasure's time and address, and is never restored."""
        self._journal = Path(journal)
        self._number, self._each, self._seed = number, each, seed
        self._rng = random.Random(f"{seed}-{number}")
        self._in_memory = create_engine("sqlite://")
        self._application = Application(database_url if number else None)
        self._with_rows = TENANTS if number else TENANTS + OUTBOX_APPS
        self._sent = dict.fromkeys(STREAMS, 0)
        self._next_erasure = 0.0

    def run(self, seconds: float, clock: str) -> None:
        """Spread the events over `seconds`, counted from the time of the file `clock`.

        That file is removed when the faults are over.
        """
        self._application.allow_interruptions()
        self._send_all(seconds, Path(clock))
        while Path(clock).exists():
            time.sleep(0.1)
        self._sent |= dict.fromkeys(self._with_rows, 0)  # Their rows may have been restored.
        self._send_all(0, Path(clock))

    def _send_all(self, seconds: float, clock: Path) -> None:
        while unfinished := [one for one in STREAMS if self._sent[one] < self._each]:
            stream = self._rng.choice(unfinished)
            if self._rng.random() < 0.1:
                with suppress(RolledBack, *FAILURES), self._application.request():
                    self._send(stream, roll_back=True)
            try:
                with self._application.request():
                    self._sent[stream] = self._send(stream)
                    if stream == ERASING and time.monotonic() > self._next_erasure:
                        self._erase_the_newest_person()
            except FAILURES:
                time.sleep(0.02)
            with suppress(FileNotFoundError):
                done = sum(self._sent.values()) / self._each / len(STREAMS)
                time.sleep(max(0, clock.stat().st_mtime + seconds * done - time.time()))

    def _send(self, stream: str, roll_back: bool = False) -> int:
        """Send the stream's next few events, and return how many the stream has had in all."""
        if stream in self._with_rows:
            return self._send_with_a_row(stream, roll_back)
        numbers, key, options = self._next_events(stream, self._sent[stream], roll_back)
        events = [[stream, self._number, one, key] for one in numbers]
        if self._number:
            with Session(self._in_memory) as session, session.begin():
                session.execute(text("SELECT 1"))
                with_sqlalchemy.buffer_events(session, stream, events, **options)
                if roll_back:
                    raise RolledBack
        elif not roll_back:
            buffer_events(stream, events, **options)
        return numbers.stop

    def _send_with_a_row(self, stream: str, roll_back: bool) -> int:
        own = f"WHERE stream = '{stream}' AND producer = {self._number}"
        with self._application.transaction() as (select, execute, publish_many):
            [(sent,)] = select(f"SELECT sent FROM progress {own} FOR UPDATE")
            numbers, key, options = self._next_events(stream, sent, roll_back)
            if stream in TENANTS:
                event_type = "stock" if stream == STOCK else "a"
                pairs = [(event_type, data_of(stream, self._number, n, key)) for n in numbers]
                publish_many(pairs, tenant=stream, ordering_key=key)
            else:
                buffer_events(
                    stream, [[stream, self._number, one, key] for one in numbers], **options
                )
            execute(f"UPDATE progress SET sent = {numbers.stop} {own}")
            if roll_back:
                raise RolledBack
        return numbers.stop

    def _next_events(self, stream: str, sent: int, roll_back: bool):
        """Choose the next events. A retry chooses the same, so that its idempotency key fits."""
        rng = random.Random(f"{self._seed}-{self._number}-{stream}-{sent}")
        stop = min(sent + rng.choice([1, 5, 60, MOST_IN_A_CALL]), self._each)
        numbers = range(-1, 0) if roll_back else range(sent, stop)
        key = rng.randrange(KEYS) if stream in (*TUNED, *WITH_KEYS) else None
        once = f"{self._number}-{numbers.start}"
        return numbers, key, {"idempotency_key": once, "ordering_key": key}

    def _erase_the_newest_person(self) -> None:
        """Erase the events of the person whose events are most likely to be on their way."""
        own, start = f"stream = '{ERASING}' AND producer = {self._number}", time.monotonic()
        with self._application.transaction(read_committed=True) as (select, execute, _):
            [(sent,)] = select(f"SELECT sent FROM progress WHERE {own}")
            if sent < EVENTS_OF_A_PERSON:
                return
            mail = mail_of(self._number, sent - EVENTS_OF_A_PERSON)
            self._application.history.erase_text(mail, tenant=ERASING)
            execute(f"INSERT INTO erased (mail) VALUES ('{mail}')")
            # Before the commit, which can succeed although its answer is lost.
            with self._journal.open("a") as journal:
                print(time.time(), mail, file=journal)
        now = time.monotonic()
        self._next_erasure = now + _SECONDS_BETWEEN_ERASURES + 5 * (now - start)
        with self._application.transaction(read_committed=True) as (select, execute, _):
            if not select("SELECT 1 FROM webhook_batch_pendingerasure"):
                unfinished = f"finished IS NULL AND mail LIKE 'p{self._number}%%'"
                execute(f"UPDATE erased SET finished = {time.time()} WHERE {unfinished}")


def is_bad(event: list) -> bool:
    return event[0] == STRICT_APP and event[2] % BAD_EVERY == 100
