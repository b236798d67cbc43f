import math
import time

import pytest
from prometheus_client import CollectorRegistry

from celery_webhook_batch import (
    BufferFull,
    UnknownApp,
    WrongState,
    buffer_event,
    buffer_events,
    flush_app,
    operations,
    recover,
    signals,
)
from celery_webhook_batch.contrib.prometheus import WebhookCollector
from celery_webhook_batch.operations.doctor import diagnose
from harness.processes import wait_until
from harness.redis_server import RedisServer
from tests.support.docs import run_example


def get_stuck(site, *events, status=500):
    site.receiver.fail(status, times=1)
    buffer_events("acme", events)
    flush_app("acme")


@pytest.fixture
def site(site):
    site.configure(retry_base=600, retry_max=600).app()
    return site


def test_status_goes_through_the_states(site):
    states = [operations.status("acme").state]
    site.receiver.respond = lambda _: states.append(operations.status("acme").state) or 500
    buffer_events("acme", [10, 20])
    states.append(operations.status("acme").state)
    flush_app("acme")
    buffer_event("acme", 30)
    status = operations.status("acme")
    assert [*states, status.state] == ["idle", "scheduled", "sending", "waiting"]
    assert (status.events, status.bytes, status.attempts) == (3, 6, 1)
    assert status.next_attempt_at.timestamp() > site.receiver.requests[0].arrived + 400


def test_the_oldest_age_follows_the_head_of_the_backlog(site):
    site.configure(max_events=1).app()
    buffer_event("acme", 1)
    wait_until(lambda: operations.status("acme").oldest_age > 1.1)
    buffer_event("acme", 2)
    buffer = site.buffer
    buffer.acknowledge(first := buffer.claim("acme"))
    age = operations.status("acme").oldest_age
    seconds, microseconds = site.redis.client.time()
    assert age <= seconds + microseconds / 1e6 - first.time_ms / 1000 + 1


def test_the_worst_come_first_and_no_keyspace_is_scanned(site):
    site.configure(endpoints=lambda app_id: site.receiver.endpoint()).app()
    for app_id in range(300):
        buffer_event(app_id, 1)
    get_stuck(site, 1)
    operations.pause(299)
    assert [status.app_id for status in operations.statuses()][:2] == ["299", "acme"]
    assert (len(operations.statuses()), len(operations.statuses(failing=True))) == (301, 2)
    assert not {"cmdstat_scan", "cmdstat_keys"} & set(site.redis.client.info("commandstats"))


def test_a_paused_app_keeps_its_events_and_schedules_nothing(site, listen):
    paused = listen(signals.app_paused)
    operations.pause("acme")
    buffer_event("acme", 1)
    flush_app("acme")
    assert (recover(), site.queued(), site.receiver.requests) == (0, [], [])
    assert [(call["app_id"], call["reason"]) for call in paused] == [("acme", "operator")]
    operations.resume("acme")
    assert [start <= time.time() + 0.001 for start in site.flush_starts()] == [True]


def test_retry_sends_at_once(site):
    get_stuck(site, 1)
    operations.retry("acme")
    assert site.flush_starts()[-1] <= time.time() + 0.001
    flush_app("acme")
    assert site.receiver.events() == [1]
    assert [attempt.status for attempt in operations.log("acme")] == [200, 500]


@pytest.mark.parametrize("action", ["resume", "retry", "skip", "split", "replay"])
def test_actions_refuse_a_wrong_state_and_an_unknown_app(site, action):
    site.configure(endpoints={"acme": site.receiver.endpoint()}.get).app()
    with pytest.raises(WrongState):
        getattr(operations, action)("acme")
    with pytest.raises(UnknownApp):
        getattr(operations, action)("acne")
    assert site.redis.client.keys() == []


def test_an_app_whose_endpoint_was_removed_can_still_be_seen_and_purged(site):
    buffer_event("acme", 1)
    site.configure(endpoints={}).app()
    assert operations.status("acme").events == operations.purge("acme").events == 1


@pytest.mark.parametrize(("answer", "dead"), [(200, 0), (500, 1)])
def test_a_skip_waits_for_the_attempt_in_flight(site, answer, dead):
    get_stuck(site, 1)
    changes = []
    site.receiver.respond = lambda _: (
        changes.append(operations.skip("acme", app=site.current)) or answer
    )
    operations.retry("acme")
    flush_app("acme")
    assert changes[0].deferred
    assert (operations.status("acme").events, operations.status("acme").dead_letters) == (0, dead)


def test_one_413_splits_nothing_that_may_have_been_accepted(site):
    get_stuck(site, 1, 2, status=504)
    site.receiver.fail(413, times=1)
    for _ in range(2):
        operations.retry("acme")
        flush_app("acme")
    assert len({request.body for request in site.receiver.requests}) == 1
    assert site.receiver.events() == [1, 2]


@pytest.mark.parametrize(("refusals", "small_batches"), [(5, 50), (8, 1)])
def test_passing_413s_do_not_leave_batches_small(site, refusals, small_batches):
    site.configure(retry_base=0.001).app()
    site.receiver.fail(413, times=refusals)
    buffer_events("acme", ["event"] * 300)
    wait_until(lambda: flush_app("acme") or len(site.receiver.events()) == 300)
    assert [len(batch.events) for batch in site.receiver.batches()].index(50) <= small_batches


def test_a_second_split_keeps_the_rest_of_the_first(site):
    get_stuck(site, 0, 1, 2)
    operations.split("acme")
    get_stuck(site)
    operations.split("acme")
    wait_until(lambda: flush_app("acme") or len(site.receiver.events()) == 3)
    assert len(site.receiver.batches()) == 3


def test_a_resolvers_hiccup_does_not_override_the_endpoints_policy(site):
    answers = [site.receiver.endpoint(retry_for=600, when_exhausted="pause")]
    site.configure(endpoints=lambda _: answers.pop(), retry_for=0, when_exhausted="skip").app()
    get_stuck(site, 1)
    operations.retry("acme")
    flush_app("acme")
    status = operations.status("acme")
    assert (status.state, status.attempts, status.dead_letters) == ("waiting", 1, 0)


def test_an_app_whose_flush_cannot_be_published_keeps_no_other_from_recovery(site):
    endpoints = {
        n: site.receiver.endpoint(queue=None if n % 2 else "undeclared") for n in range(20)
    }
    site.conf["task_create_missing_queues"] = False
    site.configure(endpoints=endpoints).app()
    for app_id in endpoints:
        site.buffer.append_and_check_schedule(app_id, 1)
        site.buffer.clear_flush_lock(app_id)
    assert (recover(), len(site.queued())) == (10, 1)


def test_when_exhausted_skip_moves_on_and_dead_letters_count_against_the_backlog(site):
    site.configure(retry_for=0, when_exhausted="skip", max_events=1, max_backlog_bytes=8).app()
    get_stuck(site, 11111, 2)
    flush_app("acme")
    assert site.receiver.events() == [2]
    with pytest.raises(BufferFull):
        buffer_event("acme", 3333)
    operations.replay("acme")
    assert (operations.status("acme").events, operations.status("acme").dead_letters) == (1, 0)
    flush_app("acme")
    assert site.receiver.events() == [2, 11111]
    buffer_event("acme", 3333)


def test_every_action_works_on_a_full_redis(site):
    get_stuck(site, 1, 2)
    site.redis.client.config_set("maxmemory", 1)
    for action in ("pause", "resume", "retry", "skip", "replay", "purge"):
        getattr(operations, action)("acme")
    assert recover() == 0
    assert operations.statuses() == []


def test_peek_reads_a_long_backlog_whole(site):
    get_stuck(site, *range(1000))
    operations.skip("acme")
    get_stuck(site, 1000)
    events = list(operations.peek("acme"))
    assert [int(event.json) for event in events] == list(range(1001))
    assert [event.place for event in events] == ["dead"] * 50 + ["batch"] * 50 + ["waiting"] * 901


def test_the_log_is_capped_and_holds_no_body(site):
    site.configure(max_events=1).app()
    buffer_events("acme", ["private"] * 120)
    wait_until(lambda: flush_app("acme") or len(site.receiver.events()) == 120)
    assert len(operations.log("acme")) == 100
    assert "private" not in repr(operations.log("acme"))


@pytest.mark.parametrize(
    ("config", "check", "level"),
    [
        ({"maxmemory-policy": "allkeys-lru"}, "eviction", "problem"),
        ({"maxmemory-policy": "volatile-lru"}, "eviction", "warning"),
        ({"maxmemory": "1"}, "memory", "problem"),
        ({"maxmemory": "1gb"}, "memory", "ok"),
        ({"appendonly": "no"}, "persistence", "warning"),
        ({"appendonly": "yes"}, "persistence", "ok"),
    ],
)
def test_the_doctor_reads_redis(site, config, check, level):
    site.redis.client.config_set(*config.popitem())
    assert {finding.check: finding.level for finding in diagnose(site.current, timeout=0.01)}[
        check
    ] == level


def test_the_doctor_names_a_bad_setting(site):
    [finding] = diagnose(site.configure(delay="soon").app())
    assert (finding.level, "webhook_batch_delay" in finding.message) == ("problem", True)


def test_metrics(site):
    registry = run_example("metrics.py", app=site.current, REGISTRY=CollectorRegistry())["REGISTRY"]

    def value(name, **labels):
        return registry.get_sample_value(f"webhook_batch_{name}", labels)

    assert (value("backlog_events"), value("recovery_age_seconds")) == (0, math.inf)
    buffer_events("globex", [1, 2, 3])
    flush_app("globex")
    get_stuck(site, 10, 20)
    recover()
    assert (value("backlog_events"), value("backlog_bytes"), value("apps", state="waiting")) == (
        2,
        4,
        1,
    )
    assert [value("attempts_total", outcome=outcome) for outcome in ("delivered", "rejected")] == [
        1,
        1,
    ]
    assert (value("events_delivered_total"), value("attempt_duration_seconds_count")) == (3, 2)
    assert 0 < value("oldest_event_age_seconds") < 100 > value("recovery_age_seconds")
    samples = [sample for family in registry.collect() for sample in family.samples]
    assert not any("app_id" in sample.labels for sample in samples)

    registry = CollectorRegistry()
    registry.register(WebhookCollector(per_app=True))
    assert value("backlog_events", app_id="acme") == 2
    site.redis.kill()
    assert value("up") == 0


def test_a_scrape_can_be_filtered_by_name(site):
    registry = CollectorRegistry()
    registry.register(WebhookCollector())
    for name in {sample.name for family in registry.collect() for sample in family.samples}:
        [family] = registry.restricted_registry([name]).collect()
        assert {sample.name for sample in family.samples} == {name}


def test_the_doctor_advises_only_what_a_managed_redis_can_do(site, tmp_path):
    with RedisServer(tmp_path, config='rename-command CONFIG ""') as managed:
        findings = list(diagnose(site.configure(redis_url=managed.url).app(), timeout=0.01))
    [finding] = [finding for finding in findings if finding.check == "persistence"]
    assert ("replica" in finding.fix, "appendonly" in finding.fix) == (True, False)


def test_the_doctor_claims_no_missing_worker_when_it_cannot_ask(site):
    site.conf["worker_enable_remote_control"] = False
    app = site.app()
    for level in ("warning", "ok"):
        assert [finding.level for finding in diagnose(app, 0.01) if finding.check == "workers"] == [
            level
        ]
        recover()
