import pytest

from harness.databases import postgres

pytestmark = pytest.mark.slow

APP = "celery_webhook_batch.contrib.django"
MODELS = """
from django_tenants.models import DomainMixin, TenantMixin
class Tenant(TenantMixin): pass
class Domain(DomainMixin): pass
"""
DIE_AFTER_A_TENANTS_COMMIT = """
from django.db import connection, transaction
from django_tenants.utils import schema_context
from celery_webhook_batch import buffer_event

connection.cursor().execute("CREATE SCHEMA shop")
with schema_context("shop"), transaction.atomic():
    buffer_event("acme", 1)
    assert connection.schema_name == "shop"
    connection.run_on_commit.insert(0, (set(), lambda: os._exit(0), False))
"""
DELETE_WITH_A_RECEIVER_THAT_SWITCHES_SCHEMAS = """
from django.db import connection, models
from django_tenants.utils import schema_context
from celery_webhook_batch.contrib.django import watch
from celery_webhook_batch.testing import capture_events

class Order(models.Model):
    account = models.TextField()
    class Meta: app_label = "customers"

def query_the_public_schema(**_):
    with schema_context("public"):
        connection.cursor().execute("SELECT 1")

watch(Order, "order", tenant="account", fields=["account"])
models.signals.pre_delete.connect(query_the_public_schema, sender=Order)
with schema_context("shop"), capture_events() as captured:
    connection.cursor().execute("CREATE TABLE customers_order AS SELECT 1 id, 'acme' account")
    Order.objects.all().delete()
assert [event["type"] for event in captured.published("acme")] == ["order.deleted"]
"""
RECOVER = "from celery_webhook_batch import flush_app, recover; recover(); flush_app('acme')"
CHECK = "from django.core.management import call_command; call_command('check')"


def test_the_outbox_and_watch_serve_every_schema_and_tenant_apps_is_refused(site):
    (site.folder / "customers").mkdir()
    (site.folder / "customers/models.py").write_text(MODELS)
    shared = ["django_tenants", "django.contrib.contenttypes", "customers", APP]
    with postgres() as database:
        settings = {
            "DATABASES": {"default": {**database, "ENGINE": "django_tenants.postgresql_backend"}},
            "DATABASE_ROUTERS": ["django_tenants.routers.TenantSyncRouter"],
            "DEFAULT_AUTO_FIELD": "django.db.models.BigAutoField",
            "INSTALLED_APPS": shared,
            "SHARED_APPS": shared,
            "TENANT_APPS": ["django.contrib.contenttypes"],
            "TENANT_MODEL": "customers.Tenant",
            "TENANT_DOMAIN_MODEL": "customers.Domain",
        }
        site.use_django(["migrate_schemas", "--shared"], **settings)
        site.django(DIE_AFTER_A_TENANTS_COMMIT).check()
        site.django(RECOVER).check()
        assert site.receiver.events() == [1]
        site.django(DELETE_WITH_A_RECEIVER_THAT_SWITCHES_SCHEMAS).check()
        site.use_django(["shell", "-c", "pass"], **{**settings, "TENANT_APPS": [APP]})
        site.django(CHECK).wait_for_output("(webhook_batch.E002)")
