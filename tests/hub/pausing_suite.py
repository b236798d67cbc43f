"""Only the database says whether a stored endpoint is paused. Redis just avoids idle flushes."""

import time

import pytest

from celery_webhook_batch import WrongState, buffer_event, flush_app, operations, recover, signals
from celery_webhook_batch.buffer import Wakeup
from celery_webhook_batch.delivery.routes import FRESH_FOR
from celery_webhook_batch.testing import Receiver, Reply
from harness.processes import wait_until

from .support import deliver


def is_parked(site, app_id):
    return site.runtime.window.conditions([app_id])[0].is_parked


class TestPausing:
    @pytest.fixture
    def parked(self, site, project):
        app_id = project.add_endpoint()
        buffer_event(app_id, {"data": 1})
        operations.pause(app_id)
        assert not is_parked(site, app_id)
        flush_app(app_id)
        assert is_parked(site, app_id)
        return app_id

    def test_a_parked_app_gets_no_flush_until_it_is_resumed(self, site, project, parked):
        site.redis.client.delete("celery")
        buffer_event(parked, {"data": 2})
        recover()
        assert (site.queued(), operations.status(parked).paused_reason) == ([], "operator")
        assert not operations.resume(parked).paused
        assert (len(site.queued()), is_parked(site, parked)) == (1, False)
        deliver()
        assert project.arrived() == [1, 2]

    def test_the_mark_is_not_the_truth_and_recovery_clears_it(self, site, project, parked):
        project.overwrite(parked, paused_by=None)
        assert operations.status(parked).paused_reason is None
        with pytest.raises(WrongState, match="not paused"):
            operations.resume(parked)
        site.redis.client.delete("celery")
        recover()
        assert (len(site.queued()), is_parked(site, parked)) == (1, False)

    def test_a_customer_pauses_and_resumes_without_redis(self, site, project):
        app_id, customer = project.add_endpoint(), project.customer()
        site.redis.stop()
        customer.pause(app_id)
        assert customer.health(app_id).state == "paused"
        customer.resume(app_id)
        assert project.endpoint(app_id).hold is None

    @pytest.mark.parametrize("was_parked", [False, True])
    def test_a_customers_own_pause_and_resume_in_one_transaction_are_never_staffs(
        self, project, callers_transaction, was_parked
    ):
        app_id, customer = project.add_endpoint(), project.customer()
        project.publish(1)
        if was_parked:
            customer.pause(app_id)
            flush_app(app_id)
        with callers_transaction():
            customer.pause(app_id)
            assert (
                customer.health(app_id).why
                == "This endpoint was paused by someone on your account."
            )
            customer.resume(app_id)
            assert customer.health(app_id).state == "healthy"
        deliver()
        assert (customer.health(app_id).state, project.arrived()) == ("healthy", [1])

    def test_nor_is_the_copy_of_a_customers_pause_that_0_3_kept(
        self, site, project, callers_transaction
    ):
        app_id, customer = project.add_endpoint(), project.customer()
        customer.pause(app_id)
        state = site.runtime.scripts.keys.of_kind(app_id, b"state")
        site.redis.client.hset(state, mapping={"paused": "operator", "mirrored": 1})
        with callers_transaction():
            customer.resume(app_id)
            assert customer.health(app_id).state == "healthy"

    def test_actions_say_that_it_is_still_paused(self, project, receiver, listen):
        app_id, told = project.add_endpoint(), listen(signals.app_paused)
        receiver.fail(503)
        project.publish(1)
        deliver()
        assert operations.pause(app_id).paused
        for refused in (operations.pause, operations.retry):
            with pytest.raises(WrongState, match="is paused"):
                refused(app_id)
        assert operations.skip(app_id).paused
        assert operations.replay(app_id).paused
        assert operations.replay_in_doubt(app_id).paused
        assert project.resend(project.request()).paused
        assert [arguments["reason"] for arguments in told] == ["operator"]

    def test_the_copy_of_a_pause_that_0_3_kept_does_not_outlast_the_row(self, site, project):
        app_id = project.add_endpoint()
        buffer_event(app_id, {"data": 1})
        state = site.runtime.scripts.keys.of_kind(app_id, b"state")
        site.redis.client.hset(state, mapping={"paused": "operator", "mirrored": 1})
        site.redis.client.zadd(
            site.runtime.scripts.keys.of_kind(app_id, b"index"), {app_id: "+inf"}
        )
        recover()
        deliver()
        assert (project.arrived(), project.endpoint(app_id).paused_by) == ([1], None)

    @pytest.mark.parametrize("is_paused", [True, False])
    @pytest.mark.parametrize("in_the_pool", [True, False])
    def test_no_request_starts_a_second_after_a_pause_even_in_a_long_wave(
        self, site, project, receiver, beside, in_the_pool, is_paused
    ):
        def pause_meanwhile(request):
            if not has_waited:
                if is_paused:
                    beside(lambda: project.overwrite(app_id, paused_by="staff")).result()
                # The flush must notice that this much time has passed.
                time.sleep(FRESH_FOR)
                has_waited.append(True)

        app_id = project.add_endpoint(concurrency=2, max_events=1)
        project.publish(*range(6), ordering_key="one chain")
        has_waited, receiver.respond = [], pause_meanwhile
        if in_the_pool:
            site.runtime.flusher.handle_message(Wakeup(app_id, ""), None, None)
            wait_until(lambda: has_waited and operations.status(app_id).state != "sending")
            wait_until(site.queued if is_paused else lambda: len(receiver.requests) == 6)
            site.runtime.close()
        else:
            flush_app(app_id)
        assert project.arrived() == ([0] if is_paused else [*range(6)])
        assert FRESH_FOR < 1

    def test_nor_does_one_whose_token_was_slow_to_come(self, project, receiver, beside):
        def pause_meanwhile(request):
            beside(lambda: project.overwrite(app_id, paused_by="staff")).result()
            time.sleep(FRESH_FOR)
            return Reply(200, '{"access_token": "a", "token_type": "bearer"}')

        with Receiver(verify=False) as tokens:
            client = {"token_url": tokens.url, "client_id": "a", "client_secret": "b"}
            app_id, tokens.respond = project.add_endpoint(oauth2=client), pause_meanwhile
            project.publish(1)
            flush_app(app_id)
            assert (len(tokens.requests), receiver.requests, operations.log(app_id)) == (1, [], [])
        project.staff().resume(app_id)
        deliver()
        assert project.arrived() == [1]

    def test_a_correction_during_an_attempt_is_retried_at_once(self, project, receiver, beside):
        def correct_meanwhile(request):
            if request.path == "/old":
                beside(lambda: project.change(app_id, url=receiver.url)).result()
                return 503

        app_id, receiver.respond = project.add_endpoint(path="/old"), correct_meanwhile
        project.publish(1)
        deliver(2)
        assert project.arrived() == [1]
