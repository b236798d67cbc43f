"""A process batches the hub's database work, and no part of that work waits for another."""

import threading

import pytest

from celery_webhook_batch import (
    buffer_event,
    buffer_events,
    flush_app,
    operations,
    recover,
    signals,
)
from celery_webhook_batch.buffer import Claims, Wakeup
from celery_webhook_batch.delivery import attempt_queue, window_filler, write_back
from celery_webhook_batch.runtime.inline_flush import _InlineHost, run_flush
from celery_webhook_batch.runtime.reporter import Reporter
from harness.processes import wait_until

from .health_suite import ADDRESS, fail_for_a_while, last_words
from .support import deliver, deliver_until, needs_row_locks


@pytest.fixture
def pool(site):
    """Return a function that starts flushes as a worker's task does."""

    def start(*app_ids):
        for app_id in app_ids:
            site.runtime.flusher.handle_message(Wakeup(app_id, ""), None, None)

    site.configure(delay=0).app()
    yield start
    site.runtime.close()


@pytest.fixture
def unblock(pool):
    """Return a `threading.Event` to block on, which is set before the pool is closed."""
    yield (opened := threading.Event())
    opened.set()


def delivered(project):
    return project.states().count("delivered")


def attempted(project):
    return project.count("batchattempt")


def database_error(project):
    return project.store.errors[0]("the server has gone away")


class TestGroups:
    def test_a_hundred_flushes_make_no_more_queries_than_two(
        self, site, project, record_statements, monkeypatch
    ):
        # These flushes run one after another, and a late one would read its endpoint again.
        monkeypatch.setattr("celery_webhook_batch.delivery.routes.FRESH_FOR", 600)

        def queries_for(count):
            wakeups = [Wakeup(project.add_endpoint(count), "") for _ in range(count)]
            project.publish(count, tenant=count)
            runtime, hub = site.runtime, project.hub
            how = (
                Claims(runtime.scripts),
                Reporter(runtime.attempt_queue.add),
                _InlineHost(runtime, eager=False),
            )
            with record_statements() as statements:
                routes = window_filler.prepare(hub, runtime.routes, runtime.window, wakeups)
                ends = {
                    wakeup.app_id: run_flush(runtime, wakeup, routes[wakeup.app_id], *how)[1]
                    for wakeup in wakeups
                }
                write_back.write_back_results(hub, runtime.window, ends)
                runtime.attempt_queue.write()
            return len(statements)

        queries_for(1)  # The first flush also gives the database its token.
        assert queries_for(100) == queries_for(2)
        assert (delivered(project), attempted(project), len(project.arrived())) == (103, 103, 103)

    def test_one_app_whose_keys_are_damaged_holds_up_none_of_its_group(self, site, project, pool):
        damaged, other = project.add_endpoint(), project.add_endpoint(path="/other")
        project.publish(1)
        site.redis.client.hset(site.runtime.scripts.keys.of_kind(damaged, b"state"), "format", 99)
        pool(damaged, other)
        wait_until(lambda: delivered(project))
        assert [request.path for request in site.receiver.requests] == ["/other"]

    def test_a_task_class_that_raises_for_a_while_stops_nothing(
        self, site, project, pool, monkeypatch
    ):
        def raise_at_first(function):
            if threading.current_thread().name.endswith("read") and failures:
                raise failures.pop()
            return as_task(function)

        failures, as_task = [database_error(project)], site.runtime.user_context.as_task
        monkeypatch.setattr(site.runtime.user_context, "as_task", raise_at_first)
        app_id = project.add_endpoint()
        project.publish(1)
        pool(app_id)
        wait_until(lambda: delivered(project))
        assert failures == []

    def test_reading_goes_on_while_writing_hangs(self, site, project, pool, unblock, monkeypatch):
        app_id, save_results = project.add_endpoint(), project.store.save_results
        monkeypatch.setattr(
            project.store,
            "save_results",
            lambda results, **options: unblock.wait() and save_results(results, **options),
        )
        for count in range(1, 4):
            project.publish(count)
            pool(app_id)
            site.receiver.wait_for(count)
            wait_until(lambda: site.runtime.window.conditions([app_id])[0].is_empty)
        assert (delivered(project), operations.status(app_id).events) == (0, 0)
        unblock.set()
        wait_until(lambda: delivered(project) == attempted(project) == 3)
        assert project.arrived() == [1, 2, 3]

    def test_a_receiver_of_signals_that_hangs_costs_the_history_nothing(
        self, project, pool, unblock
    ):
        def hang(**_):
            is_hanging.set()
            unblock.wait()

        is_hanging = threading.Event()
        signals.batch_delivered.connect(hang)
        try:
            app_ids = [project.add_endpoint() for _ in range(20)]
            project.publish(1)
            pool(*app_ids)
            assert is_hanging.wait(30)
            wait_until(lambda: delivered(project) == attempted(project) == 20)
            # This event is certain to be recorded while the receiver hangs.
            project.publish(2)
            pool(*app_ids)
            wait_until(lambda: delivered(project) == attempted(project) == 40)
        finally:
            signals.batch_delivered.disconnect(hang)

    @needs_row_locks
    def test_a_row_that_an_open_erasure_has_locked_is_left_for_later(self, project, pool, beside):
        loud, quiet = project.add_endpoint("loud"), project.add_endpoint("quiet")
        [event_id] = project.publish(1, tenant="loud")
        project.publish(2, tenant="quiet")
        with project.rolled_back():
            project.erase(text=event_id)
            pool(loud, quiet)
            project.receiver.wait_for(2)
            wait_until(lambda: beside(lambda: delivered(project)).result() == 1)
            wait_until(lambda: beside(lambda: attempted(project)).result() == 1)
        wait_until(lambda: delivered(project) == attempted(project) == 2)
        assert len(project.receiver.requests) == 2

    @needs_row_locks
    def test_a_success_is_recorded_and_mailed_once_the_endpoints_row_is_unlocked(
        self, project, pool, beside, mails
    ):
        app_id = project.add_endpoint(notify_email=ADDRESS)
        fail_for_a_while(project, app_id)
        project.receiver.succeed()
        operations.retry(app_id)
        with project.rolled_back():
            project.store.lock_endpoints([app_id], wait=True)
            pool(app_id)
            wait_until(lambda: beside(lambda: delivered(project)).result() == 1)
        wait_until(lambda: last_words(mails) == ["failing", "again"])
        assert project.endpoint(app_id).failing_since is None

    def test_an_app_that_outruns_the_history_waits_for_it(
        self, site, project, pool, unblock, monkeypatch
    ):
        project.configure(max_events=1)
        add = project.store.add_attempts
        monkeypatch.setattr(site.runtime.attempt_queue._budget, "_free", 1_000_000)
        monkeypatch.setattr(attempt_queue, "_SLOW_WRITE_SECONDS", 600)
        monkeypatch.setattr(project.store, "add_attempts", lambda new: unblock.wait() and add(new))
        buffer_events("acme", ["x" * 10_000] * 60)
        pool("acme")
        wait_until(lambda: site.runtime.attempt_queue.holds_back("acme"))
        buffer_event("globex", 1)
        pool("globex")
        site.receiver.wait_for(1, "/globex")
        assert len(site.receiver.requests) < 20
        unblock.set()
        wait_until(lambda: pool("acme") or attempted(project) == 61)

    def test_recovery_asks_redis_nothing_about_each_waiting_endpoint(self, site, project):
        def scripts():
            site.redis.client.config_resetstat()
            recover()
            return site.redis.client.info("commandstats")["cmdstat_evalsha"]["calls"]

        site.receiver.fail(503)
        recover()
        idle, app_ids = scripts(), [project.add_endpoint() for _ in range(20)]
        project.publish(1)
        deliver()
        for app_id in app_ids[:10]:
            operations.pause(app_id)
        assert scripts() == idle
        assert project.count("webhookendpoint", "failing_since IS NOT NULL") == 20


class TestAFailingDatabase:
    @pytest.fixture
    def refuse(self, project, pool, monkeypatch):
        """Have the history refuse the attempts for which `refuse.when` is true."""

        def refuse(attempts):
            if any(map(refuse.when, attempts)):
                raise database_error(project)
            return add(attempts)

        project.configure(max_events=1)
        add, refuse.when = project.store.add_attempts, lambda _: True
        monkeypatch.setattr(project.store, "add_attempts", refuse)
        monkeypatch.setattr(attempt_queue, "_SECONDS_BETWEEN_RETRIES", 0)
        return refuse

    def test_attempts_are_recorded_afterwards_in_their_true_order(self, project, pool, refuse):
        project.receiver.fail(503, times=1)
        buffer_events("acme", range(3))
        pool("acme")
        wait_until(lambda: operations.status("acme").attempts)
        operations.retry("acme")
        pool("acme")
        project.receiver.wait_for(3)
        refuse.when = lambda attempt: not attempt.delivered
        wait_until(lambda: attempted(project) == 3)
        refuse.when = lambda _: False
        wait_until(lambda: attempted(project) == 4)
        outcomes = [(request.delivered, request.last_result) for request in project.requests()]
        assert outcomes == [(True, "HTTP 200")] * 3

    def test_beyond_the_bound_delivery_goes_on_and_the_log_counts(
        self, site, project, refuse, monkeypatch, caplog
    ):
        monkeypatch.setattr(site.runtime.attempt_queue._budget, "_free", 5000)
        buffer_events("acme", range(20))
        deliver_until(lambda: len(site.receiver.events()) == 20)
        assert not site.runtime.attempt_queue.holds_back("acme")
        refuse.when = lambda _: False
        site.runtime.attempt_queue.write()
        assert attempted(project) == 5
        assert "15 attempts are missing from the history" in caplog.text


class TestSendingMail:
    @pytest.fixture
    def gone(self, project):
        """Return the app id of an endpoint that will answer 410 to the event that waits for it."""
        project.receiver.respond = lambda request: 410 if request.path == "/gone" else 200
        app_id = project.add_endpoint("loud", "/gone", notify_email="ops@loud.example")
        project.publish(0, tenant="loud")
        return app_id

    def test_a_mail_that_hangs_holds_nothing_up(self, site, project, pool, unblock, gone):
        began, quiet = threading.Event(), project.add_endpoint("quiet")
        project.hub.mail = lambda *_: began.set() or unblock.wait()
        pool(gone)
        assert began.wait(30)
        project.publish(1, tenant="quiet")
        site.redis.client.flushall()
        site.runtime.sweep(stand_in=False, in_a_worker=True)
        wait_until(site.queued)
        pool(quiet)
        wait_until(lambda: delivered(project) == 1)
        unblock.set()
        wait_until(lambda: project.count("pendingnotice") == 0)

    @pytest.mark.parametrize("is_mended_meanwhile", [False, True])
    def test_a_mail_that_fails_is_tried_again_while_it_is_true(
        self, project, gone, is_mended_meanwhile
    ):
        def mail(_, words):
            kinds.append(words.kind)
            assert len(kinds) > 1

        kinds, project.hub.mail = [], mail
        flush_app(gone)
        recover()
        assert kinds == ["failing"]
        if is_mended_meanwhile:
            project.receiver.respond = None
            operations.resume(gone)
            flush_app(gone)
        project.set_column("pendingnotice", "due_at", project.endpoint(gone).created_at)
        recover()
        assert kinds == ["failing"] * (1 if is_mended_meanwhile else 2)
        assert project.count("pendingnotice") == 0
