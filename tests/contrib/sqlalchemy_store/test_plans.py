"""No page reads rows that are none of its business, however skewed the tables are."""

from datetime import timedelta
from itertools import product

import flask
import pytest
from sqlalchemy import text

from celery_webhook_batch import flush_app
from celery_webhook_batch.contrib.flask import portal
from celery_webhook_batch.contrib.sqlalchemy import portal_link
from celery_webhook_batch.hub.history import activity
from tests.hub.support import publish

ROWS, MOST_READ = 40_000, 4000
COUNTS = {
    "postgresql": "SELECT 0, sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
    "WHERE relname LIKE 'webhook_batch%'",
    "mysql": "SHOW SESSION STATUS WHERE Variable_name REGEXP '^Handler_(read|icp_attempts)'",
}


def rows_read(db, function):
    """As the database counts them. SQLite counts steps, of which a row takes about ten."""
    with db.transaction() as connection:
        if query := COUNTS.get(db.engine.name):
            before = sum(int(count) for _, count in db.all(text(query)))
            function()
            return sum(int(count) for _, count in db.all(text(query))) - before
        steps, driver = [], connection.connection.driver_connection
        driver.set_progress_handler(lambda: steps.append(1), 100)
        function()
        driver.set_progress_handler(None, 0)
        return len(steps) * 10


def add_copies(store, table, changes):
    """Of its first row."""
    first = store.db.all(table.select().order_by("id").limit(1))[0]._asdict()
    del first["id"]
    store.db.insert(table, [first | one for one in changes])


def add_events(store, endpoint, state):
    t, prefix = store.t, f"evt_{state}"
    add_copies(
        store,
        t.events,
        ({"event_id": f"{prefix}{n}", "tenant": endpoint.tenant} for n in range(ROWS)),
    )
    pks = store.db.column(
        t.events.select().where(t.events.c.event_id.startswith(prefix)).order_by("id")
    )
    add_copies(
        store,
        t.deliveries,
        ({"event_id": pk, "endpoint_id": endpoint.app_id, "state": state} for pk in pks),
    )


def add_requests(store, endpoint):
    t, now = store.t, store.now()
    times = (now - timedelta(seconds=ROWS - n) for n in range(ROWS))
    own = {"app_id": endpoint.app_id}
    add_copies(
        store,
        t.requests,
        (own | {"webhook_id": str(n), "last_attempt_at": at} for n, at in enumerate(times)),
    )
    added = store.db.all(t.requests.select().where(t.requests.c.app_id == endpoint.app_id))
    add_copies(store, t.links, ({"batch_id": one.id, "position": one.id + 10**7} for one in added))
    add_copies(
        store, t.attempts, ({"batch_id": one.id, "at": one.last_attempt_at} for one in added)
    )


def analyze(store):
    for table in store.t.all:
        store.db.run(text(f"ANALYZE {'TABLE ' * store.db.is_mysql}{table.name}"))


@pytest.mark.variant  # Of the same test in Django.
def test_with_skewed_tables(site, make_endpoint, monkeypatch):
    monkeypatch.setattr(activity, "_MOST_REQUESTS", 200)
    site.configure(secret_key="k" * 16, portal_url="http://localhost/").app()
    hub, store = site.runtime.hub, site.runtime.hub.store
    quiet, busy, dead = (make_endpoint(name) for name in ("quiet", "busy", "dead"))
    [event_id] = publish(hub, 1, tenant="quiet")
    flush_app(quiet.app_id)
    small = (make_endpoint("small").app_id for _ in range(200))
    add_copies(
        store, store.t.deliveries, ({"event_id": 0, "endpoint_id": one} for one in [*small] * 10)
    )
    add_events(store, busy, "delivered")
    add_requests(store, busy)
    analyze(store)
    add_events(store, dead, "waiting")
    (app := flask.Flask("shop")).register_blueprint(portal)
    counts = {}
    for is_fresh, own in product((False, True), (quiet, busy)):
        if is_fresh:  # Until then, the statistics are from before the backlog.
            analyze(store)
        browser = app.test_client()
        browser.get(portal_link(own.tenant))
        pages = ["", f"endpoints/{own.app_id}/", "events/", f"events/?endpoint={own.app_id}"]
        pages += [f"events/?state={one}" for one in ("waiting", "delivered", "set_aside")]
        for page in pages + [f"events/{event_id}/"] * (own is quiet):

            def read(browser=browser, page=page):
                assert browser.get(f"/{page}").status_code == 200

            counts[is_fresh, own.tenant, page] = rows_read(store.db, read)
    assert {page: count for page, count in counts.items() if count > MOST_READ} == {}
    assert rows_read(store.db, lambda: store.tallies([dead.app_id])) > MOST_READ
