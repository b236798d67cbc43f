"""Calls that one tenant's people and programs make at the same moment."""

import threading
from concurrent.futures import wait
from contextlib import suppress

import pytest

from celery_webhook_batch.hub.errors import LimitReached

from .support import needs_row_locks

URL = "https://a.example/"


def behind_an_open_call(project, beside, call, *, first_commits):
    """Make a call in a transaction, and three more while it is open. Return their futures."""

    def call_with_the_others():
        together.wait(30)
        return call()

    together = threading.Barrier(4)
    with suppress(ZeroDivisionError), project.store.atomic():
        call()
        others = [beside(call_with_the_others) for _ in range(3)]
        together.wait(30)
        assert not wait(others, timeout=0.3).done  # They cannot end before this does.
        1 / first_commits
    return others


@needs_row_locks
@pytest.mark.parametrize("first_commits", [True, False])
class TestCreatingAtOnce:
    @pytest.mark.parametrize("role", ["customer", "staff"])
    def test_repeats_all_get_the_same_endpoint(self, project, beside, role, first_commits):
        service = getattr(project, role)()
        repeats = behind_an_open_call(
            project,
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
            project, beside, lambda: customer.create(url=URL), first_commits=first_commits
        )
        errors = [type(error) for other in others if (error := other.exception())]
        assert (errors, len(customer.endpoints())) == ([LimitReached] * (2 + first_commits), 1)


@needs_row_locks
class TestPruningKeys:
    def test_a_key_that_is_in_use_does_not_hold_up_pruning(self, project, store, beside):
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
