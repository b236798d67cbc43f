"""What the benchmarks of published events share: PostgreSQL, with Django in this process."""

from contextlib import contextmanager

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection

from harness.databases import postgres
from harness.processes import QUICK_WORKER, celery
from harness.site import DJANGO_PROJECT

from .rig import rig

APPS = ["celery_webhook_batch.contrib.django", "benchmarks.handwritten"]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]


@contextmanager
def django_on_postgres(**more):
    """Once in a process. The server counts its statements."""
    with postgres("-c", "shared_preload_libraries=pg_stat_statements") as database:
        databases = {"default": {**database, "CONN_MAX_AGE": None}}
        settings.configure(
            **{"DATABASES": databases, "INSTALLED_APPS": APPS, "USE_TZ": True} | more
        )
        django.setup()
        call_command("migrate", run_syncdb=True, verbosity=0)
        sql("CREATE EXTENSION pg_stat_statements")
        yield
        connection.close()


def sql(statement, parameters=None):
    """The first value of its result, if it has one."""
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchone()[0] if cursor.description else None


def database_url():
    return "postgresql://{USER}@{HOST}:{PORT}/{NAME}".format(**settings.DATABASES["default"])


@contextmanager
def hub_site(*, port=None, keep_rows=False, hosts=1, https=False, **django_settings):
    """A fresh Redis and receiver, and empty tables. Workers reach the database at `port`."""
    if not keep_rows:
        call_command("flush", interactive=False, verbosity=0)
    database = dict(settings.DATABASES["default"])
    database = {name: database[name] for name in ("ENGINE", "NAME", "USER", "HOST", "PORT")}
    database |= {"PORT": port or database["PORT"], "CONN_MAX_AGE": None}
    with rig(hosts, https) as site:
        site.use_django(
            ("check",),
            DATABASES={"default": database},
            INSTALLED_APPS=APPS,
            TEMPLATES=TEMPLATES,
            **django_settings,
        )
        # Without the reuse, Celery would have each handwritten task open a database connection.
        site.conf["imports"] += ["benchmarks.handwritten.tasks"]
        site.conf["db_reuse_max"] = 10**9
        site.configure(endpoints=None).app().set_default()
        yield site


def start_worker(site, *options, wait=True):
    project = site.project if "webhook_batch_database" in site.conf else DJANGO_PROJECT
    worker = site.process(celery(project, "worker", "-c", 2, *QUICK_WORKER, *options))
    if wait:
        worker.wait_until(lambda: site.current.control.ping(timeout=0.5, limit=1))
    return worker


def add_endpoints(tenants, url, **fields):
    """One for each item of `tenants`."""
    from celery_webhook_batch.contrib.django.models import WebhookEndpoint

    rows = (WebhookEndpoint(tenant=tenant, url=url, **fields) for tenant in tenants)
    return WebhookEndpoint.objects.bulk_create(rows, batch_size=500)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)
