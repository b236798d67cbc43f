"""What version 0.2.0 left in mid-work is finished, with the same ids and bytes."""

import json

import pytest

from celery_webhook_batch import Control, generate_secret, operations
from celery_webhook_batch.testing import Receiver
from harness.processes import QUICK_WORKER, celery, wait_until
from harness.site import DJANGO_PROJECT, QUICK
from tests.support.docs import example

from . import snapshot

STORED = snapshot.read("0.2.0")
APP_IDS, EVENT_IDS = STORED["app_ids"], STORED["event_ids"]
EXAMPLES = {one.split()[1].rstrip(":"): one for one in STORED["examples"]}
IMPORTS = f"""
from datetime import timedelta
from django.test import Client
from django.urls import include
from django.utils import timezone
from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish
from celery_webhook_batch.contrib.django.models import *
APP_IDS, EVENT_IDS = {APP_IDS, EVENT_IDS}
"""
BEFORE_THE_WORKERS = """
for filters in ({"text": "müller"}, {"words": "42 order"}, {"data": {"order": "42"}}):
    [event] = history.events(tenant="history", **filters)
    assert event.event_id == EVENT_IDS["history"][0]
assert [one.status for one in history.attempts(event)] == [200]
assert len(TenantWebhooks("history").endpoint(APP_IDS["history"]).as_endpoint().keys) == 2
for batch in history.search("müller"):
    batch.resend()
for name, expected in [
    ("aside", (0, 1, 0)), ("off", (0, 0, 5)), ("gone", (1, 0, 0)), ("recovering", (5, 0, 0))
]:
    its = TenantWebhooks(name).health(APP_IDS[name])
    assert (its.waiting, its.set_aside, its.not_sent) == expected, its
"""
SENDING_THE_REST = """
TenantWebhooks("aside").replay(APP_IDS["aside"])
TenantWebhooks("gone").resume(APP_IDS["gone"])
assert TenantWebhooks("off", staff=True).enable(APP_IDS["off"], catch_up=True) == 5
"""
AT_THE_END = """
assert set(Delivery.objects.values_list("state", flat=True)) == {"delivered"}
assert Recovery.objects.get(endpoint=APP_IDS["recovering"]).remaining() == 0
assert not history.events(text="nika@example.com") and not history.search("nika@example.com")
"""


@pytest.fixture
def upgraded(site):
    """Gives the receiver. The database has been migrated."""
    with Receiver(STORED["secret"]) as receiver:
        snapshot.load(STORED, site, receiver.url)
        endpoints = {
            name: receiver.endpoint(f"/{name}", **its) for name, its in STORED["apps"].items()
        }
        site.configure(**QUICK, endpoints=endpoints, encryption_keys=[STORED["key"]])
        site.configure(history_days=36_500).app()
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(site.folder / "db")}
        site.use_django(
            DATABASES={"default": {**database, "OPTIONS": {"timeout": 20}}},
            INSTALLED_APPS=["celery_webhook_batch.contrib.django"],
            TEMPLATES=[
                {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
            ],
        )
        yield receiver


def events_by_path(requests):
    """Each once, in the order in which they were first accepted."""
    found = {}
    for path, _, body in requests:
        for event in json.loads(body)["events"]:
            if event not in found.setdefault(path[1:], []):
                found[path[1:]].append(event)
    return found


def test_all_that_0_2_0_stored_opens_whole(site, upgraded):
    def rows(table):
        return [
            one
            for one in snapshot.of_database(site.folder / "db")
            if one.startswith(f'INSERT INTO "webhook_batch_{table}"')
        ]

    assert "/history" not in "".join(rows("webhookendpoint"))
    assert rows("pendingerasure")
    site.django(IMPORTS + BEFORE_THE_WORKERS).check()
    worker = site.process(celery(DJANGO_PROJECT, "worker", "-c", 2, *QUICK_WORKER))
    site.process(celery(DJANGO_PROJECT, "beat"))
    worker.wait_until(lambda: not rows("pendingerasure"))
    assert [upgraded.events(f"/{name}") for name in ("aside", "off", "gone", "erasing")] == [[]] * 4
    site.django(IMPORTS + SENDING_THE_REST).check()
    site.django(
        f"from celery_webhook_batch import operations; operations.resume({APP_IDS['erasing']!r})"
    ).check()
    wait_until(
        lambda: not operations.statuses() and "'waiting'" not in "".join(rows("delivery")), 90
    )
    worker.stop()
    site.django(IMPORTS + AT_THE_END).check()

    now = snapshot.of_requests(upgraded)
    repeated = [
        one
        for one in STORED["requests"]
        if one[1] in STORED["unanswered"] or one[0] in ("/history", "/past", "/gone")
    ]
    assert len(repeated) == 9
    assert [one for one in repeated if one not in now] == []
    accepted = [
        one for one in STORED["requests"] if one[0] in ("/window", "/keyed", "/wave", "/recovering")
    ]
    events = events_by_path(accepted + now)
    assert sorted(events.pop("wave")) == list(range(9))
    assert (events.pop("past"), events.pop("outbox")) == (["Müller", 1e22], ["outbox"])
    keyed = [one["data"] for one in events["keyed"]]
    assert sorted(keyed, key=lambda number: number % 3) == [0, 3, 6, 1, 4, 7, 2, 5, 8]
    events["keyed"].sort(key=lambda one: one["data"])
    assert {name: [one["id"] for one in its] for name, its in events.items()} == EVENT_IDS | {
        name: EVENT_IDS[name][:1] for name in ("aside", "erasing")
    }
    assert upgraded.batches("/history")[0].headers["x-key"] == "k"
    assert "ERROR" not in worker.output()
    assert Control(site.current).restore_tasks(site.folder / "saved").count == 3


def test_the_examples_of_its_docs_still_run(site, upgraded, authority):
    """The other tests run those that today's docs have unchanged."""
    changed = ["credentials.py", "find_an_event.py", "portal_access.py", "portal_urls.py"]
    assert sorted(name for name, code in EXAMPLES.items() if example(name) != code) == changed
    authority.issue_cert("a").private_key_and_cert_chain_pem.write_to_path(
        site.folder / "client.pem"
    )
    before = f"""
os.environ.update(BANK_SIGNING_KEY={generate_secret(ed25519=True)!r}, BANK_CLIENT_SECRET="a")
endpoint = WebhookEndpoint.objects.create(tenant="acme", url={upgraded.url!r})
for data in ({{"order": 42}}, {{"order": 420}}, "erika@example.com"):
    publish("a", data, tenant="acme")
"""
    after = """
assert [one.data for one in history.events(tenant="acme")] == [{"order": 420}, {"order": 42}]
assert "Read-only" in Client().get(link, follow=True).content.decode()
"""
    examples = [EXAMPLES[name] for name in sorted(changed, reverse=True)]
    run = site.django("\n".join([IMPORTS, before, *examples, after]))
    run.check()
    assert run.output().count("evt_") == 1
