"""Stored endpoints that use an application's custom formats."""

import json

import pytest

from celery_webhook_batch import Format, WrongState, buffer_event, flush_app, formats, operations
from celery_webhook_batch.hub.errors import InvalidEndpoint
from celery_webhook_batch.operations.doctor import diagnose
from tests.support.formats import HEADER, is_signed

from .support import deliver, deliver_until

SECRET = "my-plain_secret!"
#: The fields of an endpoint whose format adds a text that is in no event.
ACME = {"format": "Acme ", "secret": SECRET, "metadata": {"shop": "Lantern Works"}}


def render(event, endpoint):
    return {"n": event["data"]["n"], "shop": endpoint.metadata.get("shop"), "for": endpoint.tenant}


FORMATS = {
    "acme": Format(render, formats.timestamped_hmac(HEADER), batch=True, label="Acme"),
    "hub": Format(render, formats.body_hmac("X-Hub")),
}


def use_formats(project, own_formats=FORMATS, **settings):
    project.configure(formats=own_formats, retry_base=0.001, retry_max=0.001, **settings)
    project.receiver._verify = False


def numbers(receiver):
    return [event["n"] for request in receiver.batches() for event in json.loads(request.body)]


@pytest.fixture
def acme(project):
    """Return the app id of an endpoint in the format acme."""
    use_formats(project)
    return project.add_endpoint(**ACME)


class TestOwnFormats:
    def test_rotation_the_history_a_resend_and_a_recovery(
        self, project, receiver, acme, search_requests
    ):
        new_secret = project.staff().rotate_secret(acme)
        project.publish({"n": 1}, {"n": 2})
        deliver()
        [request], stored = receiver.requests, project.request()
        assert json.loads(request.body)[0] == {"n": 1, "shop": "Lantern Works", "for": "t"}
        assert (is_signed(request, SECRET), is_signed(request, new_secret)) == (True, True)
        assert stored.body.encode() == request.body
        assert search_requests("lantern") == search_requests('"n": 2') == [stored.webhook_id]
        project.change(acme, metadata={"shop": "Another"})
        project.resend(stored)
        deliver()
        [_, again] = receiver.requests
        assert (again.webhook_id, again.body) == (stored.webhook_id, request.body)
        assert is_signed(again, new_secret)
        project.staff().recover(acme, project.days_ago(1), everything=True)
        flush_app(acme)
        assert (numbers(receiver), b"Another" in receiver.requests[-1].body) == ([1, 2, 1, 2], True)

    def test_events_that_fill_the_window_and_cannot_be_rendered_give_way(
        self, project, receiver, acme
    ):
        project.overwrite(acme, set_aside_after=0)
        project.publish(*[{"large": "x" * 150_000}] * 4)
        deliver(3)
        assert project.customer().health(acme)[3:6] == (4, 0, True)
        project.publish({"n": 1})
        deliver_until(lambda: numbers(receiver) == [1])

    def test_an_event_that_cannot_be_rendered_is_not_the_customers_failure(
        self, project, receiver, mails, acme
    ):
        project.staff().update(acme, set_aside_after=0, notify_email="a@b.example")
        project.publish({"n": 1}, {}, {"n": 3})
        deliver_until(lambda: numbers(receiver) == [1, 3])
        health = project.customer().health(acme)
        assert (health.state, health.set_aside, mails) == ("healthy", 1, [])
        assert "raised KeyError" in operations.status(acme).render_error
        assert project.requests(delivered=False) == []
        with pytest.raises(WrongState, match="cannot make that test event\\.$"):
            project.customer().send_test(acme)
        mended = Format(lambda *_: {"n": 2}, FORMATS["acme"].sign, batch=True)
        use_formats(project, {"acme": mended})
        operations.replay(acme)
        deliver_until(lambda: numbers(receiver) == [1, 3, 2])

    def test_a_format_that_is_missing_from_the_settings_loses_nothing(self, site, project, acme):
        use_formats(project, {})
        project.publish({"n": 1})
        deliver(2)
        error = operations.status(acme).last_error
        assert "the format 'acme' is not in webhook_batch_formats" in error
        findings = diagnose(site.current, 0)
        assert any("'acme' is not configured" in finding.message for finding in findings)
        health = project.customer().health(acme)
        assert (health.state, "sender's side" in health.why) == ("late", True)
        assert project.endpoint(acme).failing_since is None
        project.staff().rotate_secret(acme)
        use_formats(project)
        deliver_until(lambda: numbers(site.receiver) == [1])

    def test_a_text_secret_must_be_rotated_before_a_standard_signature(self, project, acme):
        customer = project.customer()
        with pytest.raises(InvalidEndpoint, match="Rotate the secret first"):
            customer.update(acme, format="standard")
        with pytest.raises(InvalidEndpoint, match="needs a shared secret"):
            project.add_endpoint(format="acme", secret="whsk_" + "A" * 43)
        customer.rotate_secret(acme)
        customer.update(acme, format="standard")
        assert customer.send_test(acme).delivered
        assert project.receiver.requests[0].headers["webhook-signature"].count("v1,") == 1

    def test_each_endpoint_stays_on_its_format(self, project, receiver):
        old = project.add_endpoint()
        project.overwrite(old, format=None)  # As an earlier version wrote it.
        use_formats(project, default_format="hub")
        customer = project.customer()
        customer.update(old, description="changed")
        customer.create(url=receiver.url)
        assert [endpoint.format_name for endpoint in customer.endpoints()] == ["standard", "hub"]

    def test_a_customer_gets_neither_an_unlabelled_format_nor_staffs_fields(self, project, acme):
        customer = project.customer()
        for fields in [{"format": "hub"}, {"metadata": {}}, {"all_tenants": True}, {"secret": "x"}]:
            with pytest.raises(InvalidEndpoint):
                customer.update(acme, **fields)
        assert customer.endpoint(acme).metadata is None


class TestErasingRenderedBodies:
    @pytest.mark.parametrize("is_delivered", [True, False])
    def test_an_erasure_reaches_them(self, site, project, receiver, acme, is_delivered):
        receiver.fail(504, times=0 if is_delivered else 1)
        project.publish({"n": "nika"}, {"n": "other"})
        buffer_event(acme, {"data": {"n": "nika"}})
        flush_app(acme)
        assert project.erase_text("nika", tenant="t").is_finished
        assert site.redis.client.keys("*batch:ep_*") == []
        assert "nika" not in project.dump("sentbatch")
        deliver_until(lambda: "other" in numbers(receiver))
        assert is_delivered or numbers(receiver) == ["other"]

    def test_text_that_only_the_format_added_is_erased_too(self, project, acme):
        project.publish({"n": 1})
        deliver()
        assert project.erase_text("lantern works", tenant="other").rendered == 0
        erased = project.erase_text("lantern works", tenant="t")
        assert (erased.rendered, erased.events, len(project.events())) == (1, 0, 1)
        assert "lantern" not in project.dump("sentbatch").lower()
        with pytest.raises(WrongState):
            project.resend(project.request())

    @pytest.mark.parametrize("is_dead", [False, True])
    def test_text_that_a_format_added_to_a_waiting_body_is_not_sent(
        self, project, receiver, acme, is_dead
    ):
        receiver.fail(503, times=1)
        buffer_event(acme, {"data": {"n": 1}}) if is_dead else project.publish({"n": 1})
        flush_app(acme)
        if is_dead:
            operations.skip(acme)
        project.overwrite(acme, metadata={})
        assert project.erase_text("lantern works", tenant="t").rendered == 1
        if is_dead:
            operations.replay(acme)
        deliver_until(lambda: numbers(receiver) == [1])
        assert b"Lantern" not in receiver.requests[-1].body

    def test_a_tenants_erasure_reaches_what_was_rendered_of_its_events_for_all_tenants(
        self, project
    ):
        use_formats(project)
        project.add_endpoint("*", format="hub", all_tenants=True, metadata=ACME["metadata"])
        for tenant in "tu":
            project.publish({"n": tenant}, tenant=tenant)
        deliver(2)
        assert project.erase_text("lantern works", tenant="t").rendered == 1
        assert ["Lantern" in request.body for request in project.requests()] == [False, True]

    def test_a_tenants_erasure_quotes_no_event_of_another_tenant(self, project):
        use_formats(project)
        project.add_endpoint("*", all_tenants=True, **ACME)
        for tenant in "tu":
            project.publish({"n": f"{tenant}_nika"}, tenant=tenant)
        deliver()
        assert [request.event_count for request in project.requests()] == [2]
        [found] = project.erase_text("nika", tenant="t", dry_run=True).ambiguous
        assert (found.text, found.place) == ("t_nika", "Published a for t")

    def test_an_erasure_reaches_a_body_that_is_resent(self, project, receiver, acme):
        project.publish({"n": 1})
        deliver()
        [request] = receiver.requests
        operations.resend(acme, request.webhook_id, request.body)
        project.erase()
        flush_app(acme)
        assert receiver.requests == [request]
