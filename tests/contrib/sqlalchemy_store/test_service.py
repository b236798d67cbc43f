"""`TenantWebhooks` and `history`, inside and outside a session's transaction."""

import os
from contextlib import suppress
from dataclasses import replace

import pytest
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from celery_webhook_batch import (
    ConfigurationError,
    WrongState,
    buffer_event,
    buffer_events,
    flush_app,
    operations,
)
from celery_webhook_batch.contrib.sqlalchemy import (
    InvalidEndpoint,
    LimitReached,
    NotFound,
    TenantWebhooks,
    history,
    in_transaction,
    publish,
)
from tests.support.docs import run_example

from .helpers import deliver


def test_the_example_of_signing_up(site, session, capsys):
    run_example("sign_up.py", session=session, url=site.receiver.url)
    assert capsys.readouterr().out == "account.opened {'plan': 'free'} waiting\n"


def test_the_services_errors_can_be_imported_from_the_integration(site, make_endpoint, monkeypatch):
    service, app_id = TenantWebhooks("t"), make_endpoint().app_id
    with pytest.raises(InvalidEndpoint):
        service.update(app_id, url="http://10.0.0.1/")
    with pytest.raises(NotFound):
        TenantWebhooks("T").endpoint(app_id)
    monkeypatch.setattr(TenantWebhooks, "most_endpoints", 1)
    with pytest.raises(LimitReached):
        service.create(url=site.receiver.url)


def test_what_is_done_in_a_transaction_commits_or_rolls_back_with_it(site, engine, make_endpoint):
    if engine.name != "sqlite":
        with (
            Session(engine.execution_options(isolation_level="REPEATABLE READ")) as session,
            in_transaction(session),
            pytest.raises(ConfigurationError, match="READ COMMITTED"),
        ):
            history.erase_text("nika")
        engine = engine.execution_options(isolation_level="READ COMMITTED")
    session = Session(engine)
    app_id = make_endpoint().app_id
    site.receiver.fail(503)
    publish(session, "a", "nika", tenant="t")
    session.commit()
    flush_app(app_id)
    for commits in (False, True):
        with in_transaction(session):
            with suppress(ZeroDivisionError), session.begin_nested():
                erased = history.erase_text("nika", tenant="t")
                1 / commits
            assert not erased.is_finished
            session.commit()
        assert (
            erased.is_finished,
            bool(operations.status(app_id).bytes),
            bool(history.events()),
        ) == (commits, not commits, not commits)


def test_a_resend_sees_an_erasure_since_its_session_first_read(site, session, beside):
    buffer_events("acme", ["nika", "kim"])
    flush_app("acme")
    with in_transaction(session):
        [batch] = history.search("nika")
        beside(lambda: history.erase_text("nika", app_ids=["acme"])).result(20)
        with pytest.raises(WrongState, match="erased"):
            history.resend(batch)
    assert list(operations.peek("acme")) == []


def test_what_the_history_finds_can_be_resent_and_erased(site, session, make_endpoint):
    app_id = make_endpoint().app_id
    publish(session, "a", {"order": 7}, tenant="t")
    session.commit()
    deliver(site)
    buffer_event("acme", {"order": 7})
    flush_app("acme")
    published, buffered = site.receiver.requests
    batches = history.search("order 7")
    assert [batch.body.encode() for batch in batches] == [buffered.body, published.body]
    history.resend(batch := batches[1])
    flush_app(app_id)
    assert (site.receiver.requests[-1].body, len(history.attempts(batch))) == (published.body, 2)
    assert history.erase(history.events(data={"order": 7})) == 1


def test_credentials_stay_out_of_a_database_error(site, session, make_endpoint):
    endpoint = make_endpoint(path="/hunter2", headers={"X-Key": "hunter2"})
    with pytest.raises(DBAPIError) as caught, in_transaction(session):
        site.runtime.hub.store.add_endpoint(replace(endpoint, tenant=None, creation_digest=None))
    assert "hunter2" not in f"{caught.value} {caught.value.orig} {caught.value.params}"


if os.environ.get("TEST_DATABASE"):  # SQLite has one writer at a time.

    def test_an_open_sign_up_holds_up_no_other_and_counts_all(
        session, make_endpoint, beside, monkeypatch
    ):
        with in_transaction(session):
            make_endpoint("a")
            for tenant in "bc":
                beside(lambda tenant=tenant: make_endpoint(tenant)).result(20)
            monkeypatch.setattr(TenantWebhooks, "most_endpoints", 1)
            with pytest.raises(LimitReached):
                TenantWebhooks("c").create(url="https://a.example/")
