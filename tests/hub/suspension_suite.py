"""Nothing is sent or polled for a suspended tenant, and its events flow again afterwards."""

import signal
import time
from datetime import timedelta

import pytest

from celery_webhook_batch import WrongState, buffer_event, flush_app, operations, recover
from celery_webhook_batch.buffer import Wakeup
from celery_webhook_batch.contrib.prometheus import WebhookCollector
from celery_webhook_batch.delivery.routes import FRESH_FOR
from celery_webhook_batch.hub.status import roster
from celery_webhook_batch.operations.doctor import diagnose
from celery_webhook_batch.testing import Receiver, Reply, capture_events
from harness.processes import wait_until

from .health_suite import ADDRESS, fail_for_a_while, last_words
from .pausing_suite import is_parked
from .polling_suite import Poller
from .support import deliver

REASON = "Your invoice is overdue"
SUSPENDED = f"Webhooks are suspended for your account. The reason is: {REASON}."


def suspend(project, tenant="t", days_ago=0):
    project.staff(tenant).suspend(REASON)
    if days_ago:
        project.set_column("tenant", "suspended_at", project.days_ago(days_ago))


def forget_flush_messages(site):
    site.redis.client.delete("celery")


class TestSuspendedDelivery:
    def test_only_the_tenants_own_endpoints_wait_whether_old_or_new(self, project):
        old = project.add_endpoint(path="/old")
        project.add_endpoint(path="/all", all_tenants=True)
        project.add_endpoint("T", path="/other")
        suspend(project)
        project.add_endpoint(path="/staff", staff_owned=True)
        project.add_endpoint(path="/hook", is_rest_hook=True)
        project.publish(1, 2)
        project.publish(3, tenant="T")
        buffer_event(old, {"data": 0})
        deliver(2)
        assert {request.path for request in project.receiver.requests} == {"/all", "/other"}
        assert project.arrived("/all") == [1, 2, 3]
        project.staff().unsuspend()
        deliver(2)
        assert project.arrived("/old") == [0, 1, 2]
        assert project.arrived("/staff") == project.arrived("/hook") == [1, 2]

    @pytest.mark.parametrize("our_redis", ["works", "is lost", "is down"])
    def test_it_gets_no_flush_until_the_suspension_ends(self, site, project, our_redis):
        app_id = project.add_endpoint()
        suspend(project)
        project.publish(1)
        flush_app(app_id)
        forget_flush_messages(site)
        project.publish(2)
        recover()
        recover()
        assert (site.queued(), is_parked(site, app_id)) == ([], True)
        if our_redis == "is lost":
            site.redis.client.flushall()
            recover()
            assert site.queued() == []
        if our_redis == "is down":
            site.redis.stop()
        project.staff().unsuspend()
        if our_redis == "is down":
            site.redis.start()
            recover()
        assert site.queued()
        flush_app(app_id)
        assert (project.arrived(), project.count("pendingsync")) == ([1, 2], 0)

    def test_a_failing_endpoint_is_tried_at_once_afterwards(self, project):
        app_id = project.add_endpoint()
        project.receiver.fail(503)
        project.publish(1)
        deliver()
        suspend(project)
        project.receiver.succeed()
        project.staff().unsuspend()
        flush_app(app_id)
        assert project.arrived() == [1]

    def test_its_end_waits_only_once_for_a_redis_that_hangs(self, site, project, caplog):
        for _ in range(3):
            project.add_endpoint()
        project.staff().suspend("Unpaid.")
        project.publish(1)
        deliver()
        site.redis.signal(signal.SIGSTOP)
        try:
            project.staff().unsuspend()
        finally:
            site.redis.signal(signal.SIGCONT)
        assert caplog.text.count("The recovery sweep will apply the change") == 1
        recover()
        project.deliver_until_arrived(3)

    def test_no_action_gets_around_it(self, project):
        app_id, customer = project.add_endpoint(), project.customer()
        [event_id] = project.publish(1)
        deliver()
        suspend(project)
        for call in (customer.send_test, customer.retry, customer.resume):
            with pytest.raises(WrongState, match=SUSPENDED):
                call(app_id)
        for command in (operations.ping, operations.retry, operations.resume):
            with pytest.raises(WrongState, match="belongs to a suspended tenant"):
                command(app_id)
        customer.pause(app_id)
        assert operations.resume(app_id).paused
        customer.disable(app_id)
        customer.enable(app_id, catch_up=True)
        customer.update(app_id, url=project.receiver.url + "/new")
        customer.send_again(event_id, app_id)
        assert project.resend(project.request()).paused
        deliver(2)
        assert len(project.receiver.requests) == 1

    def test_an_endpoints_own_pause_outlasts_it(self, project):
        app_id, customer = project.add_endpoint(), project.customer()
        customer.pause(app_id)
        suspend(project)
        project.publish(1)
        health = customer.health(app_id)
        assert health.why == f"{SUSPENDED} This endpoint was paused by someone on your account."
        assert "will not by itself restart" in health.what_next
        project.staff().unsuspend()
        deliver()
        assert (customer.health(app_id).state, project.arrived()) == ("paused", [])

    def test_a_suspension_that_is_rolled_back_stops_nothing(self, project):
        project.add_endpoint()
        with project.rolled_back():
            suspend(project)
        project.publish(1)
        deliver()
        assert project.arrived() == [1]

    def test_a_poll_is_refused_but_its_acknowledgements_count(self, project):
        poller = Poller(project.hub)
        project.publish(1, 2)
        assert poller.fetch(most=1) == [1]
        suspend(project)
        for cursor in (poller.cursor, None):
            with pytest.raises(WrongState, match=SUSPENDED):
                poller.fetch(cursor)
        assert (project.states(), poller.health.state) == (["delivered", "waiting"], "suspended")
        project.staff().unsuspend()
        assert poller.drain() == [2]

    def test_a_suspended_poller_has_no_captured_request(self, project):
        app_id = Poller(project.hub).app_id
        suspend(project)
        with capture_events() as captured:
            buffer_event(app_id, {"data": 1})
        assert captured.requests() == []

    def test_a_url_is_challenged_only_afterwards_and_delays_no_other_url(self, project):
        project.configure(verify_urls=True)
        suspend(project)
        with Receiver(verify=False) as receiver:
            app_id = project.customer().create(url=receiver.url + "/t").app_id
            other = project.customer("u").create(url=receiver.url + "/u").app_id
            assert project.store.due_challenges(project.store.now(), 1) == [other]
            with pytest.raises(WrongState, match=SUSPENDED):
                project.customer().verify(app_id)
            recover()
            assert [request.path for request in receiver.requests] == ["/u"]
            project.staff().unsuspend()
            recover()
            assert [request.path for request in receiver.requests] == ["/u", "/t"]


class TestSuspendingAtTheLastMoment:
    @pytest.mark.parametrize("in_the_pool", [True, False])
    def test_a_long_wave_stops(self, site, project, receiver, beside, in_the_pool):
        def suspend_meanwhile(request):
            beside(lambda: suspend(project)).result()
            time.sleep(FRESH_FOR)  # The flush must notice that this much time has passed.

        app_id = project.add_endpoint(concurrency=2, max_events=1)
        project.publish(*range(6), ordering_key="one chain")
        receiver.respond = suspend_meanwhile
        if in_the_pool:
            site.runtime.flusher.handle_message(Wakeup(app_id, ""), None, None)
            wait_until(lambda: project.states()[0] == "delivered")
            site.runtime.close()
        else:
            flush_app(app_id)
        assert project.arrived() == [0]

    @pytest.mark.parametrize("call", ["send_test", "verify"])
    def test_a_request_whose_token_was_slow_to_come_is_cancelled(self, project, beside, call):
        def suspend_meanwhile(request):
            beside(lambda: suspend(project)).result()
            time.sleep(FRESH_FOR)
            return Reply(200, '{"access_token": "a", "token_type": "bearer"}')

        project.configure(verify_urls=call == "verify")
        with Receiver(verify=False) as tokens, Receiver(verify=False) as receiver:
            tokens.respond, customer = suspend_meanwhile, project.customer()
            client = {"token_url": tokens.url, "client_id": "a", "client_secret": "b"}
            app_id = customer.create(url=receiver.url, oauth2=client).app_id
            with pytest.raises(WrongState, match="suspended"):
                getattr(customer, call)(app_id)
            assert (len(tokens.requests), receiver.requests) == (1, [])

    def test_a_challenge_that_a_worker_has_taken_is_not_sent(self, project):
        project.configure(verify_urls=True)
        with Receiver(verify=False) as receiver:
            app_id = project.customer().create(url=receiver.url).app_id
            [challenge] = project.hub.take_challenges(1)
            suspend(project)
            challenge(lambda function: function())
            assert (receiver.requests, project.endpoint(app_id).challenges) == ([], 0)


class TestTheTimeOfASuspension:
    @pytest.mark.parametrize("kind", ["failing", "polling", "unverified"])
    def test_it_does_not_count_toward_disabling(self, project, kind):
        project.configure(verify_urls=True)
        clock = "failing_since" if kind == "failing" else "silent_since"
        if kind == "failing":
            fail_for_a_while(project, app_id := project.add_endpoint())
        elif kind == "polling":
            app_id = Poller(project.hub).app_id
        else:
            app_id = project.customer().create(url=project.receiver.url).app_id
        project.overwrite(app_id, **{clock: project.days_ago(50)})
        suspend(project, days_ago=40)
        recover()
        project.staff().unsuspend()
        counted = project.store.now() - getattr(project.endpoint(app_id), clock)
        assert round(counted / timedelta(days=1), 1) == 10
        assert project.endpoint(app_id).enabled

    def test_a_countdown_that_began_meanwhile_starts_afterwards(self, project):
        suspend(project, days_ago=40)
        app_id = Poller(project.hub).app_id
        project.overwrite(app_id, silent_since=project.days_ago(35))
        before = project.store.now()
        project.staff().unsuspend()
        assert before <= project.endpoint(app_id).silent_since <= project.store.now()

    def test_suspended_endpoints_do_not_keep_others_from_being_disabled(self, project):
        own = Poller(project.hub).app_id
        other = project.staff("u").create(kind="poll").app_id
        project.set_column("webhookendpoint", "silent_since", project.days_ago(50))
        suspend(project)
        assert project.store.failing_before(project.days_ago(30)) == [other]
        recover()
        assert (project.endpoint(own).enabled, project.endpoint(other).enabled) == (True, False)

    @pytest.mark.parametrize("works_again", [False, True])
    def test_a_mail_waits_and_goes_only_if_it_is_still_true(
        self, project, mails, monkeypatch, works_again
    ):
        def make_mails_due():
            project.set_column("pendingnotice", "due_at", project.days_ago(1))
            recover()

        app_id = project.add_endpoint(notify_email=ADDRESS)
        with monkeypatch.context() as patch:
            patch.setattr(project.hub, "send_notices", lambda *_: None)
            fail_for_a_while(project, app_id)
        suspend(project)
        for _ in range(3):
            make_mails_due()
        assert (mails, project.column("pendingnotice", "tries")) == ([], [1])
        project.staff().unsuspend()
        if works_again:
            project.receiver.succeed()
            deliver()
        make_mails_due()
        assert last_words(mails) == ([] if works_again else ["failing"])


class TestReportingASuspension:
    def test_health_gives_the_reason_even_without_redis(self, site, project):
        app_id = project.add_endpoint()
        suspend(project)
        project.publish(1)
        health = project.customer().health(app_id)
        assert (health.state, health.label, health.waiting) == ("suspended", "Suspended", 1)
        assert health.why == SUSPENDED
        assert health.what_next.endswith("sent in order once the suspension ends.")
        why = project.staff().health(app_id).why
        assert why == f"The tenant is suspended. The reason is: {REASON}."
        site.redis.stop()
        assert project.customer().health(app_id).why == SUSPENDED

    def test_a_disabled_endpoint_stays_disabled_since_its_events_do_not_wait(self, project):
        app_id = project.add_endpoint(enabled=False)
        suspend(project)
        health = project.customer().health(app_id)
        assert (health.state, health.why.endswith(SUSPENDED)) == ("disabled", True)
        assert operations.status(app_id).paused_reason == "disabled"

    def test_each_endpoint_is_in_one_state_for_staff(self, project):
        own = {project.add_endpoint(), project.add_endpoint(paused_by="staff")}
        own.add(Poller(project.hub).app_id)
        disabled = project.add_endpoint(enabled=False)
        others = {project.add_endpoint("T"), project.add_endpoint(all_tenants=True)}
        suspend(project)
        expected = {"suspended": own, "disabled": {disabled}, "healthy": others, "paused": set()}
        stored = [
            entry for entry in roster.read(project.hub, operations.statuses()) if entry.tenant
        ]
        for state, app_ids in expected.items():
            assert {entry.app_id for entry in stored if entry.is_in(state)} == app_ids

    def test_status_metrics_and_doctor_do_not_call_it_a_pause(self, site, project):
        app_id = project.add_endpoint()
        suspend(project)
        project.publish(1)
        [status] = operations.statuses()
        assert (status.app_id, status.paused_reason, status.events) == (app_id, "suspended", 1)
        [apps] = [m for m in WebhookCollector().collect() if m.name == "webhook_batch_apps"]
        counts = {sample.labels["state"]: sample.value for sample in apps.samples}
        assert (counts["suspended"], counts["paused"]) == (1, 0)
        [finding] = [found for found in diagnose(site.current, 0.1) if found.check == "apps"]
        assert finding.level == "ok"
        assert finding.message == "Suspended tenants, whose events wait: 't'."
