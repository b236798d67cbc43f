import itertools
import random
import socket
import subprocess
import sys
import threading
import time
from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis

from celery_webhook_batch import (
    BufferFull,
    BufferUnavailable,
    ConfigurationError,
    InvalidEvent,
    UnknownApp,
    buffer_event,
    buffer_events,
    flush_app,
    recover,
)
from celery_webhook_batch.buffer import Wakeup
from harness.processes import free_port, wait_until
from harness.redis_server import RedisServer
from tests.support.raw_server import RawServer


def test_a_thousand_events_in_one_window_make_one_message(site):
    site.app()
    started = time.time()
    assert [buffer_event("acme", n) for n in range(1000)] == [None] * 1000
    [message] = site.queued()
    assert message["task"] == "celery_webhook_batch.flush_app"
    assert message["eta"] is None  # The worker does the waiting, until the ticket's time.
    assert site.flush_starts()[0] >= started + 0.249


def test_bad_input_names_its_cause_and_stores_nothing(site):
    site.configure(max_backlog_bytes=1000).app()
    for error, message, call in [
        (UnknownApp, "Did you mean 'acme'", lambda: buffer_event("acne", 1)),
        (InvalidEvent, r"events\[1\]", lambda: buffer_events("acme", [1, b""])),
        (InvalidEvent, "call buffer_event", lambda: buffer_events("acme", {"a": 1})),
        (InvalidEvent, "idempotency_key", lambda: buffer_event("acme", 1, idempotency_key="")),
        (BufferFull, "max_backlog_bytes", lambda: buffer_events("acme", itertools.count())),
    ]:
        with pytest.raises(error, match=message):
            call()
    buffer_events("acme", [])
    assert site.redis.client.keys() == []


def test_an_event_is_serialised_at_the_call(site):
    site.app()
    event = {"n": 1}
    buffer_event("acme", event)
    event["n"] = 2
    flush_app("acme")
    assert site.receiver.events() == [{"n": 1}]


def test_redis_down_raises_and_a_restart_costs_no_error(site):
    site.app()
    buffer_event("acme", 1)
    site.redis.kill()
    site.redis.start()
    buffer_event("acme", 2)
    assert len(site.queued()) == 1
    site.redis.kill()
    with pytest.raises(BufferUnavailable, match="Check that Redis is up"):
        buffer_event("acme", 3)
    with pytest.raises(BufferUnavailable, match="Nothing was stored"):
        buffer_event("acme", 3)


def test_a_redis_that_never_answers_raises(site):
    with RawServer(lambda sock: sock.makefile("rb").read()) as silent:
        site.configure(redis_url=f"redis://127.0.0.1:{silent.port}").app()
        with pytest.raises(BufferUnavailable, match="Timeout"):
            buffer_event("acme", 1)


@pytest.mark.parametrize("scheme", ["redis", "amqp"])
@pytest.mark.parametrize("silent", [False, True])
def test_a_dead_broker_costs_a_log_line_and_the_sweep_schedules_the_flush(
    site, caplog, scheme, silent
):
    site.configure(redis_url=site.redis.url, recovery_interval=0.05)
    with RawServer(lambda sock: sock.makefile("rb").read()) as server:
        site.conf["broker_url"] = f"{scheme}://127.0.0.1:{server.port if silent else free_port()}"
        site.app()
        buffer_event("acme", 1)
        assert server.connections <= 1
    assert "the recovery sweep will schedule it" in caplog.text
    site.conf["broker_url"] = site.redis.url
    site.app()
    wait_until(recover)
    assert len(site.queued()) == 1


def test_keys_follow_the_brokers_prefix_database_and_password(site, tmp_path):
    with RedisServer(tmp_path, "--requirepass", "p@ss") as server:
        site.conf["broker_url"] = f"redis://:p%40ss@127.0.0.1:{server.port}/3"
        site.conf["broker_transport_options"] = {"global_keyprefix": "shop:"}
        site.app()
        buffer_event("acme", 1)
        keys = Redis.from_url(site.conf["broker_url"]).keys()
    assert all(key.startswith(b"shop:") for key in keys)
    assert any(key.startswith(b"shop:webhook-batch:{") for key in keys)


def test_flushes_go_to_the_endpoints_queue_or_the_settings(site):
    site.conf["webhook_batch_endpoints"]["acme"]["queue"] = "vip"
    site.configure(queue="hooks").app()
    buffer_event("acme", 1)
    buffer_event("globex", 1)
    assert [len(site.queued(queue)) for queue in ("vip", "hooks", "celery")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ({"broker_url": "memory://"}, "Set webhook_batch_redis_url"),
        ({"broker_url": None}, "no broker_url"),
        ({"webhook_batch_endpoints": None}, "no webhook_batch_endpoints"),
        ({"webhook_batch_delay": "soon"}, "webhook_batch_delay"),
    ],
)
def test_bad_settings_fail_the_first_call(site, conf, message):
    site.conf.update(conf)
    site.app()
    with pytest.raises(ConfigurationError, match=message):
        buffer_event("acme", 1)


def test_threads_keep_their_own_order(site):
    app = site.configure(max_events=10_000).app()

    def produce(thread):
        app.set_current()
        for n in range(200):
            buffer_event("acme", [thread, n])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(produce, range(8)))
    flush_app("acme")
    events = sorted(site.receiver.events(), key=lambda event: event[0])
    assert events == [[thread, n] for thread in range(8) for n in range(200)]


def test_a_thread_with_no_current_app_finds_the_projects(site, monkeypatch):
    # Celery's fallback app reads this variable too.
    monkeypatch.setenv("CELERY_BROKER_URL", site.redis.url)
    process = site.python(
        "import threading, celery_webhook_batch as w\n"
        "threading.Thread(target=w.buffer_event, args=('acme', 1)).start()"
    )
    assert process.popen.wait() == 0
    assert len(site.queued()) == 1, process.output()


def test_a_process_with_no_app_is_told_the_fix():
    code = "import celery_webhook_batch as w; w.buffer_event('acme', 1)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ConfigurationError" in result.stderr
    assert "set_default()" in result.stderr


def test_importing_makes_no_app_and_loads_nothing_heavy():
    code = """
import sys, celery._state, celery.app.base, celery.app.task, celery.signals
before = set(sys.modules)
import celery_webhook_batch.cli.webhooks, celery_webhook_batch.cli.fast_delete
assert celery._state.default_app is None
added = {name.split(".")[0] for name in set(sys.modules) - before}
assert not added & {"django", "flask", "redis", "rich"}, added
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_many_threads_leave_the_process_as_they_found_it(site, monkeypatch):
    changes = []
    monkeypatch.setattr(socket, "setdefaulttimeout", changes.append)
    app = site.configure(endpoints=lambda app_id: site.receiver.endpoint()).app()
    start, before = threading.Barrier(32), (random.getstate(), list(sys.path))

    def produce(app_id):
        app.set_current()
        start.wait()
        buffer_event(app_id, 1)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(produce, range(32)))
    site.receiver.fail()
    flush_app(0)
    assert len(site.queued()) >= 1
    site.runtime.close()
    assert (changes, random.getstate(), sys.path) == ([], *before)


def test_a_burst_of_endpoints_shares_messages_and_each_is_served_once(site, monkeypatch):
    monkeypatch.setattr("celery_webhook_batch.buffer.due_lists._LEASE_MS", 600_000)
    site.configure(endpoints=lambda app_id: site.receiver.endpoint(f"/{app_id}")).app()
    for n in range(250):
        buffer_event(n, n)
    messages = site.queued()
    assert len(messages) == 16 + 2  # The first few endpoints, and then one for each hundred.
    first = messages[0]
    flush_app(*literal_eval(first["argsrepr"]), **literal_eval(first["kwargsrepr"]))
    assert site.receiver.events() == [0]  # A direct call takes nothing from the due list.
    handled = 0
    while message := next(iter(site.queued()[handled:]), None):  # Handling one may add another.
        [app_id], keywords = literal_eval(message["argsrepr"]), literal_eval(message["kwargsrepr"])
        wakeup, handled = Wakeup(app_id, keywords["ticket"]), handled + 1
        site.runtime.flusher.handle_message(wakeup, None, keywords["group"])
    assert sorted(site.receiver.wait_for(250)) == list(range(250))
    site.runtime.close()
    assert len(site.receiver.requests) == 250
