"""A one-file Django project for child processes: settings, Celery app, views and hooks."""

import json
import os
import threading

import django
from celery import Celery
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.db.backends.signals import connection_created
from django.http import HttpResponse
from django.urls import path

from celery_webhook_batch import abuffer_event, signals

from .hooks import notes

os.environ.setdefault("DJANGO_SETTINGS_MODULE", __name__)  # Turns on Celery's Django support.
if "backends.mysql" in os.environ["DJANGO_SETTINGS"]:
    import pymysql

    pymysql.install_as_MySQLdb()
settings.configure(
    **{
        "SECRET_KEY": "test",
        "USE_TZ": True,
        "ALLOWED_HOSTS": ["*"],
        "ROOT_URLCONF": __name__,
        "CELERY_IMPORTS": ["celery_webhook_batch"],
        **{
            f"CELERY_{name.upper()}": value
            for name, value in json.loads(os.environ["PROJECT_SETTINGS"]).items()
        },
        **json.loads(os.environ["DJANGO_SETTINGS"]),
    }
)
app = Celery("django_project")
app.config_from_object("django.conf:settings", namespace="CELERY")
django.setup()
asgi = get_asgi_application()


async def emit(request, n):
    await abuffer_event("acme", n)
    return HttpResponse()


urlpatterns = [path("<int:n>", emit)]


def resolve_with_the_orm(app_id):
    from django.contrib.auth.models import Group

    return Group.objects.exists() or json.loads(os.environ["ENDPOINT"])


def _note_open_connections(sender, connection, **_):
    connections.append(connection)


connections = []
connection_created.connect(_note_open_connections)


def use_the_orm(**_):
    from django.contrib.auth.models import Group

    still_open = sum(one.connection is not None for one in set(connections))
    note = [Group.objects.count(), threading.current_thread().name, still_open]
    notes().rpush("notes", json.dumps(note))


if os.environ.get("ENDPOINT"):
    signals.batch_delivered.connect(use_the_orm)
