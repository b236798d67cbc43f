"""What the portal shows of credentials, formats and counts, and what it keeps from a customer."""

import re
import ssl
from datetime import datetime
from urllib.parse import parse_qs

import pytest

from celery_webhook_batch import flush_app
from celery_webhook_batch.testing import Receiver
from tests.hub.credentials_suite import NEW_KEY, OLD_KEY
from tests.hub.formats_suite import ACME, SECRET, use_formats
from tests.hub.support import publish
from tests.support.formats import HEADER
from tests.support.token_server import TokenServer

from .reading import fields_of


class TestCredentialsInThePortal:
    def test_a_customer_sets_up_all_three_and_no_page_shows_them(self, portal, authority, tmp_path):
        context, certificate = authority.context(), authority.issue_cert("acme.example")
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
        certificate.private_key_and_cert_chain_pem.write_to_path(path := tmp_path / "ours.pem")
        portal.configure(ca_bundle=authority.path)
        customer, service = portal.customer(), portal.service()
        with (
            TokenServer() as server,
            Receiver(tls=context, verify=False, respond=server.guard) as api,
        ):
            form = fields_of(customer.html("add")) | {"url": api.url, **server.client}
            form |= {"audience": "https://api", "params": "pin=hunter2\nresource=a\nresource=b"}
            expired = authority.issue_cert("a", not_after=datetime(2020, 1, 1))
            expired_pem = expired.private_key_and_cert_chain_pem.bytes().decode()
            for fields, problem in [
                ({"client_cert": str(path)}, "must be a PEM"),
                ({"client_cert": expired_pem}, "certificate has expired"),
                ({"token_url": "http://10.0.0.1"}, "public address"),
            ]:
                assert problem in customer.press("add", **form | fields)
            customer.press("add", **form | {"client_cert": path.read_text().replace("\n", "\r\n")})
            [app_id] = (endpoint.app_id for endpoint in service.endpoints())
            pages = customer.submit("act", app_id, "to-ed25519").text + customer.html(
                "edit", app_id
            )
            customer.fill_in("edit", app_id, description="Kept")
            params = fields_of(customer.html("edit", app_id))["params"]
            customer.fill_in("edit", app_id, params=params + "\nmore=1")
            assert "The endpoint answered HTTP 200" in customer.press("test", app_id)
        sent = parse_qs(server.requests[0].body.decode())
        assert (sent["audience"], sent["pin"]) == (["https://api"], ["hunter2"])
        assert (sent["resource"], sent["more"]) == (["a", "b"], ["1"])
        endpoint = service.endpoint(app_id)
        pages += customer.html("secret", app_id)
        assert (endpoint.public_key in pages, endpoint.description) == (True, "Kept")
        assert not any(secret in pages for secret in ("hunter2", "PRIVATE KEY", endpoint.secret))
        signatures = api.requests[0].headers["webhook-signature"].split()
        assert [signature[:3] for signature in signatures] == ["v1a", "v2a", "v1,"]
        assert service.rotate_secret(app_id).startswith("whsk_")

    @pytest.mark.parametrize("ending", ["?key=hunter2", "#key=hunter2"])
    def test_no_page_shows_what_follows_the_path_of_a_url(self, portal, ending):
        app_id, customer = (
            portal.add_endpoint(url=f"https://a.example/in{ending}"),
            portal.customer(),
        )
        pages = [customer.html("home"), customer.html("events")]
        pages += (customer.html(page, app_id) for page in ("endpoint", "edit", "delete"))
        assert all("a.example/in" in page and "hunter2" not in page for page in pages)

    @pytest.mark.parametrize("keys", [None, [NEW_KEY]], ids=["missing", "wrong"])
    def test_without_the_key_no_page_tells_of_it_or_overwrites_anything(self, portal, sql, keys):
        portal.configure(encryption_keys=OLD_KEY)
        app_id = portal.add_endpoint(headers={"X-Key": "1"})
        portal.configure(encryption_keys=keys)
        portal.publish(1)
        portal.deliver(1)
        customer, before = portal.customer(), sql("SELECT * FROM webhook_batch_webhookendpoint")
        pages = [customer.html(name, app_id) for name in ("endpoint", "edit", "secret")]
        pages.append(customer.submit("act", app_id, "rotate").text)
        assert not any(word in "".join(pages) for word in ("encrypt", "fernet"))
        assert sql("SELECT * FROM webhook_batch_webhookendpoint") == before


class TestFormatsInThePortal:
    @pytest.fixture
    def acme(self, portal):
        use_formats(portal)
        return portal.add_endpoint(**ACME)

    def test_an_events_page_shows_the_rendered_body(self, portal, acme):
        [event_id] = portal.publish({"n": 1})
        flush_app(acme)
        assert "Lantern Works" in portal.customer().read("event", event_id)

    def test_a_format_that_is_missing_from_the_settings_stays_in_the_form(self, portal, acme):
        use_formats(portal, {})
        assert "acme" in portal.customer().html("edit", acme)

    def test_customers_choose_among_labelled_formats_and_never_meet_metadata(self, portal, acme):
        customer = portal.customer()
        page = customer.html("edit", acme)
        offered = re.findall(r'<option[^>]*value="(\w+)"', page)
        assert offered == ["standard", "acme", "cloudevents", "slack", "discord"]
        assert "Lantern" not in page
        saved = customer.fill_in("edit", acme, format="slack", filter='{"shop.id": [7, 9]}')
        assert ("Slack" in saved, "Signing secret" in saved) == (True, False)
        endpoint = portal.service(staff=True).endpoint(acme)
        assert (endpoint.format, endpoint.filter) == ("slack", {"shop.id": [7, 9]})
        assert endpoint.metadata == {"shop": "Lantern Works"}
        assert "must be a JSON object" in customer.fill_in("edit", acme, filter="shop=7")

    def test_cloudevents_go_in_batches_only_if_the_form_says_so(self, portal):
        def saved(page, *values, **changes):
            customer.fill_in(page, *values, **changes)
            return portal.service().endpoints()[-1].envelope

        customer, new = portal.customer(), {"url": portal.receiver.url, "format": "cloudevents"}
        assert (saved("add", **new), saved("add", **new, envelope="True")) == (False, True)
        app_id = portal.add_endpoint()
        assert saved("edit", app_id, format="cloudevents") is False
        assert saved("edit", app_id, format="standard") is True
        assert saved("edit", app_id, format="cloudevents", envelope="True") is True
        assert saved("edit", app_id, description="It keeps its choice.") is True
        assert saved("edit", app_id, envelope="default") is False

    def test_a_chat_on_another_host_shows_its_way_out(self, portal):
        portal.configure(verify_urls=True)
        page = portal.customer().fill_in("add", url=portal.receiver.url, format="slack")
        assert "until our staff approve its URL" in page
        assert not any(text in page for text in ("webhook-challenge", "Verify the URL", "secret"))

    def test_the_page_on_verifying_is_true_for_the_tenants_formats(self, portal, acme):
        app_id = portal.add_endpoint(tenant="u", format="hub", secret=SECRET)
        pages = [portal.customer(tenant).html("verifying") for tenant in "tuv"]
        marks = [f"{HEADER}: t=", "X-Hub: sha256=", "standardwebhooks"]
        assert [[mark in page for mark in marks] for page in pages] == [
            [True, False, False],
            [False, True, False],
            [False, False, True],
        ]
        assert "X-Hub-Previous" in portal.customer("u").html("act", app_id, "rotate")
        assert "public key" not in portal.customer("u").html("endpoint", app_id)


class TestEventsInThePortal:
    def test_no_page_tells_of_an_endpoint_for_all_tenants(self, portal):
        audit = portal.add_endpoint("/audit", all_tenants=True, description="Audit sink")
        own, customer = portal.add_endpoint(), portal.customer()
        portal.receiver.respond = lambda request: 503 if request.path == "/audit" else 200
        [event_id] = portal.publish(1)
        portal.deliver(1)
        pages = [customer.html("home"), customer.html("event", event_id)]
        pages += [customer.html("endpoint", own), customer.html("endpoint", audit)]
        for page in pages:
            assert not any(mark in page for mark in ("Audit sink", "HTTP 503", "badge waiting"))
        assert "badge waiting" not in customer.html("events")
        assert event_id not in customer.html("events", state="waiting")

    def test_a_search_takes_words_from_the_type_and_the_data(self, portal):
        portal.add_endpoint()
        [event_id] = publish(portal.hub, {"name": "MÜLLER", "id": 42}, event_type="order.placed")
        assert event_id in portal.customer().html("events", text="order 42")

    def test_without_redis_no_count_is_zero(self, portal):
        failing, idle = portal.add_endpoint(), portal.add_endpoint(event_types=["b"])
        portal.receiver.fail(503)
        portal.publish(1, 1, 1)
        portal.deliver(1)
        portal.site.redis.kill()
        customer = portal.customer()
        assert "At least 3" in customer.html("endpoint", failing)
        assert ">Unknown</a></dd>" in customer.html("endpoint", idle)
        assert "at least 3 events waiting" in customer.html("delete", failing)
        assert "an unknown number" in customer.html("delete", idle)
