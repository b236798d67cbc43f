"""Long work: catching up, recovering, backfilling, dismissing in bulk and deleting an endpoint."""

import threading
from datetime import timedelta

import pytest

from celery_webhook_batch import WrongState, flush_app, operations, recover
from celery_webhook_batch.base.entries import DeliveryRef
from celery_webhook_batch.buffer import Wakeup
from celery_webhook_batch.buffer.window import DeliveryResult
from celery_webhook_batch.hub.errors import LimitReached, NotFound
from celery_webhook_batch.hub.jobs import advancing, runner, selection
from celery_webhook_batch.hub.jobs.progress import progress
from celery_webhook_batch.hub.store import pruning
from harness.processes import wait_until

from .polling_suite import Poller
from .support import LONG_AGO, deliver, deliver_all, needs_row_locks


@pytest.fixture
def small_pages(monkeypatch):
    """Have a page take 3 events, and a call count at most 10 of the 20 that it looks at."""
    monkeypatch.setattr(selection, "_ROWS_IN_A_PAGE", 3)
    monkeypatch.setattr(selection, "_ROWS_IN_A_COUNT", 20)
    monkeypatch.setattr(selection, "MOST_COUNTED", 10)
    monkeypatch.setattr(pruning, "PAGE", 3)


def finish_jobs(project):
    wait_until(lambda: not (runner.run_jobs(project.hub), project.store.unfinished_jobs())[1])


def missed(project, app_id, values):
    """Publish events while the endpoint is disabled, and leave it disabled. Return their ids."""
    project.customer().disable(app_id)
    return project.publish(*values)


def set_aside(project, app_id, event_ids, generation=0):
    refs = (DeliveryRef(event_id, generation) for event_id in event_ids)
    project.store.save_results([DeliveryResult(app_id, ref, "set_aside") for ref in refs])


def commit_late(project, app_id, value):
    """Store an event as a transaction does that found the endpoint disabled and commits now."""
    project.overwrite(app_id, enabled=False)
    project.publish(value)
    project.overwrite(app_id, enabled=True)


def counts(project, app_id):
    health = project.customer().health(app_id)
    return health.waiting, health.set_aside, health.not_sent


@pytest.mark.usefixtures("small_pages")
class TestCatchingUp:
    @pytest.mark.parametrize("count", [2, 10])
    def test_missed_events_go_before_new_ones(self, project, count):
        missed(project, app_id := project.add_endpoint(), range(count))
        total = project.customer().enable(app_id, catch_up=True)
        assert (total, total.is_exact, counts(project, app_id)) == (count, True, (count, 0, 0))
        project.publish(count)
        project.deliver_until_arrived(count + 1)
        assert project.arrived() == list(range(count + 1))

    def test_a_large_count_is_a_lower_bound_until_the_job_knows_it(self, project):
        missed(project, app_id := project.add_endpoint(), range(25))
        total = project.customer().enable(app_id, catch_up=True)
        health = project.customer().health(app_id)
        assert (total, total.is_exact) == (10, False)
        assert (health.waiting, health.waiting_text, health.not_sent) == (None, "at least 10", 0)
        assert not operations.status(app_id).is_exact
        finish_jobs(project)
        job = project.store.last_job(app_id, ["catch_up"])
        assert (job.total, job.is_exact, counts(project, app_id)) == (25, True, (25, 0, 0))

    def test_it_leaves_what_is_set_aside_or_dismissed(self, project):
        set_aside(project, app_id := project.add_endpoint(), project.publish("bad"))
        unwanted, _ = missed(project, app_id, [1, 2])
        project.customer().dismiss(unwanted, app_id)
        assert project.customer().enable(app_id, catch_up=True) == 1
        deliver()
        assert project.arrived() == [2]

    def test_an_event_that_is_dismissed_ahead_of_the_job_is_not_sent(self, project):
        event_ids = missed(project, app_id := project.add_endpoint(), range(6))
        project.customer().enable(app_id, catch_up=True)
        [job] = project.store.unfinished_jobs()
        page = selection.next_page(project.hub, job, endpoint := project.endpoint(app_id))
        project.customer().dismiss(event_ids[4], app_id)
        with project.store.atomic():
            assert advancing.apply(project.hub, job, endpoint, page) is None
        with pytest.raises(WrongState, match="Only an event"):
            project.customer().dismiss(event_ids[0], app_id)
        deliver_all()
        assert project.arrived() == [0, 1, 2, 3, 5]

    def test_a_later_disable_does_not_add_its_events_to_the_catch_up(self, project):
        customer, app_id = project.customer(), project.add_endpoint()
        customer.limits = {"recoveries": (0, 60)}
        missed(project, app_id, range(5))
        customer.enable(app_id, catch_up=True)
        missed(project, app_id, ["unwanted"] * 2)
        assert counts(project, app_id) == (5, 0, 2)
        customer.enable(app_id)
        project.publish(5)
        recover()
        project.deliver_until_arrived(6)
        assert (project.arrived(), counts(project, app_id)) == ([*range(6)], (0, 0, 2))

    def test_pruning_spares_the_events(self, project):
        missed(project, app_id := project.add_endpoint(), range(5))
        project.customer().enable(app_id, catch_up=True)
        project.store.prune_events(later := project.store.now() + timedelta(days=31), later)
        project.deliver_until_arrived(5)

    def test_a_late_commit_goes_before_the_next_event(self, project):
        project.customer().disable(app_id := project.add_endpoint())
        assert project.customer().enable(app_id, catch_up=True) == 0
        commit_late(project, app_id, "A")
        project.publish("B")
        flush_app(app_id)
        assert (project.arrived(), project.count("recovery")) == (["A", "B"], 0)

    def test_a_late_commit_alone_is_found_by_the_sweep_however_late(self, site, project):
        project.customer().disable(app_id := project.add_endpoint())
        project.customer().enable(app_id, catch_up=True)
        project.set_column("recovery", "created_at", project.days_ago(2))
        commit_late(project, app_id, "A")
        recover()
        assert site.runtime.schedule.unscheduled_apps([app_id]) == []
        flush_app(app_id)
        assert project.arrived() == ["A"]

    @needs_row_locks
    def test_a_transaction_that_is_open_during_the_call_keeps_its_place(self, project, beside):
        missed(project, app_id := project.add_endpoint(), ["missed"])
        with project.store.atomic():
            project.publish("A")
            beside(lambda: project.customer().enable(app_id, catch_up=True)).result(20)
        project.publish("B")
        deliver_all()
        assert project.arrived() == ["missed", "A", "B"]

    def test_nothing_that_is_published_during_the_calls_is_left_or_reordered(
        self, site, project, beside
    ):
        def publish_until_stopped():
            number = 0
            while not stop.wait(0.002):
                project.publish(number)
                number += 1
            return number

        customer, app_id, stop = project.customer(), project.add_endpoint(), threading.Event()
        publishing = beside(publish_until_stopped)
        try:
            for _ in range(8):
                customer.disable(app_id)
                wait_until(lambda: customer.health(app_id).not_sent)
                customer.enable(app_id, catch_up=True)
                site.runtime.flusher.handle_message(Wakeup(app_id, ""), None, None)
                wait_until(lambda: deliver() or customer.health(app_id).not_sent == 0)
        finally:
            stop.set()
        project.deliver_until_arrived(published := publishing.result(20))
        assert project.arrived() == list(range(published))

    def test_repeating_the_call_adds_no_rows(self, project):
        customer, app_id = project.customer(), project.add_endpoint()
        for _ in range(3):
            missed(project, app_id, range(7))
            assert [customer.enable(app_id, catch_up=True) for _ in range(3)] == [7] * 3
            finish_jobs(project)
        assert project.count("recovery") == 1

    def test_it_follows_a_filter_that_was_set_meanwhile(self, project):
        customer, app_id = project.customer(), project.add_endpoint()
        missed(project, app_id, [{"odd": n % 2, "n": n} for n in range(8)])
        customer.update(app_id, filter={"odd": 1})
        assert customer.enable(app_id, catch_up=True) == 4
        deliver_all()
        assert counts(project, app_id) == (0, 0, 0)
        customer.update(app_id, filter=None)
        assert customer.backfill(app_id, LONG_AGO).total == 4
        deliver_all()
        assert [data["n"] for data in project.arrived()] == [1, 3, 5, 7, 0, 2, 4, 6]

    def test_its_progress_counts_only_its_own_events(self, project):
        app_id, [old] = project.add_endpoint(), project.publish("old")
        deliver()
        missed(project, app_id, [1, 2])
        project.customer().enable(app_id, catch_up=True)
        deliver()
        project.customer().send_again(old, app_id)
        assert progress(project.hub, project.store.last_job(app_id, ["catch_up"])) == (2, 0, 0, 0)

    def test_a_poller_needs_no_worker(self, hub, project):
        poller = Poller(hub)
        missed(project, poller.app_id, range(8))
        poller.service.enable(poller.app_id, catch_up=True)
        project.publish(8)
        assert poller.drain() == list(range(9))


@pytest.mark.usefixtures("small_pages")
class TestOverlappingRecoveries:
    def test_each_says_how_many_events_really_wait(self, project):
        customer, app_id = project.customer(), project.add_endpoint()
        missed(project, app_id, range(9))
        customer.enable(app_id)
        first, second = (customer.recover(app_id, LONG_AGO) for _ in range(2))
        assert (first.total, second.total, customer.health(app_id).waiting_text) == (
            9,
            6,
            "at least 9",
        )
        runner.advance_endpoint(project.hub, app_id)
        assert (first.remaining(), second.remaining()) == (9, 6)
        runner.advance_endpoint(project.hub, app_id)
        project.sql(
            "UPDATE webhook_batch_delivery SET state = 'delivered' WHERE event_id <= :last",
            last=project.column("webhookevent", "id")[6],
        )
        assert (first.remaining(), second.remaining()) == (2, 2)
        finish_jobs(project)
        assert (first.remaining(), second.remaining(), counts(project, app_id)[0]) == (2, 2, 2)
        assert project.column("recovery", "total") == [9, 6]

    def test_a_second_takes_what_the_first_has_passed(self, project):
        customer, app_id = project.customer(), project.add_endpoint()
        set_aside(project, app_id, event_ids := project.publish(*range(8)))
        customer.recover(app_id, LONG_AGO)
        set_aside(project, app_id, event_ids[:2], generation=1)
        assert counts(project, app_id) == (6, 2, 0)
        customer.recover(app_id, LONG_AGO)
        finish_jobs(project)
        assert project.column("delivery", "generation", order="event_id") == [2, 2, *[1] * 6]


@pytest.mark.usefixtures("small_pages")
class TestBackfill:
    def test_a_new_endpoint_gets_the_stored_events_first_and_once(self, project):
        project.add_endpoint(path="/old", tenant="t")
        project.add_endpoint(path="/other", tenant="T")
        project.publish(*range(8))
        project.publish("another tenant's", tenant="T")
        customer, app_id = project.customer(), project.add_endpoint(path="/new")
        project.publish(8)
        job, repeat = (customer.backfill(app_id, LONG_AGO) for _ in range(2))
        assert (job.total, job.is_exact, job.remaining(), repeat.total) == (8, True, 8, 5)
        project.publish(9)
        deliver_all()
        finish_jobs(project)
        assert project.arrived("/new") == project.arrived("/old") == list(range(10))
        assert (job.remaining(), customer.backfill(app_id, LONG_AGO).total) == (0, 0)

    def test_it_takes_the_period_and_what_matches_the_endpoint_now(self, project):
        customer, app_id = project.customer(), project.add_endpoint(event_types=["b"])
        project.publish({"n": 0, "ok": True})
        since = project.store.now()
        project.publish({"n": 1, "ok": True}, event_type="b")
        project.publish({"n": 2, "ok": True}, {"n": 3, "ok": False})
        project.publish({"n": 4, "ok": True}, event_type="c")
        until = project.store.now()
        project.publish({"n": 5, "ok": True})
        deliver()
        customer.update(app_id, event_types=["a", "b"], filter={"ok": True})
        wanted = {"recover": 0, "everything": 1, "backfill": 1}
        assert customer.count_past_events(app_id, since, until) == wanted
        assert customer.backfill(app_id, since, until).total == 1
        deliver()
        assert [data["n"] for data in project.arrived()] == [1, 2]

    def test_matches_beyond_what_the_call_looks_at_are_found(self, project):
        customer, app_id = project.customer(), project.add_endpoint(event_types=["b"])
        project.publish(*range(25))
        project.publish("wanted", event_type="c")
        customer.update(app_id, event_types=["b", "c"])
        job = customer.backfill(app_id, LONG_AGO)
        assert (job.total, job.is_exact) == (0, False)
        project.publish("new", event_type="b")
        project.deliver_until_arrived(2)
        assert project.arrived() == ["wanted", "new"]
        assert progress(project.hub, job) == (1, 0, 0, 0)

    def test_it_goes_ahead_of_the_newer_events_that_redis_holds(self, project, receiver):
        project.add_endpoint(event_types=["b"])
        project.publish(0, 1)
        app_id = project.add_endpoint(max_events=1)
        receiver.fail(503, times=1)
        project.publish("being retried", 2, 3)
        flush_app(app_id)
        project.customer().backfill(app_id, LONG_AGO)
        operations.retry(app_id)
        project.deliver_until_arrived(5)
        assert project.arrived() == ["being retried", 0, 1, 2, 3]

    @pytest.mark.parametrize("threat", ["deletion", "pruning"])
    def test_the_events_ahead_of_it_are_kept(self, project, threat):
        old = project.add_endpoint(enabled=False)
        project.publish(*range(9))
        project.customer().backfill(project.add_endpoint(), LONG_AGO)
        if threat == "deletion":
            project.staff().delete(old)
        else:
            project.store.prune_events(later := project.store.now() + timedelta(days=31), later)
        project.deliver_until_arrived(9)
        assert project.arrived() == list(range(9))

    def test_a_filter_reads_few_bytes_at_a_time(self, project, monkeypatch):
        monkeypatch.setattr(selection, "_BYTES_IN_A_COUNT", 1500)
        monkeypatch.setattr(selection, "_BYTES_IN_A_PAGE", 1)
        project.add_endpoint(event_types=["b"])
        project.publish(*({"n": n, "text": "x" * 1000} for n in range(5)))
        app_id = project.add_endpoint(filter={"n": [0, 1, 4]})
        job = project.customer().backfill(app_id, LONG_AGO)
        assert (job.total, job.is_exact) == (2, False)
        finish_jobs(project)
        assert progress(project.hub, job) == (3, 3, 0, 0)

    def test_an_endpoint_for_all_tenants_gets_all_tenants_events(self, project):
        for tenant in "tu":
            project.add_endpoint(tenant, event_types=["b"])
            project.publish(tenant, tenant=tenant)
        app_id = project.add_endpoint("*", all_tenants=True)
        with pytest.raises(NotFound):
            project.customer().backfill(app_id, LONG_AGO)
        project.staff().backfill(app_id, LONG_AGO)
        deliver()
        assert project.arrived() == ["t", "u"]

    def test_it_needs_an_enabled_endpoint_and_counts_as_a_recovery(self, project):
        customer, _ = project.customer(), project.add_endpoint(event_types=["b"])
        customer.limits = {"recoveries": (1, 60)}
        project.publish(1)
        first, second = project.add_endpoint(), project.add_endpoint(enabled=False)
        with pytest.raises(WrongState, match="disabled"):
            customer.backfill(second, LONG_AGO)
        customer.backfill(first, LONG_AGO)
        with pytest.raises(LimitReached):
            customer.backfill(first, LONG_AGO)

    def test_one_event_can_go_to_any_endpoint_of_its_tenant(self, project):
        app_id = project.add_endpoint(event_types=["b"])
        foreign, [event_id] = project.add_endpoint("u"), project.publish(1)
        with pytest.raises(NotFound):
            project.customer("u").send_again(event_id, foreign)
        project.customer().send_again(event_id, app_id)
        with pytest.raises(WrongState, match="already waiting"):
            project.customer().send_again(event_id, app_id)
        deliver()
        assert (project.arrived(), project.states()) == ([1], ["delivered"])

    @needs_row_locks
    def test_concurrent_calls_add_one_delivery_for_each_event(self, project, beside):
        project.add_endpoint(event_types=["b"])
        event_ids, app_id = project.publish(*range(9)), project.add_endpoint()
        calls = [beside(lambda: project.staff().backfill(app_id, LONG_AGO)) for _ in range(3)]
        calls += [beside(lambda: project.staff().send_again(event_ids[8], app_id))]
        for call in calls:
            call.result(20)
        finish_jobs(project)
        assert project.states() == ["waiting"] * 9


@pytest.mark.usefixtures("small_pages")
class TestDismissAll:
    def test_it_gives_up_what_is_left_behind_and_no_catch_up_sends_that(self, project):
        customer, app_id = project.customer(), project.add_endpoint()
        set_aside(project, app_id, project.publish("bad"))
        project.publish("waiting")
        missed(project, app_id, range(7))
        job = customer.dismiss_all(app_id)
        assert (job.total, job.remaining(), counts(project, app_id)) == (8, 5, (1, 0, 0))
        customer.enable(app_id, catch_up=True)
        project.publish("new")
        project.deliver_until_arrived(2)
        finish_jobs(project)
        assert (project.arrived(), job.remaining()) == (["waiting", "new"], 0)
        assert project.count("delivery", "state = 'dismissed'") == 8

    def test_it_spares_a_dead_letter_that_is_newer_than_the_call(self, project):
        customer, app_id = project.customer(), project.add_endpoint()
        event_ids = project.publish(*range(6))
        set_aside(project, app_id, event_ids[:4] + event_ids[5:])
        customer.dismiss_all(app_id)
        set_aside(project, app_id, event_ids[4:5])
        finish_jobs(project)
        assert project.states() == [*["dismissed"] * 4, "set_aside", "dismissed"]

    @pytest.mark.parametrize("is_redis_told", [True, False])
    def test_a_backlog_that_redis_holds_is_not_sent(
        self, project, receiver, monkeypatch, is_redis_told
    ):
        customer, app_id = project.customer(), project.add_endpoint(max_events=2)
        receiver.fail(503, times=1)
        project.publish(*range(9))
        flush_app(app_id)
        with monkeypatch.context() as patch:
            if not is_redis_told:  # The process dies right after its commit.
                patch.setattr(project.store, "after_commit", lambda callback: None)
            assert customer.dismiss_all(app_id, waiting=True).total == 9
        project.publish("new")
        if not is_redis_told:
            operations.retry(app_id)
        project.deliver_until_arrived(1)
        recover()
        assert (project.arrived(), project.count("pendingerasure")) == (["new"], 0)
        assert (project.states(), counts(project, app_id)) == (
            [*["dismissed"] * 9, "delivered"],
            (0, 0, 0),
        )

    def test_dismissing_the_backlog_ends_a_job_but_spares_a_later_resend(self, project):
        customer, app_id = project.customer(), project.add_endpoint()
        event_ids = missed(project, app_id, range(9))
        customer.enable(app_id, catch_up=True)
        customer.dismiss_all(app_id, waiting=True)
        customer.send_again(event_ids[7], app_id)
        flush_app(app_id)
        project.deliver_until_arrived(1)
        finish_jobs(project)
        assert (project.arrived(), counts(project, app_id)) == ([7], (0, 0, 0))

    def test_what_it_has_yet_to_reach_is_treated_as_dismissed(self, project):
        customer, app_id = project.customer(), project.add_endpoint()
        event_ids = project.publish(*range(9))
        set_aside(project, app_id, event_ids[:6])
        customer.dismiss_all(app_id, waiting=True)
        with pytest.raises(WrongState, match="No events are set aside"):
            customer.replay(app_id)
        customer.send_again(event_ids[7], app_id)
        customer.dismiss_all(app_id, waiting=True)
        customer.send_again(event_ids[8], app_id)
        finish_jobs(project)
        deliver_all()
        assert (project.arrived(), project.count("recovery")) == ([8], 1)

    def test_it_is_refused_while_a_job_queues_the_same_events(self, project):
        missed(project, app_id := project.add_endpoint(), range(9))
        project.customer().enable(app_id, catch_up=True)
        with pytest.raises(WrongState, match="nothing was dismissed"):
            project.customer().dismiss_all(app_id)

    def test_a_customer_cannot_drop_a_backlog_that_staff_hold(self, project):
        project.staff().pause(app_id := project.add_endpoint())
        with pytest.raises(WrongState, match="staff"):
            project.customer().dismiss_all(app_id, waiting=True)
        with pytest.raises(NotFound):
            project.customer("u").dismiss_all(app_id)


@pytest.mark.usefixtures("small_pages")
class TestRunningJobs:
    def test_a_deleted_endpoint_is_gone_at_once_and_a_job_deletes_its_rows(self, project):
        app_id = project.add_endpoint(max_events=1)
        project.publish(*range(5))
        deliver_all()
        event_ids = project.publish(*range(15))
        project.customer().delete(app_id)
        [job] = project.store.unfinished_jobs()
        assert (job.kind, job.tenant, project.customer().endpoints()) == ("delete", "t", [])
        assert project.events(text=event_ids[-1], tenant="t") != []
        assert list(project.customer().events(endpoint=app_id)) == []
        flush_app(app_id)
        finish_jobs(project)
        tables = ("delivery", "webhookevent", "sentbatch", "recovery")
        assert ([project.count(table) for table in tables], len(project.arrived())) == ([0] * 4, 5)

    def test_tenants_take_turns_however_many_jobs_each_has(self, project, monkeypatch):
        for tenant in "ttttu":
            project.add_endpoint(tenant, enabled=False)
        for tenant in "tu":
            project.publish(*range(15), tenant=tenant)
            for endpoint in project.store.endpoints_of(tenant):
                project.staff(tenant).enable(endpoint.app_id, catch_up=True)
        turns, advance = [], advancing.advance
        monkeypatch.setattr(
            advancing, "advance", lambda hub, job: turns.append(job.tenant) or advance(hub, job)
        )
        finish_jobs(project)
        assert "".join(turns) == "tu" * 4 + "t" * 12

    def test_a_job_that_cannot_go_on_holds_up_no_other_endpoint(self, project, monkeypatch):
        stuck, other = (project.add_endpoint(enabled=False) for _ in range(2))
        project.publish(*range(9))
        for app_id in (stuck, other):
            project.staff().enable(app_id, catch_up=True)
        advance = advancing.advance
        monkeypatch.setattr(
            advancing,
            "advance",
            lambda hub, job: None if job.app_id == stuck else advance(hub, job),
        )
        wait_until(
            lambda: not (runner.run_jobs(project.hub) or project.store.unfinished_jobs([other]))
        )

    def test_a_page_that_fails_changes_nothing_and_is_done_again(self, project, monkeypatch):
        missed(project, app_id := project.add_endpoint(), range(6))
        project.customer().enable(app_id, catch_up=True)
        with monkeypatch.context() as patch:
            patch.setattr(project.store, "save_job", lambda job: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                runner.run_jobs(project.hub)
        assert project.states() == ["waiting"] * 3 + ["not_sent"] * 3
        finish_jobs(project)
        assert project.column("delivery", "generation") == [1] * 6

    def test_a_page_is_not_done_twice_by_two_processes(self, project):
        missed(project, app_id := project.add_endpoint(), range(9))
        project.customer().enable(app_id, catch_up=True)
        [job] = project.store.unfinished_jobs()
        assert advancing.advance(project.hub, job).in_line == 6
        assert advancing.advance(project.hub, job) is None

    def test_a_workers_flush_starts_the_job_with_no_sweep(self, site, project):
        missed(project, app_id := project.add_endpoint(), range(30))
        project.customer().enable(app_id, catch_up=True)
        site.runtime.flusher.handle_message(Wakeup(app_id, ""), None, None)
        wait_until(lambda: not project.store.unfinished_jobs())

    def test_a_job_of_an_earlier_version_finishes(self, project):
        missed(project, app_id := project.add_endpoint(), range(8))
        project.customer().enable(app_id, catch_up=True)
        for column in ("kind", "tenant", "is_exact", "first_position", "advanced_at"):
            project.set_column("recovery", column, None)
        project.overwrite(app_id, catches_up=None)
        assert counts(project, app_id) == (8, 0, 0)
        recover()
        deliver_all()
        assert project.arrived() == list(range(8))
