"""What version 0.2.0 or 0.3.0 left in mid-work is finished, with the same ids and bytes."""

import ast
import json
import re
import sys

import pytest

from celery_webhook_batch import Control, generate_secret, operations
from celery_webhook_batch.testing import Receiver
from harness.processes import QUICK_WORKER, celery
from harness.site import DJANGO_PROJECT, QUICK
from tests.support.docs import example, example_names
from tests.support.variants import first_and_variants

from . import snapshot

IMPORTS = """
import time
from unittest.mock import patch
from celery_webhook_batch import operations
from tests.upgrade.project import Project
project = Project(app.conf.get("webhook_batch_database"))
history, staff = project.history, project.staff
APP_IDS, EVENT_IDS = {app_ids}, {event_ids}
"""
BEFORE_THE_WORKERS = """
for filters in ({"text": "müller"}, {"words": "42 order"}, {"data": {"order": "42"}}):
    [event] = history.events(tenant="history", **filters)
    assert event.event_id == EVENT_IDS["history"][0]
assert [one.status for one in history.attempts(event)] == [200]
assert len(staff("history").endpoint(APP_IDS["history"]).as_endpoint().keys) == 2
for batch in history.search("müller"):
    project.resend(batch)
for name, expected in [
    ("aside", (0, 1, 0)), ("off", (0, 0, 5)), ("gone", (1, 0, 0)), ("recovering", (5, 0, 0))
]:
    its = staff(name).health(APP_IDS[name])
    assert (its.waiting, its.set_aside, its.not_sent) == expected, its
"""
AS_A_CUSTOMER_OF_0_3_0 = """
token, cursor = {poll}
polled = project.poll(token, ack=cursor)
assert [event["id"] for event in polled["events"]] == EVENT_IDS["polling"][2:], polled
assert project.poll(token, ack=polled["cursor"])["events"] == []
with patch("time.time", lambda: {time}):
    pages = {{name: project.open_link(link) for name, link in {links}.items()}}
assert [status for status, _ in pages.values()] == [403, 200, 200], pages
assert ["Read-only" in text for _, text in pages.values()] == [False, False, True]
for role in ("customer", "staff"):
    assert staff(f"by_{{role}}").endpoint(APP_IDS[f"by_{{role}}"]).paused_by == role
assert staff("catching").health(APP_IDS["catching"]).waiting == 5
"""
SENDING_THE_REST = """
staff("aside").replay(APP_IDS["aside"])
assert staff("off").enable(APP_IDS["off"], catch_up=True) == 5
for name in {paused}:
    operations.resume(APP_IDS.get(name, name))
"""
AT_THE_END = """
assert not history.events(text="nika@example.com") and not history.search("nika@example.com")
"""
PAUSED = {"gone", "erasing", "by_customer", "by_staff", "held", "left"}


@pytest.fixture(params=first_and_variants("0.3.0-django", "0.3.0-sqlalchemy", "0.2.0"))
def stored(request):
    return snapshot.read(request.param) | {"name": request.param}


@pytest.fixture
def upgraded(site, stored):
    """Load what was stored, upgrade the tables, and yield the receiver."""
    with Receiver(stored["secret"]) as receiver:
        snapshot.load(stored, site, receiver.url)
        endpoints = {
            name: receiver.endpoint(f"/{name}", **its) for name, its in stored["apps"].items()
        }
        site.configure(**QUICK, endpoints=endpoints, encryption_keys=[stored["key"]])
        site.configure(history_days=36_500).app()
        if stored["name"].endswith("sqlalchemy"):
            url = f"sqlite:///{site.folder / 'db'}?timeout=20"
            site.configure(database=url, portal_url="http://localhost/webhooks/")
            site.configure(secret_key=snapshot.SIGNING_KEY)
            site.command("webhooks", "migrate", check=True)
        else:
            database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(site.folder / "db")}
            site.project = DJANGO_PROJECT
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

    imports, event_ids = IMPORTS.format(**stored), dict(stored["event_ids"])
    paused = PAUSED & {*stored["app_ids"], *stored["apps"]}
    is_0_3_0, is_django = "links" in stored, site.project == DJANGO_PROJECT
    assert "/history" not in "".join(rows("webhookendpoint"))
    assert rows("pendingerasure")
    as_a_customer = AS_A_CUSTOMER_OF_0_3_0.format(**stored) if is_0_3_0 else ""
    site.python(imports + BEFORE_THE_WORKERS + as_a_customer).check()
    worker = site.process(celery(site.project, "worker", "-c", 2, *QUICK_WORKER))
    if is_0_3_0:  # With no beat, only the flush message and its group can send these.
        [group] = [key for key in stored["redis"] if ":group:" in key]
        worker.wait_until(lambda: all(upgraded.events(f"/group{n}") for n in range(3)))
        assert not site.redis.client.exists(group)
        del event_ids["polling"]
    site.beat()
    worker.wait_until(lambda: not rows("pendingerasure"))
    assert not [name for name in ("aside", "off", *paused) if upgraded.events(f"/{name}")]
    site.python(imports + SENDING_THE_REST.format(paused=paused)).check()
    worker.wait_until(
        lambda: not operations.statuses() and all("'delivered'" in row for row in rows("delivery")),
        timeout=90,
    )
    worker.stop()
    job = "from celery_webhook_batch.contrib.django.models import Recovery\n"
    job += "assert Recovery.objects.get(endpoint=APP_IDS['recovering']).remaining() == 0"
    site.python(imports + AT_THE_END + job * is_django).check()

    now = snapshot.of_requests(upgraded)
    repeated = [
        [path, webhook_id, body]
        for path, webhook_id, body in stored["requests"]
        if webhook_id in stored["unanswered"] or path in ("/history", "/past", "/gone", "/left")
    ]
    assert len(repeated) == (11 if is_0_3_0 else 9)
    assert [request for request in repeated if request not in now] == []
    partly_sent = ("/window", "/keyed", "/wave", "/recovering", "/catching")
    events = events_by_path([one for one in stored["requests"] if one[0] in partly_sent] + now)
    assert sorted(events.pop("wave")) == list(range(9))
    assert events.pop("past") == ["Müller", 1e22]
    assert events.pop("outbox", None) == (["outbox"] if is_django else None)
    assert all(events.pop(name) == ["kept"] for name in paused & {"held", "left"})
    keyed = [one["data"] for one in events["keyed"]]
    assert sorted(keyed, key=lambda number: number % 3) == [0, 3, 6, 1, 4, 7, 2, 5, 8]
    events["keyed"].sort(key=lambda one: one["data"])
    assert {name: [one["id"] for one in its] for name, its in events.items()} == event_ids | {
        name: event_ids[name][:1] for name in ("aside", "erasing")
    }
    assert upgraded.batches("/history")[0].headers["x-key"] == "k"
    assert "ERROR" not in worker.output()
    assert Control(site.current).restore_tasks(site.folder / "saved").count == 3


def old_examples(stored):
    return {code.split()[1].rstrip(":"): code for code in stored["examples"]}


def changed_examples(stored):
    """Name the examples whose code today's docs lack. Other tests run all the rest."""
    today = {ast.dump(ast.parse(example(name))) for name in example_names()}
    old = old_examples(stored)
    return {name for name, code in old.items() if ast.dump(ast.parse(code)) not in today}


@pytest.mark.parametrize("stored", ["0.2.0", "0.3.0-django"], indirect=True)
@pytest.mark.thorough
def test_the_examples_for_django_in_its_docs_still_run(site, stored, upgraded, authority):
    changed = ["portal_access.py", "find_an_event.py"] + {
        "0.2.0": ["credentials.py", "portal_urls.py"],
        "0.3.0-django": ["erase_a_person.py", "staging_copy.py"],
    }[stored["name"]]
    assert changed_examples(stored) - {"flask_app.py", "fastapi_api.py"} <= set(changed)
    site.conf["webhook_batch_endpoints"]["acme"] = upgraded.endpoint()
    authority.issue_cert("a").private_key_and_cert_chain_pem.write_to_path(
        site.folder / "client.pem"
    )
    before = f"""
from django.test import Client
from django.urls import include
from django.utils import timezone
from celery_webhook_batch.contrib.django import publish
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
project.portal_link("acme")  # This mounts the portal.
os.environ.update(BANK_SIGNING_KEY={generate_secret(ed25519=True)!r}, BANK_CLIENT_SECRET="a")
endpoint = WebhookEndpoint.objects.create(tenant="acme", url={upgraded.url!r})
for data in ({{"order": 42}}, {{"order": 420}}, "erika@example.com"):
    publish("a", data, tenant="acme")
"""
    after = """
assert [one.data for one in history.events(tenant="acme")] == [{"order": 420}, {"order": 42}]
assert "Read-only" in Client().get(link, follow=True).content.decode()
"""
    examples = [old_examples(stored)[name] for name in changed]
    run = site.django("\n".join([IMPORTS.format(**stored), before, *examples, after]))
    run.check()
    assert len(re.findall(r"^evt_", run.output(), re.MULTILINE)) == 1


@pytest.mark.thorough
def test_the_examples_for_flask_and_fastapi_in_the_docs_of_0_3_0_still_run(site):
    examples = old_examples(snapshot.read("0.3.0-django"))
    (site.folder / "flask_app.py").write_text(examples["flask_app.py"])
    code = f"""
import fastapi.testclient, flask_app
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks
with flask_app.app.app_context():
    flask_app.db.create_all()
app = fastapi.FastAPI()
async def account_with_key(key):
    return "acme" if key == "right" else None
{examples["fastapi_api.py"]}
flask_app.celery_app.conf.webhook_batch_api_tenant = api_tenant
TenantWebhooks("acme", staff=True).create(**{site.receiver.endpoint()})
assert flask_app.app.test_client().post("/orders/42/pay").status_code == 200
for key, status in (("right", 200), ("wrong", 401)):
    client = fastapi.testclient.TestClient(app, headers={{"Authorization": f"Bearer {{key}}"}})
    assert client.get("/api/endpoints").status_code == status
"""
    env = {"REDIS_URL": site.redis.url}
    site.process([sys.executable, "-c", code], env=env).check()
    site.process(celery("flask_app.celery_app", "worker", "-c", 1, *QUICK_WORKER), env=env)
    assert site.receiver.wait_for(1)[0]["data"] == {"order": 42}
