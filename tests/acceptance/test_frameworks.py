"""The example shops, and Django's other ways to run, with real servers."""

import http.client
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from celery_webhook_batch import buffer_event
from celery_webhook_batch.testing import Reply
from harness.processes import QUICK_WORKER, ROOT, celery, free_port, is_listening, wait_until
from harness.shop import PARTNERS, Shop
from harness.site import DJANGO_PROJECT, QUICK
from tests.support.variants import first_and_variants

AUTH = ["django.contrib.contenttypes", "django.contrib.auth"]


@pytest.mark.parametrize(
    ("framework", "options"),
    [
        *first_and_variants(
            ("django", ["-w", 2, "--preload"]),
            ("django", ["-w", 2]),
            ("django", ["--threads", 4]),
            ("django", ["-k", "gevent"]),
        ),
        *first_and_variants(
            ("flask", ["--threads", 4, "-w", 2, "--preload"]), ("flask", ["-k", "gevent"])
        ),
        ("fastapi", []),
    ],
    ids=str,
)
def test_the_shops_under_gunicorn_and_uvicorn(tmp_path, redis, receiver, framework, options):
    with Shop(tmp_path, redis.url, receiver, framework) as shop:
        shop.start(*options)
        assert shop.order("acme", total="5000")[0] == 402
        # SQLite's lock does not yield to other greenlets.
        with ThreadPoolExecutor(1 if "gevent" in options else 4) as pool:
            orders = list(pool.map(shop.order, PARTNERS * 10))
        assert {status for status, _ in orders} == {201}, shop.web.output()
        for n, partner in enumerate(PARTNERS):
            events = [event["data"] for event in receiver.wait_for(10, f"/{partner}")]
            assert sorted(one["id"] for one in events) == sorted(pk for _, pk in orders[n::3])
            assert {one["total"] for one in events} == {"19.90"}
        wait_until(lambda: "celery_webhook_batch.recover" in shop.worker.output())
        if framework == "flask":
            url = f"{shop.url}/orders/{orders[0][1]}/shipment"
            for status in ("packed", "packed", "shipped"):
                httpx.put(url, data={"status": status}, trust_env=False).raise_for_status()
            created, updated = receiver.wait_for(12, "/acme")[10:]
            assert (created["type"], updated["type"]) == ("shipment.created", "shipment.updated")
            assert updated["data"]["previous"] == {"status": "packed"}
        if framework == "fastapi":
            order_id = orders[0][1]
            httpx.post(f"{shop.url}/orders/{order_id}/ship", trust_env=False).raise_for_status()
            shipped = {
                event["type"]: event["data"] for event in receiver.wait_for(12, "/acme")[10:]
            }
            assert shipped == {"order.shipped": {"id": order_id}, "order.sent": {"order": order_id}}


def test_the_shops_own_tests_pass_without_redis(tmp_path):
    env = {**os.environ, "REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
    env["DATABASE_FILE"] = str(tmp_path / "db")
    command = [sys.executable, "manage.py", "test"]
    result = subprocess.run(command, cwd=ROOT / "example_project", env=env, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert b"Ran 0 tests" not in result.stderr


@pytest.mark.parametrize(
    "scheduler", ["django_celery_beat.schedulers:DatabaseScheduler", "redbeat.RedBeatScheduler"]
)
def test_the_beat_entry_registers_under_other_schedulers(site, scheduler):
    site.configure(**QUICK).app()
    site.use_django(INSTALLED_APPS=["django_celery_beat"])
    buffer_event("acme", 1)
    site.redis.client.delete("celery")
    site.process(celery(DJANGO_PROJECT, "beat", "-S", scheduler, "--max-interval", 1))
    [message, *_] = wait_until(site.queued)
    assert message["task"] == "celery_webhook_batch.recover"
    assert message["expires"]
    site.worker()
    assert site.receiver.wait_for(1) == [1]


def test_an_async_view_under_asgi(site):
    site.use_django()
    port = free_port()
    web = site.process([sys.executable, "-m", "uvicorn", f"{DJANGO_PROJECT}:asgi", "--port", port])
    site.worker()
    web.wait_until(lambda: is_listening(port))
    client = http.client.HTTPConnection("127.0.0.1", port)
    for n in range(5):
        client.request("GET", f"/{n}")
        assert client.getresponse().read() == b""
    client.close()
    assert site.receiver.wait_for(5) == list(range(5))


def test_resolvers_and_receivers_use_the_orm_on_two_connections(site):
    site.configure(endpoints=lambda app_id: None).app()
    site.configure(endpoints=f"{DJANGO_PROJECT}.resolve_with_the_orm")
    site.use_django(INSTALLED_APPS=AUTH)
    site.receiver.respond = lambda delivery: Reply(delay=0.6)
    for n in range(30):
        buffer_event(n, n)
    command = celery(DJANGO_PROJECT, "worker", "-c", 1, *QUICK_WORKER)
    worker = site.process(command, env={"ENDPOINT": json.dumps(site.receiver.endpoint())})
    wait_until(lambda: len(site.notes()) == 30)
    assert {(count, thread) for count, thread, _ in site.notes()} == {(0, "webhook-batch-user")}
    assert max(still_open for *_, still_open in site.notes()) <= 2
    [child] = psutil.Process(worker.popen.pid).children()
    wait_until(lambda: not any(one.path.endswith("/db") for one in child.open_files()))


def test_a_command_before_djangos_migrate_says_to_migrate(site):
    site.use_django(("check",), INSTALLED_APPS=["celery_webhook_batch.contrib.django"])
    command = site.process(celery(DJANGO_PROJECT, "webhooks", "endpoints", "list"))
    assert command.popen.wait(60) == 1
    assert "lacks a webhook table or column" in command.output()
    assert "Run `manage.py migrate`" in command.output()
