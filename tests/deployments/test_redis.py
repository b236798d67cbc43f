import signal
from contextlib import suppress

import pytest
from redis.crc import key_slot

from celery_webhook_batch import (
    Control,
    buffer_event,
    buffer_events,
    flush_app,
    operations,
    recover,
)
from celery_webhook_batch.errors import BufferUnavailable
from celery_webhook_batch.operations.doctor import diagnose
from harness.processes import ROOT, free_port, wait_until
from harness.redis_server import RedisServer
from harness.site import QUICK
from harness.topologies import SLOTS, SentinelGroup, cluster, cluster_replica, move_slot
from harness.traffic import Traffic
from tests.support.docs import blocks

pytestmark = pytest.mark.slow


def test_a_cluster_spreads_keys_and_survives_slot_moves_under_traffic(site, tmp_path):
    names = [f"app{n}" for n in range(30)]
    with cluster(tmp_path) as nodes:
        site.configure(
            redis_url=f"redis+cluster://127.0.0.1:{nodes[0].port}",
            endpoints={name: site.receiver.endpoint(f"/{name}") for name in names},
            recovery_interval=0.3,
        )
        app = site.app()
        site.worker()
        site.beat()
        slot = key_slot(site.runtime.scripts.keys.of_kind("app0", b"events"))
        owner = min(slot * 3 // SLOTS, 2)
        with Traffic(site, names, pause=0.0005) as traffic:
            for step in range(6):
                traffic.flow(300)
                source, target = nodes[(owner + step) % 3], nodes[(owner + step + 1) % 3]
                assert move_slot(nodes, slot, source, target)
                target.client.script_flush()
            result = traffic.finish()
        assert result.clean, result
        assert (result.repeated, traffic.errors) == (0, 0)
        assert all(node.client.keys("*:log:*") for node in nodes)
        assert operations.metrics().events_delivered == traffic.count
        assert operations.purge("app1").events == 0
        findings = list(diagnose(app, timeout=1))
        assert [one.level for one in findings if one.check == "redis"] == ["ok"] * 3
        for database in (0, 1):
            site.configure(redis_url=f"redis://127.0.0.1:{nodes[0].port}/{database}").app()
            with pytest.raises(BufferUnavailable, match=r"must start with redis\+cluster://"):
                [buffer_event(name, 1) for name in names]


@pytest.mark.parametrize("role", ["broker", "redis_url"])
def test_sentinel_fails_over_under_traffic(site, tmp_path, role):
    with SentinelGroup(tmp_path) as group:
        if role == "broker":
            site.conf["broker_url"] = f"sentinel://127.0.0.1:{free_port()};{group.url}"
            site.conf["broker_transport_options"] = {"master_name": "main"}
        else:
            site.configure(redis_url=f"{group.url}?master_name=main")
        site.configure(**QUICK).app()
        processes = [site.worker(), site.beat()]
        with Traffic(site, ["acme", "globex"]) as traffic:
            traffic.flow(300)
            # With the replica level, a failover may lose nothing.
            group.primary.client.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")
            offset = group.primary.client.info()["master_repl_offset"]
            wait_until(lambda: group.replica.client.info()["slave_repl_offset"] >= offset)
            group.primary.kill()
            wait_until(group.has_failed_over, 60)
            traffic.flow(300)
            if role == "broker":  # As a supervisor would; Celery's own reconnection varies.
                for process in processes:
                    process.kill()
                    process.start()
            result = traffic.finish()
        assert result.clean, result
        assert traffic.errors


@pytest.mark.parametrize("fault", ["crash_with_a_lagging_replica", "fail_over_as_planned"])
def test_a_failover_loses_and_doubles_nothing(site, tmp_path, fault):
    with SentinelGroup(tmp_path) as group:
        site.configure(**QUICK, redis_url=f"{group.url}?master_name=main").app()
        site.worker()
        site.beat()
        with Traffic(site, ["acme", "globex"]) as traffic:
            traffic.flow(300)
            getattr(group, fault)()
            wait_until(group.has_failed_over, 60)
            traffic.flow(600)
            result = traffic.finish()
        assert result.clean, result


def test_a_cluster_node_waits_for_its_replica(site, tmp_path):
    with cluster(tmp_path) as nodes:
        site.configure(redis_url=f"redis+cluster://127.0.0.1:{nodes[0].port}").app()
        buffer_event("acme", 1)
        [owner] = [node for node in nodes if node.client.keys("*:events:acme")]
        with cluster_replica(tmp_path, owner) as replica:
            site.app()
            buffer_event("acme", 2)
            replica.signal(signal.SIGSTOP)
            with pytest.raises(BufferUnavailable, match="replicas"):
                buffer_event("acme", 3)


def test_a_planned_failover_is_followed_though_the_old_primary_still_takes_writes(site, tmp_path):
    with SentinelGroup(tmp_path) as group:
        site.configure(redis_url=f"{group.url}?master_name=main").app()
        buffer_event("acme", 0)
        # Keep Sentinel from demoting it, which would close our connection.
        group.primary.client.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")
        group.sentinel.client.sentinel_failover("main")
        wait_until(group.has_failed_over, 60)

        def reaches_the_new_primary():
            with suppress(BufferUnavailable):
                buffer_event("globex", 1)
            return group.replica.client.keys("*:events:globex")

        wait_until(reaches_the_new_primary)
        assert group.primary.client.info()["role"] == "master"


@pytest.mark.parametrize("role", ["broker", "redis_url"])
@pytest.mark.parametrize("kind", ["tls", "socket"])
def test_tls_and_unix_sockets(site, authority, tmp_path_factory, kind, role):
    folder, port = tmp_path_factory.mktemp("r"), free_port()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "pem")
    options = ["--tls-port", port, "--tls-auth-clients", "no", "--unixsocket", folder / "s"]
    options += ["--tls-cert-file", folder / "pem", "--tls-key-file", folder / "pem"]
    url = {
        "tls": f"rediss://127.0.0.1:{port}/2?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={authority.path}",
        "socket": f"redis+socket://{folder}/s?virtual_host=2",
    }[kind]
    with RedisServer(folder, *options) as server:
        site.conf["broker_url" if role == "broker" else "webhook_batch_redis_url"] = url
        app = site.app()
        app.send_task("spam")
        assert Control(app).delete_by_name("spam") == 1
        site.worker()
        buffer_events("acme", range(60))
        assert site.receiver.wait_for(60) == list(range(60))
        assert list(server.client.info("keyspace")) == ["db2"]
        site.configure(redis_url=f"rediss://127.0.0.1:{port}").app()
        with pytest.raises(BufferUnavailable, match="certificate verify failed"):
            buffer_event("acme", 1)


@pytest.mark.parametrize("without", [[], ["-info"]])
def test_the_documented_acl_is_enough(site, without):
    [command] = blocks(ROOT / "docs/deploying.md", "redis")
    site.redis.client.execute_command(*command.split(), *without)
    site.configure(redis_url=site.redis.url.replace("//", "//webhooks:PASSWORD@")).app()
    site.receiver.fail(times=1)
    buffer_event("acme", 1, idempotency_key=1)
    flush_app("acme")
    operations.skip("acme")
    operations.replay("acme")
    flush_app("acme")
    assert (site.receiver.events(), recover(), operations.metrics().events_delivered) == ([1], 0, 1)
    operations.purge("acme")
    levels = [one.level for one in diagnose(site.current, 0.01) if one.check == "redis"]
    assert levels == ["warning" if without else "ok"]
