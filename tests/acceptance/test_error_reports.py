"""What Sentry and Django's error mail get when an endpoint is saved, with their real code."""

import json
import sys

SCRIPT = """
import json, re, sys
import django, sentry_sdk
from django.conf import settings

events = []

class Transport(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        events.extend([item.type, item.get_bytes().decode()] for item in envelope.items)

sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Transport, traces_sample_rate=1)

import celery
celery.Celery("proj", broker=sys.argv[1]).set_default()
apps = [f"django.contrib.{n}" for n in "admin auth contenttypes messages sessions".split()]
middleware = ["middleware.csrf.CsrfViewMiddleware"] + [
    f"contrib.{app}.middleware.{name}Middleware"
    for app, name in [("sessions", "Session"), ("auth", "Authentication"), ("messages", "Message")]
]
settings.configure(
    SECRET_KEY="test", ALLOWED_HOSTS=["*"], ROOT_URLCONF=__name__, STATIC_URL="/static/",
    INSTALLED_APPS=[*apps, "celery_webhook_batch.contrib.django"],
    MIDDLEWARE=[f"django.{name}" for name in middleware],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}},
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
)
django.setup()

from django.contrib import admin
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.signals import got_request_exception
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.test import Client, RequestFactory
from django.urls import include, path
from django.views.debug import ExceptionReporter

from celery_webhook_batch.contrib.django import TenantWebhooks, portal_link
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
from celery_webhook_batch.hub.store.store import Store

def given():
    return json.load(open("given.json"))

urlpatterns = [
    path("admin/", admin.site.urls),
    path("hooks/", include("celery_webhook_batch.contrib.django.portal.urls")),
    path("orm/", lambda _: WebhookEndpoint.objects.create(tenant="t", **given()["fields"])),
    path("service/", lambda _: TenantWebhooks("t").create(**given()["fields"])),
]
call_command("migrate", verbosity=0)
client, mails = Client(), []
client.force_login(User.objects.create(is_staff=True, is_superuser=True))
page = client.get(portal_link("t"), follow=True).content.decode()
form_token = re.search('name="form_token" value="(.*?)"', page)[1]
cookies = "; ".join(f"{name}={one.value}" for name, one in client.cookies.items())

def mail(request, **_):
    mails.append(ExceptionReporter(request, *sys.exc_info(), is_email=True).get_traceback_html())

got_request_exception.connect(mail)

def post(path, token="a" * 32):
    extra = {"form_token": form_token if "a" in token else "", "csrfmiddlewaretoken": token}
    extra["tenant"] = "t"
    request = RequestFactory().post(
        path, given()["form"] | extra if path in forms else extra,
        HTTP_COOKIE=f"{cookies}; csrftoken={'a' * 32}"
    )
    del extra
    response = get_wsgi_application()(request.environ, lambda *_: None)
    list(response)
    response.close()
    return len(mails)

forms = ["/hooks/endpoints/new/", "/admin/webhook_batch/webhookendpoint/add/"]
for form in forms:
    post(form)
    post(form, token="b" * 32)
assert (WebhookEndpoint.objects.count(), mails) == (2, [])
connection.cursor().execute(
    "CREATE TRIGGER no BEFORE INSERT ON webhook_batch_webhookendpoint "
    "BEGIN SELECT RAISE(ABORT, 'the disk is full'); END"
)
assert list(map(post, [*forms, "/orm/", "/service/"])) == [0, 1, 2, 3]  # The portal logs it.
Store.add_endpoint = None
assert post(forms[0]) == 4
sentry_sdk.flush()
json.dump({"sentry": events, "mails": mails}, open("reports.json", "w"), default=str)
"""


def test_neither_gets_a_credential(site, authority):
    pem = authority.issue_cert("a").private_key_and_cert_chain_pem.bytes().decode()
    url, client = "https://a.example/hunter2", {"client_id": "a", "client_secret": "hunter2"}
    client["token_url"] = "https://id.example/hunter2"
    form = {"url": url, "headers": "X-Key: hunter2", "client_cert": pem, "envelope": True, **client}
    fields = {"url": url, "headers": {"X-Key": "hunter2"}, "oauth2": client, "client_cert": pem}
    (site.folder / "given.json").write_text(json.dumps({"form": form, "fields": fields}))
    (site.folder / "save.py").write_text(SCRIPT)
    site.process([sys.executable, "save.py", site.redis.url]).check()
    text = (site.folder / "reports.json").read_text()
    kinds = [kind for kind, _ in json.loads(text)["sentry"]]
    assert kinds.count("event") >= 4
    assert {"span", "transaction"} & set(kinds)
    assert "the disk is full" in text
    assert [secret for secret in ("hunter2", "whsec_", pem.split("\n")[1]) if secret in text] == []


OTHERS = """
import json, re, sys
import celery, fastapi, flask, httpx, sentry_sdk, sqlalchemy

events = []

class Transport(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        events.extend([item.type, item.get_bytes().decode()] for item in envelope.items)

sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Transport, traces_sample_rate=1)

from celery_webhook_batch.contrib import fastapi as for_fastapi, flask as for_flask
from celery_webhook_batch.contrib.sqlalchemy import add_tables
from celery_webhook_batch.hub.store.store import Store
from tests.web import serving

add_tables(metadata := sqlalchemy.MetaData())
metadata.create_all(sqlalchemy.create_engine("sqlite:///db"))
(celery_app := celery.Celery("proj", broker=sys.argv[1])).set_default()
celery_app.conf.update(webhook_batch_database="sqlite:///db", webhook_batch_secret_key="k" * 16)
celery_app.conf.webhook_batch_portal_tenant = lambda request: "t"
(in_flask := flask.Flask("shop")).register_blueprint(for_flask.portal)
(in_fastapi := fastapi.FastAPI()).include_router(for_fastapi.portal)
Store.add_endpoint = None
for server in (serving.wsgi(in_flask), serving.asgi(in_fastapi)):
    with server as address, httpx.Client(base_url=address, trust_env=False) as browser:
        token = re.search('name="form_token" value="(.*?)"', browser.get("/endpoints/new/").text)[1]
        for its, status in [("", 403), (token, 500)]:
            form = json.load(open("given.json")) | {"form_token": its}
            assert browser.post("/endpoints/new/", data=form).status_code == status
sentry_sdk.flush()
json.dump(events, open("reports.json", "w"))
"""


def test_nor_does_sentry_under_flask_or_fastapi(site):
    form = {"url": "https://a.example/hunter2", "headers": "X-Key: hunter2"}
    (site.folder / "given.json").write_text(json.dumps(form))
    (site.folder / "save.py").write_text(OTHERS)
    site.process([sys.executable, "save.py", site.redis.url]).check()
    events = json.loads((site.folder / "reports.json").read_text())
    assert sum(kind == "event" and "NoneType" in text for kind, text in events) >= 2
    assert [text for _, text in events if "hunter2" in text] == []
