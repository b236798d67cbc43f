"""The deadline and the rate limit on customers' searches."""

import pytest

from celery_webhook_batch.hub.errors import LimitReached
from celery_webhook_batch.hub.tenants import limits
from tests.support.searches import make_searches_endless

from .support import deliver, needs_postgres

_RUNNING = {
    "postgresql": "SELECT query FROM pg_stat_activity WHERE state = 'active'",
    "mariadb": "SELECT info FROM information_schema.processlist",
    "mysql": "SELECT info FROM information_schema.processlist",
    "sqlite": "SELECT 1",
}


class TestSearchLimits:
    @pytest.fixture
    def customer(self, project):
        project.add_endpoint()
        return project.customer()

    @pytest.mark.parametrize("filters", [{"words": "a"}, {"text": "a"}, {"data": {"a": 1}}])
    def test_the_database_stops_a_slow_search(self, project, customer, monkeypatch, filters):
        project.publish(1)
        make_searches_endless(monkeypatch)
        customer.limits = {"searches": (1, 60)}
        with pytest.raises(LimitReached, match="was stopped after") as stopped:
            customer.events(**filters)
        assert stopped.value.retry_after is None
        assert "endless" not in repr(project.sql(_RUNNING[project.store.db.dialect.name]))
        with pytest.raises(LimitReached, match="The limit is 1 searches"):
            customer.events(**filters)

    def test_a_stopped_search_leaves_the_callers_transaction_whole(
        self, project, customer, callers_transaction, monkeypatch
    ):
        with callers_transaction():
            [first] = project.publish("order")
            assert [event.event_id for event in customer.events(words="order")] == [first]
            make_searches_endless(monkeypatch)
            with pytest.raises(LimitReached, match="was stopped"):
                customer.events(words="order")
            later = project.publish(*range(300))
        assert project.column("webhookevent", "event_id") == [first, *later]

    @needs_postgres
    def test_the_callers_own_timeout_is_kept(
        self, project, customer, callers_transaction, monkeypatch
    ):
        project.publish(1)
        with callers_transaction() as run:
            run("SET LOCAL statement_timeout = '77s'")
            customer.events(words="order")
            assert run("SHOW statement_timeout") == [("77s",)]
            make_searches_endless(monkeypatch)
            with pytest.raises(LimitReached):
                customer.events(words="order")
            assert run("SHOW statement_timeout") == [("77s",)]
        assert project.sql("SHOW statement_timeout") == [("0",)]

    def test_lists_ids_and_staff_are_not_limited(self, project, customer):
        first, second = project.publish("order", "order")
        deliver()
        staff = project.staff()
        customer.limits = staff.limits = {"searches": (0, 60)}
        assert len(staff.events(words="order")) == 2
        assert len(customer.events(event_type="a", state="delivered", since="2020-01-01")) == 2
        assert len(customer.events(words=project.request().webhook_id)) == 2
        assert [event.event_id for event in customer.events(before=second)] == [first]
        assert customer.event(first).event_id == first
        assert customer.events(words="") == []
        assert project.count("limitedaction") == 0

    def test_limits_that_do_not_name_searches_get_the_default(self, project, customer):
        customer.limits = {"recoveries": (1, 60)}
        for _ in range(20):
            customer.events(words="order")
        with pytest.raises(LimitReached, match="The limit is 20 searches") as refused:
            customer.events(words="order")
        assert refused.value.retry_after == 60
        assert project.customer("other").events(words="order") == []

    @pytest.mark.parametrize(("quick_seconds", "counted"), [(60, 1), (0, 4)])
    def test_a_later_page_counts_only_if_it_is_slow(
        self, project, customer, monkeypatch, quick_seconds, counted
    ):
        monkeypatch.setattr(limits, "_QUICK_PAGE_SECONDS", quick_seconds)
        ids, seen = project.publish(*["order"] * 3), [None]
        while page := customer.events(words="order", before=seen[-1], limit=1):
            seen.append(page[0].event_id)
        assert (seen[1:], project.count("limitedaction")) == (ids[::-1], counted)
