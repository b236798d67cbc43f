"""Checks that no page reads many irrelevant rows, however skewed the tables are."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import product

import flask
import pytest

from celery_webhook_batch import flush_app
from celery_webhook_batch.contrib.flask import portal
from celery_webhook_batch.contrib.sqlalchemy import portal_link
from celery_webhook_batch.hub.history import activity
from celery_webhook_batch.hub.records import Job
from celery_webhook_batch.hub.store.schema import TABLES
from celery_webhook_batch.hub.store.sql import Sql, columns_of
from tests.hub.support import publish

ROWS, MOST_READ = 40_000, 4000
COUNTS = {
    "postgresql": "SELECT 0, sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
    "WHERE relname ~ '^webhook_batch'",
    "mysql": "SHOW SESSION STATUS WHERE Variable_name REGEXP '^Handler_(read|icp_attempts)'",
}
COUNTS["mariadb"] = COUNTS["mysql"]
pytestmark = pytest.mark.usefixtures("no_dead_rows")


def rows_read(db, function):
    """Return how many rows the database reads while `function` runs.

    SQLite counts only steps, so its figure is an estimate, at about ten steps for each row.
    """
    with db.atomic():
        if query := COUNTS.get(db.dialect.name):
            before = sum(int(count) for _, count in db.execute(Sql(query)).rows)
            function()
            return sum(int(count) for _, count in db.execute(Sql(query)).rows) - before
        steps, driver = [], db._block.get().connection.driver_connection
        driver.set_progress_handler(lambda: steps.append(1), 100)
        function()
        driver.set_progress_handler(None, 0)
        return len(steps) * 10


def add_copies(store, table, changes):
    """Add copies of the table's first row."""
    alias, names = TABLES[table].alias, list(TABLES[table].columns)[1:]
    rest = f"FROM @{table} AS {alias} ORDER BY id LIMIT 1"
    first = dict(zip(names, store.db.select(columns_of(alias, names), rest)[0], strict=True))
    store.db.insert(table, [first | change for change in changes])


def add_events(store, endpoint, state):
    shared = {"tenant": endpoint.tenant}
    add_copies(store, "events", (shared | {"event_id": f"evt_{state}{n}"} for n in range(ROWS)))
    query = "SELECT id FROM @events WHERE event_id LIKE :start ORDER BY id"
    shared = {"endpoint_id": endpoint.app_id, "state": state}
    pks = store.db.column(query, start=f"evt_{state}%")
    add_copies(store, "deliveries", (shared | {"event_id": pk} for pk in pks))


def add_requests(store, endpoint):
    now, shared = store.now(), {"app_id": endpoint.app_id}
    times = enumerate(now - timedelta(seconds=ROWS - n) for n in range(ROWS))
    add_copies(
        store,
        "requests",
        (shared | {"webhook_id": str(n), "last_attempt_at": at} for n, at in times),
    )
    rest = "FROM @requests AS request WHERE app_id = :app_id"
    added = store.db.select(["id", "request.last_attempt_at"], rest, **shared)
    add_copies(store, "links", ({"batch_id": pk, "position": pk + 10**7} for pk, _ in added))
    add_copies(store, "attempts", ({"batch_id": pk, "at": at} for pk, at in added))


def analyze(store):
    for table in TABLES:
        store.db.run(f"ANALYZE {'TABLE ' * store.db.dialect.limits_statements}@{table}")


@pytest.mark.thorough  # A variant of the same test under Django.
def test_with_skewed_tables(site, make_endpoint, monkeypatch):
    monkeypatch.setattr(activity, "_MOST_REQUESTS", 200)
    site.configure(secret_key="k" * 16, portal_url="http://localhost/").app()
    hub, store = site.runtime.hub, site.runtime.hub.store
    quiet, busy, dead = (make_endpoint(name) for name in ("quiet", "busy", "dead"))
    [event_id] = publish(hub, 1, tenant="quiet")
    flush_app(quiet.app_id)
    small = (make_endpoint("small").app_id for _ in range(200))
    add_copies(
        store, "deliveries", ({"event_id": 0, "endpoint_id": app_id} for app_id in [*small] * 10)
    )
    add_events(store, busy, "delivered")
    add_requests(store, busy)
    analyze(store)
    add_events(store, dead, "waiting")
    (app := flask.Flask("shop")).register_blueprint(portal)
    counts = {}
    for is_fresh, endpoint in product((False, True), (quiet, busy)):
        if is_fresh:  # Until then, the statistics are from before the backlog.
            analyze(store)
        browser = app.test_client()
        browser.get(portal_link(endpoint.tenant))
        pages = [
            "",
            f"endpoints/{endpoint.app_id}/",
            "events/",
            f"events/?endpoint={endpoint.app_id}",
        ]
        pages += [f"events/?state={state}" for state in ("waiting", "delivered", "set_aside")]
        for page in pages + [f"events/{event_id}/"] * (endpoint is quiet):

            def read(browser=browser, page=page):
                assert browser.get(f"/{page}").status_code == 200

            counts[is_fresh, endpoint.tenant, page] = rows_read(store.db, read)
    assert {page: count for page, count in counts.items() if count > MOST_READ} == {}
    assert rows_read(store.db, lambda: store.tallies([dead.app_id])) > MOST_READ


def test_a_jobs_page_reads_no_rows_in_other_states(site, make_endpoint):
    hub, store = site.runtime.hub, site.runtime.hub.store
    busy, dead = make_endpoint("busy"), make_endpoint("dead")
    publish(hub, 1, tenant="busy")
    add_events(store, busy, "set_aside")
    add_events(store, dead, "not_sent")
    analyze(store)
    for endpoint in (busy, dead):
        now = store.now()
        job = Job(endpoint.app_id, "dismiss", now, now, now)
        first, last = store.job_range(job, endpoint.tenant)
        job = replace(job, position=(first + last) // 2, last=last)
        for read in (store.job_range, partial(store.job_candidates, rows=100)):
            assert rows_read(store.db, partial(read, job, endpoint.tenant)) < MOST_READ


def test_a_backlog_is_read_only_to_count_it(site, make_endpoint):
    hub, store = site.runtime.hub, site.runtime.hub.store
    app_ids = [make_endpoint(str(tenant)).app_id for tenant in range(20)]
    publish(hub, 1, tenant="0")
    add_events(store, dead := make_endpoint("dead"), "waiting")
    analyze(store)
    reads = {
        "waiting": partial(store.waiting, dict.fromkeys(app_ids, 500), finds_not_sent=True),
        "waiting_since": partial(store.waiting_since, [dead.app_id]),
        "tallies": partial(store.tallies, app_ids),
    }
    counts = {name: rows_read(store.db, read) for name, read in reads.items()}
    assert {name: count for name, count in counts.items() if count > MOST_READ} == {}


def test_stale_events_are_found_without_reading_their_series(site, make_endpoint):
    hub, store = site.runtime.hub, site.runtime.hub.store
    dead = make_endpoint("dead")
    publish(hub, 1, tenant="dead")
    store.db.run("UPDATE @deliveries SET series = 'one'")
    for state in ("delivered", "outdated", "not_sent"):
        add_events(store, dead, state)
    event_ids = {dead.app_id: [f"evt_outdated{number}" for number in range(50)]}
    reads = {"latest_in_series": partial(store.latest_in_series, ["one", "other"])}
    counts = {(name, "before"): rows_read(store.db, read) for name, read in reads.items()}
    store.db.run("UPDATE @deliveries SET state = 'waiting' WHERE state = 'outdated'")
    analyze(store)
    middle = store.db.column("SELECT MAX(id) FROM @events")[0] - ROWS * 3 // 2
    reads["undelivered_among"] = partial(store.undelivered_among, event_ids)
    reads["event_types_among"] = partial(
        store.event_types_among, "event_id", event_ids[dead.app_id]
    )
    reads["waiting_after"] = partial(store.waiting_after, dead.app_id, middle, 100)
    counts |= {(name, "analyzed"): rows_read(store.db, read) for name, read in reads.items()}
    assert {name: count for name, count in counts.items() if count > MOST_READ} == {}
