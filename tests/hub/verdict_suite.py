"""Every tool gives the same answer to "is it us?", and customers' trouble never counts as ours."""

import socket
import time
from contextlib import ExitStack
from datetime import timedelta

import pytest
from cryptography.fernet import Fernet
from prometheus_client import CollectorRegistry

from celery_webhook_batch import Format, buffer_event, buffer_events, flush_app, operations, recover
from celery_webhook_batch.buffer import BatchLimits, Claims, NoFreeSlot
from celery_webhook_batch.buffer.keys import SHARDS
from celery_webhook_batch.contrib.prometheus import WebhookCollector
from celery_webhook_batch.operations.doctor import diagnose
from celery_webhook_batch.testing import Receiver
from harness.processes import free_port, wait_until
from tests.support.raw_server import RawServer, read_request

from .support import deliver


def scrape():
    """Return the metrics' values by (name without its prefix, the values of the labels...)."""
    registry = CollectorRegistry()
    registry.register(WebhookCollector())
    return {
        (sample.name.removeprefix("webhook_batch_"), *sample.labels.values()): sample.value
        for family in registry.collect()
        for sample in family.samples
    }


def causes():
    return {fault.cause for fault in operations.verdict().faults}


def record_a_sweep(project):
    """Do what shows that a worker is alive, and nothing that would schedule a flush."""
    project.site.runtime.schedule.heartbeat(ran_for="beat")


def add_silent_tenants(project, count, name="silent"):
    """Give each of some tenants a host that refuses connections, and an attempt at it."""
    for number in range(count):
        url = f"http://127.0.0.1:{free_port()}/"
        app_id = project.add_endpoint(f"{name} {number}", url=url)
        project.publish(1, tenant=f"{name} {number}")
        flush_app(app_id)


def add_answering_tenants(project, count, status=200):
    with ExitStack() as stack:
        for number in range(count):
            receiver = stack.enter_context(Receiver(verify=False, respond=lambda _: status))
            app_id = project.add_endpoint(f"answering {number}", url=receiver.url)
            project.publish(1, tenant=f"answering {number}")
            flush_app(app_id)


def give_customers_trouble(project):
    """Add endpoints that are down, gone, paused, disabled, suspended, limited and not polling."""
    statuses = {"/down": 503, "/gone": 410, "/refuses": 400}
    project.receiver.respond = lambda request: statuses.get(request.path, 200)
    for path in statuses:
        project.add_endpoint(path=path)
    project.add_endpoint(url=f"http://127.0.0.1:{free_port()}/")
    project.add_endpoint(paused_by="customer")
    project.add_endpoint(enabled=False)
    project.add_endpoint(rate_limit="1/h", max_events=1)
    project.add_endpoint(kind="poll", url="", secret=None)
    project.add_endpoint("suspended")
    project.staff("suspended").suspend("Unpaid")
    operations.pause("acme")
    buffer_event("acme", 1)
    for tenant in ("t", "suspended"):
        project.publish(1, 2, tenant=tenant)
    project.set_column("webhookevent", "created_at", project.days_ago(1))
    deliver(2)


def lose_the_key(project):
    project.configure(encryption_keys=[Fernet.generate_key().decode()])
    project.add_endpoint()
    project.configure(encryption_keys=None)


def lose_the_format(project):
    project.configure(formats={"own": Format(label="Own")})
    project.add_endpoint(format="own")
    project.configure(formats=None)


def break_the_resolver(project):
    project.configure(endpoints=lambda app_id: 1 / 0)
    buffer_event("acme", 1)


def stop_the_proxy(project):
    project.configure(proxy=f"http://127.0.0.1:{free_port()}")
    project.add_endpoint()


def be_refused_by_the_proxy(project):
    def refuse(client):
        read_request(client)
        client.sendall(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")

    project.configure(proxy=project.site.enter_context(RawServer(refuse)).url)
    project.add_endpoint(url=f"https://127.0.0.1:{free_port()}/")


OUR_ERRORS = {
    lose_the_key: "webhook_batch_encryption_keys",
    lose_the_format: "'own'",
    break_the_resolver: "ZeroDivisionError",
    stop_the_proxy: "cannot reach the proxy",
    be_refused_by_the_proxy: "407",
}


class TestVerdict:
    def test_customers_trouble_is_not_ours(self, project, command):
        give_customers_trouble(project)
        record_a_sweep(project)
        metrics = operations.metrics()
        assert (metrics.verdict.answer, metrics.sender_delay) == ("not_us", 0)
        assert max(status.oldest_age or 0 for status in metrics.apps) > 86_000
        assert command("status").startswith("It is not us")
        assert scrape()["verdict", "not_us"] == 1

    @pytest.mark.parametrize("fault", OUR_ERRORS, ids=lambda fault: fault.__name__)
    def test_every_tool_names_an_error_on_our_side(self, project, command, fault):
        fault(project)
        project.publish(1)
        deliver()
        record_a_sweep(project)
        [found] = operations.verdict().faults
        assert (found.cause, OUR_ERRORS[fault] in found.message) == ("sender_error", True)
        assert command("status").startswith(f"It is us.\n  {found.message}")
        findings = {finding.message: finding for finding in diagnose(project.site.current, 0.01)}
        assert (findings[found.message].level, findings["It is us."].check) == (
            "problem",
            "verdict",
        )
        values = scrape()
        assert values["verdict", "us"] == values["sender_fault", "sender_error"] == 1

    def test_our_delay_runs_through_retries_and_ends_with_the_fault(self, project):
        project.configure(endpoints=lambda app_id: 1 / 0)
        buffer_event("acme", 1)
        flush_app("acme")
        wait_until(lambda: operations.metrics().sender_delay > 0.2)
        flush_app("acme")
        assert operations.metrics().sender_delay > 0.2
        project.configure(endpoints=lambda app_id: project.receiver.endpoint())
        project.receiver.fail(503)
        flush_app("acme")
        record_a_sweep(project)
        assert (operations.metrics().sender_delay, causes()) == (0, set())

    @pytest.mark.parametrize("kind", ["settings", "stored", "retry", "unknown to Redis"])
    def test_flushes_that_no_worker_takes_are_our_delay(self, project, kind):
        project.configure(lock_timeout=0.1, recovery_interval=0.05, retry_base=0.01, delay=0)
        app_id = project.add_endpoint()
        buffer_event("acme", 1) if kind == "settings" else project.publish(1)
        if kind == "retry":
            project.receiver.fail(503, times=1)
            flush_app(app_id)
        if kind == "unknown to Redis":
            project.site.redis.client.flushall()
            wait_until(lambda: causes() == {"no_worker", "delay"})
        else:
            wait_until(lambda: recover() * 0 or causes() == {"delay"})
        assert scrape()["sender_delay_seconds",] > 0.25
        deliver()
        assert (operations.metrics().sender_delay, "delay" in causes()) == (0, False)

    def test_a_request_in_flight_is_no_delay(self, project):
        delays, app = [], project.site.current
        project.receiver.respond = lambda _: delays.append(operations.metrics(app=app).sender_delay)
        project.configure(delay=0)
        buffer_events("acme", range(100))
        flush_app("acme")
        assert delays == [0, 0]

    def test_waiting_for_a_slot_is_no_delay_only_for_a_slow_endpoint(self, project):
        project.configure(delay=0)
        runtime = project.site.runtime
        project.site.redis.client.set(runtime.scripts.keys.of_kind("acme", b"pace"), "slow")
        for app_id in ("acme", "globex"):
            buffer_event(app_id, 1)
            step = Claims(runtime.scripts).claim(app_id, BatchLimits(1, 100), room_for="quick")
            assert isinstance(step, NoFreeSlot)
        wait_until(lambda: operations.status("globex").sender_delay)
        assert operations.status("acme").sender_delay == 0

    def test_the_events_of_a_removed_endpoint_are_no_delay(self, project):
        project.configure(delay=0)
        buffer_event("acme", 1)
        wait_until(lambda: operations.metrics().sender_delay)
        project.configure(endpoints={})
        assert operations.metrics().sender_delay == 0

    def test_no_worker_no_database_and_no_redis(self, project, command):
        assert causes() == {"no_worker"}
        recover()
        assert causes() == set()
        with project.without_table("delivery"):
            assert causes() == {"database"}
            assert command("status", fails=True).startswith("It is us.")
        project.site.redis.kill()
        assert causes() == {"redis"}
        values = scrape()
        assert (values["up",], values["verdict", "us"], values["sender_fault", "redis"]) == (
            0,
            1,
            1,
        )


class TestSilentHosts:
    @pytest.mark.parametrize(
        ("silent", "answering", "answer"),
        [(9, 0, "not_us"), (10, 0, "probably_us"), (12, 3, "not_us"), (13, 3, "probably_us")],
    )
    def test_the_share_and_the_number_of_tenants(self, project, silent, answering, answer):
        add_answering_tenants(project, answering, status=500)  # An error is an answer too.
        add_silent_tenants(project, silent)
        record_a_sweep(project)
        assert operations.verdict().answer == answer

    def test_one_tenants_many_hosts_are_not_enough(self, project):
        for _ in range(12):
            project.add_endpoint(url=f"http://127.0.0.1:{free_port()}/")
        project.publish(1)
        deliver()
        record_a_sweep(project)
        assert causes() == set()

    def test_a_broken_dns_counts_at_once_and_ends_with_the_first_answers(
        self, project, monkeypatch
    ):
        def fail(*_, **__):
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

        def send_to_all():
            project.configure()  # A new process has no addresses in its cache.
            for app_id in receivers:
                buffer_event(app_id, 1)
                if operations.status(app_id).attempts:
                    operations.retry(app_id)
                flush_app(app_id)
            record_a_sweep(project)

        def resolve(host, *arguments, **options):
            return (fail if host == "localhost" else original)(host, *arguments, **options)

        receivers = {str(n): project.site.enter_context(Receiver()) for n in range(10)}
        endpoints = {
            app_id: receiver.endpoint() | {"url": receiver.url.replace("127.0.0.1", "localhost")}
            for app_id, receiver in receivers.items()
        }
        project.configure(endpoints=endpoints)
        send_to_all()
        original = socket.getaddrinfo
        with monkeypatch.context() as patch:
            patch.setattr(socket, "getaddrinfo", resolve)
            send_to_all()
        [fault] = operations.verdict().faults
        assert "10 of 10 hosts gave no HTTP answer" in fault.message
        send_to_all()
        assert causes() == set()

    @pytest.mark.parametrize(("hours_down", "answer"), [(0, "probably_us"), (2, "not_us")])
    def test_a_quiet_hour_with_only_long_dead_servers(self, project, hours_down, answer):
        add_answering_tenants(project, 3)
        redis, keys = project.site.redis.client, project.site.runtime.scripts.keys
        for key in keys.of_shards(b"answers"):
            for host in redis.zrange(key, 0, -1):
                redis.zadd(key, {host: (time.time() - 3600) * 1000})
        add_silent_tenants(project, 10)
        since = project.store.now() - timedelta(hours=hours_down)
        project.set_column("webhookendpoint", "failing_since", since)
        record_a_sweep(project)
        assert operations.verdict().answer == answer

    def test_silence_of_more_than_five_minutes_ago_does_not_count(self, project):
        add_silent_tenants(project, 10)
        record_a_sweep(project)
        key = project.site.runtime.scripts.keys.of_kind(operations.statuses()[0].app_id, b"state")
        project.site.redis.client.hincrby(key, "silent_at", -301_000)
        assert causes() == set()


class TestFigures:
    def test_the_time_from_publishing_to_delivery(self, project):
        app_id = project.add_endpoint()
        first, _ = project.publish(1, 2)
        hour_old = f"evt_{int((time.time() - 3000) * 1000):012x}{first[16:]}"
        project.sql(
            "UPDATE webhook_batch_webhookevent SET event_id = :new WHERE event_id = :old",
            new=hour_old,
            old=first,
        )
        buffer_events("acme", [1, 2, 3])
        deliver()
        project.staff().send_again(hour_old, app_id)
        deliver()
        values = scrape()
        buckets = [values["delivery_time_seconds_bucket", le] for le in ("900", "3600", "+Inf")]
        assert (buckets, values["events_delivered_total",]) == ([4, 5, 5], 6)
        assert 3000 < values["delivery_time_seconds_sum",] < 3900

    def test_only_the_ten_worst_tenants_get_a_label(self, project):
        project.receiver.fail(503)
        for number in range(1, 14):
            project.add_endpoint(f"tenant {number}")
            project.publish(*range(number), tenant=f"tenant {number}")
        project.staff("tenant 13").suspend("Unpaid")
        deliver()
        values = scrape()
        backlogs = {
            key[1]: value for key, value in values.items() if key[0] == "tenant_backlog_events"
        }
        assert backlogs == {f"tenant {number}": number for number in range(3, 13)}
        assert values["tenant_failing_endpoints", "tenant 12"] == 1

    def test_a_survey_takes_a_redis_call_for_each_shard_and_not_each_endpoint(self, project):
        project.configure(endpoints=lambda app_id: project.receiver.endpoint())
        for app_id in range(1500):
            buffer_event(app_id, app_id)
        operations.statuses()
        project.site.redis.client.config_resetstat()
        sizes = {status.app_id: status.bytes for status in operations.statuses()}
        assert sizes == {str(app_id): len(str(app_id)) for app_id in range(1500)}
        assert project.site.redis.client.info("commandstats")["cmdstat_evalsha"]["calls"] <= SHARDS
