"""The commands for staff."""

import json
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from cryptography.fernet import Fernet

from celery_webhook_batch import buffer_event, flush_app
from celery_webhook_batch.cli.webhooks import webhooks

from .support import add_endpoint, publish, staff_service


@pytest.fixture
def command(site):
    """Return a function that runs a command and returns its output, parsed if it is JSON."""

    def run(*arguments, fails=False, typed=None):
        result = CliRunner().invoke(
            webhooks,
            arguments,
            typed,
            catch_exceptions=False,
            obj=SimpleNamespace(app=site.current),
        )
        assert bool(result.exit_code) == fails, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


class TestCommands:
    def test_an_endpoints_life_with_no_credential_unasked(self, command, store, tmp_path):
        secret = "whsec_" + "hunter22" * 4
        (tmp_path / "secret").write_bytes(f"\ufeff{secret}\r\n".encode())
        fields = [
            f"secret=@{tmp_path}/secret",
            'headers={"X-Key": "hunter2"}',
            'Event-Types=["a.*", "b"]',
        ]
        printed = command("endpoints", "add", "t", "https://u:hunter2@a.example/hunter2", *fields)
        [endpoint] = store.endpoints_of("t")
        app_id = endpoint.app_id
        assert (endpoint.secret, endpoint.event_types) == (secret, ["a.*", "b"])
        printed += command(
            "endpoints",
            "change",
            f" {app_id.upper()}",
            "enabled=no",
            "description=\x1b[2J",
            'filter={"a": 1}',
            "--rotate-secret",
        )
        for how in [("list",), ("list", "--json", "--tenant", "t"), ("show", app_id, "--json")]:
            printed += str(command("endpoints", *how))
        assert ("hunter2" in printed, "\x1b" in printed, printed.count("disabled") >= 4) == (
            False,
            False,
            True,
        )
        revealed = command("endpoints", "show", app_id, "--reveal", "--json")
        assert (revealed["retired_secrets"][0][0], revealed["headers"], revealed["filter"]) == (
            secret,
            {"X-Key": "hunter2"},
            {"a": 1},
        )
        command("endpoints", "change", app_id, "--rotate-secret", "--grace", "0")
        assert store.endpoints_of("t")[0].retired_secrets == []
        command("endpoints", "remove", app_id, typed="n", fails=True)
        assert command("endpoints", "remove", app_id, "--yes", "--json") == {"removed": app_id}
        assert command("endpoints", "list", "--json") == []

    @pytest.mark.parametrize(
        ("field", "message"),
        [
            ("hunter2", "FIELD=VALUE"),
            ("headers=hunter2", "JSON object"),
            ("secret=@/hunter2", "cannot be read"),
            ("colour=hunter2", "cannot be set: colour"),
            ("secret=", "cannot be empty"),
            ("description=@~hunter2/x", "cannot be read"),
            ("url=ftp://hunter2", "The URL"),
        ],
    )
    def test_a_bad_field_changes_nothing(self, command, hub, field, message):
        endpoint = add_endpoint(hub)
        printed = command(
            "endpoints", "change", endpoint.app_id, field, "--rotate-secret", fails=True
        )
        assert (message in printed, "hunter2" in printed) == (True, False)
        assert hub.store.endpoints_of("t") == [endpoint]

    def test_finding_recovering_and_erasing(self, site, command, hub):
        app_id = add_endpoint(
            hub, url=site.receiver.url, secret=site.receiver.secret, enabled=False
        ).app_id
        ids = publish(hub, {"order": 7, "by": "nika"}, {"order": 70})
        assert '"order": 7' in command("events", "find", "order", "7", "--since", "2h").replace(
            '":7', '": 7'
        )
        assert f"--before {ids[1]}" in command("events", "find", "-n", "1")
        assert "disabled" in command("recover", app_id, fails=True)
        command("endpoints", "change", app_id, "enabled=true")
        assert command("recover", app_id, "--json")["events"] == 2
        flush_app(app_id)
        shown = command("events", "show", ids[0], "--json")
        assert (shown["deliveries"], shown["attempts"][0]["status"]) == ({app_id: "delivered"}, 200)
        assert "delivered" in command("events", "show", ids[0])
        assert "--all-tenants" in command("erase", "nika", fails=True)
        assert command("erase", "nika", "--tenant", "t", "--dry-run", "--json")["total"] == 1
        assert "Published: 1 event" in command(
            "erase", "nika", "--tenant", "t", typed="n", fails=True
        )
        assert "Erased 1 event." in command("erase", "nika", "--all-tenants", typed="y")
        assert [
            event["id"] for event in command("events", "find", "--tenant", "t", "--json")
        ] == ids[1:]

    def test_backfilling_and_dismissing(self, site, command, hub):
        add_endpoint(hub, event_types=["b"])
        publish(hub, 1, 2)
        app_id = add_endpoint(hub).app_id
        assert "0 events will be sent." in command("backfill", app_id, "--until", "1h")
        assert "2 events will be sent." in command("backfill", app_id, "--since", "1h")
        assert command("dismiss-all", app_id, "--force", "--json")["events"] == 0
        assert "Waiting: 2." in command("dismiss-all", app_id, "--waiting", typed="n", fails=True)
        assert "2 events will not be sent." in command(
            "dismiss-all", app_id, "--waiting", typed="y"
        )

    def test_an_erasure_says_what_it_leaves(self, command, hub):
        add_endpoint(hub, "u")
        publish(hub, "lee@example.com", "reset-lee@example.com", tenant="u")
        buffer_event("acme", "lee@example.com")
        printed = command("erase", "lee@example.com", "--tenant", "t", fails=True)
        assert all(text in printed for text in ("tenant 'u': 1 event", "endpoint 'acme': 1 match"))
        printed = command("erase", "lee@example.com", "--all-tenants", "--force")
        assert all(text in printed for text in ("Erased 2 events.", "reset-lee@example.com"))
        [found] = command("erase", "lee@example.com", "--all-tenants", "--dry-run", "--json")[
            "ambiguous"
        ]
        assert (found["text"], found["place"]) == ("reset-lee@example.com", "Published a for u")

    def test_changing_the_encryption_key(self, site, command):
        def is_readable_with(*keys):
            site.configure(encryption_keys=keys or None).app()
            [found] = site.runtime.hub.store.endpoints_of("t")
            return found == endpoint

        old, new = (Fernet.generate_key().decode() for _ in range(2))
        endpoint = add_endpoint(site.runtime.hub, headers={"X": "1"})
        assert "encryption_keys first" in command("encrypt", fails=True)
        assert is_readable_with(old)
        assert "1 endpoint." in command("encrypt")
        assert (is_readable_with(), is_readable_with(new)) == (False, False)
        assert "None of the keys opens 1" in command("encrypt", fails=True)
        assert is_readable_with(new, old)
        assert command("encrypt", "--json") == {"encrypted": 1, "problem": None}
        assert (is_readable_with(new), is_readable_with(old)) == (True, False)

    def test_a_portal_link(self, site, command):
        site.configure(secret_key="k" * 16, portal_url=" https://shop.example/webhooks").app()
        link = command("portal-link", "t", "--expires", "2d", "--json")["link"]
        assert link.startswith("https://shop.example/webhooks/enter/?token=")
        made = time.time()
        command("revoke-links", "t", "--json")
        revoked = [staff_service(site.runtime.hub, tenant).is_revoked(made) for tenant in "tu"]
        assert revoked == [True, False]


class TestListingSubscribers:
    def test_names_patterns_and_all_types_are_told_apart(self, site, command):
        def listed(*options):
            found = command("endpoints", "list", "--event-type", "Order.Sent", "--json", *options)
            return [(details["description"], details["subscribed_by"]) for details in found]

        subscriptions = {
            "all": [],
            "star": ["*"],
            "pattern": ["*", "order.*"],
            "other": ["order.paid", "order.sent.*"],
            "named": ["order.*", "order.sent"],
        }
        for description, types in subscriptions.items():
            tenant = "u" if description == "star" else "t"
            fields = [f"event_types={json.dumps(types)}", f"description={description}"]
            command("endpoints", "add", tenant, "poll", *fields)
        expected = [("named", "name"), ("pattern", "pattern"), ("all", "all"), ("star", "all")]
        assert listed() == expected
        assert (listed("--tenant", "t"), listed("--limit", "2")) == (expected[:3], expected[:2])
        printed = command("endpoints", "list", "--event-type", "order.sent", "--limit", "1")
        assert "And 3 more" in printed
        assert "order.sent: 1 by name, 1 by a pattern, 2 to all types." in printed
        site.configure(event_types=["order.sent"]).app()
        assert "the nearest is 'order.sent'" in command("endpoints", "list", "--event-type", "sent")
        assert "must be a name" in command("endpoints", "list", "--event-type", "a.*", fails=True)
