"""The examples on the pages about the settings, the Python API and formats."""

import json
from types import SimpleNamespace

import pytest
from celery import Celery

from celery_webhook_batch import buffer_event, flush_app, operations, signals
from celery_webhook_batch.runtime.core import forget_runtime, runtime_for
from celery_webhook_batch.testing import capture_events
from tests.support.docs import run_example


@pytest.fixture
def use_app(site):
    """Points an example's Celery app at this test's Redis, and returns its settings."""

    def use(app):
        app.conf.broker_url = site.redis.url
        site.callback(forget_runtime, app)
        return runtime_for(app).settings

    return use


def test_the_settings_on_a_celery_app(site, use_app):
    app = run_example("configure_celery.py")["app"]
    app.conf.webhook_batch_endpoints = {"acme": site.receiver.endpoint()}
    settings = use_app(app)
    assert (settings.max_events, settings.timeout) == (100, 10)


def test_the_settings_in_djangos_namespace(site):
    endpoints = {"acme": site.receiver.endpoint()}
    names = run_example("configure_django.py", CELERY_WEBHOOK_BATCH_ENDPOINTS=endpoints)
    app = Celery(broker=site.redis.url)
    app.config_from_object(SimpleNamespace(**names), namespace="CELERY")
    site.callback(forget_runtime, app)
    settings = runtime_for(app).settings
    assert (settings.max_events, settings.timeout) == (100, 10)


def test_endpoints_in_the_settings(site, use_app, monkeypatch):
    for name in ("ACME_SECRET", "GLOBEX_SECRET"):
        monkeypatch.setenv(name, site.receiver.secret)
    settings = use_app(run_example("partner_endpoints.py")["app"])
    with capture_events() as captured:
        buffer_event("acme", {"id": 1})
        buffer_event("globex", {"id": 2})
    assert captured.requests("acme")[0].json()["events"] == [{"id": 1}]
    assert captured.requests("globex")[0].json() == {"id": 2}
    assert settings.endpoints["globex"].timeout == 5


def test_the_resolver(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    partners = {"acme": {"url": site.receiver.url, "secret": site.receiver.secret}}
    (site.folder / "partners.json").write_text(json.dumps(partners))
    site.configure(endpoints=run_example("partner_resolver.py")["find_endpoint"]).app()
    for app_id in ("acme", "nobody"):
        buffer_event(app_id, {"for": app_id})
        flush_app(app_id)
    assert site.receiver.events() == [{"for": "acme"}]
    assert operations.status("nobody").attempts == 1


def test_sending_to_a_partner_twice_repeats_only_the_events_with_no_key(site):
    site.app()
    run_example("send_to_a_partner.py")
    run_example("send_to_a_partner.py")
    flush_app("acme")
    assert [event["id"] for event in site.receiver.events()] == [42, 42, 43, 42, 43]


def test_an_event_for_each_failed_task(site):
    app = site.app()
    site.callback(run_example("report_failed_tasks.py")["task_failed"].disconnect)

    @app.task(shared=False)
    def divide_by_zero():
        return 1 / 0

    task_id = divide_by_zero.apply().id
    flush_app("acme")
    assert site.receiver.events() == [{"type": "job.failed", "job": task_id}]


def test_retrying_the_failing_endpoints(site, capsys):
    site.configure(retry_base=600, retry_max=600).app()
    site.receiver.fail(times=1)
    buffer_event("acme", 1)
    flush_app("acme")
    run_example("retry_failing_endpoints.py")
    assert capsys.readouterr().out == "acme waiting 1 HTTP 500\n"
    flush_app("acme")
    assert site.receiver.events() == [1]


def test_the_alert_about_a_failing_endpoint(site, caplog):
    site.app()
    alert = run_example("alert_on_failing.py")["endpoint_is_failing"]
    site.callback(signals.app_failing.disconnect, alert)
    site.receiver.fail(410)
    buffer_event("acme", 1)
    flush_app("acme")
    assert "Webhooks to acme are failing: HTTP 410" in caplog.messages


def test_the_slack_endpoint(site, use_app, monkeypatch):
    monkeypatch.setenv("SLACK_WEBHOOK_URL", site.receiver.url)
    use_app(run_example("slack_endpoint.py")["app"])
    with capture_events() as captured:
        buffer_event("sales", {"type": "order.paid", "id": 42})
    [request] = captured.requests("sales")
    assert request.json()["blocks"][0]["text"]["text"] == "order.paid\nid: 42"
