"""Checks that rows which version 0.2 wrote still work after the later migrations."""

import json
from functools import partial

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from celery_webhook_batch import flush_app
from celery_webhook_batch.contrib.django import history
from celery_webhook_batch.contrib.django.models import SentBatch
from harness.processes import wait_until

APP_ID, NIKA = "ep_" + "a" * 32, "nika@example.com"


def event(number, data):
    fields = {"id": f"evt_{number:032x}", "type": "a", "timestamp": "2026-01-01", "data": data}
    return json.dumps(fields, separators=(",", ":"), ensure_ascii=False)


EVENTS = [event(1, {"name": "MÜLLER", "id": 7}), event(2, NIKA)]
PRUNED = event(3, f"Pruned {NIKA}")
BATCHES = {
    f"msg_{1:032x}": (APP_ID, EVENTS),
    f"msg_{2:032x}": (APP_ID, [PRUNED]),
    f"msg_{3:032x}": ("acme", ['"Müller"', f'"{NIKA}"']),
}


def body(webhook_id):
    return (
        f'{{"webhook_id":"{webhook_id}","time_ms":1,"events":[{",".join(BATCHES[webhook_id][1])}]}}'
    )


@pytest.fixture
def stored_by_0_2(site):
    call_command("migrate", "webhook_batch", "0006", verbosity=0)
    models = MigrationLoader(connection).project_state(("webhook_batch", "0006_credentials")).apps

    def add(model, **fields):
        return models.get_model("webhook_batch", model).objects.create(**fields)

    try:
        now, receiver = timezone.now(), site.receiver
        add("WebhookEndpoint", app_id=APP_ID, tenant="t", url=receiver.url, secret=receiver.secret)
        for text in EVENTS:
            fields = {"event_id": text[7:43], "body": text, "size": 1, "search_text": text.lower()}
            times = {"created_at": now, "prunable_from": now}
            row = add(
                "WebhookEvent", tenant="t", tenant_digest="d", event_type="a", **fields, **times
            )
            add("Delivery", event=row, endpoint_id=APP_ID, state="delivered")
        for webhook_id, (app_id, events) in BATCHES.items():
            fields = {"webhook_id": webhook_id, "app_id": app_id, "body": body(webhook_id)}
            batch = add(
                "SentBatch", event_count=len(events), delivered=True, last_attempt_at=now, **fields
            )
            add("BatchAttempt", batch=batch, at=now, delivered=True, duration=1, response=NIKA)
            for text in events if app_id == APP_ID else ():
                add("SentEvent", batch=batch, event_id=text[7:43])
    finally:
        call_command("migrate", verbosity=0)


def test_old_rows_are_found_sent_again_and_erased_by_todays_rules(site, stored_by_0_2):
    for filters in ({"text": "Müller"}, {"words": "7 name"}, {"data": {"id": "7"}}):
        assert history.events(tenant="t", **filters).get().body == EVENTS[0]
    assert history.attempts(history.events(text=NIKA).get()).get().host is None
    assert [history.search(text).count() for text in ("müller", NIKA, "2026")] == [2, 3, 0]
    first = SentBatch.objects.order_by("pk").first()
    first.resend()
    flush_app(APP_ID)
    assert site.receiver.requests[0].body.decode() == body(first.webhook_id)
    erased = history.erase_text(NIKA, tenant="t", app_ids=["acme"])
    assert (erased.events, erased.history) == (1, {APP_ID: 1, "acme": 1})
    left = [json.loads(batch.body)["events"] for batch in SentBatch.objects.order_by("pk")]
    assert left == [[json.loads(EVENTS[0])], ["Müller"]]


# Only on PostgreSQL does a migration hold locks on several tables.
if connection.vendor == "postgresql":

    @pytest.mark.parametrize(("before", "after"), [("0006", "0007"), ("0010", "0011")])
    def test_a_migration_gives_way_to_a_transaction_that_publishes(beside, before, after):
        def first_value(statement):
            with connection.cursor() as cursor:
                cursor.execute(statement)
                return cursor.fetchone()[0]

        call_command("migrate", "webhook_batch", before, verbosity=0)
        try:
            with transaction.atomic():
                first_value("SELECT count(*) FROM webhook_batch_webhookevent")
                run = beside(lambda: call_command("migrate", "webhook_batch", after, verbosity=0))
                wait_until(lambda: first_value("SELECT count(*) FROM pg_locks WHERE NOT granted"))
                assert first_value("SELECT count(*) FROM webhook_batch_webhookendpoint") == 0
            run.result(30)
        finally:
            call_command("migrate", verbosity=0)

    def test_the_last_migration_lets_others_pass_while_it_waits_for_a_transaction(beside, sql):
        count = partial(sql, "SELECT count(*) FROM webhook_batch_webhookendpoint")
        call_command("migrate", "webhook_batch", "0017", verbosity=0)
        with transaction.atomic():
            count()
            run = beside(lambda: call_command("migrate", verbosity=0))
            wait_until(lambda: sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            assert beside(count).result(30) == [(0,)]
        run.result(30)
