import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from celery_webhook_batch import WrongState, flush_app, operations, recover
from celery_webhook_batch.contrib.django import TenantWebhooks, publish
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
from celery_webhook_batch.contrib.django.service import LimitReached
from celery_webhook_batch.web import actions
from tests.support.docs import run_example


@pytest.fixture
def stuck(site, make_endpoint):
    endpoint = make_endpoint()
    site.receiver.fail(503)
    publish("a", 1, tenant="t")
    flush_app(endpoint.app_id)
    return endpoint


def test_the_docs_example(site):
    names = run_example("own_api.py", url=site.receiver.url)
    assert operations.status(names["endpoint"].app_id).state == "paused"


def test_limits(make_endpoint):
    service = TenantWebhooks("t")
    app_id = make_endpoint().app_id
    for _ in range(19):
        service.create(url="https://a.example")
    with pytest.raises(LimitReached):
        service.create(url="https://a.example")
    for _ in range(10):
        service.send_test(app_id)
    with pytest.raises(LimitReached):
        service.send_test(app_id)
    with pytest.raises(ValidationError, match="concurrency, tenant"):
        service.update(app_id, tenant="other", concurrency=9)


@pytest.mark.parametrize("first", ["pause", "disable", "a worker"])
@pytest.mark.parametrize("then", ["pause", "disable", "hold"])
def test_staff_can_hold_an_endpoint_that_is_stopped_already(make_endpoint, first, then):
    app_id, customer, staff = (
        make_endpoint().app_id,
        TenantWebhooks("t"),
        TenantWebhooks("t", staff=True),
    )
    if first == "a worker":
        WebhookEndpoint.objects.update(enabled=False, disabled_reason="It failed.")
    else:
        getattr(customer, first)(app_id)
    actions.ACTIONS[then].run(staff, app_id)
    for undo in (customer.enable, customer.resume, customer.delete):
        with pytest.raises(WrongState, match="staff"):
            undo(app_id)


def test_a_key_that_is_used_again_after_a_delete_makes_a_new_app():
    service = TenantWebhooks("t")
    first = service.create(url="https://a.example", idempotency_key="k")
    service.delete(first.app_id)
    assert service.create(url="https://a.example", idempotency_key="k").app_id != first.app_id


@pytest.mark.parametrize("resume", [operations.resume, TenantWebhooks("t").resume])
def test_a_long_pause_does_not_count_as_failing(stuck, resume):
    TenantWebhooks("t").pause(stuck.app_id)
    WebhookEndpoint.objects.update(failing_since=timezone.now().replace(2020, 1, 1))
    resume(stuck.app_id)
    recover()
    assert WebhookEndpoint.objects.get().enabled
