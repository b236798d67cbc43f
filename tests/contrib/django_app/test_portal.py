"""Runs the portal's and the API's test suites under Django, and adds Django-specific tests."""

import time
from datetime import datetime, timedelta, timezone

import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.core import mail, signing
from django.core.handlers.asgi import ASGIHandler
from django.core.wsgi import WSGIHandler
from django.http import JsonResponse
from django.test import Client, override_settings
from django.urls import include, path, reverse

from celery_webhook_batch import flush_app
from celery_webhook_batch.contrib.django import TenantWebhooks, portal_link, publish
from tests.contrib.django_app.helpers import Customer, client_with, filled_in, url
from tests.support.docs import run_example
from tests.support.suites import add_suites
from tests.web import serving

USUAL = ["csrf.CsrfViewMiddleware", "clickjacking.XFrameOptionsMiddleware"]


@pytest.fixture(scope="module")
def server():
    middleware = [*settings.MIDDLEWARE, *(f"django.middleware.{name}" for name in USUAL)]
    with override_settings(MIDDLEWARE=middleware):
        application = WSGIHandler()
    with override_settings(ALLOWED_HOSTS=["*"]), serving.wsgi(application) as address:
        yield address


@pytest.fixture
def limited():
    return TenantWebhooks


@pytest.fixture
def use_smtp(site):
    """Return a function that sends mail to an SMTP port, in a project that has no TEMPLATES."""

    def use(port):
        backend = "django.core.mail.backends.smtp.EmailBackend"
        changes = {"EMAIL_BACKEND": backend, "EMAIL_HOST": "127.0.0.1", "EMAIL_PORT": port}
        site.enter_context(override_settings(TEMPLATES=[], **changes))

    return use


def test_a_link_outlasts_a_change_of_key_until_it_is_withdrawn():
    link = portal_link("é", read_only=True)
    with override_settings(SECRET_KEY="new", SECRET_KEY_FALLBACKS=[settings.SECRET_KEY]):
        assert "Read-only" in Customer(link=link).read("home")
    TenantWebhooks("é").revoke_links()
    assert Client().get(link).status_code == 403


def test_a_link_of_version_0_2_counts_as_expired():
    token = signing.dumps(["é", time.time() + 60, True], salt="celery_webhook_batch.portal")
    assert Client().get(reverse("webhook_portal:enter"), {"token": token}).status_code == 403


def test_a_link_ends_with_the_login_beside_it():
    customer = Customer()
    customer.force_login(User.objects.create(username="someone"))
    assert customer.get(url("home")).status_code == 403
    assert customer.get(portal_link("t"), follow=True).status_code == 200
    # End the session as a logout does. The test client's `logout` would drop every cookie.
    Session.objects.all().delete()
    assert customer.get(url("home")).status_code == 403


def test_the_signed_in_user_is_the_actor_unless_the_link_names_one(make_endpoint):
    app_id, user = make_endpoint().app_id, User.objects.create(username="someone")
    browser = Client()
    browser.force_login(user)
    for link in (portal_link("t"), portal_link("t", actor="Ann")):
        browser.get(link)
        browser.get(url("secret", app_id))
    assert [entry.actor for entry in TenantWebhooks("t").audit(2)] == ["Ann", f"user {user.pk}"]
    browser.get(portal_link("t", event_types=["a"]))
    assert browser.get(url("endpoint", app_id)).status_code == 403


def test_djangos_language_comes_between_the_link_and_the_browser():
    def heading(accepted, **link):
        page = Client(headers={"accept-language": accepted}).get(
            portal_link("t", **link), follow=True
        )
        return "Endpunkte" in page.content.decode()

    with override_settings(LANGUAGE_CODE="de", USE_I18N=False):
        assert (heading("en"), heading("de", language="en")) == (True, False)
    middleware = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]
    with override_settings(MIDDLEWARE=middleware, LANGUAGES=[("en-us", "English")]):
        assert not heading("de")


def test_a_projects_templates_have_all_of_django(site, make_endpoint):
    overrides = {
        "webhook_batch/portal/base.html": '{% extends "webhook_batch/portal/base.html" %}'
        '{% load i18n static %}{% block head %}{% static "a.css" %}{% endblock %}'
        '{% block brand %}{% url "webhook_portal:events" %} {% translate "Yes" %}{% endblock %}'
        "{% block account %}{{ request.method }} {{ visit.service.tenant|upper }}{% endblock %}",
        "webhook_batch/notice.txt": "Ours: {{ kind }}\n{{ endpoint.tenant }} {{ error }}",
    }
    options = settings.TEMPLATES[0]["OPTIONS"] | {
        "loaders": [("django.template.loaders.locmem.Loader", overrides)]
    }
    templates = [settings.TEMPLATES[0] | {"APP_DIRS": False, "OPTIONS": options}]
    app_id, mail.outbox = make_endpoint(notify_email="ops@acme.example").app_id, []
    site.receiver.fail(410)
    publish("a", 1, tenant="t")
    with override_settings(TEMPLATES=templates):
        page = Customer(language="de").read("home")
        flush_app(app_id)
    assert all(text in page for text in ("/static/a.css", "/webhooks/events/ Ja", "GET T"))
    assert [(message.subject, message.body) for message in mail.outbox] == [
        ("Ours: failing", "t HTTP 410")
    ]


@pytest.mark.parametrize("use_tz", [True, False])
def test_times_are_in_djangos_zone(make_endpoint, use_tz):
    with override_settings(TIME_ZONE="Asia/Tokyo", USE_TZ=use_tz):
        app_id, customer = make_endpoint(enabled=False, disabled_by="customer").app_id, Customer()
        publish("a", 1, tenant="t")
        assert " JST." in customer.press("act", app_id, "enable")
        since = customer.form("recover", app_id)["since"]
        assert since[:13] in time.strftime("%Y-%m-%dT%H") + time.strftime(
            "%Y-%m-%dT%H", time.localtime(time.time() - 120)
        )
        form = customer.form("recover", app_id) | {"choice": "recover", "send": "1"}
        assert "1 event will be sent" in customer.press("recover", app_id, **form)


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize("zone_suffix", ["Z", ""])
def test_the_apis_times_are_in_utc_whatever_djangos_zone(api, make_endpoint, use_tz, zone_suffix):
    with override_settings(TIME_ZONE="Asia/Tokyo", USE_TZ=use_tz):
        app_id = make_endpoint(enabled=False, disabled_by="customer").app_id
        publish("a", 1, tenant="t")
        now, minute = datetime.now(timezone.utc), timedelta(minutes=1)
        period = {"since": now - minute, "until": now + minute}
        period = {
            name: f"{moment:%Y-%m-%dT%H:%M:%S}{zone_suffix}" for name, moment in period.items()
        }
        assert len(api.get("events", params=period).json()["data"]) == 1
        api.post(f"endpoints/{app_id}/enable", json={"catch_up": False})
        assert api.post(f"endpoints/{app_id}/recover", json=period).json()["total"] == 1


def test_a_link_has_the_prefix_that_a_proxy_strips(site):
    site.configure(portal_url="https://shop.example/shop/webhooks/").app()
    assert portal_link("t").startswith("/shop/webhooks/enter/?token=")


@pytest.mark.parametrize("prefix", ["v2/", "<int:shop>/"])
def test_the_projects_later_urls_under_the_apis_prefix_stay_its_own(prefix):
    class Urls:
        api = "celery_webhook_batch.contrib.django.api.urls"
        urlpatterns = [
            path("api/", include(api)),
            path(prefix, include(([path("api/", include(api))], "nested"))),
            *(
                path(route, lambda request, **_: JsonResponse({"own": True}))
                for route in ("api/orders/", "api/events/", "api/", f"{prefix}api/carts/")
            ),
        ]

    nested = "/v2/api" if prefix == "v2/" else "/7/api"
    middleware = [*settings.MIDDLEWARE, "django.middleware.common.CommonMiddleware"]
    with override_settings(ROOT_URLCONF=Urls, MIDDLEWARE=middleware):
        for project_path in ("/api/orders/", "/api/orders", "/api/events/", f"{nested}/carts/"):
            assert Client().get(project_path, follow=True).json() == {"own": True}
        assert Client().get("/api/").json() == {"own": True}
        if prefix == "v2/":  # Under a variable prefix, unknown paths are left to Django.
            api_paths = ["/api/events", "/api/endpoints/", "/api/x", f"{nested}/x"]
            assert [Client().get(api_path).json()["status"] for api_path in api_paths] == [
                401,
                401,
                404,
                404,
            ]


def test_a_catch_all_gets_unknown_paths_but_not_ours_with_a_slash():
    class Urls:
        urlpatterns = [
            path("api/", include("celery_webhook_batch.contrib.django.api.urls")),
            path("api/events/", lambda request: JsonResponse({"status": "own"})),
            path("<path:rest>", lambda request, rest: JsonResponse({"status": "front end"})),
        ]

    with override_settings(ROOT_URLCONF=Urls):
        answers = [Client().get(f"/api/{rest}") for rest in ("endpoints/", "events/", "x")]
    assert [answer.json()["status"] for answer in answers] == [401, "own", "front end"]


def test_a_body_in_chunks_is_read_under_asgi_and_refused_where_the_server_drops_it(portal):
    portal.configure(api_tenant=lambda request: "t")
    with override_settings(ALLOWED_HOSTS=["*"]), serving.asgi(ASGIHandler()) as address:
        made = portal.browser().post(
            f"{address}/api/endpoints",
            content=iter([b'{"kind":', b' "poll"}']),
            headers={"Content-Type": "application/json"},
        )
    assert made.status_code == 201
    # As under `runserver`, which has no `wsgi.input_terminated`.
    dropped = Client().generic(
        "POST",
        f"/api/endpoints/{made.json()['id']}/rotate_secret",
        headers={"Transfer-Encoding": "chunked", "Content-Type": "application/json"},
    )
    assert dropped.status_code == 411


def test_the_docs_examples(site, monkeypatch):
    assert len(run_example("portal_urls.py", urlpatterns=[])["urlpatterns"]) == 1
    names = run_example("portal_access.py")
    site.configure(portal_tenant=names["tenant_of"]).app()
    assert Client().get(url("home")).status_code == 403
    monkeypatch.setattr(User, "account_id", "acme", raising=False)
    assert "acme" in client_with().get(url("home")).content.decode()


def test_the_api_joins_drfs_authentication(portal, monkeypatch):
    monkeypatch.setattr(User, "account_id", "t", raising=False)
    portal.configure(api_tenant=run_example("api_urls.py", urlpatterns=[])["api_tenant"])
    with override_settings(PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"]):
        User.objects.create_user("someone", password="right")
        tries = [None, ("someone", "wrong"), ("someone", "right")]
        body = {"url": "https://a.example"}
        answers = [
            portal.browser().post("/api/endpoints", json=body, auth=credentials)
            for credentials in tries
        ]
    assert [answer.status_code for answer in answers] == [401, 401, 201]


def test_staff_add_one_that_polls_and_waive_a_verification(site):
    site.configure(verify_urls=True).app()
    staff, page = client_with(), "/admin/webhook_batch/webhookendpoint/"
    form = filled_in(staff.get(f"{page}add/").context["adminform"].form, tenant="t")
    assert "The URL cannot be empty" in staff.post(f"{page}add/", form).content.decode()
    staff.post(f"{page}add/", form | {"kind": "poll"})
    unverified = TenantWebhooks("t").create(url="https://a.example")
    listed = staff.get(page).content.decode()
    assert ("Not polled yet" in listed, "Not verified" in listed) == (True, True)
    assert list(staff.get(page, {"state": "unverified"}).context["cl"].result_list) == [unverified]
    staff.post(f"{page}{unverified.pk}/act/", {"action": "waive", "confirmed": 1})
    poller, waived = TenantWebhooks("t").endpoints()
    assert (poller.polls, waived.is_unverified) == (True, False)
    form = staff.get(f"{page}{poller.pk}/change/").context["adminform"].form
    assert (
        staff.post(f"{page}{poller.pk}/change/", filled_in(form, description="x")).status_code
        == 302
    )


add_suites("tests.web", globals())
