"""`TenantWebhooks`, the history, and what workers do beside sending."""

import os
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta

import pytest
from cryptography.fernet import Fernet
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from celery_webhook_batch import (
    ConfigurationError,
    WrongState,
    buffer_event,
    buffer_events,
    flush_app,
    operations,
    recover,
)
from celery_webhook_batch.contrib.sqlalchemy import (
    InvalidEndpoint,
    LimitReached,
    NotFound,
    TenantWebhooks,
    endpoint_disabled,
    history,
    in_transaction,
    publish,
    publish_many,
)
from tests.support.docs import run_example

from .helpers import deliver


def test_the_example_of_signing_up(site, session, capsys):
    run_example("sign_up.py", session=session, url=site.receiver.url)
    assert capsys.readouterr().out == "account.opened {'plan': 'free'} waiting\n"


def test_a_tenants_service(site, session, make_endpoint, monkeypatch):
    service, app_id = TenantWebhooks("t"), make_endpoint().app_id
    with pytest.raises(InvalidEndpoint) as caught:
        service.update(app_id, url="http://10.0.0.1/", rate_limit="often")
    assert caught.value.problems.keys() == {"url", "rate_limit"}
    with pytest.raises(NotFound):
        TenantWebhooks("T").endpoint(app_id)
    monkeypatch.setattr(TenantWebhooks, "most_endpoints", 1)
    with pytest.raises(LimitReached):
        service.create(url=site.receiver.url)
    assert service.send_test(app_id).delivered
    service.disable(app_id)
    publish_many(session, [("a", 1), ("a", 2)], tenant="t")
    session.commit()
    service.enable(app_id)
    recovery = service.recover(app_id, date(2020, 1, 1))
    assert (service.health(app_id).not_sent, recovery.remaining()) == (0, 2)
    assert (deliver(site)[1:], recovery.remaining()) == ([1, 2], 0)
    service.delete(app_id)
    assert history.events() == history.search("t") == []


def test_what_is_done_in_a_transaction_follows_its_fate(site, engine, make_endpoint):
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


def test_searching_and_resending_batches(site, session, make_endpoint):
    app_id = make_endpoint().app_id
    event_id = publish(session, "a", {"order": 7}, tenant="t")
    session.commit()
    deliver(site)
    buffer_event("acme", {"order": 7})
    flush_app("acme")
    published, buffered = site.receiver.requests
    for words, expected in [
        ("order 7", [buffered, published]),
        ("order 70", []),
        ("ACME", []),
        ("acme", [buffered]),
        *((one, [published]) for one in ("t", app_id, event_id, published.webhook_id)),
    ]:
        assert [one.body.encode() for one in history.search(words)] == [
            one.body for one in expected
        ], words
    assert [len(history.search("order 7", tenant=one)) for one in "tu"] == [1, 0]
    assert history.search(published.webhook_id, tenant="u") == history.search("t", tenant="u") == []
    history.resend(batch := history.search(event_id)[0])
    flush_app(app_id)
    assert (site.receiver.requests[-1].body, len(history.attempts(batch))) == (published.body, 2)
    assert history.erase(history.events(data={"order": 7})) == 1
    assert len(history.search("order 7")) == 1


def test_mail_and_disabling(site, session, make_endpoint, listen):
    mails, disabled = [], listen(endpoint_disabled)
    site.configure(mailer=lambda *parts: mails.append(parts)).app()
    app_id, store = make_endpoint(notify_email="ops@acme.example").app_id, site.runtime.hub.store
    site.receiver.fail(410)
    publish(session, "a", 1, tenant="t")
    session.commit()
    flush_app(app_id)
    [old] = store.endpoints([app_id])
    store.update_endpoints([(old, replace(old, failing_since=store.now() - timedelta(days=31)))])
    recover()
    assert [(to, subject.split()[-1]) for to, subject, _ in mails] == [
        ("ops@acme.example", "failing"),
        ("ops@acme.example", "disabled"),
    ]
    assert ("410 Gone" in mails[0][2], [one["endpoint"].enabled for one in disabled]) == (
        True,
        [False],
    )


def test_credentials_are_encrypted_and_stay_out_of_errors(site, session, make_endpoint):
    site.configure(encryption_keys=Fernet.generate_key().decode()).app()
    endpoint = make_endpoint(path="/hunter2", headers={"X-Key": "hunter2"})
    stored = str(session.execute(text("SELECT * FROM webhook_batch_webhookendpoint")).all())
    assert ("hunter2" in stored, endpoint.secret in stored, "hunter2" in repr(endpoint)) == (
        False,
    ) * 3
    site.configure(encryption_keys=None).app()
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
