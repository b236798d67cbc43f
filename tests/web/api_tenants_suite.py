"""The API for people with an `Access`, and its calls about the plan, usage and audit log."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from types import SimpleNamespace

import pytest
from openapi_spec_validator import validate

from celery_webhook_batch import Access
from celery_webhook_batch.web.api import routes
from celery_webhook_batch.web.api.operation_table import OPERATIONS, Operation
from tests.hub.support import publish
from tests.support.docs import run_example

from .api_suite import all_of, every_call, fields_named
from .openapi_suite import validator_of

FOR_LIMITED_READERS = {"list_events", "get_event", "list_event_types", "openapi"}
FOR_READERS = FOR_LIMITED_READERS | {
    *("list_endpoints", "get_endpoint", "get_activity", "get_recovery", "get_dismissal"),
    *("list_attempts", "list_samples", "get_subscription"),
    *("get_plan", "get_usage", "list_audit_log"),
}
READ_ONLY, LIMITED = {"read_only": True}, {"event_types": ["order.*"]}
TYPES = {
    "order.paid": {"description": "Paid.", "example": {"total": 1}},
    "payroll.run": {"schema": {"type": "object", "properties": {"salary": {"type": "integer"}}}},
}
KEY = {"Idempotency-Key": "once"}


def sign_in(portal, **access):
    portal.configure(api_tenant=lambda request: Access("t", **access))


def checked(api, path, schema, **query):
    """Return the JSON at a path, having checked it against a schema of the OpenAPI document."""
    answer = api.get(path, params=query).raise_for_status().json()
    reference = {"$ref": f"#/components/schemas/{schema}"}
    validator_of(api.get("openapi.json").json(), reference).validate(answer)
    return answer


def readers_of_secrets(portal):
    entries = portal.service(staff=True).audit()
    return [entry.actor for entry in reversed(entries) if entry.action == "read_secret"]


class TestApiAccess:
    @pytest.mark.parametrize(
        ("access", "open_calls", "reason"),
        [(READ_ONLY, FOR_READERS, "is read-only"), (LIMITED, FOR_LIMITED_READERS, "is limited")],
    )
    def test_other_calls_are_refused_before_their_handler_and_their_input(
        self, portal, api, monkeypatch, access, open_calls, reason
    ):
        def spied_on(operation):
            def handler(call, **_):
                handled.add(operation.name)
                return {"id": "x"}

            return operation._replace(handler=operation.handler and handler)

        handled = set()
        monkeypatch.setattr(routes, "OPERATIONS", list(map(spied_on, OPERATIONS)))
        sign_in(portal, **access)
        bad_input = {"params": {"limit": "x", "event": ""}, "json": ["no object"]}
        for options in ({}, bad_input):
            for operation, answer in every_call(api, "ep_1", "evt_1", **options):
                if operation.name not in {*open_calls, "poll"}:
                    assert answer.status_code == 403, operation.name
                    assert reason in answer.json()["detail"]
        assert handled == open_calls - {"openapi"}

    def test_a_new_call_needs_full_access(self):
        assert Operation("new", "GET", "new", "Read something new", dict).open_to == "writers"

    def test_a_reader_reads_no_credential_and_changes_nothing(self, portal, api, stuck):
        sign_in(portal, **READ_ONLY)
        staff = portal.service(staff=True)
        before = staff.endpoints(), staff.audit()
        for operation, answer in every_call(api, *stuck):
            if operation.name in FOR_READERS:
                is_missing = operation.name in ("get_recovery", "get_dismissal", "get_subscription")
                assert answer.status_code == (404 if is_missing else 200), operation.name
            for credential in ("hunter2", "hunter3", portal.receiver.secret):
                assert credential not in answer.text
        assert (staff.endpoints(), staff.audit()) == before

    @pytest.mark.parametrize("access", [READ_ONLY, LIMITED])
    def test_a_reader_cannot_repeat_somebody_elses_call(self, portal, api, access):
        body = {"url": portal.receiver.url}
        app_id = api.post("endpoints", json=body, headers=KEY).json()["id"]
        calls = {"endpoints": body, f"endpoints/{app_id}/pause": {}}
        api.post(f"endpoints/{app_id}/pause", json={}, headers=KEY).raise_for_status()
        sign_in(portal, **access)
        for path, values in calls.items():
            assert api.post(path, json=values, headers=KEY).status_code == 403

    def test_a_limited_reader_learns_only_of_some_events_and_their_types(self, portal, api):
        portal.configure(event_types=TYPES)
        app_id = portal.add_endpoint()
        [paid], [run] = (publish(portal.hub, {"x": "word"}, event_type=name) for name in TYPES)
        portal.deliver()
        sign_in(portal, **LIMITED)
        for query in ({}, {"words": "word"}):
            events = checked(api, "events", "EventPage", **query)["data"]
            assert [(event["id"], event["deliveries"]) for event in events] == [(paid, {})]
        assert checked(api, f"events/{paid}", "Event")["data"] == {"x": "word"}
        for query in ({"words": run}, {"event_type": "payroll.run"}):
            assert api.get("events", params=query).json()["data"] == []
        assert api.get(f"events/{run}").status_code == 404
        assert fields_named(api.get("events", params={"cursor": run})) == (422, ["cursor"])
        for query in ({"state": "delivered"}, {"endpoint": app_id}, {"endpoint": "ep_none"}):
            assert api.get("events", params=query).status_code == 403
        assert [entry["name"] for entry in all_of(api, "event-types")] == ["order.paid"]
        validate(document := api.get("openapi.json").json())
        assert list(document["webhooks"]) == ["order.paid"]
        for _, answer in every_call(api, app_id, paid):
            assert not [word for word in (app_id, "payroll", "salary") if word in answer.text]

    def test_an_empty_list_of_types_reaches_nothing(self, portal, api):
        portal.configure(event_types=TYPES)
        publish(portal.hub, {}, event_type="order.paid")
        sign_in(portal, event_types=[])
        assert (all_of(api, "events"), all_of(api, "event-types")) == ([], [])
        assert api.get("openapi.json").json()["webhooks"] == {}

    def test_the_manuals_example(self, portal, api):
        keys = {
            name: SimpleNamespace(account_id="t", name=name, is_read_only=name == "audit")
            for name in ("audit", "deploy")
        }
        portal.configure(api_tenant=run_example("api_access.py", find_key=keys.get)["api_tenant"])
        answers = [
            api.post("endpoints", json={"kind": "poll"}, headers={"X-Api-Key": name})
            for name in ("wrong", *keys)
        ]
        assert [answer.status_code for answer in answers] == [401, 403, 201]
        assert [entry.actor for entry in portal.service().audit()] == ["API key deploy"]

    def test_an_async_function_can_return_an_access(self, portal, api):
        portal.configure(api_tenant=lambda request: asyncio.sleep(0, Access("t", "ann")))
        api.post("endpoints", json={"kind": "poll"})
        assert [entry.actor for entry in portal.service().audit()] == ["ann"]


class TestApiHiddenCredentials:
    @pytest.mark.parametrize("staff_owned", [False, True])
    def test_the_endpoint_fits_its_schema_and_keeps_its_health(self, portal, api, staff_owned):
        fields = {"headers": {"X-Key": "hunter3"}, "metadata": {"a": 1}}
        app_id = portal.add_endpoint("/hunter2", staff_owned=staff_owned, **fields)
        portal.receiver.fail(500)
        portal.service(staff=True).send_test(app_id)
        sign_in(portal, read_only=not staff_owned)
        endpoint = checked(api, f"endpoints/{app_id}", "Endpoint")
        assert (endpoint["staff_owned"], endpoint["credentials_hidden"]) == (staff_owned, True)
        assert endpoint["url"] == f"{portal.receiver.url}/***"
        assert (endpoint["headers"], endpoint["health"]["state"]) == ({"X-Key": "***"}, "failing")

    def test_a_customer_can_only_read_an_endpoint_of_staff(self, portal, api, stuck):
        assert not api.get(f"endpoints/{stuck[0]}").json()["credentials_hidden"]
        before = portal.service(staff=True).update(stuck[0], staff_owned=True, is_rest_hook=True)
        for operation, answer in every_call(api, *stuck):
            if "{app_id}" in operation.path:
                assert (answer.status_code == 403) == (operation.name not in FOR_READERS), operation
            assert "hunter" not in answer.text
        assert portal.service(staff=True).endpoint(stuck[0]) == before
        assert readers_of_secrets(portal) == []


class TestApiReadingSecrets:
    @pytest.mark.parametrize(("path", "more"), [("endpoints", {}), ("hooks", {"event": "*"})])
    def test_each_answer_with_an_earlier_secret_is_recorded(self, portal, api, path, more):
        body = {"url": portal.receiver.url, **more}
        sign_in(portal, actor="ann")
        made = api.post(path, json=body, headers=KEY).json()
        assert readers_of_secrets(portal) == []
        sign_in(portal, actor="bob")
        assert api.post(path, json=body | {"description": "x"}, headers=KEY).status_code == 422
        assert api.post(path, json=body, headers=KEY).json()["secret"] == made["secret"]
        sign_in(portal, actor="cem")
        assert api.get(f"endpoints/{made['id']}/secret").json()["secret"] == made["secret"]
        portal.service(staff=True).update(made["id"], staff_owned=True)
        assert api.post(path, json=body, headers=KEY).status_code == 403
        assert readers_of_secrets(portal) == ["bob", "cem"]

    def test_of_simultaneous_repeats_all_but_one_are_readings(self, portal, api):
        def create(_):
            return api.post("endpoints", json={"kind": "poll"}, headers=KEY).json()["secret"]

        with ThreadPoolExecutor(4) as threads:
            assert len(set(threads.map(create, range(4)))) == 1
        assert readers_of_secrets(portal) == ["customer"] * 3

    def test_a_public_key_is_no_secret(self, portal, api):
        app_id = portal.add_endpoint()
        api.post(f"endpoints/{app_id}/rotate_secret", json={"ed25519": True})
        answer = api.get(f"endpoints/{app_id}/secret").json()
        assert (answer["secret"], answer["public_key"][:5]) == (None, "whpk_")
        assert readers_of_secrets(portal) == []


class TestApiTenantCalls:
    def test_the_plan_has_the_limits_in_force_and_the_suspension(self, portal, api):
        usual = {"most_endpoints": 20, "history_days": 30, "suspended": False}
        usual |= dict.fromkeys(["rate_limit", "event_types", "kinds"])
        usual |= dict.fromkeys(["suspended_at", "suspension_reason"])
        assert checked(api, "tenant/plan", "TenantPlan") == usual
        limits = {"most_endpoints": 0, "history_days": 3, "rate_limit": "5/s"}
        limits |= {"event_types": ["order.*"], "kinds": []}
        (staff := portal.service(staff=True)).set_plan(**limits)
        staff.suspend("The invoice is unpaid.")
        plan = checked(api, "tenant/plan", "TenantPlan")
        assert datetime.fromisoformat(plan.pop("suspended_at")).tzinfo == timezone.utc
        assert plan == limits | {"suspended": True, "suspension_reason": "The invoice is unpaid."}

    def test_a_suspension_shows_in_endpoints_and_stops_polls_as_a_pause_does(self, portal, api):
        def poll():
            return api.post("poll", json={}, headers={"Authorization": f"Bearer {secret}"})

        portal.add_endpoint()
        secret = api.post("endpoints", json={"kind": "poll"}).json()["secret"]
        [event_id] = portal.publish(1)
        (staff := portal.service(staff=True)).suspend(reason := "The invoice is unpaid.")
        healths = [entry["health"] for entry in checked(api, "endpoints", "EndpointPage")["data"]]
        assert [health["state"] for health in healths] == ["suspended"] * 2
        assert all(reason in health["why"] for health in healths)
        refused = poll()
        assert (refused.status_code, reason in refused.json()["detail"]) == (409, True)
        staff.unsuspend()
        assert [event["id"] for event in poll().json()["events"]] == [event_id]

    def test_a_refusal_names_the_plans_limit_and_the_callers_field(self, portal, api):
        def refusal(answer):
            return *fields_named(answer), answer.json()["detail"]

        portal.configure(event_types=TYPES)
        staff, url = portal.service(staff=True), {"url": portal.receiver.url}
        staff.set_plan(most_endpoints=1, event_types=["order.*"], rate_limit="5/s")
        outside = "Your plan does not include payroll.run. It includes: order.*."
        assert [
            refusal(api.post("endpoints", json=url | {"event_types": ["payroll.run"]})),
            refusal(api.post("hooks", json=url | {"event": "payroll.run"})),
            refusal(api.get("hooks/samples?event=payroll.run")),
            refusal(api.post("endpoints", json=url | {"rate_limit": "6/s"})),
        ] == [
            (422, ["event_types"], outside),
            (422, ["event"], outside),
            (422, ["event"], outside),
            (422, ["rate_limit"], "Your plan allows a rate limit of at most 5/s."),
        ]
        hook = url | {"event": "*"}
        assert api.post("hooks", json=hook).status_code == 201
        too_many = 409, [], "You can have at most 1 endpoint."
        assert refusal(api.post("hooks", json=hook)) == too_many
        staff.set_plan(kinds=["poll"])
        no_push = 422, [], "Your plan does not include endpoints of the kind push."
        assert refusal(api.post("hooks", json=hook)) == no_push

    def test_the_catalogue_and_the_samples_follow_the_plan(self, portal, api):
        portal.configure(event_types=TYPES)
        portal.add_endpoint()
        publish(portal.hub, {}, event_type="payroll.run")
        portal.service(staff=True).set_plan(event_types=["order.*"])
        listed = checked(api, "event-types", "EventTypePage")["data"]
        assert [entry["in_plan"] for entry in listed] == [True, False]
        samples = api.get("hooks/samples?event=*").json()
        assert [sample["type"] for sample in samples] == ["order.paid"]
        assert api.get("hooks/samples?event=payroll.run").status_code == 422

    def test_the_audit_log_comes_in_pages_and_is_the_tenants_own(self, portal, api):
        portal.service("other").create(kind="poll")
        sign_in(portal, actor="ann")
        app_id = api.post("endpoints", json={"url": portal.receiver.url}).json()["id"]
        api.patch(f"endpoints/{app_id}", json={"description": "x", "headers": {"A": "hunter2"}})
        for action in ("pause", "resume"):
            api.post(f"endpoints/{app_id}/{action}", json={})
        portal.service(staff=True).set_plan(most_endpoints=2)
        entries = all_of(api, "tenant/audit-log", between=lambda: portal.service().secret(app_id))
        assert [(entry["actor"], entry["action"], entry["endpoint"]) for entry in entries] == [
            ("staff", "set_plan", None),
            *(("ann", action, app_id) for action in ("resume", "pause", "update", "create")),
        ]
        assert entries[3]["changes"] == {
            "description": {"old": "", "new": "x"},
            "headers": {"old": None, "new": "changed"},
        }
        assert checked(api, "tenant/audit-log", "TenantAuditEntryPage")["next"] is None
        for cursor in ("x", "-1", "9" * 30, "٣"):
            answer = api.get("tenant/audit-log", params={"cursor": cursor})
            assert fields_named(answer) == (422, ["cursor"])

    def test_the_usage_covers_whole_days_and_adds_them_up(self, portal, api):
        store, last = portal.hub.store, date(2026, 3, 31)
        for tenant, days_before, count in [("t", 30, 1), ("t", 29, 2), ("t", 0, 3), ("u", 0, 4)]:
            row = {"tenant": tenant, "day": (last - date(1970, 1, 1)).days - days_before}
            with store.atomic():
                store.db.add("usage", row | {"delivered": count, "bytes": 10, "attempts": 5})
        assert checked(api, "tenant/usage", "TenantUsage", until="2026-03-31") == {
            "since": "2026-03-02",
            "until": "2026-03-31",
            "delivered": 5,
            "bytes": 20,
            "attempts": 10,
            "days": [
                {"day": "2026-03-02", "delivered": 2, "bytes": 10, "attempts": 5},
                {"day": "2026-03-31", "delivered": 3, "bytes": 10, "attempts": 5},
            ],
        }
        assert api.get("tenant/usage?since=2026-03-01").json()["delivered"] == 6
        usual = api.get("tenant/usage").json()
        period = date.fromisoformat(usual["until"]) - date.fromisoformat(usual["since"])
        assert period == timedelta(days=29)
        assert api.get("tenant/usage?until=1970-01-02").json()["since"] == "1970-01-01"
        for query, field in [("until=soon", "until"), ("since=2026-02&until=2026-01", "since")]:
            assert fields_named(api.get(f"tenant/usage?{query}")) == (422, [field])
