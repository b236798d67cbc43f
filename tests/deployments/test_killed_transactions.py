"""Real processes are killed at each step of a commit. No event is lost, and no rollback sends."""

import json
import signal
import sqlite3
from contextlib import closing

import psycopg
import pytest

from celery_webhook_batch import flush_app, operations, recover
from celery_webhook_batch.contrib.prometheus import WebhookCollector
from celery_webhook_batch.operations.doctor import diagnose
from harness.databases import postgres
from harness.processes import wait_until

pytestmark = pytest.mark.slow

#: Where a child dies, whether its row is then committed, and where its event is.
STEPS = {
    "called": (False, None),
    "prepared": (False, "in doubt"),
    "committed": (True, "in doubt"),
    "confirmed": (True, "waiting"),
}
# Each step gets a child of its own, which runs `order(step)`.
EACH_STEP = """
import os, signal
from celery_webhook_batch.intake.prepared_transaction import PreparedTransaction as Prepared

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def then_die(method):
    return lambda self: (method(self), die())

for step in {steps}:
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL
        continue
    if step == "prepared":
        Prepared.prepare = then_die(Prepared.prepare)
    Prepared.confirm = die if step == "committed" else then_die(Prepared.confirm)
    order(step, die if step == "called" else lambda: None)
    os._exit(1)
"""
DJANGO = """
from django.db import connection, transaction
from celery_webhook_batch import buffer_event

def order(step, before_the_commit):
    with transaction.atomic():
        connection.cursor().execute(f"INSERT INTO orders VALUES ('{step}')")
        buffer_event("acme", step)
        before_the_commit()
"""
SYNC = """
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session
from celery_webhook_batch.contrib.sqlalchemy import buffer_event

def order(step, before_the_commit):
    with Session(create_engine(URL)) as session, session.begin():
        session.execute(text(f"INSERT INTO orders VALUES ('{step}')"))
        buffer_event(session, "acme", step)
        before_the_commit()
"""
ASYNC = """
import asyncio
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from celery_webhook_batch.contrib.sqlalchemy import abuffer_event

def order(step, before_the_commit):
    async def main():
        engine = create_async_engine(URL.replace("sqlite:", "sqlite+aiosqlite:"))
        async with AsyncSession(engine) as session, session.begin():
            await session.execute(text(f"INSERT INTO orders VALUES ('{step}')"))
            await abuffer_event(session, "acme", step)
            before_the_commit()

    asyncio.run(main())
"""
FRAMEWORKS = {"django": DJANGO, "sync": SYNC, "async": ASYNC}


@pytest.fixture(scope="module")
def server():
    with postgres() as database:
        yield database


def connect(server):
    return psycopg.connect(
        f"postgresql://test@127.0.0.1:{server['PORT']}/postgres", autocommit=True
    )


def run(site, framework, server, code):
    """`server` is `None` for SQLite."""
    site.configure(timeout=0.5, claim_timeout=1).app()
    if framework == "django":
        site.use_django(**({"DATABASES": {"default": server}} if server else {}))
        return site.django(DJANGO + code)
    url = f"sqlite:///{site.folder}/db"
    if server:
        url = f"postgresql+psycopg://test@127.0.0.1:{server['PORT']}/postgres"
    return site.python(f"URL = {url!r}\n{FRAMEWORKS[framework]}{code}")


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("on_postgres", [False, True])
def test_a_death_at_any_step_loses_nothing_and_sends_no_rollback(
    site, server, framework, on_postgres
):
    db = (
        connect(server)
        if on_postgres
        else sqlite3.connect(site.folder / "db", isolation_level=None)
    )
    with closing(db):
        db.execute("DROP TABLE IF EXISTS orders")
        db.execute("CREATE TABLE orders (step text)")
        run(
            site, framework, server if on_postgres else None, EACH_STEP.format(steps=list(STEPS))
        ).check()
        rows = {step for [step] in db.execute("SELECT step FROM orders")}
    assert rows == {step for step, (committed, _) in STEPS.items() if committed}
    wait_until(lambda: recover() * 0 or operations.status("acme").in_doubt == 2)
    places = {json.loads(one.json): one.place for one in operations.peek("acme")}
    assert places == {step: place for step, (_, place) in STEPS.items() if place}
    assert any("in doubt" in one.message for one in diagnose(site.current, 0.01))
    gauges = {one.name: one.samples for one in WebhookCollector().collect()}
    assert gauges["webhook_batch_events_in_doubt"][0].value == 2
    site.configure(timeout=15, claim_timeout=60).app()
    flush_app("acme")
    assert site.receiver.events() == ["confirmed"]
    if on_postgres:
        assert "has 2 events in doubt" in site.command("webhooks", "status").stdout
        assert "Replaying 2" in site.command("webhooks", "replay", "acme", "--in-doubt").stdout
        flush_app("acme")
        assert site.receiver.events() == ["confirmed", "prepared", "committed"]
    else:
        assert "Erased 2" in site.command("webhooks", "purge", "acme", "--in-doubt", "-f").stdout
    assert (operations.statuses(), site.redis.client.keys("*prepared*")) == ([], [])


LOSE_THE_CONNECTION = """
import psycopg
from celery_webhook_batch.intake.prepared_transaction import PreparedTransaction as Prepared
prepare = Prepared.prepare

def prepare_then_cut(self):
    prepare(self)
    with psycopg.connect("postgresql://test@127.0.0.1:%d/postgres", autocommit=True) as db:
        ours = "FROM pg_stat_activity WHERE state = 'idle in transaction'"
        db.execute("SELECT pg_terminate_backend(pid, 9000) " + ours)

Prepared.prepare = prepare_then_cut
order("cut", lambda: None)
"""


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_connection_that_is_lost_under_the_commit_leaves_its_events_in_doubt(
    site, server, framework
):
    with connect(server) as db:
        db.execute("CREATE TABLE IF NOT EXISTS orders (step text)")
    process = run(site, framework, server, LOSE_THE_CONNECTION % server["PORT"])
    assert process.popen.wait(60) not in (0, -signal.SIGKILL)
    wait_until(lambda: recover() or operations.status("acme").in_doubt == 1)


SWALLOW_AN_ERROR = {
    "django": """
def fail():
    try:
        connection.cursor().execute("SELECT 1 / 0")
    except Exception:
        pass
order("aborted", fail)
""",
    "sync": """
with Session(create_engine(URL)) as session:
    buffer_event(session, "acme", "aborted")
    try:
        session.execute(text("SELECT 1 / 0"))
    except Exception:
        session.commit()
""",
}


@pytest.mark.parametrize("framework", SWALLOW_AN_ERROR)
def test_a_commit_that_postgres_turns_into_a_rollback_sends_nothing(site, server, framework):
    with connect(server) as db:
        db.execute("CREATE TABLE IF NOT EXISTS orders (step text)")
    run(site, framework, server, SWALLOW_AN_ERROR[framework]).check()
    assert site.redis.client.keys("*acme") == []
