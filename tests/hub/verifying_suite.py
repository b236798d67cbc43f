"""A customer's URL gets no event until it has answered the challenge."""

import threading
from datetime import timedelta

import pytest
from standardwebhooks import Webhook, WebhookAsymmetric

from celery_webhook_batch import (
    Format,
    WrongState,
    buffer_event,
    flush_app,
    formats,
    generate_secret,
    operations,
    recover,
)
from celery_webhook_batch.testing import Receiver, Reply
from harness.processes import wait_until

from .support import add_endpoint, customer_service, overwrite, publish, staff_service

PROOF = "webhook-challenge-response"


@pytest.fixture
def asking(site):
    """Return a hub that verifies URLs."""
    custom = {"own": Format(sign=formats.timestamped_hmac("X-Sig"), label="Own")}
    site.configure(verify_urls=True, retry_base=0.001, retry_max=0.001, formats=custom).app()
    return site.runtime.hub


@pytest.fixture
def stranger():
    """Yield a receiver that answers 200 to anything, and does not have the endpoint's key."""
    with Receiver(verify=False) as receiver:
        yield receiver


def answer_with(receiver, library):
    def respond(request):
        if request.is_challenge:
            proof = library.endpoint_verification_response(request.headers["webhook-challenge"])
            return Reply(204, headers={PROOF: proof})

    receiver.respond = respond


def sent(receiver, app_id):
    flush_app(app_id)
    return [event["data"] for event in receiver.events()]


class TestVerifying:
    @pytest.mark.parametrize("key", ["shared", "ed25519", "own signer"])
    def test_a_worker_asks_until_the_reference_library_answers(self, site, asking, stranger, key):
        customer = customer_service(asking, "t")
        app_id = customer.create(url=stranger.url, format="own" * (key == "own signer")).app_id
        customer.rotate_secret(app_id, 0, ed25519=key == "ed25519")
        publish(asking, 1)
        buffer_event(app_id, {"data": 0})
        wait_until(lambda: [recover(), stranger.requests[1:]][1])
        health = customer.health(app_id)
        assert (health.state, health.waiting, sent(stranger, app_id)) == ("unverified", 2, [])
        assert "does not fit this endpoint's key" in health.why
        assert len({request.headers["webhook-challenge"] for request in stranger.requests}) > 1
        with pytest.raises(WrongState, match="until its URL is verified"):
            customer.send_test(app_id)

        made = customer.endpoint(app_id)
        library = (
            WebhookAsymmetric(app_id, [made.public_key])
            if made.public_key
            else Webhook(made.secret)
        )
        answer_with(stranger, library)
        wait_until(lambda: [recover(), not customer.endpoint(app_id).is_unverified][1])
        assert (sent(stranger, app_id), customer.health(app_id).state) == ([0, 1], "healthy")
        if key != "own signer":
            challenge = stranger.requests[0]
            assert library.verify(challenge.body, challenge.headers)["events"][0]["test"]

    @pytest.mark.parametrize("ed25519", [False, True])
    def test_our_own_receiver_answers(self, asking, ed25519):
        customer = customer_service(asking, "t")
        app_id = customer.create(url="https://a.example").app_id
        customer.rotate_secret(app_id, ed25519=ed25519)
        made = customer.endpoint(app_id)
        with Receiver([generate_secret(), made.public_key or made.secret]) as receiver:
            customer.update(app_id, url=receiver.url)
            assert (customer.verify(app_id), receiver.events()) == (None, [])
        assert not customer.endpoint(app_id).is_unverified

    @pytest.mark.parametrize(
        ("reply", "why"),
        [
            (lambda proof, _: Reply(500, headers={PROOF: proof}), "HTTP 500"),
            (lambda proof, _: Reply(307, headers={PROOF: proof, "Location": "/b"}), "a redirect"),
            (lambda proof, _: Reply(headers={PROOF: f"{proof} {proof}"}), "does not fit"),
            (lambda _, challenge: Reply(headers={PROOF: challenge}), "does not fit"),
            (lambda proof, _: Reply(body=proof, headers={PROOF: ""}), "has no header"),
        ],
    )
    def test_no_other_answer_counts(self, asking, stranger, reply, why):
        def respond(request):
            challenge = request.headers["webhook-challenge"]
            return reply(Webhook(made.secret).endpoint_verification_response(challenge), challenge)

        customer, stranger.respond = customer_service(asking, "t"), respond
        made = customer.create(url=stranger.url)
        assert why in customer.verify(made.app_id)
        assert customer.endpoint(made.app_id).is_unverified

    def test_a_410_ends_the_challenges(self, asking, stranger):
        customer = customer_service(asking, "t")
        app_id = customer.create(url=stranger.url).app_id
        stranger.fail(410)
        recover()
        later = asking.store.now() + timedelta(days=1)
        assert (customer.health(app_id).state, asking.store.due_challenges(later, 9)) == (
            "gone",
            [],
        )
        customer.resume(app_id)
        assert asking.store.due_challenges(later, 9) == [app_id]

    def test_status_lists_a_failing_endpoint_before_unverified_ones(self, site, asking, stranger):
        unverified = customer_service(asking, "t").create(url=stranger.url).app_id
        failing = add_endpoint(asking, url=site.receiver.url).app_id
        publish(asking, 1)
        flush_app(failing)
        assert [status.app_id for status in operations.statuses()] == [failing, unverified]

    def test_a_changed_url_is_asked_and_a_stuck_request_waits_for_it(self, site, asking, stranger):
        customer = customer_service(asking, "t")
        app_id = add_endpoint(asking, url=site.receiver.url, secret=site.receiver.secret).app_id
        site.receiver.fail(503)
        publish(asking, 1)
        flush_app(app_id)
        customer.update(app_id, description="It is the same URL.", url=site.receiver.url)
        assert customer.health(app_id).state == "failing"
        customer.update(app_id, url=stranger.url)
        for act in (customer.pause, customer.resume, customer.disable, customer.enable):
            act(app_id)
            with pytest.raises(WrongState, match="nothing is sent"):
                operations.ping(app_id)
            assert sent(stranger, app_id) == []
        with pytest.raises(WrongState, match="unverified URL"):
            operations.resume(app_id)
        site.redis.client.flushall()
        recover()
        assert (sent(stranger, app_id), customer.health(app_id).state) == ([], "unverified")
        with pytest.raises(WrongState, match="Only staff"):
            customer.waive_verification(app_id)
        staff_service(asking, "t").waive_verification(app_id)
        assert sent(stranger, app_id) == [1]

    def test_the_answer_of_an_earlier_url_verifies_no_later_one(
        self, site, asking, stranger, beside
    ):
        def move_meanwhile(request):
            beside(lambda: customer.update(app_id, url=stranger.url)).result()

        customer = customer_service(asking, "t")
        app_id = add_endpoint(asking, secret=site.receiver.secret).app_id
        customer.update(app_id, url=site.receiver.url)
        site.receiver.respond = move_meanwhile
        customer.verify(app_id)
        assert customer.endpoint(app_id).is_unverified

    @pytest.mark.parametrize(
        ("url", "its_format", "is_asked"),
        [
            ("https://hooks.slack.com/services/x", "slack", False),
            ("https://Discord.com/api/webhooks/x", "discord", False),
            ("https://hooks.slack.com/services/x", "discord", True),
            ("https://hooks.slack.com/services/x", "standard", True),
            ("https://hooks.slack.com.a.example/", "slack", True),
            ("https://hooks.slack.com@a.example/", "slack", True),
            ("https://hooks.slack.com:8443/", "slack", True),
            ("https://hooks.zapier.com/x", "standard", False),
        ],
    )
    def test_a_chat_is_exempt_only_on_its_own_host(self, site, url, its_format, is_asked):
        """No worker runs here, so nothing is sent to these URLs."""
        site.configure(verify_urls=True, verified_hosts=["Hooks.Zapier.com"]).app()
        customer = customer_service(site.runtime.hub, "t")
        made = customer.create(url=url, format=its_format)
        assert made.is_unverified == is_asked
        changed = customer.update(made.app_id, format="cloudevents")
        assert changed.is_unverified == ("zapier" not in url)

    @pytest.mark.parametrize("its_format", ["slack", "discord"])
    def test_a_chat_on_another_host_gets_no_challenge_and_waits_for_staff(
        self, asking, stranger, its_format
    ):
        customer = customer_service(asking, "t")
        app_id = customer.create(url=stranger.url, format=its_format).app_id
        publish(asking, 1)
        recover()
        assert "staff" in customer.verify(app_id)
        flush_app(app_id)
        health = customer.health(app_id)
        assert (stranger.requests, health.state) == ([], "unverified")
        assert "staff approve" in health.why
        assert "challenge is sent" not in health.what_next
        staff_service(asking, "t").waive_verification(app_id)
        flush_app(app_id)
        assert len(stranger.requests) == 1

    def test_a_chat_that_waits_is_let_in_once_its_host_is_listed(self, site, asking, monkeypatch):
        customer = customer_service(asking, "t")
        app_id = customer.create(url="https://chat.example/hooks/x", format="slack").app_id
        site.configure(verified_hosts=["chat.example"]).app()
        monkeypatch.setattr(site.runtime.sender, "send", lambda *_: pytest.fail("It was sent."))
        recover()
        assert not customer.endpoint(app_id).is_unverified

    def test_a_chat_that_waits_is_challenged_in_another_format(self, asking, stranger):
        customer = customer_service(asking, "t")
        app_id = customer.create(url=stranger.url, format="slack").app_id
        customer.update(app_id, format="standard")
        recover()
        assert [request.is_challenge for request in stranger.requests] == [True]

    def test_it_ends_with_the_setting_or_with_the_endpoints_disabling(self, site, asking, stranger):
        customer, store = customer_service(asking, "t"), asking.store
        old, young = (customer.create(url=stranger.url) for _ in range(2))
        overwrite(store, old.app_id, silent_since=store.now() - timedelta(days=31))
        site.configure(verify_urls=False).app()
        recover()
        healths = [
            customer_service(site.runtime.hub, "t").health(endpoint.app_id)
            for endpoint in (old, young)
        ]
        assert [health.why for health in healths] == [
            "This endpoint was disabled because its URL was not verified in time.",
            "",
        ]
        assert stranger.requests == []

    def test_a_slow_url_holds_up_neither_recovery_nor_another_challenge(
        self, site, asking, stranger
    ):
        customer, release = customer_service(asking, "t"), threading.Event()
        site.callback(release.set)
        stranger.respond = lambda _: release.wait() and None
        for _ in range(3):
            customer.create(url=stranger.url)
        quick = add_endpoint(asking, secret=site.receiver.secret).app_id
        site.runtime.sweep(stand_in=False, in_a_worker=True)
        wait_until(lambda: len(stranger.requests) == 3)
        customer.update(quick, url=site.receiver.url)
        site.runtime.sweep(stand_in=False, in_a_worker=True)
        wait_until(lambda: not customer.endpoint(quick).is_unverified)
        assert len(stranger.requests) == 3
        release.set()
        wait_until(lambda: sum(bool(endpoint.challenges) for endpoint in customer.endpoints()) == 3)
