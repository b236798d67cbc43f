"""The fixtures and helpers through which the suites use the hub."""

import os
import threading
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import pytest

from celery_webhook_batch import flush_app, operations
from celery_webhook_batch.hub.endpoints import changes
from celery_webhook_batch.hub.erasure import event_erasure, text_erasure
from celery_webhook_batch.hub.events import publishing
from celery_webhook_batch.hub.history import past_requests
from celery_webhook_batch.hub.search import event_search, search_terms
from celery_webhook_batch.hub.tenants.service import TenantWebhooks
from harness.processes import wait_until

LONG_AGO = "2020-01-01"
_HAS_A_SERVER = bool(os.environ.get("TEST_DATABASE"))
IS_POSTGRES = os.environ.get("TEST_DATABASE") == "postgres"
_LIST_TABLES = (
    "SELECT table_name FROM information_schema.tables WHERE table_schema IN ('public', 'shop')"
    if _HAS_A_SERVER
    else "SELECT name FROM sqlite_master WHERE type = 'table'"
)


@pytest.fixture
def hub(site):
    return site.runtime.hub


@pytest.fixture
def store(hub):
    return hub.store


@pytest.fixture
def project(site, sql):
    return Project(site, sql)


@pytest.fixture
def mails(project):
    """Collect the address, the subject and the text of each mail to a customer."""
    sent = []
    project.configure(mailer=lambda *parts: sent.append(parts))
    return sent


def needs_postgres(test):
    test.__test__ = IS_POSTGRES
    return test


def needs_row_locks(test):
    """Skip a test or a class on SQLite, where a writer locks the whole database."""
    test.__test__ = _HAS_A_SERVER
    return test


def behind_an_open_call(store, beside, call, *, first_commits):
    """Make a call in a transaction, and three more while it is open. Return their futures."""

    def call_with_the_others():
        together.wait(30)
        return call()

    together = threading.Barrier(4)
    with suppress(ZeroDivisionError), store.atomic():
        call()
        others = [beside(call_with_the_others) for _ in range(3)]
        together.wait(30)
        assert not wait(others, timeout=0.3).done  # They cannot end before this does.
        1 / first_commits
    return others


def customer_service(hub, tenant):
    return TenantWebhooks(tenant, hub=hub)


def staff_service(hub, tenant):
    return TenantWebhooks(tenant, staff=True, hub=hub)


def add_endpoint(hub, tenant="t", **fields):
    fields = {"tenant": tenant, "url": "https://a.example/", **fields}
    return hub.store.add_endpoint(changes.build_endpoint(hub, fields))


def overwrite(store, app_id, /, **fields):
    """Write an endpoint's fields with none of the hub's checks, and without notifying Redis."""
    with store.atomic():
        [old] = store.lock_endpoints([app_id], wait=True)
        store.update_endpoints([(old, replace(old, **fields))])


def publish_many(hub, pairs, tenant="t", key=None, ordering_key=None):
    return publishing.write(hub, publishing.compose(hub.settings, pairs, tenant, key, ordering_key))


def publish(hub, *values, event_type="a", **options):
    """Publish one event for each value in one call, and return their ids."""
    return publish_many(hub, [(event_type, value) for value in values], **options)


def deliver(rounds=1):
    """Flush every endpoint that has anything to send."""
    for _ in range(rounds):
        for status in operations.statuses():
            flush_app(status.app_id)


def deliver_until(condition):
    wait_until(lambda: deliver() or condition())


def deliver_all():
    deliver_until(lambda: not operations.statuses())


def in_redis(site):
    """Return the contents of every list, hash and string in Redis, as one text."""
    client = site.redis.client
    readers = {
        b"list": lambda key: client.lrange(key, 0, -1),
        b"hash": client.hgetall,
        b"string": client.get,
    }
    return repr([readers.get(client.type(key), str)(key) for key in client.keys()])


class SentRequest(NamedTuple):
    """A request in the history, with the body that was sent."""

    webhook_id: str
    app_id: str
    body: str
    event_count: int
    delivered: bool
    last_result: str
    is_replaced: bool


class Project:
    """An application that uses the hub, whatever its framework. Its default tenant is "t".

    Unlike the fixtures `hub` and `store`, a `Project` follows a change of the settings.
    """

    def __init__(self, site, sql):
        self.site, self.sql, self.receiver = site, sql, site.receiver

    def configure(self, **settings):
        self.site.configure(**settings).app()

    @property
    def hub(self):
        return self.site.runtime.hub

    @property
    def store(self):
        return self.hub.store

    def days_ago(self, days):
        return self.store.now() - timedelta(days=days)

    @contextmanager
    def rolled_back(self):
        """Run a block in a transaction that is then rolled back."""
        with suppress(ZeroDivisionError), self.store.atomic():
            yield
            raise ZeroDivisionError

    def in_a_transaction(self, function, *arguments):
        with self.store.atomic():
            return function(*arguments)

    # Endpoints

    def customer(self, tenant="t"):
        return customer_service(self.hub, tenant)

    def staff(self, tenant="t"):
        return staff_service(self.hub, tenant)

    def add_endpoint(self, tenant="t", path="/", **fields):
        """Add an endpoint that points at the receiver, and return its app id."""
        defaults = {"url": self.receiver.url + path, "secret": self.receiver.secret}
        return add_endpoint(self.hub, tenant, **defaults | fields).app_id

    def endpoint(self, app_id):
        [endpoint] = self.store.endpoints([app_id])
        return endpoint

    def change(self, app_id, /, **fields):
        """Change any of an endpoint's fields under the hub's rules, as an application can."""
        return changes.change(self.hub, app_id, lambda _: fields)

    def overwrite(self, app_id, /, **fields):
        overwrite(self.store, app_id, **fields)

    # Events

    def publish(self, *values, **options):
        return publish(self.hub, *values, **options)

    def publish_many(self, pairs, **options):
        return publish_many(self.hub, pairs, **options)

    def arrived(self, path=None):
        """Return the data of the events that the receiver has accepted."""
        return [event["data"] for event in self.receiver.events(path)]

    def deliver_until_arrived(self, count):
        deliver_until(lambda: len(self.arrived()) >= count)

    def events(self, **filters):
        return event_search.events(self.hub, filters, None)

    def erase(self, **filters):
        """Erase the published events that match, and return how many there were."""
        return event_erasure.erase(
            self.hub, [event.event_id for event in self.events(**filters)]
        ).events

    def erase_text(self, text, tenant=None, app_ids=(), dry_run=False):
        return text_erasure.erase_text(self.hub, text, tenant, app_ids, dry_run)

    # The history

    def requests(self, **wanted):
        """Return the requests in the history whose fields have these values, first stored first."""
        webhook_ids = self.column("sentbatch", "webhook_id")
        found = {past.request.webhook_id: past for past in self.store.past_requests(webhook_ids)}
        requests = [self._as_sent(found[webhook_id]) for webhook_id in webhook_ids]
        return [request for request in requests if wanted.items() <= request._asdict().items()]

    def _as_sent(self, past):
        request = past.request
        body = request.rendered or past_requests.standard_body(self.hub, request)
        outcome = past.delivered, past.last_result, bool(past.is_replaced)
        return SentRequest(request.webhook_id, request.app_id, body, request.event_count, *outcome)

    def request(self, **wanted):
        [request] = self.requests(**wanted)
        return request

    def attempts(self, *ids):
        """Return the attempts at each of these events or requests, oldest first."""
        found = (self.store.past_attempts(search_terms.id_query(name)) for name in ids)
        return [attempt for newest_first in found for attempt in reversed(newest_first)]

    def resend(self, request):
        return past_requests.resend(self.hub, request.webhook_id)

    # Rows. A table is named without its prefix.

    def count(self, table, where="1 = 1"):
        return self.sql(f"SELECT COUNT(*) FROM webhook_batch_{table} WHERE {where}")[0][0]

    def column(self, table, name, order="id"):
        rows = self.sql(f"SELECT {name} FROM webhook_batch_{table} ORDER BY {order}")
        return [value for (value,) in rows]

    def set_column(self, table, name, value):
        """Set a column in every row."""
        self.sql(f"UPDATE webhook_batch_{table} SET {name} = :value", value=value)

    def states(self):
        """Return the state of every delivery, in the order of the events."""
        return self.column("delivery", "state", order="event_id, id")

    def dump(self, *tables):
        """Return all that these tables hold, as one text."""
        rows = [row for table in tables for row in self.sql(f"SELECT * FROM webhook_batch_{table}")]
        values = (value for row in rows for value in row)
        return repr([bytes(value) if isinstance(value, memoryview) else value for value in values])

    def tables(self):
        names = (name.partition("webhook_batch_") for (name,) in self.sql(_LIST_TABLES))
        tables = [table for before, _, table in names if table and not before]
        assert "webhookevent" in tables
        return sorted(tables)

    def everything(self):
        """Return all that our tables and Redis hold, as one text in lower case."""
        return f"{self.dump(*self.tables())} {in_redis(self.site)}".lower()

    @contextmanager
    def without_table(self, table):
        self.sql(f"ALTER TABLE webhook_batch_{table} RENAME TO away")
        try:
            yield
        finally:
            self.sql(f"ALTER TABLE away RENAME TO webhook_batch_{table}")
