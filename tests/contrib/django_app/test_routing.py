"""Which endpoints get an event: patterns, filters and all tenants; and publishing from signals."""

import fnmatch
import json
from contextlib import suppress

import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models.signals import post_save
from django.test.utils import CaptureQueriesContext
from hypothesis import given
from hypothesis import strategies as st

from celery_webhook_batch import InvalidEvent, UnknownApp, connect, operations
from celery_webhook_batch.config import catalogue
from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish, publish_many
from celery_webhook_batch.contrib.django.models import Delivery, SentBatch, WebhookEndpoint
from celery_webhook_batch.contrib.django.service import NotFound
from celery_webhook_batch.hub.endpoints import filters
from celery_webhook_batch.hub.search import searching
from celery_webhook_batch.testing import Receiver, capture_events
from tests.support.docs import run_example

from .helpers import Customer, data, deliver


def test_wildcards_as_people_write_them(site, make_endpoint):
    patterns = ["*.created", "order.*.added", "Orders/*", "order.*"]
    for n, pattern in enumerate(patterns):
        make_endpoint(path=f"/{n}", event_types=pattern)
    types = [
        "order.created",
        "order.line.added",
        "orders/create",
        "order",
        "a.created.b",
        "order.added",
    ]
    publish_many([(one, n) for n, one in enumerate(types)], tenant="t")
    deliver()
    assert [data(site, f"/{n}") for n in range(4)] == [[0], [1], [2], [0, 1, 5]]


@given(st.text("ab.*", min_size=1, max_size=8), st.text("ab.", max_size=8))
def test_a_star_means_what_it_does_in_a_shell(pattern, name):
    assert catalogue.matches([pattern], name) == fnmatch.fnmatchcase(name, pattern)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"event_types": ["*a" * 6]}, "at most 5 stars"),
        ({"event_types": ["a"] * 1001}, "at most 1,000"),
        ({"event_types": ["a..*"]}, "must be like"),
        ({"filter": {"a": {"b": 1}}}, "dotted path"),
        ({"filter": {"a": []}}, "no event pass"),
        ({"filter": {"a": list(range(201))}}, "200 values"),
        ({"filter": dict.fromkeys("abcdefghijk", 1)}, "10 paths"),
        ({"filter": {"a": "x" * 9000}}, "8,192 bytes"),
        ({"filter": "[" * 9000}, "JSON object"),
        ({"metadata": [1]}, "JSON object"),
        ({"metadata": {"a": "\0"}}, "NUL"),
        ({"format": "slak"}, "'slak' is not"),
        ({"ca_cert": "/etc/ssl/certs/ca-certificates.crt"}, "must be PEM"),
    ],
)
def test_bad_fields_are_refused(make_endpoint, fields, message):
    with pytest.raises(ValidationError, match=message):
        make_endpoint(**fields)


def test_a_filter_applies_when_an_event_is_published(site, make_endpoint):
    endpoint = make_endpoint(filter={"shop.id": [7, 9], "live": True})
    events = [{"shop": {"id": one}, "live": True} for one in (7, "7", 70, 9.0, [1, 9], None)]
    events += [{"shop": {"id": 7}, "live": 1}, {"shop": {"id": 7}}, 7]
    with capture_events() as captured:
        publish_many([("a", one) for one in events], tenant="t")
    publish_many([("a", one) for one in events], tenant="t")
    endpoint.filter = {"other": 1}
    endpoint.save()
    deliver()
    assert (
        data(site)
        == [events[n] for n in (0, 1, 3, 4)]
        == [one["data"] for one in captured.events()]
    )


keys, leaves = st.text("a.", max_size=3), st.sampled_from([7, "7", 7.0, 70, True, None, "", 1.5])


@given(
    st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner)),
    st.dictionaries(keys, st.lists(leaves, min_size=1), min_size=1, max_size=2),
)
def test_a_filter_and_a_search_by_data_agree(value, wanted):
    event = json.dumps({"data": value})
    text, query = searching.search_text_of_published(event), searching.data_query(wanted)
    is_found = all(any(one in text for one in some) for some in query.choices)
    assert filters.Data(event).passes(wanted) == is_found


def test_filters_cost_no_further_query(make_endpoint):
    def queries(tenant):
        with CaptureQueriesContext(connection) as made:
            publish_many([("a", {"n": n}) for n in range(100)], tenant=tenant)
        return len(made)

    make_endpoint("one")
    for n in range(100):
        make_endpoint("many", filter={"n": [n, n + 1]})
    assert queries("many") == queries("one")
    assert Delivery.objects.count() == 100 + 199


class TestAllTenants:
    @pytest.fixture
    def audit(self, site):
        fields = {"url": f"{site.receiver.url}/audit", "secret": site.receiver.secret}
        return TenantWebhooks("t", staff=True).create(
            idempotency_key="k", all_tenants=True, description="Audit sink", **fields
        )

    def test_it_gets_every_tenants_events_with_their_ids(self, site, audit, make_endpoint):
        make_endpoint()
        ids = [publish("a", {"data": 1}, tenant=one) for one in ("t", 'u","data":é')]
        assert [json.loads(one.json)["id"] for one in operations.peek(audit.app_id)] == ids
        deliver()
        got = [(one["id"], one["tenant"], one["data"]) for one in site.receiver.events("/audit")]
        assert got == [(ids[0], "t", {"data": 1}), (ids[1], 'u","data":é', {"data": 1})]
        assert [(one["id"], "tenant" in one) for one in site.receiver.events("/")] == [
            (ids[0], False)
        ]
        batch = SentBatch.objects.get(app_id=audit.app_id)
        assert batch.body.encode() == site.receiver.batches("/audit")[0].body
        TenantWebhooks("t", staff=True).send_again(ids[1], audit.app_id)

    def test_no_customer_learns_of_it(self, site, audit, make_endpoint):
        own, service, customer = make_endpoint(), TenantWebhooks("t"), Customer()
        site.receiver.respond = lambda one: 503 if one.path == "/audit" else 200
        event_id = publish("a", 1, tenant="t")
        deliver()
        pages = [customer.read("home"), customer.read("event", event_id)]
        pages += [customer.read("endpoint", own.app_id), customer.read("endpoint", audit.app_id)]
        for page in pages:
            assert not any(mark in page for mark in ("Audit sink", "HTTP 503", "badge waiting"))
        assert "badge waiting" not in customer.read("events")
        assert event_id not in customer.read("events", state="waiting")
        assert list(service.events(state="waiting")) == []
        assert [one.endpoint_id for one in service.event(event_id).deliveries.order_by("pk")] == [
            own.app_id
        ]
        assert service.create(idempotency_key="k", url=own.url).app_id != audit.app_id
        with pytest.raises(NotFound):
            service.send_again(event_id, audit.app_id)

    def test_an_erasure_reaches_it_and_spares_other_tenants(self, site, audit):
        site.receiver.fail(504, times=1)
        for tenant in "tu":
            publish("a", "nika", tenant=tenant)
        deliver()
        erased = history.erase_text("nika", tenant="t")
        assert (erased.total, SentBatch.objects.get().body.count("nika")) == (1, 1)
        deliver()
        assert [one["tenant"] for one in site.receiver.events()] == ["u"]

    def test_it_needs_no_tenant_and_cannot_become_a_customers(self, site):
        endpoint = WebhookEndpoint.objects.create(url=site.receiver.url, all_tenants=True)
        endpoint.all_tenants = False
        with pytest.raises(ValidationError, match="cannot change"):
            endpoint.save()


def test_an_authority_is_trusted_for_one_endpoint_alone(site, authority):
    with Receiver(tls=authority.context(), verify=False) as receiver:
        pem = authority.cert_pem.bytes().decode()
        pasted = f" {authority.private_key_pem.bytes().decode()}{pem}".replace("\n", "\r\n")
        service = TenantWebhooks("t")
        trusting, other = (service.create(url=receiver.url, ca_cert=one) for one in (pasted, None))
        assert trusting.ca_cert == pem
        assert service.send_test(trusting.app_id).delivered
        assert "certificate refused" in service.send_test(other.app_id).error


def test_publishing_from_a_signal(site, make_endpoint, monkeypatch):
    make_endpoint(7)
    monkeypatch.setattr(Group, "account_id", 7, raising=False)
    subscription = run_example("publish_on_save.py", Order=Group)["order_saved"]
    try:
        with suppress(ZeroDivisionError), transaction.atomic():
            Group.objects.create(name="rolled back")
            raise ZeroDivisionError
        with monkeypatch.context() as patch:
            patch.delattr(Group, "account_id")  # As if a related row were still to come.
            Group(name="from a fixture").save_base(raw=True)
        (group := Group.objects.create(name="a")).save()
    finally:
        subscription.disconnect()
    deliver()
    assert [(one["type"], one["data"]) for one in site.receiver.events()] == [
        ("order.created", {"id": group.pk}),
        ("order.changed", {"id": group.pk}),
    ]


@pytest.mark.parametrize("result", [("7", {}), ("7", "a", {})])
def test_connect_points_to_publish_on(result):
    subscription = connect(post_save, lambda **_: result, sender=Group)
    try:
        with pytest.raises((UnknownApp, InvalidEvent), match="publish_on"):
            Group.objects.create(name="a")
    finally:
        subscription.disconnect()
