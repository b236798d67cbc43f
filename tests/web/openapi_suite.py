"""The OpenAPI document is valid, and true of the API and of what is sent."""

import json
import re
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from celery_webhook_batch.base.outcome import Outcome
from celery_webhook_batch.cli.webhooks import webhooks
from harness.processes import Process
from tests.support import hard_catalogue

ORDER = {
    "type": "object",
    "properties": {"total": {"$ref": "#/$defs/Money"}},
    "$defs": {"Money": {"type": "string"}},
}
CATALOGUE = {"a": {"schema": ORDER, "example": {"total": "1"}}, "orders/paid:v2": "Paid."}
#: Schemathesis's other checks assume that a value is valid exactly if it fits the schema. The API
#: also accepts a number for a string, and refuses a string that is not a URL.
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,use_after_free,unsupported_method"
)


def validator_of(document, schema):
    return Draft202012Validator(schema | {"components": document["components"]})


def body_schema(document, event_type):
    content = document["webhooks"][event_type]["post"]["requestBody"]["content"]
    return content["application/json"]["schema"]


class TestOpenApi:
    @pytest.mark.parametrize("its_format", ["standard", "cloudevents"])
    def test_it_is_valid_and_the_command_prints_it(self, portal, api, its_format):
        catalogue = CATALOGUE | hard_catalogue.CATALOGUE
        portal.configure(event_types=catalogue, default_format=its_format)
        document = api.get("openapi.json").json()
        validate(document)
        assert (document["openapi"], list(document["webhooks"])) == ("3.1.0", list(catalogue))
        printed = CliRunner().invoke(
            webhooks, "openapi", obj=SimpleNamespace(app=portal.site.current)
        )
        assert json.loads(printed.output) == document

    def test_its_webhooks_describe_what_is_sent(self, portal, api):
        portal.configure(event_types=CATALOGUE)
        for envelope in (True, False):
            portal.add_endpoint(envelope=envelope)
        for total in ("19.90", 19.9):
            portal.publish({"total": total})
            portal.deliver()
        document = api.get("openapi.json").json()
        validator = validator_of(document, body_schema(document, "a"))
        fits = [
            validator.is_valid(json.loads(request.body)) for request in portal.receiver.requests
        ]
        assert fits == [True, True, False, False]

    def test_the_test_event_of_every_type_fits_the_document(self, portal, api):
        portal.configure(event_types=hard_catalogue.CATALOGUE)
        document = api.get("openapi.json").json()
        for name in [*hard_catalogue.CATALOGUE, None]:
            app_id = portal.add_endpoint()
            assert portal.service(staff=True).send_test(app_id, name)
            batch = json.loads(portal.receiver.requests[-1].body)
            assert batch["events"][0]["type"] == (name or "webhook.ping")
            validator_of(document, body_schema(document, "order.paid")).validate(batch)

    def test_a_deprecated_type_says_what_to_do(self, portal, api):
        old = {"description": "Paid.", "deprecated": "Use new."}
        portal.configure(event_types={"new": "Paid.", "old": old})
        listed = api.get("event-types").json()["data"]
        assert [event_type["deprecated"] for event_type in listed] == [None, "Use new."]
        document = api.get("openapi.json").json()
        webhooks, named = document["webhooks"], document["components"]["schemas"]
        for described in (webhooks["old"]["post"], named["OldEvent"]):
            assert described["deprecated"] is True
            assert described["description"] == "Paid.\n\nDeprecated: Use new."
        assert "deprecated" not in webhooks["new"]["post"] | named["NewEvent"]

    def test_it_declares_how_to_authenticate(self, portal, api):
        portal.configure(api_auth="Bearer")
        scheme = api.get("openapi.json").json()["components"]["securitySchemes"]["account"]
        assert (scheme["type"], scheme["scheme"]) == ("http", "bearer")

    @pytest.mark.slow
    @pytest.mark.timeout(600)
    def test_schemathesis_finds_no_fault(self, portal, api, limited, monkeypatch):
        monkeypatch.setattr(limited, "most_endpoints", 60)
        portal.configure(event_types=CATALOGUE)
        app_id, [event_id] = portal.add_endpoint(), portal.publish({"total": "1"})
        portal.deliver()
        secret = api.post("endpoints", json={"kind": "poll"}).json()["secret"]
        portal.publish({"total": "2"})
        # Schemathesis makes up URLs, and no request may be sent to them.
        monkeypatch.setattr(portal.hub.runtime.sender, "send", lambda *_: Outcome(200))
        (portal.site.folder / "schemathesis.toml").write_text(
            f"""
            [[operations]]
            include-path-regex = "^/endpoints/"
            exclude-method = "DELETE"
            parameters = {{ id = "{app_id}" }}
            [[operations]]
            include-path-regex = "^/events/"
            parameters = {{ id = "{event_id}" }}
            """
        )
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            f"{portal.address}/api/openapi.json",
        ]
        command += [
            "--seed",
            1,
            "--max-examples",
            25,
            "--checks",
            CHECKS,
            "--phases",
            "examples,coverage,fuzzing",
        ]
        command += ["-H", "X-Key: t", "-H", f"Authorization: Bearer {secret}", "--no-color"]
        folder = portal.site.folder
        run = portal.site.enter_context(Process(command, folder / "schemathesis.log", cwd=folder))
        run.check(500)
        assert re.search(r"Tested: \d\d", run.output())
