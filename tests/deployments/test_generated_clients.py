"""Well-known generators accept the OpenAPI document, and their clients work.

The generators are installed and run with the commands in docs/generating-clients.md.
"""

import json
import os
import shlex
import subprocess
import sys

import httpx
import pytest

from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.hub.events.publishing import example_event
from celery_webhook_batch.web.api.openapi import document
from harness import pythons
from harness.processes import ROOT
from harness.shop import Shop
from harness.system import require
from tests.support.docs import blocks
from tests.support.hard_catalogue import CATALOGUE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PAGE = ROOT / "docs/generating-clients.md"
PYTHON, OPENAPI_TYPESCRIPT, HEY_API = (block.splitlines() for block in blocks(PAGE, "sh"))

PARSE_EVERY_TYPE = """
import json
from shop_client import models

sent = json.load(open("batch.json"))
batch = models.WebhookBatch.from_dict(sent)
paid, category, moved, odd, comment = (event.data for event in batch.events[:5])
parts = [paid.payment, paid.order.ship_to, paid.paid_at, category.children[0], moved.to.country]
parts += [odd.nested.versioned, odd.by_name["home"], comment.replies[0], comment.author]
parts += odd.rule.parts
assert [event.to_dict()["type"] for event in batch.events] == [e["type"] for e in sent["events"]]
print(json.dumps([[type(item).__name__ for item in items] for items in (batch.events, parts)]))
"""
CALL_THE_SHOP = """
import sys
from shop_client import AuthenticatedClient, models
from shop_client.api.endpoints import create_endpoint, get_endpoint, list_endpoints, send_test
from shop_client.api.event_types import list_event_types
from shop_client.api.events import list_events
from shop_client.api.tenant import get_plan, get_usage, list_audit_log

client = AuthenticatedClient(sys.argv[1], "acme-key", httpx_args={"trust_env": False})
[first] = list_endpoints.sync(client=client).data
assert send_test.sync(first.id, client=client, body=models.SendTestBody()).delivered
added = create_endpoint.sync(client=client, body=models.CreateEndpointBody(url=sys.argv[2]))
assert added.secret.startswith("whsec_")
assert get_endpoint.sync(added.id, client=client).url == sys.argv[2]
assert "order.placed" in [entry.name for entry in list_event_types.sync(client=client).data]
assert [event.type_ for event in list_events.sync(client=client).data] == ["order.placed"]
assert isinstance(get_endpoint.sync("ep_none", client=client), models.Problem)
assert get_plan.sync(client=client).suspended is False
usage = get_usage.sync(client=client)
assert get_usage.sync(client=client, since=usage.until).since == usage.until
[entry] = list_audit_log.sync(client=client, limit=1).data
assert (entry.action, entry.endpoint, entry.changes["url"].old) == ("create", added.id, None)
"""
PARSE_DELIVERIES = """
import json, sys
from shop_client.models import OrderPlacedData, OrderPlacedEvent, WebhookBatch, WebhookPingEvent

[placed], [ping] = (WebhookBatch.from_dict(json.loads(body)).events for body in sys.argv[1:])
assert (type(placed), type(ping)) == (OrderPlacedEvent, WebhookPingEvent)
assert type(placed.data) is OrderPlacedData
print(placed.data.id, placed.data.total, type(placed.data.payment).__name__)
print(placed.data.payment.currency, placed.data.gift_message)
"""
#: Compiles only if the union narrows, and if the batch that is appended fits its type.
NARROWING = """
export function describe(event: Batch["events"][number]): string | number | undefined {
  switch (event.type) {
    case "order.paid":
      // @ts-expect-error: this field belongs to another type.
      event.data.children;
      const payment = event.data.payment;
      return payment.method === "card" ? payment.last4 : payment.iban;
    case "category.changed":
      return event.data.children[0].children[0].name;
    case "customer.moved":
      return event.data.to.country.number;
    case "comment.added":
      return event.data.replies?.[0].author?.name;
    case "webhook.ping":
      return "ping";
    default:
      return event.id;
  }
}
export const sent: Batch = """


def run(folder, command, venv=None):
    """Run a command that must succeed, and return what it printed."""
    path = [str(venv / "bin")] if venv else []
    result = subprocess.run(
        shlex.split(command) if isinstance(command, str) else command,
        cwd=folder,
        env=os.environ | {"PATH": os.pathsep.join([*path, os.environ["PATH"]]), "PYTHONPATH": ""},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def generate(folder, command, venv=None):
    output = run(folder, command, venv)
    assert not [word for word in ("warn", "skip", "⚠") if word in output.lower()], output


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generator")
    python = sys.executable if sys.version_info >= (3, 11) else pythons.find("3.14")
    run(folder, [python, "-m", "venv", "."])
    run(folder, PYTHON[0], folder)
    return folder


@pytest.fixture
def batch(tmp_path):
    """Write the hard catalogue's document, and return a batch with a test event of each type."""
    settings = load_settings({"event_types": CATALOGUE})
    (tmp_path / "openapi.json").write_text(json.dumps(document(settings, "/api")))
    events = [json.loads(example_event(settings, None, name)) for name in [*CATALOGUE, None]]
    return {"webhook_id": "msg_1", "time_ms": 1, "events": events}


@pytest.fixture
def npm_project(tmp_path):
    require("npm")
    (tmp_path / "package.json").write_text("{}")


def test_python_parses_each_type_into_its_class(tmp_path, venv, batch):
    generate(tmp_path, PYTHON[1], venv)
    paid = batch["events"][0]
    new_value = paid["data"] | {"payment": {"method": "barter"}}
    batch["events"] += [paid | {"type": "added.later"}, paid | {"data": new_value}]
    (tmp_path / "batch.json").write_text(json.dumps(batch))
    events, parts = json.loads(run(tmp_path, ["python", "-c", PARSE_EVERY_TYPE], venv))
    assert events == [
        *("OrderPaidEvent", "CategoryChangedEvent", "CustomerMovedEvent", "Type3DOddV2Event"),
        *("CommentAddedEvent", "OrderPaidEvent2", "GrosseGeandertEvent", "UnknownEvent2"),
        *("WebhookPingEvent", "UnknownEvent", "UnknownEvent"),
    ]
    assert parts == [
        *("Transfer", "Address", "datetime", "CategoryChangedData", "CustomerMovedCountry"),
        *("Second", "Address", "CommentAddedData", "APerson", "Leaf"),
    ]


def test_python_calls_the_shop_and_parses_its_deliveries(tmp_path, venv, redis, receiver):
    with Shop(tmp_path, redis.url, receiver, "fastapi") as shop:
        shop.start()
        api, key = f"{shop.url}/api", {"Authorization": "Bearer acme-key"}
        served = httpx.get(f"{api}/openapi.json", headers=key, trust_env=False)
        (tmp_path / "openapi.json").write_bytes(served.raise_for_status().content)
        generate(tmp_path, PYTHON[1], venv)
        _, order_id = shop.order("acme")
        receiver.wait_for(1, "/acme")
        run(tmp_path, ["python", "-c", CALL_THE_SHOP, api, f"{receiver.url}/new"], venv)
    bodies = [request.body for request in receiver.requests if request.path == "/acme"]
    printed = run(tmp_path, ["python", "-c", PARSE_DELIVERIES, *bodies], venv)
    assert printed.split() == [str(order_id), "19.90", "Payment", "EUR", "None"]


def test_openapi_typescript_narrows_each_type(tmp_path, npm_project, batch):
    install, generator, compiler = OPENAPI_TYPESCRIPT
    run(tmp_path, install)
    generate(tmp_path, generator)
    [example] = blocks(PAGE, "ts")
    alias = 'type Batch = components["schemas"]["WebhookBatch"];'
    (tmp_path / "receiver.ts").write_text(example + alias + NARROWING + json.dumps(batch))
    run(tmp_path, compiler)


def test_hey_api_narrows_each_type(tmp_path, npm_project, batch):
    install, generator = HEY_API
    run(tmp_path, install)
    generate(tmp_path, generator)
    head = """
        import { listEndpoints, type WebhookBatch as Batch } from "./shop-client";
        export const why = async () => (await listEndpoints()).data?.data[0].health.why;
    """
    (tmp_path / "receiver.ts").write_text(head + NARROWING + json.dumps(batch))
    run(tmp_path, OPENAPI_TYPESCRIPT[-1])
