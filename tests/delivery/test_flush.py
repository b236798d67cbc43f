"""Tests of whole flushes, which run in the test's own process."""

import json
import time

import pytest

from celery_webhook_batch import (
    buffer_event,
    buffer_events,
    flush_app,
    operations,
    recover,
    signals,
)
from celery_webhook_batch.testing import Receiver
from harness.processes import free_port, wait_until


def flush_until(condition):
    wait_until(lambda: flush_app("acme") or condition())


def test_the_body_is_the_documented_envelope(site, listen):
    delivered = listen(signals.batch_delivered)
    site.app()
    buffer_events("acme", [{"id": 1}, "é"])
    flush_app("acme")
    [request] = site.receiver.requests
    time_ms = json.loads(request.body)["time_ms"]
    assert request.body.decode() == (
        f'{{"webhook_id":"{request.webhook_id}","time_ms":{time_ms},"events":[{{"id":1}},"é"]}}'
    )
    assert time_ms / 1000 == pytest.approx(request.arrived, abs=60)
    [heard] = delivered
    assert (heard["app_id"], heard["webhook_id"]) == ("acme", request.webhook_id)
    assert (heard["body"], heard["status"], heard["attempt"]) == (request.body, 200, 1)


def test_without_an_envelope_each_event_goes_bare(site):
    site.configure(endpoints={"acme": site.receiver.endpoint(envelope=False)}).app()
    buffer_events("acme", [{"id": 1}, [2]])
    flush_until(lambda: len(site.receiver.requests) == 2)
    assert [batch.body for batch in site.receiver.batches()] == [b'{"id":1}', b"[2]"]


def test_a_flush_drains_full_batches_and_leaves_the_remainder_for_one_delay(site, monkeypatch):
    monkeypatch.setattr("celery_webhook_batch.runtime.inline_flush.SLICE", 600)
    site.app()
    buffer_events("acme", range(120))
    site.redis.client.delete("celery")
    flush_app("acme")
    assert site.receiver.events() == list(range(100))
    [start] = site.flush_starts()
    assert start >= site.receiver.requests[-1].arrived + 0.24


def test_a_flush_hands_over_when_its_slice_ends(site, monkeypatch):
    monkeypatch.setattr("celery_webhook_batch.runtime.inline_flush.SLICE", 0)
    site.app()
    buffer_events("acme", range(120))
    site.redis.client.delete("celery")
    flush_app("acme")
    assert len(site.receiver.events()) == 50
    [start] = site.flush_starts()
    assert start <= time.time() + 0.001


def test_a_failed_batch_stays_at_the_head_with_its_id_and_bytes(site, listen, caplog):
    failed = listen(signals.batch_failed)
    site.configure(retry_base=0.01).app()
    site.receiver.fail(503, times=2, body="busy\n\x1b[31m")
    buffer_event("acme", 1)
    flush_app("acme")
    buffer_event("acme", 2)
    flush_until(lambda: site.receiver.events() == [1, 2])
    assert len({request.body for request in site.receiver.requests[:3]}) == 1
    assert [(signal["attempt"], signal["status"]) for signal in failed] == [(1, 503), (2, 503)]
    line = caplog.messages[0]
    assert "endpoint 'acme' (1 events) to http://127.0.0.1" in line
    assert "failed on attempt 1: HTTP 503. Next attempt in" in line
    assert "busy" not in caplog.text
    assert operations.log("acme")[-1].response == "busy\n\x1b[31m"


def test_retry_after_is_honoured_and_a_long_wait_holds_no_message(site):
    site.configure(retry_base=0.001, retry_max=5).app()
    site.receiver.fail(429, headers={"Retry-After": "900"})
    buffer_event("acme", 1)
    flush_app("acme")
    assert (len(site.queued()), recover()) == (1, 0)  # Only the message from `buffer_event`.
    due = int(site.redis.client.hget(site.redis.client.keys("*:batch:acme")[0], "due"))
    assert due / 1000 - site.receiver.requests[0].arrived == pytest.approx(900, abs=30)
    flush_app("acme")
    assert len(site.receiver.requests) == 1


def test_a_signal_receiver_that_raises_disturbs_nothing(site):
    def explode(**_):
        raise RuntimeError

    site.configure(max_events=1).app()
    signals.batch_delivered.connect(explode)
    try:
        buffer_events("acme", [1, 2])
        flush_until(lambda: site.receiver.events() == [1, 2])
    finally:
        signals.batch_delivered.disconnect(explode)
    assert len(site.receiver.requests) == 2


def test_a_resolver_is_asked_at_each_flush_and_its_bad_answers_are_attempts(site, listen, caplog):
    failed = listen(signals.batch_failed)
    answers = [None, KeyError("hunter2"), {"url": "hunter2"}]

    def resolve(app_id):
        answer = answers.pop(0) if answers else site.receiver.endpoint(max_events=2)
        if isinstance(answer, Exception):
            raise answer
        return answer

    site.configure(endpoints=resolve, retry_base=0.001).app()
    buffer_events("acme", [1, 2, 3])
    assert failed == []
    flush_until(lambda: len(site.receiver.events()) == 3)
    assert [batch.events for batch in site.receiver.batches()] == [[1, 2], [3]]
    for signal, cause in zip(failed, ["no endpoint", "url must"], strict=True):
        assert cause in signal["error"]
    assert "raised KeyError at" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(("status", "expected"), [(401, [[1], [2]]), (504, [[1, 2]])])
def test_a_refused_batch_follows_a_corrected_endpoint_unless_it_may_be_accepted(
    site, status, expected
):
    endpoint = site.receiver.endpoint()
    site.configure(endpoints=lambda app_id: endpoint, retry_base=0.001).app()
    site.receiver.fail(status, times=1)
    buffer_events("acme", [1, 2])
    flush_app("acme")
    endpoint["envelope"] = False
    flush_until(lambda: len(site.receiver.events()) == 2)
    assert [batch.events for batch in site.receiver.batches()] == expected


def test_eager_mode_delivers_at_once_stops_at_a_failure_and_publishes_nothing(site):
    site.conf["task_always_eager"] = True
    site.configure(retry_base=0.001).app()
    buffer_events("acme", range(120))
    assert site.receiver.events() == list(range(120))
    site.receiver.fail(times=1)
    buffer_event("acme", 120)
    assert len(site.receiver.requests) == 4
    wait_until(lambda: list(site.buffer.due_apps()))
    buffer_event("acme", 121)
    assert site.receiver.events() == list(range(122))
    assert site.queued() == []


@pytest.mark.parametrize("statuses", [302, "302, 409", [302]])
def test_success_statuses_count_as_delivered_everywhere(site, listen, statuses):
    delivered = listen(signals.batch_delivered)
    site.conf["webhook_batch_endpoints"]["acme"]["success_statuses"] = statuses
    site.app()
    site.receiver.fail(302)
    for app_id in ("acme", "globex"):
        buffer_event(app_id, 1)
        flush_app(app_id)
    assert [operations.status(app_id).events for app_id in ("acme", "globex")] == [0, 1]
    assert [operations.log(app_id)[0].delivered for app_id in ("acme", "globex")] == [True, False]
    assert [signal["app_id"] for signal in delivered] == ["acme"]
    assert operations.ping("acme").delivered


def test_a_502_followed_by_413s_does_not_block_the_batch(site):
    site.configure(retry_base=0.001).app()
    site.receiver.fail(502, times=1)
    site.receiver.respond = lambda request: 413 if len(request.events) > 2 else 200
    buffer_events("acme", range(4))
    flush_until(lambda: site.receiver.events() == [0, 1, 2, 3])


def fails(*_):
    raise ConnectionError("the database is down")


@pytest.mark.parametrize("broken", ["resolver", "signer", "proxy"])
def test_a_failure_of_ours_is_no_attempt_and_exhausts_nothing(site, listen, broken):
    failed, healthy = listen(signals.batch_failed), site.conf.copy()
    settings = {
        "resolver": {"endpoints": fails},
        "signer": {"endpoints": {"acme": {"url": site.receiver.url, "signer": fails}}},
        "proxy": {"proxy": f"http://127.0.0.1:{free_port()}"},
    }
    site.configure(retry_for=0, when_exhausted="skip", retry_base=0.001, **settings[broken]).app()
    buffer_event("acme", 1)
    flush_until(lambda: len(site.queued()) > 3)
    status = operations.status("acme")
    assert (status.events, status.attempts, status.dead_letters, status.failing) == (1, 0, 0, True)
    assert "no fault of the endpoint" in status.last_error
    assert (failed, operations.log("acme")) == ([], [])
    site.conf = healthy
    site.app()
    flush_until(lambda: site.receiver.events() == [1])
    assert operations.statuses() == []


def test_time_lost_to_a_failure_of_ours_does_not_count_toward_retry_for(site):
    answers = [site.receiver.endpoint()]
    site.configure(endpoints=lambda _: answers.pop(), retry_base=5).app()
    site.receiver.fail()
    buffer_event("acme", 1)
    flush_app("acme")
    state = site.runtime.scripts.keys.of_kind("acme", b"state")
    since = int(site.redis.client.hget(state, "failing_since"))
    flush_app("acme")
    assert int(site.redis.client.hget(state, "failing_since")) == since + 5000


def test_a_slow_signer_does_not_use_up_the_claim(site):
    def signer(*_):
        wait_until(lambda: operations.status("acme").state != "sending")
        return {}

    states = []
    endpoints = {"acme": {"url": site.receiver.url, "signer": signer}}
    app = site.configure(endpoints=endpoints, timeout=1, claim_timeout=1.5).app()
    with Receiver(verify=False) as receiver:
        endpoints["acme"]["url"] = receiver.url
        receiver.respond = lambda _: states.append(operations.status("acme", app=app).state)
        buffer_event("acme", 1)
        flush_app("acme")
    assert (states, operations.statuses()) == (["sending"], [])


def test_a_wider_rate_limit_in_the_settings_applies_within_a_minute(site):
    site.configure(rate_limit="1/h", max_events=1).app()
    buffer_events("acme", [1, 2])
    flush_app("acme")
    index = site.runtime.scripts.keys.of_kind("acme", b"index")
    assert site.redis.client.zscore(index, "acme") / 1000 <= time.time() + 60
    site.configure(rate_limit="100/s").app()
    flush_until(lambda: site.receiver.events() == [1, 2])
