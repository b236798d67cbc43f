"""The suites of the portal and the API under Flask and FastAPI, and what is particular to each."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import fastapi
import flask
import pytest
from flask_babel import Babel
from flask_login import LoginManager, UserMixin
from flask_wtf import CSRFProtect

from celery_webhook_batch.contrib import fastapi as for_fastapi
from celery_webhook_batch.contrib import flask as for_flask
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, portal_link
from harness.processes import wait_until
from tests.support.docs import run_example
from tests.support.suites import add_suites
from tests.web import serving
from tests.web.reading import fields_of
from tests.web.support import Portal


def flask_shop():
    app = flask.Flask("shop")
    app.secret_key, user = "k", type("User", (UserMixin,), {"id": 1, "account_id": "t"})()
    LoginManager(app).request_loader(
        lambda request: user if request.headers.get("Authorization") == "Bearer right" else None
    )
    run_example("flask_portal.py", app=app)
    return serving.wsgi(app), run_example("flask_api.py", app=app)["api_tenant"]


def fastapi_shop():
    async def account_with_key(key):
        return "t" if key == "right" else None

    run_example("fastapi_portal.py", app=(app := fastapi.FastAPI()))
    names = run_example("fastapi_api.py", app=app, account_with_key=account_with_key)
    return serving.asgi(app), names["api_tenant"]


@pytest.fixture(scope="module", params=[flask_shop, fastapi_shop], ids=["flask", "fastapi"])
def shop(request):
    running, api_tenant = request.param()
    with running as address:
        yield address, api_tenant


@pytest.fixture
def server(shop):
    return shop[0]


@pytest.fixture
def limited():
    return TenantWebhooks


@pytest.fixture
def use_smtp(site):
    def use(port):
        site.configure(mailer=run_example("mailer.py", SMTP_HOST=f"127.0.0.1:{port}")["send_mail"])

    return use


def test_the_api_joins_the_frameworks_own_authentication(portal, shop):
    portal.configure(api_tenant=shop[1])
    headers = [{}, *({"Authorization": f"Bearer {key}"} for key in ("wrong", "right"))]
    answers = [portal.browser(**one).get("/api/endpoints") for one in headers]
    assert [one.status_code for one in answers] == [401, 401, 200]


def test_a_database_that_is_down_gives_a_page(portal, tmp_path):
    customer = portal.customer()
    portal.configure(database=f"sqlite:///{tmp_path}/missing/db")
    page = customer.get("/webhooks/")
    assert (page.status_code, "problem on our side" in page.text) == (503, True)
    portal.configure(api_tenant=lambda request: "t")
    answer = customer.get("/api/endpoints")
    assert (answer.status_code, "missing" in answer.text) == (503, False)


def test_beside_flasks_extensions_and_under_a_variable_prefix(site, monkeypatch):
    monkeypatch.setattr("celery._state.default_app", None)
    app = flask.Flask("shop")
    app.secret_key = "k"
    Babel(app, locale_selector=lambda: "de")
    CSRFProtect(app).exempt(for_flask.portal)
    app.register_blueprint(for_flask.portal, url_prefix="/<shop>/hooks")
    with serving.wsgi(app) as address:
        (portal := Portal(site, address)).configure(portal_url=f"{address}/é/hooks/")
        browser = portal.browser(**{"Accept-Language": "en"})
        page = browser.get(portal_link("t"))
        assert "Endpunkte" in page.text
        assert "Kein Zugriff" in browser.post("/é/hooks/leave/", data=fields_of(page.text)).text


def test_fastapis_dependencies_and_root_path_apply(site, monkeypatch):
    def staff_only(x_staff: str = fastapi.Header()): ...

    monkeypatch.setattr("celery._state.default_app", None)
    app = fastapi.FastAPI()
    app.include_router(
        for_fastapi.portal, prefix="/webhooks", dependencies=[fastapi.Depends(staff_only)]
    )
    with serving.asgi(app, root_path="/behind") as address:
        browser, link = Portal(site, address).browser(), portal_link("t")
        assert browser.get(link).status_code == 422
        entered = browser.get(link, headers={"X-Staff": "1"}, follow_redirects=False)
        assert entered.headers["Location"] == "/behind/webhooks/"
        assert browser.get("/openapi.json").json()["paths"] == {}


def test_pages_that_hang_leave_fastapis_own_threads_alone(site, monkeypatch):
    def hang(request):
        hanging.append(request)
        release.wait()

    monkeypatch.setattr("celery._state.default_app", None)
    monkeypatch.setattr(for_fastapi, "_LONGEST_WAIT", 1)
    hanging, release, app = [], threading.Event(), fastapi.FastAPI()
    app.get("/own")(lambda: "ours")
    app.include_router(for_fastapi.portal)
    with serving.asgi(app) as address, ThreadPoolExecutor(45) as threads, ExitStack() as stack:
        stack.callback(release.set)
        (portal := Portal(site, address)).configure(portal_tenant=hang)
        pages = [threads.submit(portal.browser().get, "/") for _ in range(45)]
        wait_until(lambda: len(hanging) + sum(one.done() for one in pages) == 45)
        assert portal.browser().get("/own").json() == "ours"
    assert Counter(one.result().status_code for one in pages).keys() == {403, 503}


add_suites("tests.web", globals())
