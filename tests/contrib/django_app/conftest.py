"""Sets up Django with the webhook app installed, so these tests need a pytest run of their own.

They use SQLite unless TEST_DATABASE names a database server.
"""

import os
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime

import django
import pytest
from django.apps import apps
from django.conf import settings
from django.core import serializers
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, connections, transaction
from django.db.backends.signals import connection_created
from django.test.utils import setup_test_environment

from celery_webhook_batch.runtime.core import forget_runtime
from harness.databases import for_tests
from tests.support.statements import watch_drivers

stack = ExitStack()
folder = stack.enter_context(tempfile.TemporaryDirectory())
databases = {
    alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/{alias}"}
    for alias in ("default", "other")
}
databases["default"] = for_tests(stack) or databases["default"]

CONTRIB = ["admin", "auth", "contenttypes", "messages", "sessions"]
PROCESSORS = ["template.context_processors.request", "contrib.auth.context_processors.auth"]
PROCESSORS += ["contrib.messages.context_processors.messages"]
settings.configure(
    SECRET_KEY="test",
    ROOT_URLCONF="tests.contrib.django_app.urls",
    STATIC_URL="/static/",
    DATABASES=databases,
    INSTALLED_APPS=[
        *(f"django.contrib.{n}" for n in CONTRIB),
        "celery_webhook_batch.contrib.django",
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {"context_processors": [f"django.{name}" for name in PROCESSORS]},
        }
    ],
)
# Django does this for a settings module, but not after `settings.configure`.
os.environ["TZ"] = settings.TIME_ZONE
time.tzset()
django.setup()
setup_test_environment()


def pytest_unconfigure():
    connections.close_all()
    stack.close()


@pytest.fixture(scope="session", autouse=True)
def migrated():
    for alias in databases:
        call_command("migrate", database=alias, verbosity=0)


def empty_tables(database):
    """Delete all rows except the permissions, which are slow to create again."""
    tables = set(database.introspection.django_table_names(only_existing=True))
    tables -= {"auth_permission", "django_content_type"}
    database.ops.execute_sql_flush(database.ops.sql_flush(no_style(), tables, reset_sequences=True))


@connection_created.connect
def turn_off_sqlite_sync(connection, **_):
    if connection.vendor == "sqlite":
        connection.connection.execute("PRAGMA synchronous = OFF")


@pytest.fixture(autouse=True)
def site(site):
    site.configure(retry_base=600, retry_max=600).app()
    yield site
    forget_runtime(site.current)  # Its threads may still write, and would deadlock with TRUNCATE.
    for alias in databases:
        if not connections[alias].in_atomic_block:  # A TestCase rolls back by itself.
            empty_tables(connections[alias])


@pytest.fixture
def make_endpoint(site):
    from celery_webhook_batch.contrib.django.models import WebhookEndpoint

    def make(tenant="t", path="/", **fields):
        url, secret = site.receiver.url + path, site.receiver.secret
        return WebhookEndpoint.objects.create(
            **{"url": url, "secret": secret, **fields}, tenant=tenant
        )

    return make


@pytest.fixture
def back_up():
    """Return a function that saves the webhook tables and returns a function to restore them."""
    models = list(apps.get_app_config("webhook_batch").get_models())
    models.sort(key=lambda model: any(field.is_relation for field in model._meta.fields))

    def save():
        rows = serializers.serialize(
            "python", [row for model in models for row in model.objects.all()]
        )

        def restore():
            tables, operations = [model._meta.db_table for model in models], connection.ops
            operations.execute_sql_flush(
                operations.sql_flush(no_style(), tables, reset_sequences=True)
            )
            for row in serializers.deserialize("python", rows):
                row.save()
            for statement in operations.sequence_reset_sql(no_style(), models):
                connection.cursor().execute(statement)

        return restore

    return save


@pytest.fixture
def beside(site):
    """Return a function that runs a callable on another thread and returns its future."""

    def run(function):
        site.current.set_current()
        try:
            return function()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(8) as threads:
        yield lambda function: threads.submit(run, function)


@pytest.fixture
def sql():
    """Return a function that runs SQL with `:name` parameters and returns the rows."""

    def adapted(value):
        is_time = isinstance(value, datetime)
        return connection.ops.adapt_datetimefield_value(value) if is_time else value

    def run(statement, **parameters):
        values = [adapted(parameters[name]) for name in re.findall(r":(\w+)", statement)]
        with connection.cursor() as cursor:
            cursor.execute(re.sub(r":\w+", "%s", statement), values or None)
            return list(cursor.fetchall()) if cursor.description else []

    return run


@pytest.fixture
def record_statements(monkeypatch):
    connection.close()  # Only a new connection to SQLite can be watched.
    return watch_drivers(monkeypatch)


@pytest.fixture
def search_requests():
    from celery_webhook_batch.contrib.django import history

    return lambda text, **options: [batch.webhook_id for batch in history.search(text, **options)]


@pytest.fixture
def endpoint_disabled():
    from celery_webhook_batch.contrib.django import endpoint_disabled

    return endpoint_disabled


@pytest.fixture
def callers_transaction(sql):
    @contextmanager
    def begin():
        sql.savepoint = transaction.atomic
        with transaction.atomic():
            yield sql

    yield begin
    connection.close()  # A test may have changed the connection's settings, or broken it.


@pytest.fixture
def use_port(monkeypatch):
    """Return a function that points Django's database at the port `choose(current_port)`."""

    def use(choose):
        connection.close()
        entry = settings.DATABASES["default"]
        monkeypatch.setitem(entry, "PORT", choose(entry["PORT"]))

    yield use
    connection.close()


#: The shared suites that depend most on the connector or the mount. `make test` runs the other
#: suites only through SQLAlchemy and Flask.
QUICK_SUITES = {
    *("store", "transactions", "credentials", "publishing", "searching", "history", "service"),
    *("access", "pages", "console_access", "hooks"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        suite = re.fullmatch(r"tests\.(?:hub|web)\.(\w+)_suite", item.function.__module__)
        if suite and suite[1] not in QUICK_SUITES:
            item.add_marker("thorough")
