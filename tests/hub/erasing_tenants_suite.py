"""Erasing a tenant."""

import threading
import time
from datetime import timedelta

import pytest

from celery_webhook_batch import InvalidEvent, WrongState, buffer_event, flush_app, operations
from celery_webhook_batch.buffer import failed_tests
from celery_webhook_batch.hub.erasure import event_erasure, tenant_erasure
from celery_webhook_batch.hub.errors import NotFound
from celery_webhook_batch.hub.events import polling, publishing
from celery_webhook_batch.hub.jobs import erasing, runner
from celery_webhook_batch.hub.jobs.maintenance import run_maintenance
from celery_webhook_batch.hub.records import Notice, digest
from celery_webhook_batch.hub.store import tenant_erasure as queries
from celery_webhook_batch.hub.tenants.limits import DEFAULT_LIMITS
from harness.processes import wait_until

from .support import LONG_AGO, behind_an_open_call, deliver, needs_row_locks

LEAVER, SECRET = "leaver", "confidential"
#: Before you add a table here, make `erase_tenant` empty it and `fill` write to it.
KNOWN_TABLES = {
    *("webhookendpoint", "webhookevent", "delivery", "publishkey", "recovery", "sentbatch"),
    *("sentevent", "batchattempt", "pendingsync", "pendingnotice", "pendingerasure", "tombstone"),
    *("limitedaction", "linkrevocation", "tenant", "auditentry", "usagecount", "adoption"),
}
DJANGOS_TABLES = {"outboxentry", "outboxpart"}


@pytest.fixture
def end_the_wait(project, monkeypatch):
    """Return a function that lets the wait for late writers pass, and runs the jobs to the end."""

    def finish():
        with monkeypatch.context() as patch:
            patch.setattr(erasing, "last_check_at", lambda hub, job: job.since)
            wait_until(lambda: run_maintenance(project.hub, 0) or not progress(project))

    return finish


@pytest.fixture
def small_erasure_pages(monkeypatch):
    """Have a page take 3 events, 2 other rows or 1 endpoint, and leave all pages to workers."""
    monkeypatch.setattr(queries, "_EVENTS_IN_A_PAGE", 3)
    monkeypatch.setattr(queries, "_DELIVERIES_IN_A_PAGE", 4)
    monkeypatch.setattr(queries, "PAGE", 2)
    monkeypatch.setattr(erasing, "_ENDPOINTS_IN_A_PAGE", 1)
    monkeypatch.setattr(tenant_erasure, "_SMALL", 0)


def erase_tenant(project, tenant=LEAVER):
    return tenant_erasure.erase_tenant(project.hub, tenant)


def progress(project):
    return tenant_erasure.progress(project.hub, LEAVER)


def row_counts(project):
    assert set(project.tables()) - DJANGOS_TABLES == KNOWN_TABLES
    return {table: project.count(table) for table in project.tables()}


def all_of_redis(project):
    """Return every key with its contents, except the due lists, which no worker empties here."""
    client = project.site.redis.client
    readers = {
        b"list": lambda key: client.lrange(key, 0, -1),
        b"zset": lambda key: client.zrange(key, 0, -1),
        b"hash": client.hgetall,
        b"set": client.smembers,
        b"string": client.get,
        b"none": str,
    }
    keys = client.keys(f"{project.hub.settings.prefix}:*")
    return {key: readers[client.type(key)](key) for key in keys if b":group:" not in key}


def traces(project, *texts):
    """Return the texts, and the tenant's name, digests and data, that are stored anywhere."""
    tables = set(project.tables()) - {"linkrevocation"}
    stored = f"{project.dump(*tables)} {all_of_redis(project)}".lower()
    digests = [digest(LEAVER), digest("first endpoint", LEAVER), digest(LEAVER, "key")]
    digests += [digest(LEAVER, kind) for kind in DEFAULT_LIMITS]
    return [text for text in (LEAVER, SECRET, *digests, *texts) if text in stored]


def add_usage(project, tenant=LEAVER):
    row = {"tenant": tenant, "day": 20_000, "delivered": 1, "bytes": 1, "attempts": 1}
    project.store.db.add("usage", row)


def fill(project):
    """Give the tenant something of every kind, and return the ids of its endpoints and events."""
    customer, staff, receiver = project.customer(LEAVER), project.staff(LEAVER), project.receiver
    receiver.respond = lambda request: 503 if request.path == "/down" else 200
    fields = {"secret": receiver.secret, "event_types": ["a"]}
    up, down, former = (
        staff.create(url=receiver.url + path, idempotency_key=path, **fields).app_id
        for path in ("/up", "/down", "/former")
    )
    poller = staff.create(kind="poll", event_types=["a"]).app_id
    staff.update(down, rate_limit="1/h")
    event_ids = project.publish(*[SECRET] * 7, tenant=LEAVER, key="key")
    event_ids += project.publish(SECRET, tenant=LEAVER, event_type="unwanted")
    buffer_event(former, {"note": SECRET})
    deliver(2)
    project.erase(text=event_ids[0])
    customer.delete(former)
    customer.recover(up, LONG_AGO, everything=True)
    customer.events(words=SECRET)
    project.in_a_transaction(buffer_event, down, {"note": SECRET})
    failed_tests.save(project.hub.runtime.scripts, up, failed_tests.FailedTest(0, "HTTP 500", ""))
    project.store.add_notices([Notice(down, "failing", f"{LEAVER}@example.com")])
    project.store.is_first("a call of the API", LEAVER)
    add_usage(project)
    staff.set_plan(most_endpoints=5)
    staff.suspend(SECRET)
    return [up, down, former, poller, *event_ids]


class TestErasingATenant:
    @pytest.mark.parametrize("is_small", [True, False])
    def test_nothing_is_left_but_the_withdrawal_of_links(
        self, project, request, end_the_wait, is_small
    ):
        if not is_small:
            request.getfixturevalue("small_erasure_pages")
        project.add_endpoint("other")
        project.publish(1, tenant="other", key="key")
        deliver()
        run_maintenance(project.hub, 0)
        before, ids = row_counts(project), fill(project)
        assert traces(project, *ids[:4])[-4:] == ids[:4]
        usage_of_other = project.staff("other").usage(LONG_AGO)
        erasure = erase_tenant(project)
        assert (erasure.endpoints, erasure.is_finished) == (3, False)
        assert (erasure.events, erasure.remaining) == ((7, 0) if is_small else (0, 7))
        end_the_wait()
        assert traces(project, *ids) == []
        assert row_counts(project) == before | {"linkrevocation": 1}
        assert project.staff("other").usage(LONG_AGO) == usage_of_other
        assert erasure.refreshed().is_finished

    def test_the_job_waits_ten_minutes_without_keeping_workers_busy(self, project):
        project.add_endpoint(LEAVER)
        erasure = erase_tenant(project)
        wait = erasure.last_check_at - project.store.now()
        assert timedelta(minutes=9) < wait <= timedelta(minutes=10)
        assert (runner.run_jobs(project.hub), project.hub.has_jobs) == (False, False)
        assert not project.store.prune_jobs(project.days_ago(-1))
        assert progress(project) == erasure
        assert (erasure.is_erased, erasure.is_finished) == (True, False)

    @pytest.mark.usefixtures("small_erasure_pages")
    def test_from_the_commit_on_nothing_is_sent_or_shown(self, project):
        customer, made = project.customer(LEAVER), time.time()
        app_id = customer.create(url=project.receiver.url).app_id
        [event_id] = project.publish(SECRET, tenant=LEAVER)
        add_usage(project)
        assert erase_tenant(project).remaining == 1
        assert (customer.endpoints(), customer.events(), customer.audit()) == ([], [], [])
        assert (customer.usage(LONG_AGO), customer.is_revoked(made)) == ([], True)
        assert not project.store.newest_events(LEAVER, 10)
        successor = project.add_endpoint(LEAVER)
        assert customer.backfill(successor, LONG_AGO).total == 0
        with pytest.raises(NotFound):
            customer.send_again(event_id, successor)
        flush_app(app_id)
        assert not project.receiver.requests

    def test_a_rollback_undoes_it_all(self, project):
        fill(project)
        before = project.dump(*project.tables())
        with project.rolled_back():
            erasure = erase_tenant(project)
            assert not erasure.is_erased
        with pytest.raises(WrongState, match="rolled back"):
            erasure.refreshed()
        assert project.dump(*project.tables()) == before

    def test_an_unknown_tenant_is_finished_at_once(self, project):
        before, erasure = row_counts(project), erase_tenant(project)
        assert (erasure.endpoints, erasure.events, erasure.is_finished) == (0, 0, True)
        assert row_counts(project) == before | {"linkrevocation": 1}

    @pytest.mark.parametrize("tenant", ["", " ", None])
    def test_a_blank_tenant_is_refused(self, project, tenant):
        with pytest.raises(InvalidEvent, match="tenant"):
            erase_tenant(project, tenant)

    def test_calling_twice_is_harmless(self, project, end_the_wait):
        ids = fill(project)
        first, second = erase_tenant(project), erase_tenant(project)
        assert (first.endpoints, first.events) == (second.endpoints, second.events) == (3, 7)
        end_the_wait()
        assert (traces(project, *ids), project.count("linkrevocation")) == ([], 1)

    def test_only_the_exact_tenant_is_touched(self, project, end_the_wait):
        for tenant in ("Leaver", "léaver", "leaver2"):
            project.staff(tenant).create(url=project.receiver.url)
            project.staff(tenant).set_plan(most_endpoints=1)
            project.publish(1, tenant=tenant, key="key")
            add_usage(project, tenant)
        add_usage(project, "leaver ")
        project.staff(LEAVER).create(url=project.receiver.url, all_tenants=True)
        tables = ["webhookendpoint", "webhookevent", "delivery", "tenant", "auditentry"]
        before = project.dump(*tables), len(project.staff("Leaver").usage(LONG_AGO))
        assert erase_tenant(project).endpoints == 0
        end_the_wait()
        assert (project.dump(*tables), len(project.staff("Leaver").usage(LONG_AGO))) == before
        assert (project.count("usagecount"), project.count("publishkey")) == (4, 3)

    def test_its_events_leave_an_endpoint_for_all_tenants(self, project, end_the_wait):
        project.add_endpoint("staff", all_tenants=True, envelope=True)
        event_ids = project.publish(SECRET, tenant=LEAVER)
        project.publish("sent", tenant="other")
        project.deliver_until_arrived(2)
        project.receiver.respond = lambda request: 503
        event_ids += project.publish(SECRET, tenant=LEAVER)
        project.publish("retried", tenant="other")
        deliver()
        assert SECRET in str(all_of_redis(project))
        assert erase_tenant(project).events == 2
        end_the_wait()
        assert traces(project, *event_ids) == []
        assert [request.event_count for request in project.requests()][:2] == [1, 1]
        project.receiver.respond = lambda request: 200
        project.deliver_until_arrived(3)
        assert project.arrived() == [SECRET, "sent", "retried"]

    def test_events_that_a_restore_left_only_in_redis_are_erased(self, project, end_the_wait):
        project.add_endpoint("staff", all_tenants=True, envelope=True)
        project.receiver.respond = lambda request: 503
        event_ids = project.publish(SECRET, SECRET, tenant=LEAVER)
        other_ids = project.publish("kept", tenant="other")
        deliver()
        with project.store.atomic():
            project.store.delete_events(project.store.lock_events(event_ids + other_ids).values())
        erase_tenant(project)
        end_the_wait()
        assert SECRET not in str(all_of_redis(project))
        project.receiver.respond = lambda request: 200
        project.deliver_until_arrived(1)
        assert project.arrived() == ["kept"]

    @pytest.mark.usefixtures("small_erasure_pages")
    @pytest.mark.parametrize("is_in_redis", [False, True])
    @pytest.mark.parametrize("redis_is_told", [False, True])
    def test_an_endpoint_for_all_tenants_gets_none_of_its_events_before_the_job_runs(
        self, project, monkeypatch, is_in_redis, redis_is_told
    ):
        monkeypatch.setattr(runner, "_SLICE_SECONDS", 0)
        app_id = project.add_endpoint("staff", all_tenants=True, envelope=True)
        project.publish("before", tenant="Leaver")
        project.publish(SECRET, SECRET, tenant=LEAVER)
        if is_in_redis:
            project.receiver.respond = lambda request: 503
            deliver()
            assert SECRET in str(all_of_redis(project))
            project.receiver.respond = lambda request: 200
        with monkeypatch.context() as patch:
            if not redis_is_told:
                patch.setattr(event_erasure, "_finish_after_commit", lambda hub, erasure: None)
            erase_tenant(project)
        project.publish("new", tenant=LEAVER)
        operations.retry(app_id)
        wait_until(lambda: flush_app(app_id) or "new" in project.arrived())
        assert (project.arrived(), progress(project).remaining) == (["before", "new"], 2)

    @pytest.mark.usefixtures("small_erasure_pages")
    def test_a_poll_for_all_tenants_gets_none_of_its_events_before_the_job_runs(self, project):
        app_id = project.staff("staff").create(kind="poll", all_tenants=True).app_id
        project.publish(*[SECRET] * 5, tenant=LEAVER)
        project.publish("kept", tenant="other")
        erase_tenant(project)
        polls = [polling.poll(project.hub, project.endpoint(app_id), [], 1) for _ in range(3)]
        assert SECRET not in str(polls)
        assert "kept" in str(polls[-1])

    @pytest.mark.usefixtures("small_erasure_pages")
    def test_a_past_request_with_its_events_cannot_be_sent_again(self, project):
        project.add_endpoint("staff", all_tenants=True)
        project.publish(SECRET, tenant=LEAVER)
        project.deliver_until_arrived(1)
        erase_tenant(project)
        with pytest.raises(WrongState, match="a tenant that is being erased"):
            project.resend(project.request())

    def test_a_new_tenant_with_the_same_name_is_spared(
        self, project, end_the_wait, small_erasure_pages
    ):
        old_ids, staff = fill(project), project.staff(LEAVER)
        erase_tenant(project)
        app_id = staff.create(url=project.receiver.url, event_types=["a"]).app_id
        plan = staff.set_plan(most_endpoints=2)
        new_ids = project.publish("new", tenant=LEAVER, key="key")
        new_ids += project.publish(*range(4), tenant=LEAVER, event_type="unwanted")
        add_usage(project)
        end_the_wait()
        assert [endpoint.app_id for endpoint in staff.endpoints()] == [app_id]
        assert [event.event_id for event in staff.events()] == new_ids[::-1]
        assert project.publish("again", tenant=LEAVER, key="key") == new_ids[:1]
        assert [entry.action for entry in staff.audit()] == ["set_plan", "create"]
        assert (staff.plan(), bool(staff.usage(LONG_AGO))) == (plan, True)
        assert not {SECRET, *old_ids} & set(traces(project, *old_ids))

    def test_what_is_written_late_is_erased(self, project, end_the_wait, monkeypatch):
        app_id, hub = project.add_endpoint(LEAVER, event_types=["a"]), project.hub
        subscribers = project.store.subscribers(LEAVER)
        unwanted = publishing.compose(hub.settings, [("b", SECRET)], LEAVER, "key", None)
        assert erase_tenant(project).is_erased
        with monkeypatch.context() as patch:  # These calls read the endpoints before the commit.
            patch.setattr(hub.store, "subscribers", lambda tenant: subscribers)
            event_ids = publishing.write(hub, unwanted)
            event_ids += project.publish(SECRET, tenant=LEAVER, key="another key")
        add_usage(project)
        project.store.add_notices([Notice(app_id, "failing", "a@example.com")])
        assert len(traces(project, app_id, *event_ids)) == 7
        end_the_wait()
        assert traces(project, app_id, *event_ids) == []

    def test_a_request_in_flight_leaves_nothing(self, project, beside, end_the_wait):
        def respond(request):
            has_arrived.set()
            is_erased.wait(30)
            return 200

        has_arrived, is_erased = threading.Event(), threading.Event()
        project.receiver.respond, app_id = respond, project.add_endpoint(LEAVER)
        buffer_event(app_id, {"note": SECRET})
        event_ids = project.publish(SECRET, tenant=LEAVER)
        flush = beside(lambda: flush_app(app_id))
        assert has_arrived.wait(30)
        erase_tenant(project)
        is_erased.set()
        flush.result(30)
        end_the_wait()
        assert (traces(project, app_id, *event_ids), project.count("sentbatch")) == ([], 0)

    @pytest.mark.usefixtures("small_erasure_pages")
    def test_a_page_that_fails_is_done_again(self, project, end_the_wait, caplog):
        ids = fill(project)
        erase_tenant(project)
        with project.without_table("sentevent"):
            wait_until(lambda: runner.run_jobs(project.hub) is False and caplog.text)
        assert "A tenant's erasure will be tried again" in caplog.text
        end_the_wait()
        assert traces(project, *ids) == []

    @needs_row_locks
    def test_a_transaction_that_was_open_at_the_call(self, project, beside, end_the_wait):
        app_id = project.add_endpoint(LEAVER)
        with project.store.atomic():
            event_ids = project.publish(SECRET, tenant=LEAVER, key="key")
            assert beside(lambda: erase_tenant(project)).result(30).events == 0
        end_the_wait()
        assert traces(project, app_id, *event_ids) == []

    @needs_row_locks
    @pytest.mark.parametrize("first_commits", [True, False])
    def test_calls_at_the_same_moment_make_one_job(self, project, beside, first_commits):
        project.add_endpoint(LEAVER)
        project.staff(LEAVER).set_plan(most_endpoints=1)
        others = behind_an_open_call(
            project.store, beside, lambda: erase_tenant(project), first_commits=first_commits
        )
        assert [other.result(30).endpoints for other in others] == [1, 1, 1]
        assert len(project.store.unfinished_jobs()) == 1

    @pytest.mark.usefixtures("small_erasure_pages")
    def test_the_command(self, project, command, end_the_wait):
        project.add_endpoint(LEAVER)
        project.publish(1, 2, tenant=LEAVER)
        question = command("erase-tenant", LEAVER, typed="n\n", fails=True)
        assert "'leaver', with 1 endpoint, 2 events, and its audit log" in question
        assert "Data is stored under that name." in command("erase-tenant", LEAVER, "--status")
        assert "Workers have yet to erase 2 events." in command("erase-tenant", LEAVER, "--yes")
        wait_until(lambda: not runner.run_jobs(project.hub))
        assert "1 endpoint and 2 events.\nAfter " in command("erase-tenant", LEAVER, "--status")
        report = command("erase-tenant", LEAVER, "--status", "--json")
        assert (report["events"], report["is_erased"], report["is_running"]) == (2, True, True)
        end_the_wait()
        assert "Nothing is stored under that name." in command("erase-tenant", LEAVER, "--status")
        assert "Nothing was stored" in command("erase-tenant", LEAVER, "--yes")
