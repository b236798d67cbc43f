"""What the history records, how a request is found in it, and when it is pruned."""

import pytest

from celery_webhook_batch import InvalidEvent, buffer_event, flush_app, operations, recover, signals
from celery_webhook_batch.buffer.actions import act
from harness.processes import wait_until

from .support import deliver, deliver_until


class TestHistory:
    def test_it_finds_an_event_and_sends_its_batch_again(self, project, receiver, search_requests):
        app_id, options = (
            project.add_endpoint("shop"),
            {"event_type": "order.paid", "tenant": "shop"},
        )
        receiver.fail(times=1, body="no\x00")
        [event_id] = project.publish({"order": "Nr 42", "text": '],"é\n'}, **options)
        project.publish(1e22, **options)
        deliver()
        operations.retry(app_id)
        buffer_event("acme", "another")
        deliver()
        [webhook_id] = search_requests(event_id)
        for text in (" nr 42", "shop", webhook_id):
            assert search_requests(text) == [webhook_id]
            assert search_requests(text, tenant="another") == []
        stored = project.request(webhook_id=webhook_id)
        assert (stored.delivered, stored.event_count, project.count("sentbatch")) == (True, 2, 2)
        answers = [(attempt.status, attempt.response) for attempt in project.attempts(webhook_id)]
        assert answers == [(500, "no\\x00"), (200, "")]
        project.resend(stored)
        deliver()
        first, again = receiver.requests[0], receiver.requests[-1]
        assert (again.body, again.webhook_id) == (first.body, first.webhook_id)
        assert again.verified
        assert (len(project.attempts(webhook_id)), operations.status(app_id).bytes) == (3, 0)

    def test_a_request_is_found_by_its_words_its_ids_or_its_owner(
        self, project, receiver, search_requests
    ):
        app_id = project.add_endpoint()
        [event_id] = project.publish({"order": 7})
        flush_app(app_id)
        buffer_event("acme", {"order": 7})
        flush_app("acme")
        published, buffered = (request.webhook_id for request in receiver.requests)
        for text, expected in [
            ("order 7", [buffered, published]),
            ("order 70", []),
            ("ACME", []),
            ("acme", [buffered]),
            *((name, [published]) for name in ("t", app_id, event_id, published)),
        ]:
            assert search_requests(text) == expected, text
        assert [len(search_requests("order 7", tenant=tenant)) for tenant in "tu"] == [1, 0]
        assert search_requests(published, tenant="u") == search_requests("t", tenant="u") == []
        assert project.erase(data={"order": 7}) == 1
        assert search_requests("order 7") == [buffered]

    def test_a_tenants_search_finds_no_request_to_an_endpoint_for_all_tenants(
        self, project, search_requests
    ):
        project.add_endpoint("t", all_tenants=True)
        project.publish("private", tenant="u")
        deliver()
        [webhook_id] = search_requests("private")
        assert search_requests("t", tenant="t") == search_requests(webhook_id, tenant="t") == []

    def test_the_tenant_filter_is_exact(self, project):
        for tenant in ("acme", "ACME", "acme ", "acmé"):
            project.add_endpoint(tenant)
            project.publish(tenant, tenant=tenant)
        assert [event.data for event in project.events(tenant="acme")] == ["acme"]
        with pytest.raises(InvalidEvent):
            project.events(tenant=None)

    def test_an_event_shows_its_status_at_each_endpoint(self, project, receiver):
        up, down = project.add_endpoint(path="/up"), project.add_endpoint(path="/down")
        disabled = project.add_endpoint(enabled=False)
        receiver.respond = lambda request: 200 if request.path == "/up" else 503
        [event_id] = project.publish(1)
        deliver()
        [event] = project.events(text=f" {event_id.upper()} ")
        assert event.deliveries == {up: "delivered", down: "waiting", disabled: "not_sent"}
        assert sorted(attempt.status for attempt in project.attempts(event_id)) == [200, 503]

    def test_it_does_not_depend_on_the_public_signals(self, project):
        assert signals.batch_delivered.receivers == []
        project.add_endpoint()
        project.publish(1)
        deliver()
        assert project.request().delivered

    def test_it_can_be_turned_off(self, project, receiver):
        project.configure(history="off")
        buffer_event("acme", 1)
        deliver()
        assert (receiver.events(), project.count("sentbatch")) == ([1], 0)

    def test_a_database_failure_does_not_stop_delivery(self, site, project, receiver, caplog):
        project.configure(max_events=1)
        buffer_event("acme", 1)
        buffer_event("acme", 2)
        with project.without_table("batchattempt"):
            deliver_until(lambda: receiver.events() == [1, 2])
        assert caplog.text.count("Attempts wait to be added to the history") == 1
        wait_until(lambda: site.runtime.attempt_queue.write() or project.count("batchattempt") == 2)

    def test_an_attempt_in_flight_does_not_bring_back_what_was_purged(self, site, project):
        site.receiver.respond = lambda _: act(site.runtime.scripts, "purge", "acme") and None
        buffer_event("acme", 1)
        deliver()
        assert (site.receiver.events(), project.count("sentbatch")) == ([1], 0)


class TestPruning:
    def test_a_request_is_pruned_after_30_days(self, project, receiver):
        for days in (31, 29):
            buffer_event("acme", days)
            deliver()
            project.sql(
                "UPDATE webhook_batch_sentbatch SET last_attempt_at = :at WHERE webhook_id = :id",
                at=project.days_ago(days),
                id=receiver.requests[-1].webhook_id,
            )
        recover()
        assert ("[29]" in project.request().body, project.count("batchattempt")) == (True, 1)

    def test_it_keeps_the_events_that_are_young_or_owed(self, project):
        app_id = project.add_endpoint()
        project.publish(*["old"] * 1000)
        deliver_until(lambda: not operations.status(app_id).events)
        operations.pause(app_id)
        project.publish("owed")
        project.set_column("webhookevent", "prunable_from", project.days_ago(31))
        project.set_column("sentbatch", "last_attempt_at", project.days_ago(31))
        project.add_endpoint("u", enabled=False)
        project.publish("young", tenant="u")
        recover()
        assert [event.data for event in project.events()] == ["young", "owed"]
        assert project.count("delivery") == 2

    def test_without_history_an_event_goes_once_it_is_delivered_everywhere(self, project):
        project.configure(history=False)
        project.add_endpoint()
        operations.pause(late := project.add_endpoint(path="/late"))
        project.publish(1)
        deliver()
        assert project.count("webhookevent") == 1
        operations.resume(late)
        deliver()
        assert project.arrived("/late") == [1]
        assert (project.count("webhookevent"), project.count("delivery")) == (0, 0)
