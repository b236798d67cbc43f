"""Runs the portal's and the API's test suites under Flask and FastAPI, and adds tests for each."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from operator import attrgetter
from types import SimpleNamespace
from typing import Annotated
from urllib.parse import urlencode

import fastapi
import flask
import pytest
from fastapi.security import APIKeyHeader
from flask_babel import Babel
from flask_login import LoginManager, UserMixin
from flask_talisman import Talisman
from flask_wtf import CSRFProtect

from celery_webhook_batch import Access
from celery_webhook_batch.contrib import fastapi as for_fastapi
from celery_webhook_batch.contrib import flask as for_flask
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, portal_link
from harness.processes import wait_until
from tests.support.docs import run_example
from tests.support.suites import add_suites
from tests.web import serving
from tests.web.reading import fields_of
from tests.web.support import Portal

USER = {"id": 1, "account_id": "t", "email": "support@shop.example", "role": "support"}


def flask_shop():
    app = flask.Flask("shop")
    app.secret_key, user = "k", type("User", (UserMixin,), USER)()
    LoginManager(app).request_loader(
        lambda request: user if request.headers.get("Authorization") == "Bearer right" else None
    )
    run_example("flask_portal.py", app=app)
    console_staff = run_example("flask_console.py", app=app)["console_staff"]
    return serving.wsgi(app), run_example("flask_api.py", app=app)["api_tenant"], console_staff


def fastapi_shop():
    async def account_with_key(key):
        return "t" if key == "right" else None

    def signed_in_user(authorization: Annotated[str, fastapi.Header()] = ""):
        return SimpleNamespace(**USER) if authorization == "Bearer right" else None

    run_example("fastapi_portal.py", app=(app := fastapi.FastAPI()))
    names = run_example("fastapi_api.py", app=app, account_with_key=account_with_key)
    console = run_example("fastapi_console.py", app=app, signed_in_user=signed_in_user)
    return serving.asgi(app), names["api_tenant"], console["console_staff"]


@pytest.fixture(scope="module", params=[flask_shop, fastapi_shop], ids=["flask", "fastapi"])
def shop(request):
    running, *functions = request.param()
    with running as address:
        yield address, *functions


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
    answers = [portal.browser(**header).get("/api/endpoints") for header in headers]
    assert [answer.status_code for answer in answers] == [401, 401, 200]


def test_the_console_joins_the_frameworks_own_authentication(portal, shop):
    portal.configure(console_staff=shop[2])
    headers = [{}, *({"Authorization": f"Bearer {key}"} for key in ("wrong", "right"))]
    answers = [portal.browser(**header).get("/ops/webhooks/") for header in headers]
    assert [answer.status_code for answer in answers] == [403, 403, 200]
    assert USER["email"] in answers[2].text


def test_the_console_tells_only_staff_that_the_key_is_missing(portal, sign_in):
    portal.configure(secret_key=None)
    assert "webhook_batch_secret_key" in sign_in().read("overview")
    assert portal.browser().get("/ops/webhooks/").status_code == 403


def test_any_callable_that_takes_the_request_can_find_the_tenant(portal):
    @dataclass
    class Unhashable:
        def __call__(self, request):
            return "t"

    def annotated_for_type_checkers(request: "Missing"):  # noqa: F821
        return "t"

    for find_tenant in (Unhashable(), annotated_for_type_checkers, attrgetter("method")):
        portal.configure(api_tenant=find_tenant)
        assert portal.browser().get("/api/endpoints").status_code == 200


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
        left = browser.post("/é/hooks/leave/", data=fields_of(page.text))
        assert "Sie haben die Webhooks verlassen" in left.text


def test_flask_talisman_leaves_the_portal_its_own_rules_on_framing(site, monkeypatch):
    monkeypatch.setattr("celery._state.default_app", None)
    app = flask.Flask("shop")
    app.get("/own")(lambda: "ours")
    app.register_blueprint(for_flask.portal, url_prefix="/webhooks")
    Talisman(app)
    with serving.wsgi(app) as address:
        browser = (portal := Portal(site, address)).browser(**{"X-Forwarded-Proto": "https"})
        assert browser.get("/webhooks/").headers["X-Frame-Options"] == "DENY"
        portal.configure(portal_frame_ancestors=["https://app.example"])
        framed, project_page = (browser.get(path).headers for path in ("/webhooks/", "/own"))
    assert "frame-ancestors https://app.example;" in framed["Content-Security-Policy"]
    assert ("X-Frame-Options" in framed, "Strict-Transport-Security" in framed) == (False, True)
    assert project_page["X-Frame-Options"] == "SAMEORIGIN"


@pytest.mark.parametrize("framework", ["flask", "fastapi"])
def test_the_projects_later_routes_under_the_apis_prefix_stay_its_own(site, monkeypatch, framework):
    monkeypatch.setattr("celery._state.default_app", None)
    if framework == "flask":
        running = serving.wsgi(app := flask.Flask("shop"))
        app.register_blueprint(for_flask.api, url_prefix="/<shop>/api")
    else:
        running = serving.asgi(app := fastapi.FastAPI())
        app.include_router(for_fastapi.api, prefix="/{shop}/api")

    def project_view(shop: str):
        return {"own": shop}

    for path in ("orders/", "events/", ""):
        app.get(f"/<shop>/api/{path}" if framework == "flask" else f"/{{shop}}/api/{path}")(
            project_view
        )
    with running as address:
        browser = Portal(site, address).browser()
        for path in ("orders/", "orders", "events/", ""):
            assert browser.get(f"/a/api/{path}").json() == {"own": "a"}
        assert browser.post("/a/api/orders/").status_code == 405
        problems = [browser.get(f"/a/api/{path}").json() for path in ("events", "endpoints/", "x")]
    assert [problem["status"] for problem in problems] == [401, 401, 404]


def account_of(key: Annotated[str, fastapi.Depends(APIKeyHeader(name="X-API-Key"))]):
    if key != "right":
        raise fastapi.HTTPException(402 if key == "unpaid" else 401)
    yield "t"


def by_default_value(account=fastapi.Depends(account_of)):  # noqa: B008
    return account


async def by_annotation(account: "Annotated[str, fastapi.Depends(account_of)]"):
    return account


async def beside_the_request(request, account: Annotated[str, fastapi.Depends(account_of)]):
    return request.path_params["shop"] and account


def by_header_and_path(shop: str, x_api_key: Annotated[str, fastapi.Header()]):
    if x_api_key == "unpaid":
        raise fastapi.HTTPException(402)
    return x_api_key == "right" and shop


async def open_session():
    yield "t"


async def with_an_async_session(
    session: Annotated[str, fastapi.Depends(open_session)],
    account: Annotated[str, fastapi.Depends(account_of)],
    request,
):
    return request.path_params["shop"] == session and account


@pytest.mark.parametrize(
    "find_tenant",
    [
        by_default_value,
        by_annotation,
        beside_the_request,
        by_header_and_path,
        with_an_async_session,
    ],
)
def test_the_function_that_finds_the_tenant_can_be_a_fastapi_dependency(
    site, monkeypatch, find_tenant
):
    def statuses(path):
        keys = [{}, *({"X-API-Key": key} for key in ("wrong", "unpaid", "right"))]
        return [portal.browser(**headers).get(path).status_code for headers in keys]

    monkeypatch.setattr("celery._state.default_app", None)
    app = fastapi.FastAPI()
    app.include_router(for_fastapi.api, prefix="/{shop}/api")
    app.include_router(for_fastapi.portal, prefix="/{shop}/webhooks")
    with serving.asgi(app) as address:
        portal = Portal(site, address)
        portal.configure(api_tenant=find_tenant, portal_tenant=find_tenant)
        portal.configure(portal_url=f"{address}/t/webhooks")
        path = f"endpoints/{portal.add_endpoint()}"
        assert statuses(f"/t/api/{path}?shop=other") == [401, 401, 402, 200]
        assert statuses(f"/t/webhooks/{path}/") == [403, 403, 402, 200]
        assert portal.browser().get(portal.link()).status_code == 200
        changed = portal.browser(**{"X-API-Key": "right"}).patch(
            f"/t/api/{path}", json={"description": "x"}
        )
        assert changed.json()["description"] == "x"
        if find_tenant is not by_header_and_path:
            app.dependency_overrides[account_of] = lambda: "t"
            assert statuses(f"/t/api/{path}") == [200] * 4


@pytest.fixture
def under_fastapi(site, monkeypatch):
    monkeypatch.setattr("celery._state.default_app", None)
    app = fastapi.FastAPI()
    app.include_router(for_fastapi.api, prefix="/{shop}/api")
    app.include_router(for_fastapi.portal, prefix="/webhooks")
    with serving.asgi(app) as address:
        yield Portal(site, address)


def test_a_dependency_needs_no_mark_to_take_a_variable_of_the_prefix(under_fastapi):
    def alone(shop: str):
        return shop

    def with_the_request(request: fastapi.Request, shop: str):
        return request.method == "GET" and shop

    for find_tenant in (alone, with_the_request):
        under_fastapi.configure(api_tenant=find_tenant)
        path = f"api/endpoints/{under_fastapi.add_endpoint()}"
        answers = [under_fastapi.browser().get(f"/{shop}/{path}") for shop in "tu"]
        assert [answer.status_code for answer in answers] == [200, 404]


def test_a_dependency_can_return_an_access(under_fastapi):
    async def find_access(account: Annotated[str, fastapi.Depends(account_of)]) -> Access:
        return Access(account, read_only=True)

    under_fastapi.configure(api_tenant=find_access)
    browser = under_fastapi.browser(**{"X-API-Key": "right"})
    path = f"/t/api/endpoints/{under_fastapi.add_endpoint()}"
    assert (browser.get(path).status_code, browser.delete(path).status_code) == (200, 403)


def test_a_dependency_runs_once_and_keeps_its_cookie_and_background_task(under_fastapi):
    async def find_tenant(response: fastapi.Response, tasks: fastapi.BackgroundTasks):
        response.set_cookie("session", "renewed")
        tasks.add_task(steps.append, "task")
        steps.append("opened")
        yield "t"
        steps.append("closed")

    steps, browser = [], under_fastapi.browser()
    under_fastapi.configure(api_tenant=find_tenant)
    # Polling does not call `api_tenant`.
    assert browser.post("/t/api/poll", json={}).status_code == 401
    assert browser.get("/t/api/endpoints").cookies["session"] == "renewed"
    wait_until(lambda: len(steps) >= 3)
    assert sorted(steps) == ["closed", "opened", "task"]


def test_a_form_in_chunks_is_still_read_after_a_dependency(under_fastapi):
    under_fastapi.configure(portal_tenant=by_default_value)
    browser = under_fastapi.browser(**{"X-API-Key": "right"})
    form = fields_of(browser.get("/webhooks/endpoints/new/").text)
    chunks = iter([urlencode(form | {"url": under_fastapi.receiver.url}).encode()])
    added = browser.post(
        "/webhooks/endpoints/new/", content=chunks, headers={"Connection": "close"}
    )
    assert "The endpoint was added." in added.text


@pytest.mark.parametrize("is_mounted", [False, True])
def test_a_catch_all_gets_unknown_paths_but_not_ours_with_a_slash(site, monkeypatch, is_mounted):
    monkeypatch.setattr("celery._state.default_app", None)
    app, front_end = fastapi.FastAPI(), fastapi.FastAPI()
    app.include_router(for_fastapi.api, prefix="/api")
    app.get("/api/events/")(lambda: "own")
    (front_end if is_mounted else app).get("/{rest:path}")(lambda: "front end")
    app.mount("/", front_end)
    with serving.asgi(app) as address:
        browser = Portal(site, address).browser()
        answers = [browser.get(f"/api/{path}") for path in ("endpoints/", "events/", "x")]
    assert answers[0].status_code == 401
    assert [answer.json() for answer in answers[1:]] == ["own", "front end"]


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
        assert entered.headers["Location"].startswith("/behind/webhooks/?")
        assert browser.get("/openapi.json").json()["paths"] == {}


def test_pages_that_hang_leave_fastapis_own_threads_alone(site, monkeypatch):
    def hang(request):
        hanging.append(request)
        release.wait()

    monkeypatch.setattr("celery._state.default_app", None)
    monkeypatch.setattr(for_fastapi, "_MAX_THREAD_WAIT_SECONDS", 1)
    hanging, release, app = [], threading.Event(), fastapi.FastAPI()
    app.get("/own")(lambda: "ours")
    app.include_router(for_fastapi.portal)
    with serving.asgi(app) as address, ThreadPoolExecutor(45) as threads, ExitStack() as stack:
        stack.callback(release.set)
        (portal := Portal(site, address)).configure(portal_tenant=hang)
        pages = [threads.submit(portal.browser().get, "/") for _ in range(45)]
        wait_until(lambda: len(hanging) + sum(page.done() for page in pages) == 45)
        assert portal.browser().get("/own").json() == "ours"
    assert Counter(page.result().status_code for page in pages).keys() == {403, 503}


add_suites("tests.web", globals())
