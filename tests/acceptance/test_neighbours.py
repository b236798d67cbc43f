"""The package beside the rest of a project: other Celery apps, annotations, broker restarts."""

import re
import sys

import pytest

from celery_webhook_batch import buffer_event, buffer_events
from celery_webhook_batch.runtime import celery_5_7_0
from harness.processes import wait_until
from harness.redis_server import RedisServer

PUBLISH_BESIDE_A_CLIENT = """
import threading
from celery_webhook_batch import flush_app, recover
from celery_webhook_batch.contrib.django import publish
from celery_webhook_batch.contrib.django.models import WebhookEndpoint

endpoint = WebhookEndpoint.objects.create(tenant="t", url="https://shop.test/in")
clients = []

def make_client():
    clients.append(client := Celery("client", broker={url!r}))
    {more}

@app.task
def work():
    make_client()
    publish("a", "in a task", tenant="t")

make_client()
publish("a", "after the client", tenant="t")
recover()
app.set_default()
work.apply().get()
thread = threading.Thread(target=lambda: publish("a", "on a thread", tenant="t"))
thread.start(), thread.join()
assert endpoint.status().events == 3
"""


@pytest.mark.parametrize(
    "more",
    [
        "",
        "client.set_default()",
        "client.config_from_object('django.conf:settings', namespace='CLIENT')",
    ],
)
def test_events_never_go_to_a_client_of_another_service(site, tmp_path, more):
    site.conf = {"broker_url": site.redis.url}
    site.use_django(INSTALLED_APPS=["celery_webhook_batch.contrib.django"])
    with RedisServer(tmp_path) as other:
        site.django(PUBLISH_BESIDE_A_CLIENT.format(url=other.url, more=more)).check()
        assert other.client.keys() == []
    assert site.redis.client.keys("*:state:ep_*")


def test_two_apps_with_no_sign_of_which_sends_webhooks_are_refused(site):
    code = """
import django.conf, celery
django.conf.settings.configure(INSTALLED_APPS=["celery_webhook_batch.contrib.django"])
django.setup()
from celery_webhook_batch.contrib.django import publish
apps = [celery.Celery(name, broker="memory://") for name in ("project", "client")]
publish("a", 1, tenant="t")
"""
    process = site.process([sys.executable, "-c", code])
    process.wait_for_output("ConfigurationError: Cannot tell which Celery app sends webhooks")


def test_an_annotation_for_all_tasks_does_not_throttle_delivery(site):
    site.conf["task_annotations"] = {"*": {"rate_limit": "1/h", "time_limit": 0.01}}
    site.configure(delay=0).app()
    site.worker()
    for n in range(3):
        buffer_event("acme", n)
        site.receiver.wait_for(n + 1)


class LimitEverything:
    def annotate(self, task):
        return {"rate_limit": "1/h", "priority": 3}


FLUSH = "celery_webhook_batch.flush_app"


@pytest.mark.parametrize(
    ("annotations", "rate_limit"),
    [
        ({"*": {"rate_limit": "1/h", "acks_late": True, "time_limit": 1, "priority": 3}}, 0),
        ([LimitEverything()], 0),
        ({"*": {"rate_limit": "1/h", "priority": 3}, FLUSH: {"rate_limit": "9/s"}}, "9/s"),
    ],
)
def test_only_an_annotation_that_names_our_task_changes_its_options(site, annotations, rate_limit):
    site.conf["task_annotations"] = annotations
    task = site.app().tasks[FLUSH]
    assert (task.rate_limit, task.acks_late, task.time_limit) == (rate_limit, False, 0)
    assert task.priority == 3


def restart_redis_under_a_held_message(site):
    """Returns whether the worker lived through it."""
    worker = site.worker()
    site.current.send_task("project.note", countdown=600)
    # Redis has it in `unacked` a moment before the worker knows that it holds it.
    worker.wait_until(lambda: re.search(r"project.note\[.*received", worker.output()), 30)
    # The fault needs a worker that waits for its next message, not one that is about to ask.
    wait_until(lambda: site.redis.client.info("clients")["blocked_clients"])
    site.redis.kill()
    worker.wait_for_output("Connection to broker lost")
    site.redis.start()
    site.app().send_task("project.note", ["after"])
    wait_until(lambda: site.notes() or not worker.running, 90)
    return worker.running


def test_a_worker_outlives_a_redis_restart_while_it_holds_a_message(site):
    site.configure(retry_base=60).app()
    site.receiver.fail()
    buffer_events("acme", [1, 2])
    assert restart_redis_under_a_held_message(site)
    site.receiver.succeed()
    buffer_event("globex", 3)
    assert site.receiver.wait_for(1) == [3]


ACKNOWLEDGING_LATE = """
import logging
from celery_webhook_batch.runtime import celery_5_7_0
celery_5_7_0.survive_broker_restarts()
app.send_task("project.note")
connection = app.connection_for_read()
message, errors = connection.SimpleQueue("celery").get(timeout=10), connection.connection_errors
# As a worker does when it has lost the broker.
connection.collect()
message.channel._disconnect_pools()
message.ack_log_error(logging.getLogger(), errors)
"""

if celery_5_7_0.HAS_THE_FAULT:

    def test_nor_does_it_end_a_worker_to_acknowledge_on_the_lost_connection(site):
        site.python(ACKNOWLEDGING_LATE).check()
        with pytest.raises(RuntimeError, match="AttributeError: 'NoneType'"):
            site.python(ACKNOWLEDGING_LATE.replace("celery_5_7_0.survive", "# ")).check()

else:

    def test_other_versions_need_no_workaround(site):
        site.conf = {"broker_url": site.redis.url}
        site.app()
        assert restart_redis_under_a_held_message(site)
