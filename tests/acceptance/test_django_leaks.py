"""What Django prints about an exception, in a project that has only the settings."""

import sys

import pytest

from harness.processes import celery

SETTINGS = """
SECRET_KEY, DEBUG, ALLOWED_HOSTS, ROOT_URLCONF = "test", True, ["*"], "urls"
ADMINS, EMAIL_BACKEND = [("", "ops@shop.test")], "django.core.mail.backends.console.EmailBackend"
CELERY_BROKER_URL = "redis://127.0.0.1:1"
CELERY_IMPORTS = ["celery_webhook_batch"]
CELERY_WEBHOOK_BATCH_REDIS_URL = "redis://:hunter2redis@127.0.0.1:1"
CELERY_WEBHOOK_BATCH_ENDPOINTS = {
    "acme": {
        "url": "https://bob:hunter2pass@shop.test/hunter2path?q=hunter2query",
        "signer": "none",
        "headers": {"X-Shop": "hunter2header", "X-Pin": 31415926},
        "timeout": %r,
    }
}
"""
PROJECT = """
import os, celery
%s
os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
app = celery.Celery("proj")
app.config_from_object("django.conf:settings", namespace="CELERY")
"""
URLS = """
from django.urls import path
from celery_webhook_batch import buffer_event
urlpatterns = [path("", lambda _: 1 / 0), path("send", lambda _: buffer_event("acme", 1))]
"""
VISIT = """
import json, proj, django, settings as written
django.setup()
from django.conf import settings
from django.test import Client
client = Client(raise_request_exception=False)
for path in ("/", "/send"):
    print(client.get(path, HTTP_ACCEPT="text/html").content.decode())
settings.DEBUG = False
client.get("/")
read = settings.CELERY_WEBHOOK_BATCH_ENDPOINTS
assert read == written.CELERY_WEBHOOK_BATCH_ENDPOINTS
assert json.dumps(read) == json.dumps(written.CELERY_WEBHOOK_BATCH_ENDPOINTS)
assert f"{settings.CELERY_WEBHOOK_BATCH_REDIS_URL}" == written.CELERY_WEBHOOK_BATCH_REDIS_URL
"""


@pytest.mark.parametrize("timeout", [5, "soon"])
@pytest.mark.parametrize("first", ["", "from celery_webhook_batch import buffer_event"])
def test_the_debug_page_the_error_mail_and_the_report_show_no_secret(site, first, timeout):
    files = {"settings": SETTINGS % timeout, "proj": PROJECT % first, "urls": URLS, "visit": VISIT}
    for name, text in files.items():
        (site.folder / f"{name}.py").write_text(text)
    for command in ([sys.executable, "visit.py"], celery("proj", "report")):
        process = site.process(command, env={"CELERY_SKIP_CHECKS": "1"})
        process.check()
        output = process.output()
        assert output.count("CELERY_WEBHOOK_BATCH_ENDPOINTS") >= (1 if "report" in command else 3)
        assert "hunter2" not in output
        assert "31415926" not in output
