"""The rules of `TenantWebhooks` about access, the audit log, plans and staff's own endpoints."""

import inspect
from datetime import timedelta

import pytest

from celery_webhook_batch import Access, InvalidEvent, WrongState, recover
from celery_webhook_batch.config import catalogue
from celery_webhook_batch.hub.errors import InvalidEndpoint, LimitReached, NotAllowed, NotFound
from celery_webhook_batch.hub.tenants.records import Plan
from celery_webhook_batch.hub.tenants.service import TenantWebhooks

from .support import LONG_AGO, behind_an_open_call, deliver, needs_row_locks

METHODS = {
    name: method
    for name, method in inspect.getmembers(TenantWebhooks, inspect.isfunction)
    if not name.startswith("_")
}
FOR_LIMITED_READERS = {"events", "event", "explain", "is_revoked"}
FOR_READERS = FOR_LIMITED_READERS | {
    *("endpoints", "endpoint", "readable_endpoint", "health", "count_past_events"),
    *("standing", "audit", "usage"),
}
FOR_STAFF = {"set_plan", "plan", "suspend", "unsuspend", "waive_verification"}


def service(project, *arguments, staff=False, **options):
    return TenantWebhooks(Access("t", *arguments, **options), staff=staff, hub=project.hub)


def refused_methods(webhooks, app_id, event_id):
    """Call every public method with plausible arguments, and return those that are not allowed."""
    values = {"app_id": app_id, "event_id": event_id, "since": LONG_AGO, "made": 0}
    refused = set()
    for name, method in sorted(METHODS.items(), key=lambda item: item[0] == "delete"):
        parameters = list(inspect.signature(method).parameters.values())[1:]
        required = (p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD)
        try:
            method(webhooks, *(values.get(parameter.name, "text") for parameter in required))
        except NotAllowed:
            refused.add(name)
        except (WrongState, InvalidEndpoint, NotFound):
            pass
    return refused


def log(webhooks):
    return [(entry.actor, entry.action) for entry in reversed(webhooks.audit())]


class TestAccess:
    def test_every_public_method_says_who_may_call_it(self):
        assert [name for name, method in METHODS.items() if not hasattr(method, "audience")] == []

    @pytest.mark.parametrize(
        ("options", "allowed"),
        [
            ({"event_types": ["a"]}, FOR_LIMITED_READERS),
            ({"event_types": [], "staff": True}, FOR_LIMITED_READERS),
            ({"read_only": " True"}, FOR_READERS),
            ({"read_only": True, "staff": True}, FOR_READERS | {"plan"}),
        ],
    )
    def test_a_reader_can_call_only_what_reads(self, project, options, allowed):
        app_id, [event_id] = project.add_endpoint(), project.publish(1)
        before = project.dump("webhookendpoint", "delivery", "tenant", "auditentry")
        refused = refused_methods(service(project, **options), app_id, event_id)
        assert refused == METHODS.keys() - allowed
        assert project.dump("webhookendpoint", "delivery", "tenant", "auditentry") == before

    def test_a_customer_cannot_call_what_is_for_staff(self, project):
        app_id, [event_id] = project.add_endpoint(), project.publish(1)
        assert refused_methods(project.customer(), app_id, event_id) == FOR_STAFF

    @pytest.mark.parametrize(
        ("patterns", "visible"),
        [
            (["order.*"], ["order.paid", "Order.Sent"]),
            ("ORDER.paid, *.sent", ["order.paid", "Order.Sent"]),
            (["order_paid"], ["order_paid"]),
            (["Änderung.*"], ["Änderung.x"]),
            (["anderung.*"], []),
            ([], []),
        ],
    )
    def test_a_limited_reader_finds_only_those_types(self, project, patterns, visible):
        project.add_endpoint()
        types = ["order.paid", "Order.Sent", "order_paid", "orderXpaid", "Änderung.x"]
        ids = dict(zip(types, project.publish_many([(name, 1) for name in types]), strict=True))
        limited = service(project, event_types=patterns)
        assert [event.event_type for event in limited.events()][::-1] == visible
        assert [event.event_type for event in limited.events(words="1")][::-1] == visible
        for name in ids.keys() - visible:
            with pytest.raises(NotFound):
                limited.event(ids[name])

    def test_a_reader_gets_no_credential(self, project):
        app_id = project.add_endpoint(path="/t0ken", headers={"X-Key": "k3y"})
        project.customer().rotate_secret(app_id)
        reader, stored = service(project, read_only=True), project.endpoint(app_id)
        for seen in (
            *reader.endpoints(),
            reader.endpoint(app_id),
            reader.readable_endpoint(app_id),
        ):
            text = repr(vars(seen))
            assert [s for s in ("t0ken", "k3y", *stored.live_secrets()) if s in text] == []
            assert (seen.origin, [*seen.headers]) == (stored.origin, [*stored.headers])

    @pytest.mark.parametrize(
        "options", [{"event_types": 7}, {"event_types": ["a b"]}, {"read_only": "perhaps"}]
    )
    def test_a_bad_access_is_refused(self, options):
        with pytest.raises(InvalidEvent, match=r"event types|read_only"):
            Access("t", **options)


class TestTheAuditLog:
    def test_each_change_and_action_has_its_actor(self, project):
        webhooks, receiver = service(project, "first"), project.receiver
        app_id = webhooks.create(url=receiver.url).app_id
        webhooks = TenantWebhooks("t", actor=" second\n", hub=project.hub)
        [event_id] = project.publish(1)
        receiver.respond = lambda request: 503
        deliver()
        for name in ("retry", "skip", "replay", "secret", "rotate_secret", "end_old_secrets"):
            getattr(webhooks, name)(app_id)
        for name in ("send_test", "pause", "resume", "disable"):
            getattr(webhooks, name)(app_id)
        [missed] = project.publish(2)
        webhooks.dismiss(missed, app_id)
        webhooks.enable(app_id)
        webhooks.send_again(missed, app_id)
        webhooks.recover(app_id, LONG_AGO)
        webhooks.backfill(app_id, LONG_AGO)
        webhooks.dismiss_all(app_id)
        webhooks.revoke_links()
        project.customer().update(app_id, description="d")
        project.staff().delete(app_id)
        actions = [
            *("retry", "skip", "replay", "read_secret", "rotate_secret", "end_old_secrets"),
            *("send_test", "pause", "resume", "disable", "dismiss", "enable", "send_again"),
            *("recover", "backfill", "dismiss_all", "revoke_links"),
        ]
        assert [entry for entry in log(webhooks) if entry[0] != "worker"] == [
            ("first", "create"),
            *(("second", action) for action in actions),
            ("customer", "update"),
            ("staff", "delete"),
        ]
        assert event_id not in repr(webhooks.audit())

    def test_a_change_has_its_old_and_new_values_but_no_credential(self, project):
        webhooks = project.customer()
        app_id = webhooks.create(url="https://a.example/t0ken?k=t0ken", event_types=["a"]).app_id
        webhooks.update(app_id, url="https://a.example/t1ken", headers={"X": "t2ken"})
        webhooks.update(app_id, url="https://b.example/t3ken", event_types=[], envelope=False)
        third, second, first = webhooks.audit()
        assert (first.app_id, first.changes["url"], first.changes["secret"]) == (
            app_id,
            (None, "https://a.example"),
            (None, "changed"),
        )
        assert second.changes == {"url": ("changed", "changed"), "headers": (None, "changed")}
        assert third.changes == {
            "url": ("https://a.example", "https://b.example"),
            "event_types": (["a"], []),
            "envelope": (True, False),
        }
        assert abs(third.at - project.store.now()) < timedelta(minutes=1)
        stored = project.dump("auditentry")
        assert [text for text in ("ken", project.endpoint(app_id).secret) if text in stored] == []

    def test_what_did_not_happen_is_not_recorded(self, project):
        webhooks, app_id = project.customer(), project.add_endpoint()
        with project.rolled_back():
            webhooks.update(app_id, description="undone")
        webhooks.update(app_id, description="")
        for refused in (webhooks.retry, webhooks.replay, webhooks.resume):
            with pytest.raises(WrongState):
                refused(app_id)
        assert webhooks.audit() == []

    def test_a_customer_sees_only_their_own_entries(self, project):
        staff = project.staff()
        app_id = staff.create(url="https://a.example/", metadata={"note": "private"}).app_id
        staff.update(app_id, metadata={"note": "also private"})
        staff.create(url="https://b.example/", all_tenants=True)
        project.staff("T").create(url="https://c.example/")
        assert [action for _, action in log(staff)] == ["create", "update", "create"]
        [entry] = project.customer().audit()
        assert (entry.app_id, "metadata" in entry.changes) == (app_id, False)

    def test_entries_come_in_pages(self, project):
        webhooks, app_id = project.customer(), project.add_endpoint()
        for number in range(5):
            webhooks.update(app_id, description=str(number))
        first = webhooks.audit(limit="2")
        rest = webhooks.audit(before=first[-1].id)
        assert [entry.changes["description"][1] for entry in first + rest] == list("43210")
        with pytest.raises(InvalidEvent, match="limit"):
            webhooks.audit(limit=1001)


class TestSettingAPlan:
    def test_a_plan_is_replaced_whole_and_recorded(self, project):
        staff = project.staff()
        staff.set_plan(most_endpoints="1", rate_limit=5, event_types="order.*", kinds=["Push"])
        assert staff.plan() == Plan(1, None, "5/s", ["order.*"], ["push"])
        assert (project.staff("T").plan(), project.staff("t ").plan()) == (Plan(), Plan())
        staff.set_plan(most_endpoints=1, history_days=3, event_types=[])
        assert project.customer().standing().plan == Plan(1, 3, None, [], None)
        assert staff.audit()[0].changes["rate_limit"] == ("5/s", None)
        staff.set_plan()
        assert project.customer().standing().plan == Plan(20, 30)
        recover()  # The row stays until pruning has applied the new days.
        assert project.count("tenant") == 0

    @pytest.mark.parametrize(
        "limit",
        [
            {"most_endpoints": -1},
            {"history_days": 0},
            {"rate_limit": 0},
            {"rate_limit": "fast"},
            {"event_types": ["a b"]},
            {"kinds": ["pigeon"]},
        ],
    )
    def test_a_bad_limit_is_named_and_changes_nothing(self, project, limit):
        project.staff().set_plan(history_days=3)
        with pytest.raises(InvalidEvent, match=f"plan's {next(iter(limit))}"):
            project.staff().set_plan(**limit)
        assert project.staff().plan() == Plan(history_days=3)

    @pytest.mark.parametrize(
        ("fields", "text"),
        [
            ({"event_types": ["invoice.*"]}, r"not include invoice\.\*\. It includes: order\.\*"),
            ({"rate_limit": "301/m"}, "at most 5/s"),
            ({"rate_limit": 0}, "at most 5/s"),
            ({"kind": "poll", "url": ""}, "of the kind poll"),
        ],
    )
    def test_a_refusal_names_the_limit(self, project, fields, text):
        project.staff().set_plan(rate_limit="5/s", event_types=["order.*"], kinds=["push"])
        fields = {"url": "https://a.example/"} | fields
        with pytest.raises(InvalidEndpoint, match=text):
            project.customer().create(**fields)
        assert project.staff().create(**fields).app_id

    def test_a_lower_plan_leaves_an_endpoint_that_can_be_edited(self, project):
        app_id, customer = project.add_endpoint(event_types=["a"], rate_limit=9), project.customer()
        project.add_endpoint()
        project.staff().set_plan(most_endpoints=1, rate_limit=5, event_types=["b"], kinds=[])
        customer.update(app_id, description="kept", event_types=["a", "b", "*"], rate_limit=9)
        with pytest.raises(InvalidEndpoint, match="does not include c"):
            customer.update(app_id, description="refused", event_types=["c"])
        with pytest.raises(LimitReached, match="at most 1 endpoint"):
            customer.create(url="https://a.example/")
        assert [endpoint.description for endpoint in customer.endpoints()] == ["kept", ""]

    def test_a_plan_can_allow_more_endpoints_than_the_default(self, project):
        project.staff().set_plan(most_endpoints=2)
        (customer := project.customer()).most_endpoints = 1
        assert len({customer.create(kind="poll").app_id for _ in range(2)}) == 2

    def test_a_customer_cannot_reach_an_event_outside_the_plan(self, project):
        app_id, customer = project.add_endpoint(event_types=["a", "b"]), project.customer()
        meant, _, outside = project.publish_many([("b", 1), ("a", 2), ("c", 3)])
        project.staff().set_plan(event_types=["a"])
        assert [event.data for event in customer.events()] == [2, 1]
        assert [event.data for event in project.staff().events()] == [3, 2, 1]
        with pytest.raises(LimitReached, match="does not include c"):
            customer.send_again(outside, app_id)
        with pytest.raises(LimitReached, match="does not include c"):
            customer.send_test(app_id, "c")
        deliver()
        customer.send_again(meant, app_id)

    @needs_row_locks
    @pytest.mark.parametrize("first_commits", [True, False])
    def test_calls_at_the_same_moment_lose_neither_change(self, project, beside, first_commits):
        staff = project.staff()
        staff.suspend("Unpaid.")
        calls = behind_an_open_call(
            project.store,
            beside,
            lambda: staff.set_plan(history_days=3),
            first_commits=first_commits,
        )
        assert [call.result() for call in calls] == [Plan(history_days=3)] * 3
        assert (staff.standing().suspension_reason, len(staff.audit())) == ("Unpaid.", 2)

    @pytest.mark.parametrize(
        ("first", "second", "expected"),
        [
            ("order.*", "ORDER.paid", True),
            ("order.*", "*.paid", True),
            ("order.*", "order.item.*", True),
            ("order.*", "invoice.*", False),
            ("*.paid", "order.*.sent", False),
            ("order.paid", "order.sent", False),
        ],
    )
    def test_whether_two_patterns_overlap(self, first, second, expected):
        assert catalogue.overlap(first, second) == catalogue.overlap(second, first) == expected


class TestAnEndpointOfStaff:
    def test_the_customer_can_only_look_at_it(self, project):
        app_id = project.add_endpoint(path="/t0ken", staff_owned="yes")
        customer, [event_id] = project.customer(), project.publish(1)
        before = project.dump("webhookendpoint", "delivery")
        about_others = {"create", "find_or_create", "revoke_links", "aws_trust"}
        refused = refused_methods(customer, app_id, event_id)
        assert refused == METHODS.keys() - FOR_READERS - about_others
        assert project.dump("webhookendpoint", "delivery") == before
        seen = customer.endpoint(app_id)
        assert (seen.staff_owned, seen.secret, "t0ken" in seen.url) == (True, "", False)

    def test_only_staff_set_the_mark_and_it_leaves_the_customer_their_endpoints(self, project):
        project.staff().set_plan(most_endpoints=1)
        owned = project.add_endpoint(staff_owned=True)
        own = project.customer().create(kind="poll").app_id
        with pytest.raises(InvalidEndpoint, match="staff_owned"):
            project.customer().update(own, staff_owned=True)
        project.staff().update(owned, staff_owned=False)
        project.customer().delete(owned)
