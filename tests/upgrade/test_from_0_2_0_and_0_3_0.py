"""What version 0.2.0 or 0.3.0 left in mid-work is finished, with the same ids and bytes."""

import json

import pytest

from celery_webhook_batch import Control, generate_secret, operations
from celery_webhook_batch.testing import Receiver
from harness.processes import QUICK_WORKER, celery, wait_until
from harness.site import DJANGO_PROJECT, QUICK
from tests.support.docs import example

from . import snapshot

IMPORTS = """
from datetime import timedelta
from django.test import Client
from django.urls import include
from django.utils import timezone
from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish
from celery_webhook_batch.contrib.django.models import *
APP_IDS, EVENT_IDS = {app_ids}, {event_ids}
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


@pytest.fixture(params=["0.2.0", "0.3.0"])
def stored(request):
    return snapshot.read(request.param)


@pytest.fixture
def upgraded(site, stored):
    """Gives the receiver. The database has been migrated."""
    with Receiver(stored["secret"]) as receiver:
        snapshot.load(stored, site, receiver.url)
        endpoints = {
            name: receiver.endpoint(f"/{name}", **its) for name, its in stored["apps"].items()
        }
        site.configure(**QUICK, endpoints=endpoints, encryption_keys=[stored["key"]])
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


def test_all_that_was_stored_opens_whole(site, stored, upgraded):
    def rows(table):
        return [
            one
            for one in snapshot.of_database(site.folder / "db")
            if one.startswith(f'INSERT INTO "webhook_batch_{table}"')
        ]

    imports, app_ids, event_ids = IMPORTS.format(**stored), stored["app_ids"], stored["event_ids"]
    assert "/history" not in "".join(rows("webhookendpoint"))
    assert rows("pendingerasure")
    site.django(imports + BEFORE_THE_WORKERS).check()
    worker = site.process(celery(DJANGO_PROJECT, "worker", "-c", 2, *QUICK_WORKER))
    site.process(celery(DJANGO_PROJECT, "beat"))
    worker.wait_until(lambda: not rows("pendingerasure"))
    assert [upgraded.events(f"/{name}") for name in ("aside", "off", "gone", "erasing")] == [[]] * 4
    site.django(imports + SENDING_THE_REST).check()
    site.django(
        f"from celery_webhook_batch import operations; operations.resume({app_ids['erasing']!r})"
    ).check()
    wait_until(
        lambda: not operations.statuses() and "'waiting'" not in "".join(rows("delivery")), 90
    )
    worker.stop()
    site.django(imports + AT_THE_END).check()

    now = snapshot.of_requests(upgraded)
    repeated = [
        one
        for one in stored["requests"]
        if one[1] in stored["unanswered"] or one[0] in ("/history", "/past", "/gone")
    ]
    assert len(repeated) == 9
    assert [one for one in repeated if one not in now] == []
    accepted = [
        one for one in stored["requests"] if one[0] in ("/window", "/keyed", "/wave", "/recovering")
    ]
    events = events_by_path(accepted + now)
    assert sorted(events.pop("wave")) == list(range(9))
    assert (events.pop("past"), events.pop("outbox")) == (["Müller", 1e22], ["outbox"])
    keyed = [one["data"] for one in events["keyed"]]
    assert sorted(keyed, key=lambda number: number % 3) == [0, 3, 6, 1, 4, 7, 2, 5, 8]
    events["keyed"].sort(key=lambda one: one["data"])
    assert {name: [one["id"] for one in its] for name, its in events.items()} == event_ids | {
        name: event_ids[name][:1] for name in ("aside", "erasing")
    }
    assert upgraded.batches("/history")[0].headers["x-key"] == "k"
    assert "ERROR" not in worker.output()
    assert Control(site.current).restore_tasks(site.folder / "saved").count == 3


@pytest.mark.parametrize("stored", ["0.2.0"], indirect=True)
def test_the_examples_of_its_docs_still_run(site, stored, upgraded, authority):
    """The other tests run those that today's docs have unchanged."""
    by_name = {code.split()[1].rstrip(":"): code for code in stored["examples"]}
    changed = ["credentials.py", "find_an_event.py", "portal_access.py", "portal_urls.py"]
    assert sorted(name for name, code in by_name.items() if example(name) != code) == changed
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
    examples = [by_name[name] for name in sorted(changed, reverse=True)]
    run = site.django("\n".join([IMPORTS.format(**stored), before, *examples, after]))
    run.check()
    assert run.output().count("evt_") == 1
