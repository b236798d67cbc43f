"""`watch` publishes what a write really did to a Django model's row."""

import datetime as dt
import json
from contextlib import contextmanager, nullcontext, suppress
from decimal import Decimal

import jsonschema
import pytest
from asgiref.sync import async_to_sync
from django.contrib.postgres.fields import ArrayField
from django.core.serializers.base import DeserializedObject
from django.db import IntegrityError, connection, transaction
from django.db.migrations.state import ModelState, ProjectState
from django.db.models import F, FloatField, QuerySet
from django.db.models.signals import post_save, pre_delete, pre_save
from django.test.utils import CaptureQueriesContext

from celery_webhook_batch import ConfigurationError, InvalidEvent
from celery_webhook_batch.contrib.django import not_watching, publish, watch
from celery_webhook_batch.contrib.django.models import WebhookEvent
from celery_webhook_batch.contrib.django.project import webhook_settings
from celery_webhook_batch.contrib.django.watching_fields import value_type
from celery_webhook_batch.hub.events import watching
from celery_webhook_batch.hub.events.watched_values import as_sent
from celery_webhook_batch.testing import capture_events
from tests.support.docs import run_example

from . import watched_models
from .helpers import data, deliver
from .watched_models import Base, Coupon, GiftOrder, OpenOrder, Order, Sample, Shop


@pytest.fixture(scope="module", autouse=True)
def tables(migrated):
    with watched_models.tables():
        yield


@pytest.fixture(autouse=True)
def events(site, make_endpoint, sql):
    """Return a function that lists the new events, and checks each against its type's schema."""
    make_endpoint("acme", "/acme"), make_endpoint("globex", "/globex")
    seen = 0

    def new_events():
        nonlocal seen
        rows = sql(f"SELECT tenant, body FROM {WebhookEvent._meta.db_table} ORDER BY id")[seen:]
        seen += len(rows)
        found = [(tenant, json.loads(body)) for tenant, body in rows]
        for _, event in found[:50]:
            entry = webhook_settings().catalogue[event["type"]]
            for value in (event["data"], entry.example):
                jsonschema.validate(value, entry.schema, format_checker=jsonschema.FormatChecker())
        return [(tenant, event["type"].split(".")[-1], event["data"]) for tenant, event in found]

    yield new_events
    for connected in list(watching._watches.values()):
        connected.disconnect()
    for alias in ("default", "other"):
        for model in watched_models.MODELS:
            QuerySet(model, using=alias).delete()


def watch_orders(model=Order, **options):
    return watch(model, "order", **{"tenant": "account_id", "fields": ["status"], **options})


def stored(model=Order, **values):
    with not_watching():
        return model.objects.create(**values)


def event(action, key, status, tenant="acme", was=None):
    details = {"changed": ["status"], "previous": {"status": was}} if was else {}
    return tenant, action, {"object": {"id": key, "status": status}, **details}


def save(order, **values):
    for name, value in values.items():
        setattr(order, name, value)
    order.save()


@contextmanager
def connected(signal, receiver, sender=Order):
    signal.connect(receiver, sender=sender)
    try:
        yield
    finally:
        signal.disconnect(receiver, sender=sender)


def test_a_row_is_created_updated_and_deleted(events):
    watch_orders()
    order = Order.objects.create(note="private")
    key = order.pk
    save(order, status="paid")
    save(order, note="not watched")
    order.status = "never stored"
    order.delete()
    assert events() == [
        event("created", key, "new"),
        event("updated", key, "paid", was="new"),
        event("deleted", key, "paid"),
    ]


def test_a_rollback_publishes_nothing(events):
    watch_orders()
    with transaction.atomic():
        Order.objects.create()
        transaction.set_rollback(True)
    assert events() == []


def test_values_are_compared_as_they_are_stored(events):
    watch_orders(fields=["count", "total", "details"])
    order = stored(count=7, details={"a": 1, "b": [1]})
    save(order, count="7", total=Decimal("1.0"), details={"b": [1], "a": 1})
    assert events() == []
    order.details["b"][0] = True
    save(order, count=F("count") + 1, total=2)
    [(_, _, update)] = events()
    assert update["changed"] == ["count", "total", "details"]
    assert update["previous"] == {"count": 7, "total": "1.00", "details": {"a": 1, "b": [1]}}
    assert (update["object"]["count"], update["object"]["total"]) == (8, "2.00")


def test_stale_deferred_and_partly_saved_instances_give_the_stored_values(events):
    watch_orders(fields=["status", "count"])
    stale = stored()
    save(Order.objects.only("status").get(), status="paid")
    stale.count, stale.status = 3, "never stored"
    stale.save(update_fields=["count"])
    assert [(update["object"], update["previous"]) for _, _, update in events()] == [
        ({"id": stale.pk, "status": "paid", "count": 0}, {"status": "new"}),
        ({"id": stale.pk, "status": "paid", "count": 3}, {"count": 0}),
    ]


def test_reading_and_saving_unwatched_columns_add_no_query():
    watch_orders()
    stored()
    with CaptureQueriesContext(connection) as queries:
        Order.objects.get().save(update_fields=["note"])
    assert len(queries) == 2


def test_a_move_shows_neither_tenant_the_values_of_the_other(events):
    watch_orders()
    order = stored()
    save(order, account_id="globex", status="theirs")
    save(order, account_id=None)
    save(order, status="nobody's")
    save(order, account_id="")
    order.account_id = "acme"
    order.save(update_fields=["account_id"])
    assert events() == [
        event("deleted", order.pk, "new"),
        event("created", order.pk, "theirs", "globex"),
        event("deleted", order.pk, "theirs", "globex"),
        event("created", order.pk, "nobody's"),
    ]


def test_functions_see_the_stored_state_in_a_move_and_in_a_cascade(events):
    watch_orders(
        tenant=lambda order: order.shop.account,
        data=lambda order: {"all": Order.objects.values_list("status", flat=True)},
    )
    order = stored(shop=Shop.objects.create(account="acme"))
    save(order, status="paid")
    save(order, status="theirs", shop=Shop.objects.create(account="globex"))
    Shop.objects.all().delete()
    assert events() == [
        ("acme", "updated", {"object": {"all": ["paid"]}, "changed": ["status"]}),
        ("acme", "deleted", {"object": {"all": ["paid"]}}),
        ("globex", "created", {"object": {"all": ["theirs"]}}),
        ("globex", "deleted", {"object": {"all": ["theirs"]}}),
    ]


def test_every_kind_of_field_matches_its_schema(events):
    values = {
        "shop": (shop := Shop.objects.create(), shop.pk),
        "flag": (True, True),
        "ratio": (0.5, 0.5),
        "tiny": (Decimal("1e-10"), "0.0000000001"),
        "day": ("2025-01-31", "2025-01-31"),
        "clock": (dt.time(9, 30), "09:30:00"),
        "length": (dt.timedelta(seconds=-1.5), "-PT1.5S"),
        "file": ("a/b.txt", "a/b.txt"),
        "blob": (b"\xff\x00", "/wA="),
        "address": ("::1", "::1"),
        "words": ("a b", ["a", "b"]),
    }
    watch(Sample, "sample", tenant=lambda _: "acme", fields=[*values, "moment", "shop_id"])
    sample = Sample.objects.create()
    save(sample, **{name: given for name, (given, _) in values.items()})
    sample.save()
    save(sample, moment=WebhookEvent.objects.first().created_at)
    _, (_, _, update), (_, _, last) = events()
    expected = {name: sent for name, (_, sent) in values.items()}
    assert update["object"] == {"id": str(sample.pk), "moment": None, "shop_id": shop.pk} | expected
    assert last["changed"] == ["moment"]


def test_composite_keys_database_defaults_and_generated_fields(events):
    if Stock := getattr(watched_models, "Stock", None):  # Django has them all from 5.2.
        stock = watch(Stock, "stock", tenant=lambda _: "acme", fields=["double"])
        row = Stock.objects.create(store=1, sku="a")
        row.count = 6
        row.save(update_fields=["count"])
        with stock.track(Stock.objects.all()):
            Stock.objects.update(count=7)
        row.delete()
        assert [(action, sent["object"]) for _, action, sent in events()] == [
            (action, {"store": 1, "sku": "a", "double": double})
            for action, double in (
                ("created", 10),
                ("updated", 12),
                ("updated", 14),
                ("deleted", 14),
            )
        ]


@pytest.mark.parametrize("watched", [Order, OpenOrder])
@pytest.mark.parametrize("written", [Order, OpenOrder, GiftOrder])
def test_a_proxy_or_a_child_publishes_each_event_once(events, watched, written):
    watch_orders(watched)
    order = written.objects.create()
    key = order.pk
    save(order, status="paid")
    order.delete()
    assert [action for _, action, _ in events()] == ["created", "updated", "deleted"]
    assert not Order.objects.filter(pk=key).exists()


def test_a_watched_child_notices_writes_through_its_parent(events):
    watch_orders(GiftOrder)
    save(Order.objects.create(), status="not a gift")
    key = GiftOrder.objects.create().pk
    save(Order.objects.get(pk=key), status="paid")
    Order.objects.all().delete()
    assert events() == [
        event("created", key, "new"),
        event("updated", key, "paid", was="new"),
        event("deleted", key, "paid"),
    ]


def test_a_parent_that_gains_or_loses_a_child_is_neither_created_nor_deleted(events):
    watch_orders()
    gift = GiftOrder(order_ptr_id=stored().pk)
    gift.save()
    gift.delete(keep_parents=True)
    assert events() == []


def test_a_subclass_that_is_defined_later_is_watched(events):
    watch_orders()

    class LateOrder(Order):
        class Meta(Base.Meta):
            proxy = True

    LateOrder.objects.create().delete()
    assert [action for _, action, _ in events()] == ["created", "deleted"]


def test_fixtures_imports_historical_models_and_a_disconnected_watch_publish_nothing(events):
    orders = watch_orders()
    DeserializedObject(Order(pk=900)).save()
    Order(pk=901).save_base(raw=True)
    with not_watching():
        Order.objects.create().delete()
        with orders.track(Order.objects.all()):
            Order.objects.update(status="paid")
    state = ProjectState()
    for model in (Shop, Coupon, Order):
        state.add_model(ModelState.from_model(model))
    state.apps.get_model("django_app", "Order").objects.create().delete()
    orders.disconnect()
    orders.disconnect()
    Order.objects.create().delete()
    assert events() == []
    assert "order.created" not in webhook_settings().catalogue


def test_async_writes_and_rows_that_the_manager_hides(events):
    watch_orders()
    order = stored(status="hidden")
    key, order.status = order.pk, "new"

    async def write():
        await order.asave()
        with not_watching():
            await Order.objects.acreate()
        await order.adelete()

    async_to_sync(write)()
    assert events() == [event("updated", key, "new", was="hidden"), event("deleted", key, "new")]


def test_a_row_is_deleted_only_once(events):
    watch_orders()
    first, second = stored(), stored()

    def delete_again(instance, origin, **_):
        if isinstance(origin, QuerySet):
            Order.objects.get(pk=instance.pk).delete()

    with connected(pre_delete, delete_again):
        Order.objects.all().delete()
    expected = [event("deleted", order.pk, "new") for order in (first, second)]
    first.delete()
    assert events() == expected


def test_deleted_has_the_values_that_a_receiver_saved_during_the_deletion(events):
    watch_orders()
    key = stored().pk
    with connected(pre_delete, lambda instance, **_: save(instance, status="void")):
        Order.objects.get().delete()
    assert events() == [event("updated", key, "void", was="new"), event("deleted", key, "void")]


def test_the_schema_of_an_array_allows_null_items_and_numbers_that_json_lacks():
    schema = value_type(ArrayField(ArrayField(FloatField()))).schema
    jsonschema.validate(as_sent([[1.5, None, float("nan")]]), schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid([["text"]])


def test_a_receiver_that_saves_again_causes_one_event(events):
    watch_orders()

    def number(instance, **_):
        if not instance.status.endswith("!"):
            save(Order.objects.get(pk=instance.pk), status=instance.status + "!")

    with connected(post_save, number):
        order = Order.objects.create()
        save(order, status="paid")
    assert events() == [
        event("created", order.pk, "new!"),
        event("updated", order.pk, "paid!", was="new!"),
    ]


def test_another_database_publishes_with_its_own_transaction(site):
    watch_orders()
    with transaction.atomic("other"):
        Order.objects.using("other").create(status="undone")
        transaction.set_rollback(True, "other")
    order = Order.objects.using("other").create()
    deliver()
    assert data(site) == [{"object": {"id": order.pk, "status": "new"}}]


def test_concurrent_saves_form_one_chain(events, beside):
    watch_orders(fields=["count"])
    key = stored().pk

    def count_up():
        for _ in range(10):
            Order(pk=key, count=F("count") + 1).save()

    for future in [beside(count_up) for _ in range(4)]:
        future.result()
    chain = [(sent["previous"]["count"], sent["object"]["count"]) for _, _, sent in events()]
    assert chain == [(count, count + 1) for count in range(40)]


def test_a_save_does_not_overwrite_a_row_that_appeared_after_the_read(events):
    def insert_after_the_read(execute, sql, *arguments):
        result = execute(sql, *arguments)
        if sql.startswith("SELECT") and Order._meta.db_table in sql:
            Order.objects.bulk_create([Order(pk=900)])
        return result

    watch_orders()
    with connection.execute_wrapper(insert_after_the_read), pytest.raises(IntegrityError):
        Order(pk=900).save()
    assert events() == []


@pytest.mark.parametrize("model", [Order, GiftOrder])
@pytest.mark.parametrize("first_key", [None, 900, 901], ids=["none", "missing", "existing"])
def test_a_receiver_may_point_the_save_at_an_existing_row(events, model, first_key):
    watch_orders(model)
    stored(model, id=901), stored(model, id=902)

    def redirect(instance, **_):
        instance.id = instance.pk = 902

    with connected(pre_save, redirect, model):
        model(id=first_key, status="paid").save()
        model(id=first_key, status="theirs", account_id="globex").save()
    assert events() == [
        event("updated", 902, "paid", was="new"),
        event("deleted", 902, "paid"),
        event("created", 902, "theirs", "globex"),
    ]


def test_a_receiver_may_insert_the_row_before_the_save_writes_it(events):
    def insert(instance, **_):
        if instance.status == "paid":
            Order.objects.create(pk=900)

    watch_orders()
    with connected(pre_save, insert):
        Order(pk=900, status="paid").save()
    assert events() == [event("created", 900, "new"), event("updated", 900, "paid", was="new")]


def reads_of(model, queries):
    selects = (query["sql"] for query in queries if query["sql"].startswith("SELECT"))
    return [sql for sql in selects if model._meta.db_table in sql]


def test_a_row_is_not_locked_before_the_receivers_of_pre_save_take_their_locks():
    watch_orders()
    order, earlier_reads = stored(), []
    with (
        CaptureQueriesContext(connection) as queries,
        connected(pre_save, lambda **_: earlier_reads.extend(reads_of(Order, queries))),
    ):
        order.save()
    assert earlier_reads == []


def test_a_new_row_with_a_default_key_is_not_locked_before_its_insert():
    """Under `REPEATABLE READ`, MySQL would lock a gap, and concurrent inserts could deadlock."""
    watch(Sample, "sample", tenant=lambda _: "acme", fields=["flag"])
    with CaptureQueriesContext(connection) as queries:
        Sample().save()
    assert len(reads_of(Sample, queries)) == 1


@pytest.mark.parametrize("deleted", [Order, Shop])
def test_a_large_deletion_reads_its_rows_together(events, deleted):
    shop = Shop.objects.create()
    Order.objects.bulk_create(Order(pk=key, shop=shop) for key in range(1, 301))
    watch_orders()
    with CaptureQueriesContext(connection) as queries:
        deleted.objects.all().delete()
    assert len(reads_of(Order, queries)) < 10
    assert events() == [event("deleted", key, "new") for key in range(1, 301)]
    assert connection.execute_wrappers == []


def test_a_cascade_publishes_for_each_watch_under_the_applications_own_wrapper(events):
    order = stored(shop=(shop := stored(Shop, account="acme")), note="globex")
    watch_orders()
    watch(Order, "sale", tenant="note", fields=["status"])
    watch(Shop, "shop", tenant="account", fields=["account"])
    expected = [
        event("deleted", order.pk, "new"),
        event("deleted", order.pk, "new", "globex"),
        ("acme", "deleted", {"object": {"id": shop.pk, "account": "acme"}}),
    ]
    with connection.execute_wrapper(lambda execute, *arguments: execute(*arguments)):
        shop.delete()
    assert sorted(events(), key=str) == sorted(expected, key=str)
    assert connection.execute_wrappers == []


def test_a_tenant_function_does_not_run_inside_a_receiver_of_a_deletion(events):
    current_tenants = ["acme"]

    def query_as_another_tenant(**_):
        current_tenants.append("globex")
        Shop.objects.count()
        current_tenants.pop()

    watch_orders(tenant=lambda _: current_tenants[-1])
    key = stored().pk
    with connected(pre_delete, query_as_another_tenant):
        Order.objects.all().delete()
    assert events() == [event("deleted", key, "new")]


def test_a_deletion_that_a_receiver_refuses_leaves_nothing_behind(events):
    watch_orders()
    key = stored().pk
    with connected(pre_delete, lambda **_: 1 / 0), pytest.raises(ZeroDivisionError):
        Order.objects.all().delete()
    save(Order.objects.get(), status="paid")
    assert events() == [event("updated", key, "paid", was="new")]
    assert connection.execute_wrappers == []


def test_a_receiver_cannot_hide_that_a_deleted_row_has_no_event(events):
    def query_and_ignore_errors(**_):
        with suppress(InvalidEvent):
            Shop.objects.count()

    watch_orders(tenant="details")
    stored()
    with connected(pre_delete, query_and_ignore_errors), pytest.raises(InvalidEvent):
        Order.objects.all().delete()
    assert Order.objects.count() == 1


def test_track_gives_only_the_rows_that_it_has_locked(events, beside):
    orders = watch_orders()
    first, late = stored(status="paid"), stored()
    with orders.track(Order.objects.filter(status="paid")) as locked:
        if connection.vendor != "sqlite":  # SQLite lets nobody else write meanwhile.
            beside(lambda: Order.objects.filter(pk=late.pk).update(status="paid")).result()
        assert locked.update(status="shipped") == 1
    assert events() == [event("updated", first.pk, "shipped", was="paid")]


@pytest.mark.parametrize("how", [nullcontext, not_watching])
@pytest.mark.parametrize("form", [list, lambda rows: rows, lambda rows: rows[:1]])
def test_track_gives_a_queryset_for_any_rows_even_if_an_outer_block_has_them(how, form):
    orders = watch_orders()
    key, _ = stored(status="paid").pk, stored()
    paid = Order.objects.filter(status="paid")
    with how(), orders.track(Order.objects), orders.track(form(paid)) as locked:
        locked.update(count=1)
    assert [order.pk for order in Order.objects.filter(count=1)] == [key]


def test_an_event_that_cannot_be_sent_undoes_only_its_save(events):
    watch_orders(data=lambda order: object() if order.status == "bad" else {})
    order = stored()
    with transaction.atomic():
        with pytest.raises(InvalidEvent, match="has no JSON form"):
            save(order, status="bad")
        assert Order.objects.get().status == "new"
    assert events() == []


def test_capturing_and_a_tenant_with_no_endpoints(events):
    orders = watch_orders()
    Order.objects.create(account_id="nobody")
    with capture_events() as captured:
        Order.objects.create()
        with orders.track(Order.objects.all()):
            Order.objects.update(status="paid")
    assert [sent["type"] for sent in captured.published("acme")] == [
        "order.created",
        "order.updated",
    ]
    assert events() == []
    publish("another.type", {}, tenant="acme")


def test_track_publishes_each_net_change_once(events):
    orders = watch_orders()
    paid, moved, gone, same = (stored() for _ in range(4))
    gone_key, outside = gone.pk, stored(status="outside")
    with orders.track(Order.objects.filter(status="new")):
        with orders.track([paid]):
            Order.objects.filter(pk=paid.pk).update(status="halfway")
        save(paid, status="paid")
        Order.objects.filter(pk=moved.pk).update(account_id="globex")
        gone.delete()
        save(outside, status="saved")
    assert events() == [
        event("updated", outside.pk, "saved", was="outside"),
        event("updated", paid.pk, "paid", was="new"),
        event("deleted", moved.pk, "new"),
        event("created", moved.pk, "new", "globex"),
        event("deleted", gone_key, "new"),
    ]
    with pytest.raises(ZeroDivisionError), orders.track(Order.objects):
        Order.objects.update(status="undone") / 0
    assert (events(), Order.objects.get(pk=same.pk).status) == ([], "new")


def test_bulk_statements_take_few_queries_and_keep_each_rows_ordering_key(events, sql):
    orders = watch_orders(tenant=lambda order: order.shop.account)
    shop = Shop.objects.create(account="acme")
    Order.objects.bulk_create(Order(shop=shop) for _ in range(2000))
    rows = Order.objects.prefetch_related("shop")
    with CaptureQueriesContext(connection) as queries:
        orders.publish_created(rows)
        with orders.track(rows):
            rows.update(status="paid")
    assert len(queries) < 200
    Order.objects.first().delete()
    actions = [action for _, action, _ in events()]
    assert actions == ["created"] * 2000 + ["updated"] * 2000 + ["deleted"]
    assert len({row.ordering_digest for row in WebhookEvent.objects.all()}) == 2000
    orders.disconnect()


def test_an_upsert_is_an_update_or_a_creation(events):
    orders = watch_orders()
    stored(pk=900)
    rows = [Order(pk=900, status="paid"), Order(pk=901)]
    target = {} if connection.vendor == "mysql" else {"unique_fields": ["id"]}
    with orders.track(rows):
        Order.objects.bulk_create(rows, update_conflicts=True, update_fields=["status"], **target)
        orders.publish_created(rows)
    assert events() == [event("created", 901, "new"), event("updated", 900, "paid", was="new")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (lambda: [Order()], "no primary key"),
        (lambda: [1], "a list with a int"),
        (lambda: Order(pk=1), "a queryset or a list of Order instances"),
        (Shop.objects.all, "a queryset of Shop"),
    ],
)
def test_bad_rows_are_refused(rows, message):
    with pytest.raises(InvalidEvent, match=message):
        watch_orders().publish_created(rows())


async def async_function(order):
    return "acme"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fields": ["staus"]}, "no field 'staus' .the nearest is 'status'"),
        ({"fields": "status"}, "fields must be a list"),
        ({"fields": []}, "at least one"),
        ({"fields": ["tags"]}, "many-to-many"),
        ({"tenant": "shop.account"}, "pass a function"),
        ({"tenant": "save"}, "is a method"),
        ({"tenant": None}, "an attribute's name or a function"),
        ({"tenant": async_function}, "not an async one"),
        ({"data": async_function}, "not an async one"),
        ({"prefix": "order."}, "must be a name"),
        ({"prefix": "Taken"}, "Shop is already watched as 'taken'"),
        ({"model": Base}, "abstract"),
        ({"model": Order.tags.through}, "through"),
        ({"model": "shop.Order"}, "the class of a Django model"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    watch(Shop, "taken", tenant="account", fields=["account"])
    good = {"model": Order, "prefix": "order", "tenant": "account_id", "fields": ["status"]}
    with pytest.raises(ConfigurationError, match=message):
        watch(**good | arguments)
    watch(**good)


def test_the_examples_of_the_manual(site, events):
    names = run_example("watch_with_django.py", Order=Order)
    order = Order.objects.create(total="19.90")
    save(order, status="paid")
    deliver()
    assert data(site)[1] == {
        "object": {"id": order.pk, "status": "paid", "total": "19.90"},
        "changed": ["status"],
        "previous": {"status": "new"},
    }
    events()
    run_example("bulk_with_django.py", **names)
    assert [action for _, action, _ in events()] == ["updated", "created", "created"]
    run_example("import_without_events.py", Order=Order, rows=[{"total": 1}])
    assert events() == []
    names["orders"].disconnect()
    run_example("watch_with_functions.py", Order=Order)
    order = Order.objects.create(shop=Shop.objects.create(account="globex"))
    assert events() == [("globex", "created", {"object": {"id": order.pk, "is_paid": False}})]
