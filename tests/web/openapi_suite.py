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


class TestOpenApi:
    @pytest.mark.parametrize("its_format", ["standard", "cloudevents"])
    def test_it_is_valid_and_the_command_prints_it(self, portal, api, its_format):
        portal.configure(event_types=CATALOGUE, default_format=its_format)
        document = api.get("openapi.json").json()
        validate(document)
        assert (document["openapi"], list(document["webhooks"])) == ("3.1.0", list(CATALOGUE))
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
        content = document["webhooks"]["a"]["post"]["requestBody"]["content"]
        validator = Draft202012Validator(
            content["application/json"]["schema"] | {"components": document["components"]}
        )
        fits = [
            validator.is_valid(json.loads(request.body)) for request in portal.receiver.requests
        ]
        assert fits == [True, True, False, False]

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
