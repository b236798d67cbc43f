"""The apps of the fault run, and its producers, which use every way to make an event."""

import random
import time
from contextlib import suppress

from django.db import transaction
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from celery_webhook_batch import BufferFull, BufferUnavailable, buffer_events
from celery_webhook_batch.contrib import sqlalchemy as with_sqlalchemy

APPS = [f"app{n}" for n in range(20)]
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
#: These get their events through Django's outbox, and these from the event log.
OUTBOX_APPS, LOG_APPS = APPS[14:17], APPS[17:]
TUNED[LOG_APPS[0]] = {"concurrency": 4}
KEYS = 7
PRODUCERS = 2


class _RolledBack(Exception):
    pass


def add_endpoints(url: str, secret: str) -> None:
    from celery_webhook_batch.contrib.django.models import WebhookEndpoint

    for name in LOG_APPS:
        options = {"set_aside_after": None, **TUNED.get(name, {})}
        WebhookEndpoint.objects.create(tenant=name, url=f"{url}/{name}", secret=secret, **options)


def produce(producer: int, each: int, seconds: float, seed: int) -> None:
    """Sends `each` numbered events to every app, over `seconds`, retrying as a user would.

    The second producer commits through SQLAlchemy. Some transactions roll events back.
    """
    rng, start = random.Random(f"{seed}-{producer}"), time.monotonic()
    sent, engine = dict.fromkeys(APPS, 0), create_engine("sqlite://") if producer else None
    while unfinished := [app_id for app_id in APPS if sent[app_id] < each]:
        app_id = rng.choice(unfinished)
        numbers = range(sent[app_id], min(sent[app_id] + rng.choice([1, 5, 60, 200]), each))
        key = rng.randrange(KEYS) if app_id in TUNED else None
        events = [[app_id, producer, number, key] for number in numbers]
        if rng.random() < 0.1:
            with suppress(_RolledBack, BufferUnavailable, BufferFull):
                _send(engine, [[app_id, producer, -1, key]], roll_back=True)
        while time.monotonic() < start + 10 * seconds + 60:
            try:
                _send(engine, events)
                break
            except (BufferUnavailable, BufferFull):
                time.sleep(0.05)
        sent[app_id] = numbers.stop
        time.sleep(
            max(0, start + seconds * sum(sent.values()) / each / len(APPS) - time.monotonic())
        )


def _send(engine, events: list, roll_back: bool = False) -> None:
    from celery_webhook_batch.contrib.django import publish_many

    app_id, producer, first, key = events[0]
    keys = {"idempotency_key": f"{producer}-{first}", "ordering_key": key}
    if app_id in OUTBOX_APPS or app_id in LOG_APPS:
        with transaction.atomic():
            if app_id in LOG_APPS:
                publish_many([("a", one) for one in events], tenant=app_id, ordering_key=key)
            else:
                buffer_events(app_id, events, **keys)
            if roll_back:
                raise _RolledBack
    elif engine:
        with Session(engine) as session, session.begin():
            session.execute(text("SELECT 1"))
            with_sqlalchemy.buffer_events(session, app_id, events, **keys)
            if roll_back:
                raise _RolledBack
    elif not roll_back:
        buffer_events(app_id, events, **keys)


def content(event: list | dict) -> list:
    """The app, the producer, the number and the key."""
    return event["data"] if isinstance(event, dict) else event


def is_bad(event: list) -> bool:
    return event[0] == STRICT_APP and event[2] % BAD_EVERY == 100
