import pytest

from celery_webhook_batch.hub.endpoints import changes
from celery_webhook_batch.hub.events import publishing
from celery_webhook_batch.hub.tenants.service import TenantWebhooks


def Service(hub, tenant, staff=True):
    return TenantWebhooks(tenant, staff=staff, hub=hub)


@pytest.fixture
def hub(site):
    return site.runtime.hub


@pytest.fixture
def store(hub):
    return hub.store


def add_endpoint(hub, tenant="t", **fields):
    fields = {"tenant": tenant, "url": "https://a.example/", **fields}
    return hub.store.add_endpoint(changes.made(hub, fields))


def publish(hub, *values, tenant="t", key=None):
    pairs = [("a", value) for value in values]
    return publishing.write(hub, publishing.compose(hub.settings, pairs, tenant, key, None))
