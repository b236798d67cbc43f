"""Calls that one tenant's people and programs make at the same moment."""

import random
from concurrent.futures import wait
from contextlib import suppress
from functools import partial

import pytest

from celery_webhook_batch import WrongState, flush_app
from celery_webhook_batch.hub.erasure.tenant_erasure import erase_tenant
from celery_webhook_batch.hub.errors import LimitReached, NotFound
from celery_webhook_batch.hub.jobs.maintenance import run_maintenance

from .support import LONG_AGO, behind_an_open_call, needs_row_locks

URL = "https://a.example/"


def firsts(store, table="events"):
    """Return a list with the row id of the first event, or of that event's delivery."""
    order = "id" if table == "events" else "event_id"
    return store.db.column(f"SELECT id FROM @{table} ORDER BY {order} LIMIT 1")


@needs_row_locks
@pytest.mark.parametrize("first_commits", [True, False])
class TestCreatingAtOnce:
    @pytest.mark.parametrize("role", ["customer", "staff"])
    def test_repeats_all_get_the_same_endpoint(self, project, beside, role, first_commits):
        service = getattr(project, role)()
        repeats = behind_an_open_call(
            project.store,
            beside,
            lambda: service.create(url=URL, idempotency_key="k").app_id,
            first_commits=first_commits,
        )
        app_ids = [repeat.result() for repeat in repeats]
        assert app_ids == [endpoint.app_id for endpoint in service.endpoints()] * 3

    def test_the_limit_holds_for_a_tenants_first_endpoints(self, project, beside, first_commits):
        customer = project.customer()
        customer.most_endpoints = 1
        others = behind_an_open_call(
            project.store, beside, lambda: customer.create(url=URL), first_commits=first_commits
        )
        errors = [type(error) for other in others if (error := other.exception())]
        assert (errors, len(customer.endpoints())) == ([LimitReached] * (2 + first_commits), 1)


@needs_row_locks
class TestTheOrderOfLocks:
    """A call waits for a transaction, which goes on to lock more of what the call needs."""

    def test_deleting_an_endpoint_waits_for_a_call_that_removes_its_job(self, project, beside):
        app_id, staff = project.add_endpoint(), project.staff()
        project.publish(1)
        staff.dismiss_all(app_id, waiting=True)
        project.publish(2)
        with project.store.atomic():
            staff.update(app_id, description="locked")
            assert not wait([deletion := beside(lambda: staff.delete(app_id))], timeout=0.3).done
            assert staff.dismiss_all(app_id, waiting=True).total == 1
        assert (deletion.result(20), staff.endpoints()) == (None, [])

    def test_a_transaction_may_change_an_endpoint_and_then_its_tenant(self, project, beside):
        app_id, staff = project.add_endpoint(), project.staff()
        with project.store.atomic():
            staff.update(app_id, description="locked")
            other = beside(lambda: staff.suspend("Unpaid"))
            assert not wait([other], timeout=0.3).done
            staff.set_plan(history_days=3)
        other.result(20)
        standing = staff.standing()
        assert (standing.plan.history_days, standing.suspension_reason) == (3, "Unpaid")

    def test_a_transaction_may_both_change_and_add_endpoints(self, project, beside):
        def add_and_then_change():
            with project.store.atomic():
                customer.create(url=URL)
                customer.update(app_id, description="second")

        app_id, customer = project.add_endpoint(), project.customer()
        with project.store.atomic():
            customer.update(app_id, description="first")
            other = beside(add_and_then_change)
            assert not wait([other], timeout=0.3).done
            customer.create(url=URL)
        other.result(20)
        assert [endpoint.description for endpoint in customer.endpoints()] == ["second", "", ""]

    @pytest.mark.parametrize(
        ("table", "call"),
        [
            ("events", lambda store, app_id, event_id: store.lock_events([event_id])),
            ("deliveries", lambda store, app_id, event_id: store.send_again(app_id, event_id)),
            ("deliveries", lambda store, app_id, event_id: store.send_again(app_id)),
            ("deliveries", lambda store, app_id, event_id: store.dismiss(app_id, event_id)),
            ("deliveries", lambda store, app_id, event_id: store.delete_events(firsts(store))),
        ],
    )
    def test_a_call_waits_for_the_deletion_of_its_row(self, project, store, beside, table, call):
        # With only a few rows, the database would use no index.
        app_id, [event_id, *_] = project.add_endpoint(), project.publish(*range(200))
        store.db.update("deliveries", firsts(store, "deliveries"), {"state": "set_aside"})
        pks = firsts(store, table)
        with store.atomic():
            store.db.run_among(f"UPDATE @{table} SET id = id WHERE :among", "id", pks)
            waiting = beside(lambda: call(store, app_id, event_id))
            assert not wait([waiting], timeout=0.3).done
            store.db.delete(table, "id", pks)
        assert waiting.exception(20) is None


@needs_row_locks
@pytest.mark.parametrize("has_endpoints", [False, True])
def test_many_callers_add_and_delete_tenants_rows_at_once(project, beside, has_endpoints):
    def work(seed):
        choices = random.Random(seed)
        for _ in range(30):
            staff = project.staff(choices.choice("tu"))
            with suppress(WrongState):
                choices.choice(
                    [partial(staff.suspend, "Unpaid"), staff.unsuspend, staff.set_plan]
                )()

    for tenant in "tu" * has_endpoints:
        project.add_endpoint(tenant)
    for worker in [beside(lambda seed=seed: work(seed)) for seed in range(5)]:
        worker.result()


@needs_row_locks
class TestPruningKeys:
    def test_a_key_that_is_in_use_is_left_for_later(self, project, store, beside):
        assert (store.is_first("in use"), store.is_first("idle")) == (True, True)
        with store.atomic():
            assert not store.is_first("in use")
            assert beside(lambda: store.prune_keys(project.days_ago(-1))).result(10)
        assert project.column("publishkey", "digest", order="digest") == ["in use"]

    def test_a_key_that_is_pruned_during_a_call_is_recorded_again(
        self, project, store, beside, monkeypatch
    ):
        def prune_before_locking(statement):
            if "FOR UPDATE" in statement.render("")[0] and not pruned:
                pruned.append(True)
                beside(lambda: store.prune_keys(project.days_ago(-1))).result(10)
            return execute(statement)

        assert store.is_first("old")
        pruned, execute = [], store.db.execute
        monkeypatch.setattr(store.db, "execute", prune_before_locking)
        # MariaDB has locked the row by then, so there the key outlasts the pruning.
        assert store.is_first("old") == (store.db.dialect.name != "mariadb")
        assert (pruned, project.count("publishkey")) == ([True], 1)


@needs_row_locks
def test_deleting_most_of_a_tiny_table_waits_for_no_other_row(project, beside):
    """InnoDB would scan the table, so two erasures or purges of different rows could deadlock."""
    project.add_endpoint()
    project.publish(*range(10))
    db, (first, *others, last) = project.store.db, project.column("delivery", "id")
    with project.store.atomic():
        db.lock_rows("deliveries", [first])
        db.lock_rows("deliveries", [last])
        beside(lambda: db.delete("deliveries", "id", others)).result(10)
    assert project.count("delivery") == 2


@needs_row_locks
def test_no_mixture_of_calls_fails_in_the_database(project, beside, caplog):
    """Each call succeeds or is refused for a reason, and no worker's step deadlocks meanwhile."""
    project.receiver.respond = lambda request: 400 if b"bad" in request.body else 200
    hub, customer, app_ids, event_ids = project.hub, project.customer(), {}, ["none"]
    customer.limits = dict.fromkeys(customer.limits, (10**6, 60))
    staff, fields = (
        project.staff(),
        {"url": project.receiver.url, "secret": project.receiver.secret},
    )

    def create(slot):
        app_ids[slot] = project.staff().create(idempotency_key=f"key {slot}", **fields).app_id

    def with_a_key(number, call):
        """Make the call as the API does for a request with an idempotency key."""
        with hub.store.atomic():
            if hub.store.is_first(f"call {number}"):
                call()

    def make_a_call(choices):
        slot, number = choices.randrange(2), choices.randrange(10_000)
        app_id, event_id = app_ids[slot], choices.choice(event_ids[-4:])
        calls = [
            lambda: event_ids.extend(project.publish("good", "bad", "good", key=number)),
            lambda: event_ids.extend(project.publish("good")),
            lambda: flush_app(app_id),
            lambda: run_maintenance(hub, 0),
            lambda: create(slot),
            lambda: customer.update(app_id, description=str(number)),
            lambda: (customer.pause(app_id), customer.resume(app_id)),
            lambda: customer.disable(app_id),
            lambda: customer.enable(app_id, catch_up=True),
            lambda: customer.enable(app_id),
            lambda: customer.recover(app_id, LONG_AGO, everything=True),
            lambda: with_a_key(number, lambda: customer.recover(app_id, LONG_AGO)),
            lambda: customer.backfill(app_id, LONG_AGO),
            lambda: customer.dismiss_all(app_id, waiting=bool(number % 2)),
            lambda: customer.send_again(event_id, app_id),
            lambda: with_a_key(number, lambda: customer.send_again(event_id, app_id)),
            lambda: customer.dismiss(event_id, app_id),
            lambda: customer.skip(app_id),
            lambda: customer.replay(app_id),
            lambda: customer.rotate_secret(app_id, 0),
            lambda: (customer.delete(app_id), create(slot)),
            lambda: customer.revoke_links(),
            lambda: staff.suspend("Unpaid"),
            lambda: staff.unsuspend(),
            lambda: with_a_key(number, staff.unsuspend),
            lambda: staff.set_plan(rate_limit=1000 + number, event_types=[["a"], []][number % 2]),
            lambda: staff.set_plan(),
            lambda: project.erase(text=event_id),
            lambda: (erase_tenant(hub, "t"), create(0), create(1)),
        ]
        choices.choice(calls)()

    def work(seed):
        choices = random.Random(seed)
        for _ in range(40):
            with suppress(WrongState, NotFound, LimitReached):
                make_a_call(choices)

    create(0), create(1)
    for worker in [beside(lambda seed=seed: work(seed)) for seed in range(5)]:
        worker.result()
    assert "deadlock" not in caplog.text.lower()
