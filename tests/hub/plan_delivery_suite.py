"""A plan limits the types of event that a tenant's endpoints get, and the rate of requests."""

import pytest

from celery_webhook_batch import flush_app, operations, recover
from celery_webhook_batch.hub.endpoints.recent_matches import count_recent_matches
from celery_webhook_batch.hub.events import publishing
from celery_webhook_batch.hub.jobs import selection
from celery_webhook_batch.hub.status.unmatched import find_unmatched

from .support import LONG_AGO, deliver, deliver_all

TYPES = ["order.paid", "invoice.sent", "order.shipped"]


def publish_each_type(project, **options):
    return project.publish_many([(name, name) for name in TYPES], **options)


class TestAPlansEventTypes:
    @pytest.mark.parametrize(
        ("subscribed", "included", "expected"),
        [
            ([], None, TYPES),
            ([], [], []),
            ([], ["ORDER.*"], ["order.paid", "order.shipped"]),
            (["*"], ["invoice.sent"], ["invoice.sent"]),
            (["*.paid", "invoice.*"], ["order.*"], ["order.paid"]),
        ],
    )
    def test_they_limit_what_the_tenants_own_endpoints_get(
        self, project, subscribed, included, expected
    ):
        app_id = project.add_endpoint(path="/own", event_types=subscribed, staff_owned=True)
        project.add_endpoint(path="/all", all_tenants=True)
        project.staff().set_plan(event_types=included, most_endpoints=1)
        project.staff("T").set_plan(event_types=["other"])
        publish_each_type(project)
        deliver()
        assert (project.arrived("/own"), project.arrived("/all")) == (expected, TYPES)
        pairs = [(name, 1) for name in TYPES]
        call = publishing.compose(project.hub.settings, pairs, "t", None, None)
        captured = {new.app_id: new for new in publishing.as_appends(project.hub, call, None)}
        assert len(captured[app_id].events) == len(expected)

    def test_a_backfill_sends_the_other_events_after_an_upgrade(self, project):
        app_id, customer = project.add_endpoint(), project.customer()
        project.staff().set_plan(event_types=["order.*"])
        publish_each_type(project)
        deliver()
        assert customer.count_past_events(app_id, LONG_AGO)["backfill"] == 0
        assert customer.backfill(app_id, LONG_AGO).total == 0
        project.staff().set_plan()
        assert customer.backfill(app_id, LONG_AGO).total == 1
        deliver_all()
        assert project.arrived() == ["order.paid", "order.shipped", "invoice.sent"]

    def test_waiting_events_are_still_sent_after_a_downgrade_but_not_recovered(self, project):
        app_id = project.add_endpoint()
        publish_each_type(project)
        project.staff().set_plan(event_types=["invoice.*"])
        deliver()
        assert project.arrived() == TYPES
        assert project.customer().recover(app_id, LONG_AGO, everything=True).total == 1

    @pytest.mark.parametrize("included", [["order.*"], ["later"]])
    @pytest.mark.parametrize("page", [1, 100])
    def test_a_catch_up_keeps_the_other_events_and_they_hold_nothing_up(
        self, project, monkeypatch, included, page
    ):
        monkeypatch.setattr(selection, "_ROWS_IN_A_PAGE", page)
        app_id, customer = project.add_endpoint(enabled=False), project.staff()
        publish_each_type(project)
        customer.set_plan(event_types=[*included, "later"])
        caught_up = [name for name in TYPES if name.startswith(included[0][:5])]
        assert customer.enable(app_id, catch_up=True) == len(caught_up)
        project.publish("later", event_type="later")
        recover()
        deliver_all()
        assert project.arrived() == [*caught_up, "later"]
        assert customer.health(app_id).not_sent == len(TYPES) - len(caught_up)
        assert project.store.app_ids("waiting") == []
        customer.set_plan()
        customer.recover(app_id, LONG_AGO)
        deliver_all()
        assert project.states() == ["delivered"] * 4

    def test_counts_of_matching_events_obey_them(self, project):
        app_id = project.add_endpoint()
        publish_each_type(project)
        project.staff().set_plan(event_types=["order.*"])
        assert count_recent_matches(project.hub, "t", [], None) == (2, 3)
        assert count_recent_matches(project.hub, None, [], None) == (3, 3)
        assert find_unmatched(project.hub, [project.endpoint(app_id)]) == {}
        project.staff().set_plan(event_types=["refund.*"])
        assert find_unmatched(project.hub, [project.endpoint(app_id)]) == {app_id: 3}


class TestAPlansRateLimit:
    @pytest.mark.parametrize(
        ("setting", "fields", "expected"),
        [
            (0, {}, 5),
            (1, {}, 5),
            (100, {}, 5),
            (0, {"rate_limit": "60/m"}, 1),
            (0, {"rate_limit": "50/s"}, 5),
            (0, {"rate_limit": "0"}, 5),
            (0, {"format": "slack"}, 1),
            (100, {"all_tenants": True}, 100),
        ],
    )
    def test_it_is_the_ceiling_and_replaces_the_setting(self, project, setting, fields, expected):
        def rate():
            return project.site.runtime.routes.resolve(app_id).settings.rate_limit

        project.configure(rate_limit=setting)
        app_id = project.add_endpoint(**fields)
        without_a_plan = rate()
        project.staff().set_plan(rate_limit="5/s")
        assert rate() == expected
        project.staff().set_plan()
        assert rate() == without_a_plan

    @pytest.mark.parametrize("higher", [None, "1000/s"])
    def test_raising_it_ends_the_wait(self, site, project, higher):
        app_id = project.add_endpoint(max_events=1)
        project.staff().set_plan(rate_limit="1/h")
        project.publish(1, 2, 3)
        deliver(2)
        assert (project.arrived(), operations.status(app_id).events) == ([1], 2)
        site.redis.client.delete("celery")
        project.staff().set_plan(rate_limit=higher)
        assert len(site.queued()) == 1
        flush_app(app_id)
        assert project.arrived() == [1, 2, 3]

    def test_another_change_of_the_plan_does_not_retry_a_failing_endpoint(self, project):
        project.add_endpoint()
        project.receiver.fail(503)
        project.publish(1)
        deliver()
        project.staff().set_plan(history_days=3)
        deliver()
        assert len(project.receiver.requests) == 1


def test_plans_cost_publish_no_statement_and_a_flush_one_only_if_there_are_any(
    project, record_statements
):
    def count_statements():
        with record_statements() as of_publish:
            project.publish(1)
        with record_statements() as of_lookup:
            project.hub.endpoints(app_ids)
        return len(of_publish), sum(statement.startswith("SELECT") for statement in of_lookup)

    app_ids = [project.add_endpoint(tenant) for tenant in "tuv"]
    count_statements()
    publishing_alone, lookups = count_statements()
    for tenant in "tuv":
        project.staff(tenant).set_plan(event_types=["a"])
    assert (lookups, count_statements()) == (1, (publishing_alone, 2))
