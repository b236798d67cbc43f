import signal
import threading

import pytest

from celery_webhook_batch import BufferUnavailable, buffer_event, flush_app, operations
from celery_webhook_batch.operations.doctor import diagnose
from harness.processes import free_port, wait_until
from harness.redis_server import RedisServer


@pytest.fixture
def replica(redis, tmp_path):
    redis.client.config_set("repl-diskless-sync-delay", 0)
    with RedisServer(tmp_path, "--replicaof", "127.0.0.1", redis.port) as replica:
        redis.client.set("ready", 1)
        wait_until(lambda: redis.client.wait(1, 100))
        yield replica


def test_nothing_is_accepted_or_sent_that_the_replica_lacks(site, replica):
    site.configure(retry_base=0.001).app()
    buffer_event("acme", 1)
    assert replica.client.keys("*:events:acme")
    replica.signal(signal.SIGSTOP)
    for _ in range(2):  # The second call is a duplicate, but must still wait for the replica.
        with pytest.raises(BufferUnavailable, match="0 of 1 Redis replicas") as caught:
            buffer_event("acme", 2, idempotency_key=2)
        assert caught.value.maybe_stored
    flush_app("acme")
    assert (site.receiver.requests, operations.status("acme").attempts) == ([], 0)
    replica.signal(signal.SIGCONT)
    wait_until(lambda: flush_app("acme") or site.receiver.events() == [1, 2])


def test_a_retry_that_finds_its_receipt_waits_too(site, replica, relay):
    site.configure(redis_url=relay.url).app()
    buffer_event("acme", 1)
    replica.signal(signal.SIGSTOP)
    relay.once("lose-reply")
    with pytest.raises(BufferUnavailable, match="replicas"):
        buffer_event("acme", 2)


def test_auto_goes_on_once_the_replica_is_gone_and_a_number_does_not(site, replica):
    site.app()
    buffer_event("acme", 1)
    replica.kill()
    wait_until(lambda: not site.redis.client.info()["connected_slaves"])
    buffer_event("acme", 2)
    app = site.configure(replicas=" 1").app()
    with pytest.raises(BufferUnavailable, match="replicas"):
        buffer_event("acme", 3)
    assert [finding.level for finding in diagnose(app, 0.01) if finding.check == "replicas"] == [
        "problem"
    ]


def test_where_wait_is_forbidden_calls_go_on_and_the_doctor_says_so(site, replica):
    site.redis.client.execute_command("ACL", "SETUSER", "default", "-wait")
    app = site.app()
    replica.signal(signal.SIGSTOP)
    buffer_event("acme", 1)
    flush_app("acme")
    assert site.receiver.events() == [1]
    [finding] = [result for result in diagnose(app, 0.01) if result.check == "replicas"]
    assert "WAIT is forbidden" in finding.message


def test_with_no_replica_nothing_waits(site):
    site.app()
    buffer_event("acme", 1)
    flush_app("acme")
    assert "cmdstat_wait" not in site.redis.client.info("commandstats")


def test_a_primary_that_is_demoted_during_the_wait_fails_the_call(site):
    def demote():
        wait_until(lambda: site.redis.client.info()["blocked_clients"])
        site.redis.client.execute_command("REPLICAOF", "127.0.0.1", free_port())

    site.configure(replicas=1).app()
    threading.Thread(target=demote).start()
    with pytest.raises(BufferUnavailable):
        buffer_event("acme", 1)
