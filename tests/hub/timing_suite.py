"""When a stored endpoint's events are sent, and how often its fields are parsed."""

import threading
import time
from ast import literal_eval
from itertools import chain

import pytest

from celery_webhook_batch import buffer_event, flush_app
from celery_webhook_batch.hub.events import notifier
from celery_webhook_batch.testing import Reply


def scheduled_start(site, app_id):
    """Return when the endpoint's scheduled flush may start, in seconds since the epoch."""
    state_key = site.runtime.scripts.keys.of_kind(app_id, b"state")
    return float(site.redis.client.hget(state_key, "ticket"))


class TestTheDelay:
    @pytest.mark.parametrize("how", ["publish", "buffer_event"])
    def test_the_first_event_goes_at_once_and_the_next_a_delay_after_that_request_began(
        self, site, project, how
    ):
        def send(value):
            return project.publish(value) if how == "publish" else buffer_event(app_id, value)

        project.configure(delay=20)
        app_id = project.add_endpoint()
        send(1)
        assert scheduled_start(site, app_id) <= time.time() + 0.002
        site.receiver.respond = lambda delivery: Reply(delay=0.3)
        before = time.time()
        flush_app(app_id)
        send(2)
        assert before + 19.99 <= scheduled_start(site, app_id) < time.time() + 20 - 0.29

    def test_an_endpoint_in_the_settings_still_waits_for_more_events(self, site, project):
        project.configure(delay=20)
        before = time.time()
        buffer_event("acme", 1)
        [message] = site.queued()
        assert float(literal_eval(message["kwargsrepr"])["ticket"]) >= before + 19.99


class TestParsedEndpoints:
    def test_an_endpoint_is_parsed_again_only_when_a_field_of_its_requests_changes(
        self, site, project
    ):
        app_id, resolve = project.add_endpoint(), site.runtime.routes.resolve
        first = resolve(app_id)
        project.overwrite(app_id, description="Renamed", paused_by="staff")
        paused = resolve(app_id)
        assert (paused.endpoint is first.endpoint, paused.hold) == (True, "operator")
        project.overwrite(app_id, headers={"X-Key": "new"}, max_events=7)
        changed = resolve(app_id)
        assert (changed.endpoint.headers, changed.settings.max_events) == ({"X-Key": "new"}, 7)

    def test_a_rotated_secret_stops_signing_although_the_row_has_not_changed(
        self, site, project, monkeypatch
    ):
        app_id = project.add_endpoint()
        project.staff().rotate_secret(app_id, grace=60)
        assert len(site.runtime.routes.resolve(app_id).endpoint.secrets) == 2
        later = time.time() + 61
        monkeypatch.setattr("celery_webhook_batch.hub.endpoints.record.time.time", lambda: later)
        assert len(site.runtime.routes.resolve(app_id).endpoint.secrets) == 1


class TestABurstOfCalls:
    def test_a_thread_schedules_every_flush_in_fewer_round_trips(self, site, project, monkeypatch):
        monkeypatch.setattr(notifier, "_BURST_SECONDS", 600)
        monkeypatch.setattr(notifier, "_GATHER_SECONDS", 0.2)
        app_ids = [project.add_endpoint(tenant) for tenant in range(60)]
        window, calls = site.runtime.window, []
        notify = window.notify_waiting
        monkeypatch.setattr(
            window, "notify_waiting", lambda ids, **how: calls.append(ids) or notify(ids, **how)
        )
        for tenant in range(60):
            project.publish(tenant, tenant=tenant)
        site.runtime.close()
        assert all(scheduled_start(site, app_id) for app_id in app_ids)
        assert sorted(chain(*calls)) == sorted(app_ids)
        assert len(calls) < 60
        assert "webhook-batch-notify" not in [thread.name for thread in threading.enumerate()]
