"""Which endpoints get an event: patterns, filters, and endpoints for all tenants."""

import fnmatch
import json
from decimal import Decimal

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from celery_webhook_batch import operations
from celery_webhook_batch.config import catalogue
from celery_webhook_batch.hub.endpoints import filters
from celery_webhook_batch.hub.errors import InvalidEndpoint, NotFound
from celery_webhook_batch.hub.events import publishing
from celery_webhook_batch.hub.search import search_terms

from .support import deliver

KEYS, LEAVES = st.text("a.", max_size=3), st.sampled_from([7, "7", 7.0, 70, True, None, "", 1.5])


def test_wildcards_as_people_write_them(project):
    for number, pattern in enumerate(["*.created", "order.*.added", "Orders/*", "order.*"]):
        project.add_endpoint(path=f"/{number}", event_types=pattern)
    types = "order.created order.line.added orders/create order a.created.b order.added".split()
    project.publish_many([(event_type, number) for number, event_type in enumerate(types)])
    deliver()
    assert [project.arrived(f"/{number}") for number in range(4)] == [[0], [1], [2], [0, 1, 5]]


@given(st.text("ab.*", min_size=1, max_size=8), st.text("ab.", max_size=8))
def test_a_star_means_what_it_does_in_a_shell(pattern, name):
    assert catalogue.matches([pattern], name) == fnmatch.fnmatchcase(name, pattern)


def test_a_filter_applies_when_an_event_is_published(project):
    app_id = project.add_endpoint(filter={"shop.id": [7, 9], "live": True})
    values = [{"shop": {"id": shop}, "live": True} for shop in (7, "7", 70, 9.0, [1, 9], None)]
    values += [{"shop": {"id": 7}, "live": 1}, {"shop": {"id": 7}}, 7]
    pairs = [("a", value) for value in values]
    publication = publishing.compose(project.hub.settings, pairs, "t", None, None)
    _, captured = publishing.as_appends(project.hub, publication, None)  # As capture_events does.
    project.publish_many(pairs)
    project.change(app_id, filter={"other": 1})
    deliver()
    assert project.arrived() == [values[number] for number in (0, 1, 3, 4)]
    assert project.arrived() == [json.loads(event)["data"] for event in captured.events]


@given(
    st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)),
    st.dictionaries(KEYS, st.lists(LEAVES, min_size=1), min_size=1, max_size=2),
)
def test_a_filter_and_a_search_by_data_agree_on_plain_paths(value, wanted):
    assume(not any(path.startswith(".") for path in wanted))
    event = json.dumps({"data": value})
    text, query = search_terms.search_text_of_published(event), search_terms.data_query(wanted)
    is_found = all(any(choice in text for choice in choices) for choices in query.choices)
    assert filters.FilterMatcher(event, "t").passes(wanted) == is_found


def passes(project, wanted, data):
    project.add_endpoint(filter=wanted)
    project.publish(data, event_type="order.paid")
    return project.states() == ["waiting"]


@pytest.mark.parametrize(
    ("wanted", "value", "expected"),
    [
        *[(19.90, Decimal("19.90"), True), (0, Decimal("0.00"), True), (0, Decimal("0E-8"), True)],
        *[(Decimal("19.9"), Decimal("19.90"), True), ([Decimal(7)], "7.0", True)],
        *[("19.90", 19.9, True), (19.91, Decimal("19.90"), False), (1, True, False)],
        *[("007", "7", False), ("7", "007", False), ("007", 7, False), ("1.10", "1.1", False)],
        *[(120000, "12e4", False), (2**60, str(2**60 + 1), False)],
    ],
)
def test_a_filter_compares_numbers_by_value_and_texts_as_spelled(project, wanted, value, expected):
    assert passes(project, {"total": wanted}, {"total": value}) == expected
    if not isinstance(wanted, str):
        assert bool(project.events(data={"total": wanted})) == expected


@pytest.mark.parametrize(
    "path",
    [
        *("data.items.sku", "$.data.items[*].sku", "$.items[1].sku", ".items[].sku", "items.1.sku"),
        *("items.*.sku", "/data/items/1/sku", "data[\"items\"][1]['sku']", "items__sku"),
        *("data->'items'->>'sku'", "data/items/sku", "items[sku]", "events[0].data.items.sku"),
    ],
)
def test_a_filter_follows_paths_as_people_write_them(project, path):
    project.add_endpoint(filter={path: "b"})
    project.publish(*({"items": [{"sku": "a"}, {"sku": sku}]} for sku in "bc"))
    deliver()
    assert project.arrived() == [{"items": [{"sku": "a"}, {"sku": "b"}]}]


@pytest.mark.parametrize(
    ("wanted", "data", "expected"),
    [
        ({"type": "order.paid", "tenant": "t"}, {}, True),
        ({"type": "order.paid"}, {"type": "card"}, False),
        ({"data.status": "paid"}, {"status": "paid", "data": {"status": "open"}}, False),
        ({"data.data.status": "open"}, {"data": {"status": "open"}}, True),
        ({"items[0]": "b"}, {"items": ["a", "b"]}, False),
        ({"event.type": "order.paid"}, {"type": "card"}, True),
        ({"node.__typename": "a", "b[c]": 1}, {"node": {"__typename": "a"}, "b[c]": 1}, True),
        ({"Status__c": 1, "data.Status__c": 1, "$.Status__c": 1}, {"Status__c": 1}, True),
        ({"a[0].Kind__c": 1, '."first name"': 2}, {"a": [{"Kind__c": 1}], "first name": 2}, True),
        ({"data.a.b.io/c": 1, "a['b.io/c']": 1}, {"a": {"b.io/c": 1}}, True),
    ],
)
def test_the_datas_own_keys_come_before_the_events(project, wanted, data, expected):
    assert passes(project, wanted, data) == expected


@pytest.mark.parametrize(
    "path",
    [
        *("$..sku", "items[?(@.n)]", "items[0:2]", "total>", "total__gt", "a."),
        *("items[-1].sku", "items.#.sku", "@.status", "{{data.status}}", "data?.status"),
    ],
)
def test_a_path_that_could_never_match_is_refused(project, path):
    with pytest.raises(InvalidEndpoint, match="cannot follow"):
        project.add_endpoint(filter={path: 1})


def test_filters_cost_no_further_query(project, record_statements):
    def queries(tenant):
        with record_statements() as statements:
            project.publish(*({"n": n} for n in range(100)), tenant=tenant)
        return len(statements)

    project.add_endpoint("one")
    for n in range(100):
        project.add_endpoint("many", filter={"n": [n, n + 1]})
    assert queries("many") == queries("one")
    assert project.count("delivery") == 100 + 199


class TestAllTenants:
    @pytest.fixture
    def audit(self, project, receiver):
        """Return the app id of an endpoint that gets every tenant's events."""
        fields = {"url": f"{receiver.url}/audit", "secret": receiver.secret}
        return project.staff().create(idempotency_key="k", all_tenants=True, **fields).app_id

    def test_it_gets_every_tenants_events_with_their_ids(self, project, receiver, audit):
        project.add_endpoint()
        odd_tenant = 'u","data":é'
        ids = [project.publish({"data": 1}, tenant=tenant)[0] for tenant in ("t", odd_tenant)]
        assert [json.loads(event.json)["id"] for event in operations.peek(audit)] == ids
        deliver()
        got = [(event["id"], event["tenant"], event["data"]) for event in receiver.events("/audit")]
        assert got == [(ids[0], "t", {"data": 1}), (ids[1], odd_tenant, {"data": 1})]
        [event] = receiver.events("/")
        assert (event["id"], "tenant" in event) == (ids[0], False)
        assert project.request(app_id=audit).body.encode() == receiver.batches("/audit")[0].body
        project.staff().send_again(ids[1], audit)

    def test_no_customer_learns_of_it(self, project, receiver, audit):
        tenants_endpoint, customer = project.add_endpoint(), project.customer()
        receiver.respond = lambda request: 503 if request.path == "/audit" else 200
        [event_id] = project.publish(1)
        deliver()
        assert customer.events(state="waiting") == []
        assert list(customer.event(event_id).deliveries) == [tenants_endpoint]
        assert customer.create(idempotency_key="k", url=receiver.url).app_id != audit
        with pytest.raises(NotFound):
            customer.send_again(event_id, audit)

    def test_an_erasure_reaches_it_and_spares_other_tenants(self, project, receiver, audit):
        receiver.fail(504, times=1)
        for tenant in "tu":
            project.publish("nika", tenant=tenant)
        deliver()
        erased = project.erase_text("nika", tenant="t")
        assert (erased.total, project.request().body.count("nika")) == (1, 1)
        deliver()
        assert [event["tenant"] for event in receiver.events()] == ["u"]

    def test_it_needs_no_tenant_and_cannot_become_a_customers(self, project):
        app_id = project.add_endpoint("", all_tenants=True)
        with pytest.raises(InvalidEndpoint, match="cannot change"):
            project.change(app_id, all_tenants=False)
