"""The API for customers: who may call, and the calls about endpoints and events."""

import asyncio
import json

import pytest

from celery_webhook_batch.web.api.operation_table import OPERATIONS
from harness.processes import wait_until
from tests.support.searches import make_searches_endless

from .support import tenant_of

JSON = {"Content-Type": "application/json"}
MISSING = {"app_id": "ep_" + "0" * 32, "event_id": "evt_" + "0" * 32}


def every_call(client, app_id, event_id, **options):
    """Make every call of the API with only its required values. Yield (operation, response)."""
    for operation in OPERATIONS:
        needed = {"event_id": event_id, "event": "a"}
        values = {name: needed[name] for name in operation.request_schema.get("required", ())}
        path = operation.path.format(app_id=app_id, event_id=event_id)
        arguments = (
            {"params": values} if operation.method in ("GET", "DELETE") else {"json": values}
        )
        yield operation, client.request(operation.method, path, **arguments | options)


def fields_named(answer):
    assert answer.headers["Content-Type"] == "application/problem+json"
    return answer.status_code, [error["field"] for error in answer.json()["errors"]]


def all_of(api, path, between=lambda: None, **query):
    found, cursor = [], ""
    while cursor is not None:
        page = api.get(path, params={"limit": 2, "cursor": cursor, **query}).json()
        found, cursor = found + page["data"], page["next"]
        between()
    return found


class TestWhoCalls:
    @pytest.mark.parametrize("find", [tenant_of, lambda request: False, None])
    def test_nobody_gets_in_unless_the_project_says_who_it_is(self, portal, api, stuck, find):
        portal.configure(api_tenant=find)
        if find:
            del api.headers["X-Key"]
        api.cookies = portal.customer().cookies
        assert {answer.status_code for _, answer in every_call(api, *stuck)} == {401}

    def test_whatever_returns_an_awaitable_can_say_it(self, portal, api):
        portal.configure(api_tenant=lambda request: asyncio.sleep(0, "t"))
        assert api.get("endpoints").status_code == 200

    @pytest.mark.parametrize("tenant", ["other", "T"])
    def test_another_tenants_id_answers_as_a_missing_one(self, portal, api, stuck, tenant):
        before, api.headers["X-Key"] = portal.hub.store.endpoints_of("t"), tenant
        pairs = zip(every_call(api, *stuck), every_call(api, **MISSING), strict=True)
        for (operation, foreign), (_, missing) in pairs:
            assert (foreign.status_code, foreign.text) == (missing.status_code, missing.text)
            assert (foreign.status_code == 404) == ("{" in operation.path), operation.name
        assert api.get("events", params={"endpoint": stuck[0]}).status_code == 404
        assert portal.hub.store.endpoints_of("t") == before

    def test_a_cookie_lets_no_other_site_act_or_read(self, portal, api, stuck):
        del api.headers["X-Key"]
        api.cookies["key"], pause = "t", f"endpoints/{stuck[0]}/pause"
        for options in [
            {},
            {"data": {"a": "b"}},
            {"content": "{}", "headers": {"Content-Type": "text/plain; application/json"}},
            {"json": {}, "headers": {"Origin": "https://other.example"}},
            {"json": {}, "headers": {"Origin": "null"}},
            {"json": {}, "headers": {"Sec-Fetch-Site": "cross-site", "Authorization": "x"}},
        ]:
            assert api.post(pause, **options).status_code == 403
        from_elsewhere = {"Sec-Fetch-Site": "cross-site"}
        assert api.get(f"endpoints/{stuck[0]}/secret", headers=from_elsewhere).status_code == 403
        assert portal.service().health(stuck[0]).state == "failing"
        own = api.post(pause, json={}, headers={"Origin": portal.address})
        assert own.json()["health"]["state"] == "paused"
        assert api.post(pause, headers={"Authorization": "Bearer x"}).status_code == 200


class TestEndpointCalls:
    def test_no_answer_has_a_credential_and_what_was_shown_can_be_sent_back(
        self, portal, api, authority
    ):
        pem = authority.issue_cert("a").private_key_and_cert_chain_pem.bytes().decode()
        client = {"client_id": "me", "client_secret": "hunter2", "params": {"pin": "hunter2"}}
        client["token_url"] = "https://127.0.0.1:1/token?key=hunter2"
        given = {"url": "https://127.0.0.1:1/a?key=hunter2", "headers": {"X-Key": "hunter2"}}
        made = api.post("endpoints", json=given | {"oauth2": client, "client_cert": pem})
        others = [
            {"url": "https://me:hunter2@127.0.0.1:1/"},
            {"url": "https://127.0.0.1:1/hunter2", "format": "slack"},
        ]
        texts = [made.text, *(api.post("endpoints", json=body).text for body in others)]
        app_id, secret, [event_id] = made.json()["id"], made.json()["secret"], portal.publish(1)
        portal.deliver(1)
        before = portal.service().endpoint(app_id)
        assert (made.status_code, made.json()["url"], secret) == (
            201,
            "https://127.0.0.1:1/a?***",
            before.secret,
        )
        shown = {name: made.json()[name] for name in ("url", "headers", "oauth2", "client_cert")}
        shown["headers"]["X-More"], shown["oauth2"]["scope"] = "1", "read"
        assert api.patch(f"endpoints/{app_id}", json=shown).status_code == 200
        after = portal.service().endpoint(app_id)
        assert (after.url, after.client_cert) == (before.url, before.client_cert)
        assert (after.headers, after.oauth2) == (
            before.headers | {"X-More": "1"},
            before.oauth2 | {"scope": "read"},
        )
        for name, value in [
            ("url", "https://b.example/a?***"),
            ("url", shown["url"] + "&v=2"),
            ("headers", {"X-Key": "***new"}),
            ("oauth2", client | {"params": {"pin": ["***", "1"]}}),
        ]:
            assert fields_named(api.patch(f"endpoints/{app_id}", json={name: value})) == (
                422,
                [name],
            )

        for operation in sorted(OPERATIONS, key=lambda operation: operation.method == "DELETE"):
            if operation.name not in ("get_secret", "rotate_secret"):
                path = operation.path.format(app_id=app_id, event_id=event_id)
                texts.append(api.request(operation.method, path).text)
                assert secret not in texts[-1], operation.name
        assert not any(word in "".join(texts) for word in ("hunter2", "PRIVATE KEY"))

    def test_hidden_credentials_are_not_kept_for_another_server(self, portal, api):
        client = {"token_url": "https://id.example/t", "client_id": "me", "client_secret": "s3cret"}
        given = {"headers": {"X-Key": "hunter2"}, "oauth2": client}
        shown = api.post("endpoints", json={"url": "https://a.example/", **given}).json()
        path, moved = f"endpoints/{shown['id']}", {"url": " https://b.example/ "}
        before = portal.service().endpoint(shown["id"])
        for body, names in [
            (moved, ["headers", "oauth2"]),
            (moved | {"headers": {"x-key": "***"}, "oauth2": client}, ["headers"]),
            (moved | {"headers": None, "oauth2": shown["oauth2"]}, ["oauth2"]),
            ({"oauth2": shown["oauth2"] | {"Token_URL": "https://b.example/t"}}, ["oauth2"]),
        ]:
            assert fields_named(api.patch(path, json=body)) == (422, names)
        assert portal.service().endpoint(shown["id"]) == before
        for body in ({"url": "https://a.example/new"}, moved | given):
            assert api.patch(path, json=body).json()["url"] == body["url"].strip()
            assert portal.service().endpoint(shown["id"]).headers == given["headers"]
        emptied = {"url": "https://c.example/", "headers": None, "oauth2": None}
        assert api.patch(path, json=emptied).json()["headers"] == {}

    def test_a_private_key_never_leaves(self, portal, api):
        app_id = portal.add_endpoint()
        assert api.get(f"endpoints/{app_id}/secret").json()["secret"] == portal.receiver.secret
        rotated = api.post(
            f"endpoints/{app_id}/rotate_secret", json={"ed25519": "true", "grace": "60"}
        )
        assert (bool(rotated.json()["old_secrets_end"]), "whs" in rotated.text) == (True, False)
        key = api.get(f"endpoints/{app_id}/secret").json()
        assert key == {"secret": None, "public_key": portal.service().endpoint(app_id).public_key}

    def test_cloudevents_go_in_batches_only_if_the_call_asks(self, portal, api):
        new, path = {"url": portal.receiver.url}, f"endpoints/{portal.add_endpoint()}"
        answers = [
            api.post("endpoints", json=new | {"format": "cloudevents"}),
            api.post("endpoints", json=new | {"format": "cloudevents", "envelope": True}),
            api.patch(path, json={"format": "cloudevents"}),
            api.patch(path, json={"envelope": True}),
        ]
        assert [answer.json()["envelope"] for answer in answers] == [False, True, False, True]

    def test_a_create_is_safe_to_repeat(self, portal, api, beside):
        def create(url="https://a.example", key="k", tenant="t"):
            return api.post(
                "endpoints", json={"url": url}, headers={"Idempotency-Key": key, "X-Key": tenant}
            )

        answers = [future.result() for future in [beside(create) for _ in range(4)]]
        assert (
            len(
                {
                    (answer.status_code, answer.json()["id"], answer.json()["secret"])
                    for answer in answers
                }
            )
            == 1
        )
        assert fields_named(create("https://b.example")) == (422, ["Idempotency-Key"])
        assert (create(tenant="other").status_code, len(portal.service().endpoints())) == (201, 1)

    @pytest.mark.parametrize(
        ("body", "fields"),
        [
            ({}, ["url"]),
            ({"url": "http://10.0.0.1", "rate_limit": "0/s"}, ["url", "rate_limit"]),
            ({"url": {"a": 1}, "envelope": "perhaps", "kind": "pull"}, ["url", "envelope", "kind"]),
            ({"url": "https://a.example", "metadata": {}, "tenant": "x"}, ["metadata", "tenant"]),
            ({"url": "https://a.example", "oauth2": {"scope": "\0"}}, ["oauth2"]),
            ({"kind": "poll", "url": "https://a.example"}, ["url"]),
        ],
    )
    def test_an_error_names_the_field(self, api, body, fields):
        assert fields_named(api.post("endpoints", json=body)) == (422, fields)

    def test_a_body_that_cannot_be_right_is_refused(self, api):
        for status, content, headers in [
            (413, json.dumps({"description": "x" * 300_000}), JSON),
            (400, "[" * 100_000, JSON),
            (400, '{"filter":' + "[" * 20 + "]" * 20 + "}", JSON),
            *((400, body, JSON) for body in ("{", "[]", '{"url": NaN}', b"\xff", "9" * 5000)),
            (415, "url=x", {"Content-Type": "application/x-www-form-urlencoded"}),
        ]:
            answer = api.post(
                "endpoints", content=content, headers=headers | {"Connection": "close"}
            )
            assert fields_named(answer) == (status, [])
        typed = '\ufeff{"url": " https://a.example ", "envelope": "False", '
        typed += '"rate_limit": 5, "event_types": "a, b"}'
        made = api.post(
            "endpoints", content=typed, headers={"Content-Type": "Application/JSON; charset=utf-8"}
        ).json()
        assert (made["url"], made["envelope"], made["event_types"]) == (
            "https://a.example",
            False,
            ["a", "b"],
        )
        path = f"endpoints/{made['id']}"
        assert [
            (answer.status_code, answer.headers["Allow"])
            for answer in (api.put(path), api.options(path))
        ] == [(status, "GET, PATCH, DELETE") for status in (405, 204)]
        assert fields_named(api.post(f"{path}/rotate_secret?grace=0")) == (422, ["grace"])

    def test_only_a_limit_that_passes_says_to_come_back(self, portal, api, limited, monkeypatch):
        monkeypatch.setattr(limited, "most_endpoints", 1)
        monkeypatch.setattr(limited, "limits", dict.fromkeys(limited.limits, (1, 60)))
        test = f"endpoints/{portal.add_endpoint()}/send_test"
        assert api.post(test).json()["status"] == 200
        refused = [api.post(test), api.post("endpoints", json={"url": "https://a.example"})]
        assert [(answer.status_code, answer.headers.get("Retry-After")) for answer in refused] == [
            (429, "60"),
            (409, None),
        ]

    def test_a_search_that_is_stopped_or_refused_says_so(self, portal, api, limited, monkeypatch):
        monkeypatch.setattr(limited, "limits", {"searches": (3, 60)})
        make_searches_endless(monkeypatch)
        portal.add_endpoint()
        portal.publish("order")
        stopped = api.get("events", params={"words": "order"})
        assert stopped.status_code == 409
        assert "Search a shorter period" in stopped.json()["detail"]
        page = portal.customer().read("events", text="order")
        assert "Search a shorter period" in page
        assert "No events" not in page
        assert "abgebrochen" in portal.customer(language="de").read("events", text="order")
        refused = api.get("events", params={"text": "order"})
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "60")
        page = portal.customer().read("events", text="order")
        assert "The limit is 3 searches" in page
        assert "No events" not in page
        assert len(api.get("events").json()["data"]) == 1

    def test_from_a_disabling_to_a_dismissal(self, portal, api):
        def act(action, **body):
            return api.post(f"endpoints/{app_id}/{action}", json=body).json()

        app_id = portal.add_endpoint()
        portal.receiver.respond = lambda request: 422 if b"poison" in request.body else 200
        act("disable")
        first, bad, _ = portal.publish(1, "poison", 3)
        assert (act("send_test")["status"], act("enable", catch_up=True)["health"]["waiting"]) == (
            409,
            3,
        )
        wait_until(
            lambda: (
                portal.deliver()
                and api.get(f"endpoints/{app_id}").json()["health"]["refused_event_id"]
            )
        )
        assert (act("skip", event_id=bad)["health"]["set_aside"], portal.deliver()) == (1, [1, 3])
        assert act("recover") == {
            "total": 1,
            "remaining": 1,
            "refused": 0,
            "dropped": 0,
            "is_exact": True,
        }
        portal.deliver()
        assert api.get(f"endpoints/{app_id}/recovery").json()["refused"] == 1
        assert act("dismiss", event_id=bad)["health"]["set_aside"] == 0
        act("send_again", event_id=first)
        assert portal.deliver() == [1, 3, 1]
        assert api.get(f"events/{bad}").json()["deliveries"] == {app_id: "dismissed"}
        assert (
            sum(
                period["delivered"]
                for period in api.get(f"endpoints/{app_id}/activity").json()["periods"]
            )
            == 3
        )
        assert (api.delete(f"endpoints/{app_id}").status_code, all_of(api, "endpoints")) == (
            204,
            [],
        )

    def test_a_count_that_is_unknown_is_null(self, portal, api, stuck):
        portal.site.redis.kill()
        assert api.get(f"endpoints/{stuck[0]}").json()["health"]["waiting"] is None
        answer = api.post(f"endpoints/{stuck[0]}/retry")
        assert (answer.status_code, "Redis" in answer.text) == (503, False)


class TestLists:
    def test_each_item_comes_once_whatever_changes_between_pages(self, portal, api):
        portal.configure(event_types=list("edcba"), retry_base=0.001, retry_max=0.001)
        app_ids, ids = [portal.add_endpoint() for _ in range(5)], portal.publish(*range(5))
        assert [event_type["name"] for event_type in all_of(api, "event-types")] == list("abcde")
        assert [
            event["id"] for event in all_of(api, "events", lambda: portal.publish("new"))
        ] == ids[::-1]
        portal.receiver.fail(503)
        portal.deliver(1)
        attempts = all_of(api, f"events/{ids[0]}/attempts", lambda: portal.deliver(1))
        assert sorted(attempt["endpoint"] for attempt in attempts) == sorted(app_ids)
        doomed = iter(app_ids[1::2] + app_ids[:1])
        listed = all_of(api, "endpoints", lambda: portal.service().delete(next(doomed)))
        assert [endpoint["id"] for endpoint in listed] == app_ids

    def test_events_are_found_and_a_large_one_is_whole_at_its_own_address(self, portal, api):
        portal.add_endpoint()
        seven, _, large = portal.publish({"order": 7}, {"order": 70}, "x" * 30_000)
        [found] = all_of(api, "events", words="Order 7", state=" Waiting", api_key="passed over")
        assert (found["id"], found["data"]) == (seven, {"order": 7})
        assert all_of(api, "events", type="b") == []
        assert found["timestamp"] == json.loads(portal.service().event(seven).body)["timestamp"]
        assert "data" not in all_of(api, "events")[0]
        assert len(api.get(f"events/{large}").json()["data"]) == 30_000
        assert api.get("events?until=2020-01-01T00:00:00+02:00").json()["data"] == []
        for name, value in [
            ("since", "soon"),
            ("limit", 101),
            ("type", "a.*"),
            ("cursor", "x"),
            ("state", "lost"),
            ("words", "x" * 1001),
        ]:
            assert fields_named(api.get("events", params={name: value})) == (422, [name])


def test_data_that_an_earlier_release_stored_too_deep_is_shown_as_text(portal, api, sql):
    portal.add_endpoint()
    [event_id], deep = portal.publish("deep"), "[" * 990 + "]" * 990
    sql(
        "UPDATE webhook_batch_webhookevent SET body = REPLACE(body, :old, :new)",
        old='"deep"',
        new=deep,
    )
    assert api.get("events").json()["data"][0]["data"] == deep
    assert api.get(f"events/{event_id}").json()["data"] == deep
    assert deep in portal.customer().read("event", event_id)
