"""The examples of the manual's page about tenants do what the page says."""

from types import SimpleNamespace

import pytest
from django.core.exceptions import ValidationError

from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish
from celery_webhook_batch.contrib.django.service import LimitReached, NotAllowed
from tests.support.docs import run_example

from .helpers import deliver


def test_each_role_gets_its_access(site, make_endpoint):
    access_of, endpoint = run_example("access_by_role.py")["access_of"], make_endpoint("acme")
    publish("order.paid", 1, tenant="acme")
    publish("invoice.sent", 2, tenant="acme")

    def webhooks_of(role):
        fields = {"is_authenticated": True, "account_id": "acme", "email": f"{role}@acme.example"}
        return TenantWebhooks(access_of(SimpleNamespace(user=SimpleNamespace(role=role, **fields))))

    assert [event.data for event in webhooks_of("support").events()] == [1]
    assert [event.data for event in webhooks_of("support").events(words="2")] == []
    assert [event.data for event in webhooks_of("member").events()] == [2, 1]
    with pytest.raises(NotAllowed):
        webhooks_of("member").update(endpoint.app_id, description="d")
    webhooks_of("admin").pause(endpoint.app_id)
    assert webhooks_of("member").audit()[0].actor == "admin@acme.example"


def test_the_audit_log_names_the_actor(site, capsys):
    run_example("read_the_audit_log.py", url=site.receiver.url)
    assert capsys.readouterr().out.splitlines() == [
        "ops@acme.example update ('', 'Warehouse')",
        "ops@acme.example create None",
    ]


def test_the_free_plan_refuses_what_the_business_plan_allows(site):
    change_plan, customer = run_example("set_a_plan.py")["change_plan"], TenantWebhooks(7)
    change_plan(7, "free")
    with pytest.raises(ValidationError, match="does not include invoice"):
        customer.create(url=site.receiver.url, event_types=["invoice.*"])
    customer.create(url=site.receiver.url)
    with pytest.raises(LimitReached, match="at most 1 endpoint"):
        customer.create(url=site.receiver.url)
    change_plan(7, "business")
    assert customer.create(url=site.receiver.url, event_types=["invoice.*"]).tenant == "7"


def test_a_suspension_has_its_reason(site, capsys):
    webhooks = run_example("suspend_a_tenant.py")["webhooks"]
    assert capsys.readouterr().out == "Your invoice for December is unpaid.\n"
    assert webhooks.standing().suspended_at is None


def test_this_months_usage_is_printed(site, make_endpoint, capsys):
    make_endpoint("acme")
    publish("order.paid", 1, tenant="acme")
    deliver()
    run_example("monthly_usage.py")
    tenant, _, delivered, size, attempts = capsys.readouterr().out.split()
    assert (tenant, delivered, attempts) == ("acme", "1", "1")
    assert int(size) == len(history.events(tenant="acme").get().body)
