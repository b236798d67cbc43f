"""Publishing an event: its shape, its arguments, its cost, and the catalogue of types."""

from datetime import datetime, timedelta

import pytest

from celery_webhook_batch import InvalidEvent, flush_app, operations, recover
from celery_webhook_batch.hub.errors import InvalidEndpoint
from tests.support.docs import run_example

from .support import IS_POSTGRES, deliver

CATALOGUE = {"order.paid": {"description": "Paid.", "example": {"order": 1}}, "order.sent": {}}


class TestPublishing:
    def test_it_reaches_the_tenants_enabled_matching_endpoints_only(self, project, receiver):
        project.configure(endpoints=None)
        project.add_endpoint(7, "/all")
        project.add_endpoint(7, "/exact", event_types=["Order.Paid"])
        project.add_endpoint(7, "/family", event_types="refund.made, order.*")
        project.add_endpoint(7, "/near", event_types=["order", "orders.*", "order.paid.late"])
        project.add_endpoint(7, "/off", enabled=False)
        project.add_endpoint("7 ", "/other")
        [event_id] = project.publish({"n": 1}, event_type=" order.paid ", tenant=7)
        deliver()
        paths = sorted(request.path for request in receiver.requests)
        assert paths == ["/all", "/exact", "/family"]
        [event] = receiver.events("/all")
        assert list(event) == ["id", "type", "timestamp", "data"]
        assert (event["id"], event["type"], event["data"]) == (event_id, "order.paid", {"n": 1})
        assert datetime.fromisoformat(event["timestamp"]).utcoffset() == timedelta()

    def test_it_follows_the_transaction(self, project):
        project.add_endpoint()
        with project.rolled_back():
            project.publish("rolled back")
        with project.store.atomic():
            project.add_endpoint("new", "/new")
            project.publish(1, tenant="new")
        deliver()
        assert project.arrived() == [1]

    @pytest.mark.parametrize(
        ("event_type", "value", "tenant"),
        [
            ("a", 1, None),
            ("a", 1, ""),
            ("a", 1, object()),
            ("a.*", 1, "t"),
            ("", 1, "t"),
            ("a", b"", "t"),
        ],
    )
    def test_it_refuses_bad_input_even_with_no_endpoint(self, project, event_type, value, tenant):
        with pytest.raises(InvalidEvent):
            project.publish(value, event_type=event_type, tenant=tenant)

    def test_it_outlasts_redis_and_keeps_order(self, site, project):
        project.add_endpoint()
        site.redis.kill()
        project.publish(1)
        site.redis.start()
        project.publish(2)
        recover()
        deliver()
        assert project.arrived() == [1, 2]

    def test_its_queries_depend_on_neither_endpoints_nor_backlog(self, project, record_statements):
        def queries_of_a_call(tenant):
            with record_statements() as statements, project.store.atomic():
                project.publish(1, tenant=tenant)
            return sum(
                statement.startswith(("SELECT", "INSERT", "WITH")) for statement in statements
            )

        project.add_endpoint("one")
        for _ in range(40):
            project.add_endpoint("many")
        project.publish(*range(100), tenant="many")
        queries = 2 if IS_POSTGRES else 3  # PostgreSQL inserts into both tables at once.
        assert list(map(queries_of_a_call, ["none", "one", "many"])) == [1, queries, queries]
        assert project.events(tenant="none") == []

    def test_an_idempotency_key_counts_once_for_each_tenant(self, project):
        project.add_endpoint()
        project.add_endpoint("T", "/other")
        with project.rolled_back():
            project.publish(0, key=7)
        first = project.publish(1, key=7)
        assert project.publish(2, key="7") == first
        assert project.publish(3, tenant="T", key=7) != first
        deliver()
        assert (project.arrived("/"), project.arrived("/other")) == ([1], [3])

    def test_many_events_are_published_all_or_none(self, project, receiver):
        project.add_endpoint()
        with pytest.raises(InvalidEvent, match=r"events\[1\]"):
            project.publish(0, object())
        first, second = project.publish(1, 2)
        deliver()
        arrived = [(event["id"], event["data"]) for event in receiver.events()]
        assert arrived == [(first, 1), (second, 2)]

    def test_status_names_tenant_and_host(self, project, receiver):
        app_id = project.add_endpoint("a")
        project.add_endpoint("A")
        for tenant in "aA":
            project.publish(1, tenant=tenant)
        [status] = operations.statuses(tenant="a")
        assert (status.app_id, status.tenant, status.events) == (app_id, "a", 1)
        assert status.host == receiver.url.partition("://")[2]
        flush_app(app_id)
        assert operations.status(app_id).events == 0


class TestCatalogue:
    @pytest.fixture(autouse=True)
    def _catalogue(self, project):
        project.configure(event_types=CATALOGUE)

    def test_a_mistyped_type_is_refused_with_the_nearest(self, project):
        with pytest.raises(InvalidEvent, match="order.paid"):
            project.publish(1, event_type="order.payed")
        for pattern in ("order.payed", "oder.*"):
            with pytest.raises(InvalidEndpoint, match="order."):
                project.add_endpoint(event_types=[pattern])

    def test_a_test_event_says_so_and_is_an_example_only_if_asked(self, project, receiver):
        app_id = project.add_endpoint()
        operations.ping(app_id)
        for event_type in (None, "webhook.ping", "Order.Paid"):
            project.customer().send_test(app_id, event_type)
        events = receiver.events()
        assert list(events[0]) == ["id", "type", "timestamp", "data", "test"]
        assert [(event["type"], event["data"], event["test"]) for event in events] == [
            *[("webhook.ping", {}, True)] * 3,
            ("order.paid", {"order": 1}, True),
        ]

    def test_the_docs_example(self, project):
        types = run_example("catalogue_settings.py")["CELERY_WEBHOOK_BATCH_EVENT_TYPES"]
        project.configure(event_types=types)
        project.add_endpoint()
        project.publish(1, event_type="Order.Paid")
        assert [event.event_type for event in project.events()] == ["order.paid"]


class TestTheRowsOfAnEvent:
    def test_deliveries_are_numbered_in_the_order_of_the_endpoints(self, project):
        """Pages list an event's deliveries in that order."""
        app_ids = [project.add_endpoint() for _ in range(8)]
        project.publish(1)
        assert project.store.db.column("SELECT endpoint_id FROM @deliveries ORDER BY id") == app_ids
