"""The API's REST hooks, polling, and the verification of a URL."""

import json
import re
import subprocess
import sys
from html import unescape

import pytest

from celery_webhook_batch import Format, recover
from celery_webhook_batch.testing import Receiver, Reply
from tests.support.docs import run_example

from .api_suite import all_of, fields_named


class TestRestHooks:
    @pytest.mark.parametrize("its_format", ["standard", "flat"])
    def test_a_sample_has_the_shape_that_is_sent(self, portal, api, its_format):
        flat = {"flat": Format(lambda event, _: {"id": event["id"], **event["data"]}, batch=True)}
        portal.configure(
            event_types={"a": {"example": {"n": 0}}, "b": ""},
            formats=flat,
            default_format=its_format,
        )
        [example] = api.get("hooks/samples", params={"event": "a"}).json()
        with Receiver(verify=False) as zap:
            made = api.post("hooks", json={"hookUrl": f"{zap.url}/hunter2", "event": "A"})
            assert (made.status_code, "hunter2" in made.text) == (201, False)
            portal.publish(*({"n": n} for n in range(4)))
            portal.deliver()
            sent = [json.loads(request.body) for request in zap.requests]
        for event in ("a", "*"):
            assert api.get("hooks/samples", params={"event": event}).json() == sent[:0:-1]
        assert example.keys() == sent[0].keys()
        assert api.delete(f"hooks/{portal.add_endpoint()}").status_code == 404
        assert api.delete(f"hooks/{made.json()['id']}").status_code == 200
        assert fields_named(api.post("hooks", json={"event": "c", "url": "x"})) == (422, ["event"])
        assert fields_named(api.post("hooks", json={"event": "a"})) == (422, ["target_url"])

    @pytest.mark.parametrize("is_chosen", [False, True])
    def test_a_410_deletes_a_subscription_only_if_the_project_chooses(self, portal, api, is_chosen):
        portal.configure(delete_gone_hooks=is_chosen)
        with Receiver(verify=False, respond=lambda _: 410) as zap:
            api.post("hooks", json={"target_url": zap.url, "event": "a"})
            ordinary = portal.add_endpoint(url=zap.url)
            portal.publish(1)
            portal.deliver()
        recover()
        left = [
            (endpoint["id"], endpoint["health"]["state"]) for endpoint in all_of(api, "endpoints")
        ]
        assert (left[-1], len(left)) == ((ordinary, "gone"), 1 if is_chosen else 2)


class TestPollingOverHttp:
    def test_the_docs_poller_needs_only_its_secret(self, portal, api):
        made = api.post("endpoints", json={"kind": "poll"}).json()
        assert (made["url"], made["health"]["state"]) == (None, "unpolled")
        portal.publish(*range(120), 10**30, "\ud83d")
        portal.configure(api_tenant=None)
        got, rounds = [], iter([1, 1, 1, 1, 0])
        names = {"API_URL": f"{portal.address}/api", "SECRET": made["secret"], "PAUSE": 0}
        run_example("poller.py", **names, store=got.extend, keep_going=lambda: next(rounds))
        assert [event["data"] for event in got] == [*range(120), 10**30, "\ud83d"]
        assert portal.service().health(made["id"]).waiting == 0

    def test_only_the_secret_of_one_that_polls_gets_in(self, portal, api):
        def poll(token, **body):
            return api.post("poll", json=body, headers={"Authorization": f"bearer {token}"})

        secret = api.post("endpoints", json={"kind": "poll"}).json()["secret"]
        portal.add_endpoint()
        portal.publish(1, 2)
        assert {
            poll(token).status_code for token in (portal.receiver.secret, secret[:-4], "t")
        } == {401}
        first = poll(secret, limit="1").json()
        assert (len(first["events"]), first["has_more"]) == (1, True)
        assert fields_named(poll(secret, ack=first["cursor"][1:])) == (422, ["ack"])

    def test_the_portal_adds_one_and_its_example_fetches_each_event_once(self, portal, api):
        customer = portal.customer()
        assert "Add a polling endpoint" in customer.read("home")
        form = {"form_token": customer.token, "description": "Nightly"}
        page = customer.post("/webhooks/endpoints/new/?kind=poll", data=form).text
        assert all(phrase in page for phrase in ("has not polled yet", "<code>WEBHOOK_SECRET<"))
        [made], event_ids = portal.service().endpoints(), portal.publish(*range(250))
        assert "Saved." in customer.fill_in("edit", made.app_id, description="Hourly")
        program = unescape(re.search(r'id="poller">(.*?)</pre>', page, re.S)[1])
        for expected in (event_ids, []):
            printed = subprocess.check_output(
                [sys.executable, "-c", program], env={"WEBHOOK_SECRET": made.secret}, timeout=60
            )
            assert [json.loads(line)["id"] for line in printed.splitlines()] == expected
        assert "Acknowledged" in customer.read("event", event_ids[-1])
        assert "last polled" in customer.read("home")


def test_a_url_is_verified_from_the_portal_or_the_api(portal, api):
    portal.configure(verify_urls=True)
    customer, answer = portal.customer(), run_example("challenge.py")["answer_challenge"]
    with Receiver(verify=False) as server:
        text = customer.fill_in("add", url=server.url)
        assert all(
            phrase in text
            for phrase in ("Not verified", "webhook-challenge-response", "Verify the URL now")
        )
        [made], _ = portal.service().endpoints(), portal.publish(1)
        assert "not verified yet: the response's" in customer.press("act", made.app_id, "verify")
        assert api.post(f"endpoints/{made.app_id}/verify").json()["verified"] is False
        assert "There is no such page" in customer.press("act", made.app_id, "waive")

        guide = re.search(r'id="challenge".*?<pre>(.*?)</pre>', customer.html("verifying"), re.S)[1]
        names = {
            "secret": made.secret,
            "headers": {"webhook-challenge": "x"},
            "response_headers": {},
        }
        exec(unescape(guide), names)
        assert names["response_headers"] == answer(made.secret, names["headers"])
        server.respond = lambda request: Reply(
            204, headers=answer(made.secret, request.headers) or {}
        )
        assert "The URL is verified." in customer.press("act", made.app_id, "verify")
        portal.deliver()
        assert [event["data"] for event in server.events()] == [1]
        moved = api.patch(f"endpoints/{made.app_id}", json={"url": f"{server.url}/new"}).json()
        assert (moved["verified"], moved["health"]["state"]) == (False, "unverified")
