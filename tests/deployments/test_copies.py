"""Real copies of a database, with real workers: a copy sends nothing until it is adopted."""

import shutil
import subprocess
from pathlib import Path

import pytest
from sqlalchemy import create_engine, make_url
from sqlalchemy.orm import Session

from celery_webhook_batch import operations
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, publish
from harness.databases import as_url, mariadb, postgres
from harness.processes import wait_until
from harness.relay import Relay
from harness.site import QUICK
from harness.system import require

pytestmark = pytest.mark.slow


def on_sqlite(site):
    def copy():
        return f"sqlite:///{shutil.copy(site.folder / 'production', site.folder / 'staging')}"

    return f"sqlite:///{site.folder / 'production'}", copy


def on_postgres_at_the_same_address(site):
    """The copy has the original's host, port and name, as in two projects of Docker Compose."""

    def copy():
        programs, staging = (
            Path(require("postgresql")).resolve().parent,
            site.enter_context(postgres()),
        )
        login = ["-h", "127.0.0.1", "-U", "test", "postgres", "-p"]
        dump = subprocess.check_output([programs / "pg_dump", *login, str(production["PORT"])])
        subprocess.run(
            [programs / "psql", "-q", *login, str(staging["PORT"])], input=dump, check=True
        )
        relay.upstream = "127.0.0.1", staging["PORT"]
        return url

    production = site.enter_context(postgres())
    relay = site.enter_context(Relay(production["PORT"]))
    url = as_url(production | {"PORT": relay.port})
    return url, copy


def on_mariadb_under_another_name(site):
    def copy():
        login = ["--no-defaults", "-h", "127.0.0.1", "-u", "root", "-P", str(server["PORT"])]
        dump = subprocess.check_output(["mariadb-dump", *login, "shop"])
        script = b"CREATE DATABASE staging; USE staging;\n" + dump
        subprocess.run(["mariadb", *login], input=script, check=True)
        return as_url(server | {"NAME": "staging"})

    server = site.enter_context(mariadb())
    return as_url(server), copy


def publish_to(url, data):
    engine = create_engine(make_url(url))
    with Session(engine) as session, session.begin():
        publish(session, "a", data, tenant="t")
    engine.dispose()


@pytest.mark.parametrize(
    "set_up", [on_sqlite, on_postgres_at_the_same_address, on_mariadb_under_another_name]
)
def test_a_copy_waits_for_adopt(site, set_up):
    url, copy = set_up(site)
    site.configure(**QUICK, database=url).app()
    assert site.command("webhooks", "migrate").returncode == 0
    TenantWebhooks("t", staff=True).create(url=site.receiver.url, secret=site.receiver.secret)
    worker = site.worker()
    publish_to(url, 1)
    site.receiver.wait_for(1)
    # Redis must be lost after the result is in the database, or the event would be sent again.
    wait_until(lambda: TenantWebhooks("t").events(state="delivered"))
    site.redis.client.flushall()
    publish_to(url, 2)
    site.receiver.wait_for(2)
    worker.stop()
    publish_to(url, 3)

    staging_url = copy()
    site.configure(database=staging_url, prefix="staging").app()
    worker = site.worker()
    publish_to(staging_url, 4)
    worker.wait_for_output("webhooks adopt --disable-endpoints")
    wait_until(lambda: operations.statuses()[0].sender_error)
    wait_until(lambda: [fault.cause for fault in operations.verdict().faults] == ["copy"])
    assert len(site.receiver.requests) == 2
    assert site.command("webhooks", "adopt").returncode == 0
    assert [event["data"] for event in site.receiver.wait_for(4)] == [1, 2, 3, 4]
