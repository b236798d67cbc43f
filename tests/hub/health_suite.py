"""When an endpoint counts as failing or gone, what its customer is told, and what is counted."""

import pytest

from celery_webhook_batch import DatabaseUnavailable, buffer_event, flush_app, operations, recover
from celery_webhook_batch.contrib.prometheus import WebhookCollector
from celery_webhook_batch.hub.status import incidents
from celery_webhook_batch.operations.doctor import diagnose

from .support import LONG_AGO, deliver

ADDRESS = "ops@acme.example"


def fail_for_a_while(project, app_id):
    project.receiver.fail(503)
    project.publish(1)
    for _ in range(8):
        deliver()
        operations.retry(app_id)
    deliver()


def last_words(mails):
    """Return the last word of each subject, which tells the kinds of mail apart."""
    return [subject.split()[-1] for _, subject, _ in mails]


class TestFailing:
    @pytest.mark.parametrize("how", ["skip", "erase", "purge"])
    def test_it_ends_with_the_queue_and_the_next_outage_is_news(self, project, mails, how):
        app_id = project.add_endpoint(notify_email=ADDRESS)
        fail_for_a_while(project, app_id)
        assert project.endpoint(app_id).failing_since
        if how == "erase":
            project.erase(tenant="t")
        else:
            getattr(operations, how)(app_id)
        if how != "skip":
            recover()
        assert project.endpoint(app_id).failing_since is None
        fail_for_a_while(project, app_id)
        assert last_words(mails) == ["failing", "failing"]

    def test_one_failure_after_a_skip_is_no_incident(self, project, mails):
        app_id = project.add_endpoint(notify_email=ADDRESS)
        buffer_event(app_id, "Its dead letter keeps the app's state in Redis.")
        fail_for_a_while(project, app_id)
        operations.skip(app_id)
        project.publish(1)
        deliver()
        assert last_words(mails) == ["failing"]

    def test_neither_a_new_url_nor_an_empty_redis_ends_it(self, site, project):
        app_id = project.add_endpoint()
        fail_for_a_while(project, app_id)
        project.change(app_id, url=project.receiver.url + "/new")
        assert (since := project.endpoint(app_id).failing_since)
        site.redis.client.flushall()
        assert project.customer().health(app_id).state == "failing"
        recover()
        deliver()
        assert project.endpoint(app_id).failing_since == since

    def test_an_endpoint_that_flaps_gets_three_mails_a_day_and_the_rest_later(self, project, mails):
        app_id = project.add_endpoint(notify_email=ADDRESS)
        for _ in range(3):
            fail_for_a_while(project, app_id)
            project.receiver.succeed()
            operations.retry(app_id)
            deliver()
        assert last_words(mails) == ["failing", "again", "failing"]
        a_day_earlier = [then - 86400 for then in project.endpoint(app_id).told_at]
        project.overwrite(app_id, told_at=a_day_earlier)
        project.publish(1)
        deliver()
        assert last_words(mails)[3:] == ["again"]


class TestDisablingAFailingEndpoint:
    @pytest.mark.parametrize("status", [410, 500])
    def test_it_is_disabled_after_failing_for_history_days(
        self, project, listen, endpoint_disabled, status
    ):
        project.configure(retry_for=0.001)
        app_id, heard = project.add_endpoint(), listen(endpoint_disabled)
        project.receiver.fail(status)
        project.publish(1)
        for _ in range(8):
            deliver()
            if status == 500:
                operations.retry(app_id)
        for days in (29, 31):
            assert heard == []
            assert project.endpoint(app_id).failing_since
            project.overwrite(app_id, failing_since=project.days_ago(days))
            recover()
        assert [signal["endpoint"].app_id for signal in heard] == [app_id]
        assert not project.endpoint(app_id).enabled
        project.receiver.succeed()
        project.change(app_id, enabled=True)
        deliver()
        assert project.arrived() == [1]

    def test_endpoints_that_are_spared_do_not_shield_the_others(self, project, monkeypatch):
        monkeypatch.setattr(incidents, "_MAX_PER_ROUND", 1)
        app_ids = [project.add_endpoint() for _ in range(3)]
        for app_id in app_ids:  # Redis knows of no failure, as when the failed events have expired.
            project.overwrite(app_id, failing_since=project.days_ago(31), last_error="HTTP 500")
        project.overwrite(app_ids[1], silent_since=project.days_ago(31))
        incidents.disable_long_failing(project.hub)
        assert [project.endpoint(app_id).enabled for app_id in app_ids] == [True, False, True]

    def test_its_customer_gets_a_mail_and_the_project_a_signal(
        self, project, mails, listen, endpoint_disabled
    ):
        app_id, heard = project.add_endpoint(notify_email=ADDRESS), listen(endpoint_disabled)
        project.receiver.fail(410)
        project.publish(1)
        flush_app(app_id)
        project.overwrite(app_id, failing_since=project.days_ago(31))
        recover()
        assert [address for address, _, _ in mails] == [ADDRESS] * 2
        assert last_words(mails) == ["failing", "disabled"]
        assert "410 Gone" in mails[0][2]
        assert [signal["endpoint"].enabled for signal in heard] == [False]

    def test_an_old_failure_does_not_let_one_503_disable_it(self, project):
        app_id = project.add_endpoint()
        project.overwrite(app_id, failing_since=project.days_ago(40))
        recover()
        project.receiver.fail(503)
        project.publish(1)
        deliver()
        recover()
        assert project.endpoint(app_id).enabled

    @pytest.mark.parametrize("resumed_by", ["an operator", "the customer"])
    def test_a_long_pause_does_not_count_as_failing(self, project, resumed_by):
        app_id, customer = project.add_endpoint(), project.customer()
        project.receiver.fail(503)
        project.publish(1)
        flush_app(app_id)
        customer.pause(app_id)
        project.overwrite(app_id, failing_since=project.days_ago(1000))
        (operations if resumed_by == "an operator" else customer).resume(app_id)
        recover()
        assert project.endpoint(app_id).enabled


class TestGone:
    @pytest.fixture
    def gone(self, project):
        """Return the app id of an endpoint that has answered 410 once."""
        app_id = project.add_endpoint()
        project.receiver.fail(410, times=1)
        project.publish(1)
        deliver()
        return app_id

    @pytest.mark.parametrize("event", ["recover", "empty Redis", "description"])
    def test_only_a_resume_or_a_correction_ends_it(self, site, project, gone, event):
        customer = project.customer()
        if event == "recover":
            project.staff().recover(gone, LONG_AGO, everything=True)
        elif event == "description":
            customer.update(gone, description="new")
        else:
            site.redis.client.flushall()
        recover()
        flush_app(gone)
        assert (project.arrived(), customer.health(gone).state) == ([], "gone")
        customer.resume(gone)
        deliver()
        assert project.arrived() == [1]

    def test_one_that_only_redis_knows_of_reaches_the_row(self, site, project, gone):
        project.overwrite(gone, gone_at=None)
        site.redis.client.hset(site.runtime.scripts.keys.of_kind(gone, b"state"), "paused", "gone")
        site.runtime.schedule.announce([gone])
        recover()
        assert project.endpoint(gone).gone_at

    def test_a_410_from_the_old_url_does_not_stop_the_new_one(self, project, receiver, beside):
        def move_meanwhile(request):
            if request.path == "/old":
                beside(lambda: project.customer().update(app_id, url=receiver.url)).result()
                return 410

        app_id, receiver.respond = project.add_endpoint(path="/old"), move_meanwhile
        project.publish(1)
        deliver(2)
        assert project.arrived() == [1]


def check_that_a_missing_table_is_reported(project, table):
    """Check each status report with this table missing. Return the status of the endpoint acme."""
    app_id = project.add_endpoint()
    buffer_event("acme", 1)
    with project.without_table(table):
        health = project.customer().health(app_id)
        for ask in (operations.statuses, lambda: operations.status(app_id)):
            with pytest.raises(DatabaseUnavailable):
                ask()
        [in_redis], acme = operations.statuses(redis_only=True), operations.status("acme")
        findings = {(found.level, found.check) for found in diagnose(project.site.current, 0.01)}
        up, _, _ = WebhookCollector().collect()
    assert (health.state, health.waiting, up.samples[0].value) == ("unknown", None, 0)
    assert (in_redis.events, in_redis.in_outbox, acme.events) == (1, None, 1)
    assert ("problem", "database") in findings
    return acme


class TestCounts:
    def test_without_redis_nothing_is_zero_or_healthy(self, site, project):
        failing, idle = project.add_endpoint(), project.add_endpoint(event_types=["b"])
        project.receiver.fail(503)
        project.publish(1, 1, 1)
        deliver()
        site.redis.kill()
        healths = [project.customer().health(app_id) for app_id in (failing, idle)]
        assert [(health.state, health.waiting) for health in healths] == [
            ("failing", None),
            ("unknown", None),
        ]

    def test_a_database_error_is_not_good_news(self, project):
        assert check_that_a_missing_table_is_reported(project, "delivery").in_outbox == 0
