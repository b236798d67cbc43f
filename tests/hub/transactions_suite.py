"""What the store does in a caller's transaction, and when the database fails or hangs."""

import threading
import time
from contextlib import ExitStack, nullcontext, suppress

import psycopg
import pymysql
import pytest
from celery.exceptions import SoftTimeLimitExceeded

from celery_webhook_batch import (
    ConfigurationError,
    DatabaseUnavailable,
    flush_app,
    operations,
    recover,
)
from celery_webhook_batch.hub.errors import LimitReached
from celery_webhook_batch.hub.records import Erasure
from celery_webhook_batch.hub.store import events
from celery_webhook_batch.hub.store.schema import TABLES
from celery_webhook_batch.operations.doctor import diagnose
from harness.relay import Relay

from .support import IS_POSTGRES, deliver, deliver_until, needs_postgres, needs_row_locks

#: Stands for a row that the application itself writes.
OWN_ROW = "INSERT INTO webhook_batch_linkrevocation (digest, until) VALUES ('own', 0)"


def own_rows(project):
    return project.count("linkrevocation")


class TestTheCallersTransaction:
    def test_it_survives_each_call_that_catches_a_database_error(
        self, project, callers_transaction
    ):
        app_id = project.add_endpoint()
        with project.without_table("delivery"), callers_transaction() as sql:
            sql(OWN_ROW)
            assert project.customer().health(app_id).state == "unknown"
            with pytest.raises(DatabaseUnavailable):
                operations.statuses()
            flush_app(app_id)
            recover()
        assert own_rows(project) == 1

    @needs_postgres
    def test_it_survives_a_statement_timeout(self, project, callers_transaction, beside):
        def look_at_the_health():
            with callers_transaction() as sql:
                sql(OWN_ROW)
                sql("SET LOCAL statement_timeout = 200")
                return project.customer().health(app_id).state

        app_id = project.add_endpoint()
        with callers_transaction() as sql:
            sql("LOCK TABLE webhook_batch_delivery")
            assert beside(look_at_the_health).result(30) == "unknown"
        assert own_rows(project) == 1

    @needs_postgres
    def test_our_own_does_not_pass_for_committed_after_a_caught_error(self, project):
        @project.store.atomic()
        def add_and_catch():
            project.add_endpoint()
            with suppress(*project.store.errors):
                project.store.states("evt_none")

        with project.without_table("delivery"), pytest.raises(project.store.errors):
            add_and_catch()

    @needs_row_locks
    def test_if_it_is_lost_its_commit_raises(self, project, callers_transaction, beside):
        own_id = "SELECT pg_backend_pid()" if IS_POSTGRES else "SELECT CONNECTION_ID()"
        end = "SELECT pg_terminate_backend({:d}, 9000)" if IS_POSTGRES else "KILL {:d}"
        transaction = ExitStack()
        sql = transaction.enter_context(callers_transaction())
        sql(OWN_ROW)
        [(number,)] = sql(own_id)
        with suppress(*project.store.errors), project.store.atomic():
            beside(lambda: project.sql(end.format(number))).result(30)
            project.store.app_ids("all")
        with pytest.raises(project.store.errors):
            transaction.close()

    @needs_row_locks
    def test_so_does_it_after_an_interruption_in_the_middle_of_a_query(
        self, project, callers_transaction, monkeypatch
    ):
        def interrupt(*_, **__):
            monkeypatch.undo()
            raise SoftTimeLimitExceeded

        transaction = ExitStack()
        transaction.enter_context(callers_transaction())(OWN_ROW)
        with suppress(SoftTimeLimitExceeded), project.store.atomic():
            # Each of these waits for the answer to a statement.
            monkeypatch.setattr(psycopg.Connection, "wait", interrupt)
            monkeypatch.setattr(pymysql.connections.Connection, "_read_query_result", interrupt)
            project.store.app_ids("all")
        with pytest.raises(project.store.errors):
            transaction.close()

    @needs_row_locks
    @pytest.mark.parametrize("has_a_savepoint", [False, True])
    def test_a_deadlock_loses_it_only_with_an_error(
        self, project, callers_transaction, beside, has_a_savepoint
    ):
        def lock_both():
            with project.store.atomic():
                project.store.dismiss(app_id, second)
                for _ in range(50):  # InnoDB rolls back the transaction that has written less.
                    project.store.count_action("filler", 99, 1)
                has_locked.set()
                with suppress(*project.store.errors), project.store.atomic():
                    project.store.dismiss(app_id, first)

        app_id, has_locked = project.add_endpoint(enabled=False), threading.Event()
        (first, second), failures = project.publish(1, 2), []
        try:
            with callers_transaction() as sql:
                sql(OWN_ROW)
                project.store.dismiss(app_id, first)
                other = beside(lock_both)
                assert has_locked.wait(30)
                with (
                    suppress(*project.store.errors),
                    sql.savepoint() if has_a_savepoint else nullcontext(),
                ):
                    project.store.dismiss(app_id, second)
        except project.store.errors as error:
            failures.append(error)
        other.result(30)
        assert (own_rows(project), len(failures)) == ((1, 0) if IS_POSTGRES else (0, 1))

    @pytest.mark.parametrize("count", [1, 1200])
    def test_an_interrupted_call_leaves_nothing(
        self, project, callers_transaction, monkeypatch, count
    ):
        def interrupt_at_the_last(body):
            if body.endswith(f":{count}}}"):
                raise SoftTimeLimitExceeded
            return search_text(body)

        project.add_endpoint()
        search_text = events.search_text_of_published
        with callers_transaction() as sql, monkeypatch.context() as patch:
            sql(OWN_ROW)
            patch.setattr(events, "search_text_of_published", interrupt_at_the_last)
            with pytest.raises(SoftTimeLimitExceeded):
                project.publish(*range(1, count + 1), key="once")
        assert (own_rows(project), project.count("webhookevent"), project.states()) == (1, 0, [])
        project.publish("again", key="once")
        deliver()
        assert project.arrived() == ["again"]


@needs_row_locks
class TestASnapshot:
    @pytest.fixture
    def old_snapshot(self, project, callers_transaction):
        """Return a function that begins a transaction at REPEATABLE READ, and reads in it."""

        def begin():
            project.store.app_ids("all")  # A process's first call makes a query of its own.
            sql = stack.enter_context(callers_transaction())
            scope = "TRANSACTION" if IS_POSTGRES else "SESSION TRANSACTION"
            sql(f"SET {scope} ISOLATION LEVEL REPEATABLE READ")
            sql("SELECT COUNT(*) FROM webhook_batch_webhookendpoint")
            return stack

        with ExitStack() as stack:
            yield begin

    def test_publishing_goes_by_the_endpoints_as_they_are_now(self, project, old_snapshot, beside):
        def change_them():
            project.staff().delete(removed)
            project.change(changed, event_types=[])
            return project.add_endpoint()

        removed, changed = project.add_endpoint(), project.add_endpoint(event_types=["other"])
        narrowed_here, deleted_here, untouched = (project.add_endpoint() for _ in range(3))
        with old_snapshot():
            added = beside(change_them).result(30)
            added_here = project.add_endpoint()
            project.change(narrowed_here, event_types=["other"])
            project.staff().delete(deleted_here)
            [event_id] = project.publish(1)
            recipients = project.store.states(event_id).keys()
        assert recipients == {added, added_here, changed, untouched}

    @pytest.mark.parametrize("is_set_here", [False, True])
    @pytest.mark.parametrize(
        ("old", "new"), [(None, ["b"]), (["b"], None), (["a"], ["b"]), (["b"], ["a"])]
    )
    def test_publishing_goes_by_the_plan_as_it_is_now(
        self, project, old_snapshot, beside, old, new, is_set_here
    ):
        def set_plan():
            project.staff().set_plan(event_types=new)

        app_ids = {project.add_endpoint()}
        project.staff().set_plan(event_types=old)
        with old_snapshot():
            set_plan() if is_set_here else beside(set_plan).result(30)
            app_ids.add(project.add_endpoint())
            [event_id] = project.publish(1)
            recipients = project.store.states(event_id).keys()
        assert recipients == (set() if new == ["b"] else app_ids)

    def test_creating_counts_and_repeats_what_was_added_since(self, project, old_snapshot, beside):
        customer, url = project.customer(), project.receiver.url
        customer.most_endpoints = 2
        with old_snapshot():
            first = beside(lambda: customer.create(url=url, idempotency_key="a")).result(30)
            assert customer.create(url=url, idempotency_key="a").app_id == first.app_id
            customer.create(url=url, idempotency_key="b")
            with pytest.raises(LimitReached):
                customer.create(url=url)
        assert len(customer.endpoints()) == 2

    def test_a_replay_takes_what_the_database_lets_it_see(self, project, old_snapshot, beside):
        app_id, _ = project.add_endpoint(), project.publish(1, 2)
        with old_snapshot():
            beside(lambda: project.set_column("delivery", "state", "set_aside")).result(30)
            # On PostgreSQL, no statement sees past the snapshot.
            assert project.store.send_again(app_id) == (0 if IS_POSTGRES else 2)

    def test_a_tenants_first_endpoint_is_seen_too(self, project, old_snapshot, beside):
        with old_snapshot():
            beside(project.add_endpoint).result(30)
            project.publish(1)
        deliver()
        assert project.arrived() == [1]

    def test_erasing_is_refused(self, project, old_snapshot):
        with old_snapshot(), pytest.raises(ConfigurationError, match="READ COMMITTED"):
            project.erase_text("nika")


@needs_row_locks
class TestATenantsSchema:
    @pytest.fixture
    def enter_schema(self, project):
        """Return the statement that switches a connection to a schema with copies of our tables."""
        project.sql("CREATE SCHEMA customer")
        for table in TABLES.values():
            like = f"(LIKE {table.name} INCLUDING ALL)" if IS_POSTGRES else f"LIKE {table.name}"
            project.sql(f"CREATE TABLE customer.{table.name} {like}")
        yield "SET LOCAL search_path = customer" if IS_POSTGRES else "USE customer"
        project.sql(f"DROP SCHEMA customer {'CASCADE' * IS_POSTGRES}")

    @pytest.mark.parametrize("is_the_first_call", [True, False])
    def test_events_still_go_where_workers_read(
        self, project, enter_schema, callers_transaction, is_the_first_call
    ):
        project.add_endpoint()
        if is_the_first_call:
            project.configure()
        with callers_transaction() as sql:
            sql(enter_schema)
            project.publish(1, 2)
            assert sql("SELECT COUNT(*) FROM webhook_batch_webhookevent") == [(0,)]
            sql("SELECT 1" if IS_POSTGRES else "USE shop")
        deliver()
        assert project.arrived() == [1, 2]


@needs_row_locks
class TestAConnectionThatHangs:
    @pytest.fixture
    def relay(self, project, use_port):
        with Relay(0) as relay:

            def choose(port):
                relay.upstream = ("127.0.0.1", port)
                return relay.port

            project.configure(database_timeout=1, retry_base=0.05, retry_max=0.05)
            use_port(choose)
            yield relay

    def test_a_call_gives_up_and_the_next_one_works(self, project, relay, caplog):
        app_id = project.add_endpoint()
        relay.freeze()
        with pytest.raises(DatabaseUnavailable, match="did not answer within 1 s"):
            project.customer().pause(app_id)
        project.customer().pause(app_id)
        assert "Closed a database connection that did not answer" in caplog.text

    def test_a_transaction_gives_up_if_new_connections_hang_too(self, project, relay, beside):
        def suspend():
            project.staff().standing()  # This opens the thread's connection.
            relay.fault = lambda _: "swallow"
            with pytest.raises(DatabaseUnavailable, match="did not answer within 1 s"):
                project.staff().suspend("Unpaid.")

        try:
            beside(suspend).result(60)  # By itself, psycopg waits 130 s for a connection.
        finally:
            relay.fault = lambda _: None

    def test_a_flush_is_put_off_and_doctor_says_why(self, site, project, relay):
        app_id = project.add_endpoint()
        project.publish(1)
        relay.freeze()
        flush_app(app_id)
        problems = [found.message for found in diagnose(site.current, 0) if found.check == "apps"]
        assert "did not answer" in problems[0]
        deliver_until(project.arrived)

    def test_doctor_does_not_take_a_distant_database_for_a_hung_one(self, site, relay):
        """Reading all the tables' layouts takes dozens of queries, and longer than one deadline."""
        relay.fault = lambda _: time.sleep(0.03)
        assert [found for found in diagnose(site.current, 0) if found.check == "database"] == []

    def test_a_call_gives_up_on_a_new_connection_that_is_never_answered(self, project, relay):
        app_id = project.add_endpoint()
        relay.fault = lambda _: "swallow"
        for _ in range(2):  # The first call finds its connection open.
            with pytest.raises(DatabaseUnavailable):
                project.hub.endpoints([app_id])
        relay.fault = lambda _: None


class TestAPoolerWithNoConnectionToSpare:
    @needs_postgres
    def test_the_first_call_of_a_process_needs_no_second_connection(
        self, project, callers_transaction, monkeypatch
    ):
        project.add_endpoint()
        project.configure()
        with callers_transaction() as sql, monkeypatch.context() as patch:
            sql("SELECT 1")
            patch.setattr(psycopg, "connect", None)
            project.publish(1)
        assert project.states() == ["waiting"]


class TestTheLayout:
    def test_doctor_notices_a_missing_index(self, site, project):
        def problems():
            return [
                found.message for found in diagnose(site.current, 0) if found.check == "database"
            ]

        table = "webhook_batch_sentevent"
        name = {"celery_webhook_batch.contrib.django.connector": "webhook_batch_link_position"}.get(
            type(project.store.db.connector).__module__, f"{table}_position"
        )
        on_its_table = f" ON {table}" * project.store.db.dialect.limits_statements
        assert problems() == []
        project.sql(f"DROP INDEX {name}{on_its_table}")
        try:
            assert problems() == [
                f"The database lacks the index on '{table} (position)', so it is slow."
            ]
        finally:
            project.sql(f"CREATE INDEX {name} ON {table} (position)")


class TestLargeRows:
    def test_endpoints_and_erasures_with_much_json_are_read(self, project):
        """MySQL cannot sort a row that is larger than its sort buffer."""
        many = [f"{'a' * 240}.{number}" for number in range(1000)]
        app_ids = [project.add_endpoint(event_types=many) for _ in range(3)]
        assert [endpoint.app_id for endpoint in project.store.endpoints_of("t")] == app_ids
        assert len(project.store.endpoints(app_ids)) == 3
        for _ in range(2):
            project.store.add_erasure(Erasure(many * 4, {}, project.store.now()))
        assert len(project.store.erasures(9)) == 2
