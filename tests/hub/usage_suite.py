"""What counts as a tenant's usage, and that nothing counts twice."""

import random
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta, timezone

import pytest

from celery_webhook_batch import WrongState, buffer_event, flush_app, operations, recover
from celery_webhook_batch.base.entries import DeliveryRef
from celery_webhook_batch.buffer import Wakeup
from celery_webhook_batch.buffer.window import DeliveryResult
from celery_webhook_batch.errors import DatabaseUnavailable
from celery_webhook_batch.hub.events import cursors, polling, waiting_deliveries
from celery_webhook_batch.hub.jobs.maintenance import run_maintenance
from celery_webhook_batch.hub.store import usage as usage_rows
from celery_webhook_batch.hub.store.usage import UsageRow
from celery_webhook_batch.hub.tenants import usage
from harness.processes import wait_until
from tests.support.variants import first_and_variants

from .support import LONG_AGO, deliver, deliver_all, needs_row_locks


def used(project):
    """Return each tenant's totals of deliveries, bytes and attempts."""
    totals = {}
    for row in usage.read(project.hub, None, LONG_AGO, None):
        before = totals.get(row.tenant, (0, 0, 0))
        totals[row.tenant] = tuple(map(sum, zip(before, row[2:], strict=True)))
    return totals


def delivered(project):
    return {tenant: totals[0] for tenant, totals in used(project).items()}


def size_of(project, event_ids):
    return sum(len(event.body.encode()) for event in project.store.events(event_ids))


def result(app_id, event_id, generation=0, state="delivered"):
    return DeliveryResult(app_id, DeliveryRef(event_id, generation), state)


class TestCountingUsage:
    @pytest.mark.parametrize("history", [True, False])
    @pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pool"])
    def test_a_retry_adds_an_attempt_and_no_delivery(self, project, receiver, history, pooled):
        def flush():
            with suppress(WrongState):
                operations.retry(app_id)
            if pooled:
                project.site.runtime.flusher.handle_message(Wakeup(app_id, ""), None, None)
            else:
                flush_app(app_id)
            return len(receiver.requests) == 2

        project.configure(history=history, delay=0)
        app_id, answers = project.add_endpoint(), [200, 503]
        receiver.respond = lambda request: answers.pop()
        size = size_of(project, project.publish("é", 2, 3))
        wait_until(flush)
        wait_until(lambda: used(project) == {"t": (3, size, 2)})

    def test_only_published_events_for_one_tenant_count(self, project):
        app_id = project.add_endpoint()
        project.add_endpoint("", "/all", all_tenants=True)
        project.publish(1, tenant="has no endpoint")
        buffer_event(app_id, 2)
        buffer_event("acme", 3)
        project.staff().send_test(app_id)
        deliver_all()
        assert (len(project.receiver.requests), used(project)) == (4, {})
        size = size_of(project, project.publish(4))
        deliver_all()
        assert used(project) == {"t": (1, size, 1)}

    def test_an_event_that_is_sent_again_is_a_new_delivery(self, project):
        app_id, ids = project.add_endpoint(), project.publish(1)
        deliver_all()
        project.staff().send_again(ids[0], app_id)
        deliver_all()
        assert used(project) == {"t": (2, 2 * size_of(project, ids), 2)}

    def test_a_past_request_counts_if_it_delivers_something_new(self, project, receiver):
        app_id, [event_id] = project.add_endpoint(), project.publish(1)
        project.store.save_results([result(app_id, event_id, state="set_aside")])
        project.staff().send_again(event_id, app_id)
        receiver.respond = lambda request: 503
        deliver()
        operations.skip(app_id)
        receiver.respond = lambda request: 200
        for attempts in (2, 3):
            project.resend(project.request())
            flush_app(app_id)
            assert used(project) == {"t": (1, size_of(project, [event_id]), attempts)}

    def test_repeated_and_stale_results_count_nothing(self, project):
        store, app_id = project.store, project.add_endpoint()
        first = result(app_id, event_id := project.publish(1)[0])
        store.save_results([first, first])
        store.save_results([first])
        store.send_again(app_id, event_id)
        store.save_results([first])
        store.save_results([result(app_id, event_id, 1, "set_aside")])
        store.save_results([first])
        assert delivered(project) == {"t": 1}

    @pytest.mark.parametrize("stop", ["suspend", "pause", "disable"])
    def test_a_result_that_a_worker_left_counts_while_nothing_is_sent(
        self, project, monkeypatch, stop
    ):
        def fail(*_):
            raise DatabaseUnavailable("It is down.")

        app_id = project.add_endpoint()
        project.publish(1, 2)
        with monkeypatch.context() as patch:
            patch.setattr(waiting_deliveries, "save_results", fail)
            flush_app(app_id)
        getattr(project.staff(), stop)("Unpaid." if stop == "suspend" else app_id)
        assert (project.arrived(), project.states()) == ([1, 2], ["waiting"] * 2)
        for _ in range(2):
            run_maintenance(project.hub, 0)
            assert (project.states(), delivered(project)) == (["delivered"] * 2, {"t": 2})
        assert project.hub.runtime.window.with_results([app_id]) == []

    def test_a_delivery_is_marked_only_together_with_its_usage(self, project):
        results = [result(project.add_endpoint(), project.publish(1)[0])]
        with project.without_table("usagecount"), pytest.raises(project.store.errors):
            project.store.save_results(results)
        assert (project.states(), used(project)) == (["waiting"], {})

    @pytest.mark.parametrize("history", [True, False])
    def test_several_pollers_with_one_cursor_count_once(self, project, beside, history):
        project.configure(history=history)
        hub, endpoint = project.hub, project.endpoint(project.add_endpoint(kind="poll", url=""))
        size = size_of(project, project.publish(1, 2))
        cursor = cursors.decode(endpoint.app_id, polling.poll(hub, endpoint, [], None).cursor)
        assert used(project) == {}
        for call in [beside(lambda: polling.poll(hub, endpoint, cursor, None)) for _ in range(3)]:
            call.result(30)
        assert used(project) == {"t": (2, size, 0)}

    def test_attempts_wait_for_a_database_that_fails(self, project, monkeypatch):
        def fail(parts):
            raise DatabaseUnavailable("It is down.")

        project.add_endpoint()
        project.publish(1)
        with monkeypatch.context() as patch:
            patch.setattr(project.store, "add_usage", fail)
            deliver_all()
        assert used(project)["t"][2] == 0
        project.site.runtime.attempt_counter.write()
        assert used(project)["t"][2] == 1

    def test_attempts_are_not_repeated_after_a_doubtful_commit(self, project, monkeypatch):
        @contextmanager
        def losing_the_answer():
            with project.store.db.atomic():
                yield
            raise DatabaseUnavailable("The commit got no answer.")

        project.configure(history=False)
        project.add_endpoint()
        project.publish(1)
        with monkeypatch.context() as patch:
            patch.setattr(project.store, "atomic", losing_the_answer)
            deliver()
        project.site.runtime.attempt_counter.write()
        assert used(project)["t"][2] == 1

    def test_the_day_is_in_utc_when_the_database_has_local_times(self, project, monkeypatch):
        results = [result(project.add_endpoint(), project.publish(1)[0])]
        late = datetime(2026, 3, 1, 23, 30, tzinfo=timezone.utc)
        for zone in (timezone(timedelta(hours=9)), None):
            now = late.astimezone(zone).replace(tzinfo=zone)
            monkeypatch.setattr(project.store.db.connector, "now", lambda now=now: now)
            assert usage_rows.today(project.store.db) == (late.date() - date(1970, 1, 1)).days
        project.store.save_results(results)
        assert [row.day for row in project.store.usage("t", late.date(), late.date())] == [
            late.date()
        ]

    def test_usage_outlives_the_endpoint_and_its_history(self, project):
        app_id = project.add_endpoint()
        project.publish(1)
        deliver_all()
        before = used(project)
        project.staff().delete(app_id)
        recover()
        assert project.count("delivery") == 0
        assert (used(project), delivered(project)) == (before, {"t": 1})

    @pytest.mark.parametrize("seed", first_and_variants(*range(3)))
    @pytest.mark.parametrize("history", [True, False])
    def test_usage_agrees_with_the_deliveries_whatever_is_lost(
        self, project, receiver, monkeypatch, seed, history
    ):
        def crash(*_):
            raise DatabaseUnavailable("The worker died here.")

        project.configure(history=history, delay=0, retry_base=0.01, retry_max=0.01)
        luck, runtime = random.Random(seed), project.site.runtime
        app_ids = [project.add_endpoint(tenant, max_events=2) for tenant in "aab"]
        receiver.respond = lambda request: luck.choice([200, 200, 503])
        counts, sizes, copies = Counter(), Counter(), {"a": 2, "b": 1}
        # A worker can die before it saves the results, or before Redis forgets the saved ones.
        crashes = [(project.hub, "save_results"), (runtime.window, "forget"), None]
        for _ in range(25):
            tenant = luck.choice("ab")
            ids = project.publish(*["x" * luck.randrange(50)] * luck.randint(1, 3), tenant=tenant)
            counts[tenant] += len(ids) * copies[tenant]
            sizes[tenant] += size_of(project, ids) * copies[tenant]
            with monkeypatch.context() as patch:
                if place := luck.choice(crashes):
                    patch.setattr(*place, crash)
                flush_app(luck.choice(app_ids))
            if luck.random() < 0.3:
                project.site.redis.client.flushall()
            if luck.random() < 0.3:
                project.store.merge_usage()
        receiver.respond = lambda request: 200
        wait_until(lambda: [*map(flush_app, app_ids)] and "waiting" not in project.states())
        totals = used(project)
        assert {name: row[:2] for name, row in totals.items()} == {
            name: (counts[name], sizes[name]) for name in "ab"
        }
        assert sum(row[2] for row in totals.values()) == len(receiver.requests)


class TestMergingUsage:
    def test_one_row_is_left_for_each_tenant_and_day(self, project, monkeypatch):
        monkeypatch.setattr(usage_rows, "PAGE", 5)
        names, days = ["ACME", "acme", "acme ", "ácme"], [20_000, 20_003]
        for _ in range(2):
            for _ in range(3):
                project.store.add_usage(
                    UsageRow(name, day, 1, 2**32, number)
                    for number, name in enumerate(names)
                    for day in days
                )
            before = usage.read(project.hub, None, LONG_AGO, None)
            recover()
            assert usage.read(project.hub, None, LONG_AGO, None) == before
            assert project.count("usagecount") == 8
        assert before == [
            (name, date(1970, 1, 1) + timedelta(days=day), 6, 6 * 2**32, 6 * number)
            for number, name in enumerate(names)
            for day in days
        ]
        assert project.staff("acme").usage(LONG_AGO) == before[2:4]
        assert usage.read(project.hub, None, before[1].day, before[1].day) == before[1::2]

    @needs_row_locks
    def test_nobody_waits_for_an_open_merge(self, project, beside):
        store, app_id = project.store, project.add_endpoint()
        first, second, third = (result(app_id, event_id) for event_id in project.publish(1, 2, 3))
        store.save_results([first])
        with store.atomic():
            store.merge_usage()
            work = beside(
                lambda: (store.save_results([second]), store.merge_usage(), delivered(project))
            )
            assert work.result(20) == ([], False, {"t": 2})
        store.save_results([third])
        store.merge_usage()
        assert (delivered(project), project.count("usagecount")) == ({"t": 3}, 1)
