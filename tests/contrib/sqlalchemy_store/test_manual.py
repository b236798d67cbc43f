"""The manual's examples for SQLAlchemy, Flask and FastAPI do what their pages say."""

import asyncio
import sys
from types import SimpleNamespace

import fastapi
import httpx
import pytest
from celery import _state
from sqlalchemy import JSON, create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from celery_webhook_batch import flush_app
from celery_webhook_batch.contrib.fastapi import api, portal
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, history, in_transaction, publish
from tests.support.docs import run_example
from tests.web import serving

from .helpers import Base, Order, deliver


def add_module(monkeypatch, name, **attributes):
    monkeypatch.setitem(sys.modules, name, SimpleNamespace(**attributes, __spec__=None))


@pytest.fixture
def celery_app(site, monkeypatch):
    """A Celery app whose settings have not been read yet, and that a server's threads find."""
    app = site.app()
    monkeypatch.setattr(_state, "default_app", app)
    return app


def test_the_set_up_is_enough_to_publish(site, tmp_path, monkeypatch):
    monkeypatch.setenv("REDIS_URL", site.redis.url)
    monkeypatch.setenv("DATABASE_URL", url := f"sqlite:///{tmp_path}/shop.db")
    metadata = run_example("sqlalchemy_setup.py", __name__=__name__)["Base"].metadata
    metadata.create_all(engine := create_engine(url))
    app_id = TenantWebhooks("acme").create(kind="poll").app_id
    with Session(engine) as session, session.begin():
        publish(session, "order.paid", 42, tenant="acme")
    engine.dispose()
    assert [event.deliveries for event in history.events()] == [{app_id: "waiting"}]


def test_a_paid_order_is_published(site, session, make_endpoint):
    make_endpoint("acme")
    session.add(order := Order(id=42))
    order.account_id = "acme"
    event_id = run_example("publish_with_sqlalchemy.py")["mark_paid"](session, order)
    assert deliver(site) == [{"order": 42}]
    assert site.receiver.events()[0]["id"] == event_id


def test_an_async_session_adds_an_endpoint(site, tmp_path):
    async def sign_up():
        async_engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db")
        async with async_engine.begin() as connection:
            await connection.run_sync(Base.metadata.create_all)
        async with AsyncSession(async_engine) as session:
            endpoint = await add_endpoint(session, "acme", site.receiver.url)
        await async_engine.dispose()
        return endpoint.app_id

    site.configure(database=f"sqlite:///{tmp_path}/shop.db").app()
    add_endpoint = run_example("async_sign_up.py")["add_endpoint"]
    app_id = asyncio.run(sign_up())
    assert [endpoint.app_id for endpoint in TenantWebhooks("acme").endpoints()] == [app_id]


def test_an_endpoint_is_added_tested_and_paused(site):
    names = run_example("own_api_with_sqlalchemy.py", url=site.receiver.url)
    [request] = site.receiver.requests
    assert (request.events[0]["type"], request.status) == ("webhook.ping", names["answer"].status)
    assert names["webhooks"].health(names["endpoint"].app_id).state == "paused"


def test_an_event_is_found_and_erased(session, make_endpoint, capsys):
    app_id = make_endpoint("acme").app_id
    found = publish(session, "order.paid", {"order": 42, "by": "erika@example.com"}, tenant="acme")
    kept = publish(session, "order.paid", {"order": 43}, tenant="acme")
    session.commit()
    run_example("find_with_sqlalchemy.py")
    run_example("erase_with_sqlalchemy.py")
    printed = capsys.readouterr().out.splitlines()
    assert printed == [f"{found} {{'{app_id}': 'waiting'}}", "1 []", "1 True"]
    assert [event.event_id for event in history.events()] == [kept]


def test_a_tenants_erasure_follows_the_session(engine, session, make_endpoint):
    if engine.name != "sqlite":  # An erasure is refused at MariaDB's default level.
        session.bind = engine.execution_options(isolation_level="READ COMMITTED")
    make_endpoint("acme")
    publish(session, "order.paid", {}, tenant="acme")
    session.commit()
    for end, events_left in ((session.rollback, 1), (session.commit, 0)):
        with in_transaction(session):
            assert history.erase_tenant("acme").remaining == 1
        end()
        assert len(history.events()) == events_left
    assert history.erasure_progress("acme").is_erased
    assert history.usage("2020-01-01") == []


def test_a_buffered_event_follows_its_transaction(site, session):
    run_example("transaction_with_sqlalchemy.py")["place"](session, Order(id=42))
    flush_app("acme")
    assert site.receiver.events("/acme") == [{"type": "order.placed", "id": 42}]


@pytest.mark.parametrize("name", ["flask_partners.py", "fastapi_partners.py"])
def test_a_partner_in_the_settings_gets_its_event(site, celery_app, monkeypatch, name):
    monkeypatch.setenv("ACME_URL", f"{site.receiver.url}/partner")
    monkeypatch.setenv("ACME_SECRET", site.receiver.secret)
    if coroutine := run_example(name, celery_app=celery_app)["report_shipment"](42):
        asyncio.run(coroutine)
    flush_app("acme")
    assert site.receiver.events("/partner") == [{"type": "order.shipped", "id": 42}]


def test_the_route_redirects_into_the_portal(celery_app, monkeypatch):
    monkeypatch.setenv("PORTAL_SECRET_KEY", "k" * 32)
    run_example("portal_conf.py", celery_app=celery_app)
    app = fastapi.FastAPI()
    app.include_router(portal, prefix="/webhooks")
    run_example("portal_redirect_with_fastapi.py", app=app, current_account_id=lambda: "acme")

    async def visit():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, follow_redirects=True) as browser:
            return await browser.get("https://shop.example/account/webhooks")

    page = asyncio.run(visit())
    assert (page.status_code, page.url.path) == (200, "/webhooks/")
    assert "acme" in page.text


def test_a_customer_adds_and_tests_an_endpoint_through_the_api(site, celery_app, monkeypatch):
    def api_tenant(request):
        return {"Bearer right": "acme"}.get(request.headers.get("Authorization"))

    add_module(monkeypatch, "shop", api_tenant=api_tenant)
    run_example("api_conf.py", celery_app=celery_app)
    app = fastapi.FastAPI()
    app.include_router(api, prefix="/api")
    with serving.asgi(app) as address:
        names = run_example(
            "api_client.py", API_URL=f"{address}/api/", API_KEY="right", url=site.receiver.url
        )
    [endpoint], [request] = TenantWebhooks("acme").endpoints(), site.receiver.requests
    assert (names["secret"], names["test"]["status"]) == (endpoint.secret, request.status)
    location = names["response"].headers["Location"]
    assert location == f"https://shop.example/api/endpoints/{endpoint.app_id}"


def test_old_hooks_are_imported_once(site, session, celery_app, monkeypatch, capsys):
    class OldBase(DeclarativeBase):
        pass

    class Hook(OldBase):
        __tablename__ = "hooks"
        id: Mapped[int] = mapped_column(primary_key=True)
        account_id: Mapped[int]
        url: Mapped[str] = mapped_column(default=site.receiver.url)
        secret: Mapped[str] = mapped_column(default="a plain text")
        events: Mapped[list] = mapped_column(JSON, default=["order.*"])
        active: Mapped[bool] = mapped_column(default=True)

    add_module(monkeypatch, "acme_format", **run_example("acme_format.py"))
    run_example("acme_conf.py", celery_app=celery_app)
    OldBase.metadata.create_all(old_engine := create_engine("sqlite://"))
    with Session(old_engine) as old_session:
        old_session.add(Hook(id=7, account_id=7))
        old_session.add(Hook(id=8, account_id=8, active=False))
        old_session.add(Hook(id=9, account_id=8, url="http://10.0.0.1/"))
        for _ in range(2):
            run_example("acme_import_with_sqlalchemy.py", session=old_session, Hook=Hook)
    old_engine.dispose()
    refusal = "Hook 9 was not imported: The URL must be a public address.\n"
    assert capsys.readouterr().out == refusal * 2
    [active], [inactive] = (TenantWebhooks(tenant).endpoints() for tenant in (7, 8))
    assert (active.enabled, inactive.enabled, active.secret) == (True, False, "a plain text")
    run_example("test_acme_with_sqlalchemy.py")["test_the_request_is_as_before"](session)


@pytest.mark.parametrize("framework", ["flask", "fastapi"])
def test_the_typed_event_examples(site, tmp_path, monkeypatch, framework):
    async def with_async_session():
        async_engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db")
        async with AsyncSession(async_engine) as async_session:
            await announce(async_session, order)
        await async_engine.dispose()

    add_module(monkeypatch, "shop_events", **run_example("shop_events.py", __name__="shop_events"))
    Base.metadata.create_all(engine := create_engine(url := f"sqlite:///{tmp_path}/shop.db"))
    order = SimpleNamespace(id=42, total="19.90", account_id="acme")
    with Session(engine) as session:
        names = {
            "celery_app": site.configure(database=url).app(),
            "db": SimpleNamespace(session=session),
        }
        announce = run_example(f"typed_with_{framework}.py", **names)["announce_payment"]
        TenantWebhooks("acme").create(kind="poll")
        announce(order) if framework == "flask" else asyncio.run(with_async_session())
    engine.dispose()
    [event] = history.events()
    assert (event.event_type, event.data["orderId"]) == ("order.paid", 42)
