"""Real workers and beat, against a real receiver."""

import base64
import json

import pytest
from standardwebhooks import Webhook

from celery_webhook_batch import buffer_event, buffer_events, operations
from celery_webhook_batch.testing import Receiver, Reply
from harness.processes import wait_until
from harness.site import QUICK
from harness.tally import tally


def test_batches_arrive_signed_and_a_failure_is_retried_without_beat(celery_setup, site):
    site.receiver.fail(503, times=2)
    buffer_events("acme", range(120))
    assert site.receiver.wait_for(120) == list(range(120))
    for request in site.receiver.requests:
        Webhook(site.receiver.secret).verify(request.body, request.headers)
    celery_setup.worker.assert_log_exists("failed on attempt 2: HTTP 503")
    assert site.redis.client.keys("celery-task-meta-*") == []


@pytest.mark.parametrize("worker_options", [[[], []]])
@pytest.mark.parametrize("webhook_settings", [{"delay": 0.02}])
def test_many_producers_and_two_workers_keep_order_and_never_mix_apps(celery_setup, site):
    code = """
import os
from celery_webhook_batch import buffer_event
buffer_event("acme", ["acme", -1, 0])  # So that the children inherit open connections.
for producer in range(6):
    if os.fork() == 0:
        for n in range(300):
            for app_id in ("acme", "globex"):
                buffer_event(app_id, [app_id, producer, n])
        os._exit(0)
"""
    site.python(code)
    site.receiver.wait_for(3601, timeout=90)
    sent = {(f"/{app}", app, p): range(300) for app in ("acme", "globex") for p in range(6)}
    sent["/acme", "acme", -1] = [0]
    result = tally(site.receiver.requests, sent, lambda path, e: ((path, e[0], e[1]), e[2]))
    assert result.clean, result
    assert result.repeated == 0


class TestSigkill:
    @pytest.fixture
    def receiver(self):
        with Receiver(verify=False) as receiver:
            yield receiver

    @pytest.fixture
    def webhook_settings(self, site, receiver):
        endpoint = {"url": receiver.url, "signer": "harness.hooks.fatal_signer"}
        site.conf["mortal"] = True
        return {**QUICK, "max_events": 2, "endpoints": {"acme": endpoint}}

    @pytest.mark.parametrize("moment", ["before-post", "during-post", "after-post"])
    def test_loses_nothing_and_a_repeat_has_the_same_bytes(self, celery_setup, site, moment):
        worker = celery_setup.worker

        def kill_once(delivery):
            site.receiver.respond = None
            worker.kill()

        site.receiver.respond = kill_once if moment == "during-post" else None
        site.redis.client.set(f"die-{moment}", 1)
        site.beat()
        buffer_events("acme", range(5))
        wait_until(lambda: not worker.ready())
        worker.restart()
        assert site.receiver.wait_for(5) == list(range(5))
        first = site.redis.client.lindex("signed", 0)
        copies = [one.body for one in site.receiver.requests if one.events == [0, 1]]
        assert copies == [first] * (2 if moment == "during-post" else 1)


@pytest.mark.parametrize("embedded", [False, True])
def test_beat_makes_good_a_deleted_flush_message(site, embedded):
    site.configure(**QUICK).app()
    buffer_event("acme", 1)
    assert site.redis.client.delete("celery") == 1
    if not embedded:
        site.beat()
    site.worker(*["-B"] * embedded)
    assert site.receiver.wait_for(1) == [1]


def test_global_task_settings_do_not_reach_the_flush(site):
    site.conf.update(
        task_time_limit=0.1,
        task_soft_time_limit=0.05,
        task_default_rate_limit="1/h",
        task_serializer="pickle",
        accept_content=["pickle"],
    )
    site.configure(delay=0, max_events=1).app()
    site.receiver.respond = lambda delivery: Reply(delay=0.3)
    worker = site.worker()
    buffer_events("acme", range(6))
    assert site.receiver.wait_for(6) == list(range(6))
    assert "time limit" not in worker.output().lower()


def test_a_resolvers_queue_is_honoured(site):
    site.use_resolver(acme=site.receiver.endpoint(queue="vip"))
    site.app()
    site.worker()
    buffer_event("acme", 1)
    wait_until(lambda: site.queued("vip"))
    assert site.receiver.requests == []
    site.worker("-Q", "vip")
    assert site.receiver.wait_for(1) == [1]


def test_a_bad_setting_stops_the_worker_at_its_start(site):
    result = site.configure(max_events="many").command("worker", timeout=60)
    assert result.returncode != 0
    assert "webhook_batch_max_events must be a whole number" in result.stderr


def test_no_secret_is_in_the_broker_redis_debug_logs_or_inspect_conf(site):
    receiver = site.receiver
    url = receiver.url.replace("://", "://bob:hunter2pass@") + "/in?token=hunter2query"
    endpoint = {"url": url, "secret": receiver.secret, "headers": {"X-Auth": "hunter2header"}}
    site.redis.client.execute_command("ACL", "SETUSER", "u", "on", ">hunter2redis", "~*", "+@all")
    redis_url = site.redis.url.replace("://", "://u:hunter2redis@")
    site.configure(**QUICK, endpoints={"acme": endpoint}, redis_url=redis_url, proxi=url)
    app = site.app()
    receiver.respond = lambda one: Reply(400, f"{one.path} {one.headers}")
    buffer_event("acme", 1)
    client = site.redis.client
    client.config_set("rdbcompression", "no")
    evidence = [json.dumps(site.queued()), repr(site.runtime.settings)]
    worker, beat = site.worker("-l", "debug"), site.beat("-l", "debug")
    worker.wait_for_output("failed on attempt 2")
    conf = app.control.inspect(timeout=30, limit=1).conf()
    assert "webhook_batch_endpoints" in str(conf)
    evidence += [str(conf), str(app.control.inspect(timeout=30, limit=1).report())]
    evidence += [repr((key, client.dump(key))) for key in client.keys()]
    report = site.command("report").stdout
    assert "webhook_batch_endpoints" in report
    evidence += [worker.output(), beat.output(), report]
    assert "token=***" in operations.log("acme")[0].response
    for secret in (
        "hunter2",
        receiver.secret[6:20],
        base64.b64encode(b"bob:hunter2").decode()[:12],
    ):
        assert [text for text in evidence if secret in text] == []
