import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from redis.crc import key_slot

from celery_webhook_batch import BufferFull, BufferUnavailable, ConfigurationError, InvalidEvent
from celery_webhook_batch.base.outcome import Outcome
from celery_webhook_batch.buffer import (
    BatchDecision,
    BatchLimits,
    Claims,
    Failure,
    Wakeup,
    Wave,
    WaveDecision,
)
from harness.processes import wait_until
from harness.relay import Relay
from tests.support.raw_server import RawServer

LIMITS = BatchLimits(50, 10_000)
BRIEF = {"timeout": 0.01, "claim_timeout": 0.05}


def drain(buffer, app_id):
    batches = []
    while batch := buffer.claim(app_id):
        batches.append(batch)
        assert buffer.acknowledge(batch)
    return batches


def events(batches):
    return [event for batch in batches for event in batch.events]


def fail(buffer, batch, wait, status=500):
    decision = WaveDecision([BatchDecision("retry")], wait)
    return buffer.claims.release(Wave([batch]), [Failure(batch, Outcome(status))], decision)


def dump(redis):
    return {key: redis.client.dump(key) for key in redis.client.keys()}


def test_only_the_first_append_of_a_window_takes_the_lock(make_buffer):
    buffer = make_buffer()
    taken = [bool(buffer.append_and_check_schedule("a", n)) for n in range(3)]
    assert taken == [True, False, False]
    buffer.clear_flush_lock("a")
    assert buffer.append_and_check_schedule("a", 3)
    assert buffer.has_remaining("a")
    assert events(drain(buffer, "a")) == [0, 1, 2, 3]
    assert not buffer.has_remaining("a")
    assert buffer.append_and_check_schedule("a", 4)


@settings(max_examples=150)
@given(
    texts=st.lists(st.text('a"\n é€😀', max_size=90), min_size=1, max_size=40),
    max_events=st.integers(1, 12),
    max_bytes=st.integers(60, 500),
)
def test_each_batch_is_the_longest_prefix_whose_real_body_fits(
    make_buffer, texts, max_events, max_bytes
):
    buffer = make_buffer(max_events=max_events, max_bytes=max_bytes)
    buffer.append_and_check_schedule("a", *texts)
    rest = list(texts)
    for batch in drain(buffer, "a"):
        sent = json.loads(batch.body)["events"]
        assert sent == rest[: len(sent)]
        del rest[: len(sent)]
        assert len(sent) <= max_events
        assert len(batch.body) <= max_bytes or len(sent) == 1
        if rest and len(sent) < max_events:
            one_more = len(json.dumps(rest[0], ensure_ascii=False).encode())
            assert len(batch.body) + 1 + one_more > max_bytes
    assert rest == []


def test_an_oversized_event_goes_alone(make_buffer):
    buffer = make_buffer(max_bytes=200)
    buffer.append_and_check_schedule("a", 1, 2, "x" * 500, 3)
    assert [batch.events for batch in drain(buffer, "a")] == [[1, 2], ["x" * 500], [3]]


def test_more_events_than_lua_can_unpack_at_once(make_buffer):
    buffer = make_buffer(max_events=10_000)
    buffer.append_and_check_schedule("a", *range(25_000))
    batches = drain(buffer, "a")
    assert [batch.size for batch in batches] == [10_000, 10_000, 5000]
    assert events(batches) == list(range(25_000))


def test_a_current_claim_excludes_others_and_repeats_for_its_token(make_buffer):
    buffer = make_buffer(max_events=1)
    buffer.append_and_check_schedule("a", 1, 2)
    batch = buffer.claim("a", "token")
    assert buffer.claim("a") is None
    assert buffer.claim("a", "token") == batch
    assert not buffer.append_and_check_schedule("a", 3)
    assert not buffer.should_schedule_flush("a")


def test_a_takeover_keeps_the_body_and_the_old_owner_changes_nothing(make_buffer, redis):
    brief, buffer = make_buffer(**BRIEF), make_buffer()
    buffer.append_and_check_schedule("a", 1, 2)
    old = brief.claim("a")
    buffer.append_and_check_schedule("a", 3)
    new = wait_until(lambda: buffer.claim("a"))
    assert (new.webhook_id, new.body, new.attempt) == (old.webhook_id, old.body, 2)
    before = dump(redis)
    assert not buffer.acknowledge(old)
    assert fail(buffer, old, wait=0)[:2] == ("stale", None)
    assert dump(redis) == before
    assert buffer.acknowledge(new)
    assert events(drain(buffer, "a")) == [3]


def test_delayed_copies_neither_reuse_an_id_nor_delete_a_later_batch(make_buffer):
    buffer = make_buffer(max_events=1)
    buffer.append_and_check_schedule("a", 1, 2)
    first = buffer.claim("a", "token")
    assert buffer.acknowledge(first)
    second = buffer.claim("a", "token")
    assert second.webhook_id != first.webhook_id
    assert not buffer.acknowledge(first)
    assert buffer.claim("a", "token") == second


def test_one_of_many_callers_wins_an_abandoned_claim(make_buffer):
    buffer = make_buffer(**BRIEF)
    buffer.append_and_check_schedule("a", 1)
    buffer.claim("a")
    assert wait_until(lambda: list(buffer.due_apps())) == ["a"]
    with ThreadPoolExecutor(8) as pool:
        assert sum(map(bool, pool.map(buffer.should_schedule_flush, ["a"] * 32))) == 1


def test_a_waiting_batch_is_not_claimed_or_scheduled_early(make_buffer):
    buffer = make_buffer(**BRIEF)
    buffer.append_and_check_schedule("a", 1)
    assert fail(buffer, buffer.claim("a"), wait=600).next_step is None
    assert not buffer.append_and_check_schedule("a", 2)
    assert not buffer.should_schedule_flush("a")
    assert buffer.claim("a") is None
    assert (buffer.schedule.due_apps(500), buffer.schedule.due_apps(700)) == ([], ["a"])
    [wakeup] = buffer.schedule.announce(["a"], lookahead=700)
    assert 500 < buffer.schedule.seconds_until(wakeup) <= 600
    # A message that comes early gets a later flush, and a duplicate of that message gets nothing.
    claims = Claims(buffer.store, lookahead=700)
    later = claims.claim("a", LIMITS, wakeup.ticket)
    assert isinstance(later, Wakeup)
    assert 500 < buffer.schedule.seconds_until(later) <= 600
    assert claims.claim("a", LIMITS, wakeup.ticket) is None


def test_announcements_share_a_ticket_and_back_off(make_buffer, redis):
    buffer = make_buffer(lock_timeout=100, delay=0)
    ticket = buffer.append_and_check_schedule("a", 1)
    [lock] = redis.client.keys("*:lock:a")
    held = []
    for _ in range(5):
        held.append(round(redis.client.ttl(lock), -2))
        redis.client.delete(lock)
        assert buffer.should_schedule_flush("a") == ticket
    assert held == [100, 200, 400, 600, 600]
    assert buffer.acknowledge(*buffer.claims.claim("a", LIMITS, ticket).batches)
    buffer.append_and_check_schedule("a", 2)
    assert buffer.claims.claim("a", LIMITS, ticket) is None
    assert buffer.claim("a").events == [2]


def test_an_idempotency_key_appends_once_for_each_app(make_buffer):
    buffer = make_buffer()
    for app_id, event, key in [("a", 1, 7), ("a", 2, "7"), ("a", 3, 8), ("b", 4, 7)]:
        buffer.append_and_check_schedule(app_id, event, idempotency_key=key)
    assert events(drain(buffer, "a")) == [1, 3]
    buffer.append_and_check_schedule("a", 5, idempotency_key=7)
    assert events(drain(buffer, "a") + drain(buffer, "b")) == [4]


def test_a_full_backlog_refuses_all_of_a_call_and_does_not_use_up_its_key(make_buffer, redis):
    buffer = make_buffer(max_backlog_bytes=10)
    buffer.append_and_check_schedule("a", 1234, 5678)
    before = dump(redis)
    with pytest.raises(BufferFull, match="webhook_batch_max_backlog_bytes"):
        buffer.append_and_check_schedule("a", 1, 23, idempotency_key="k")
    assert dump(redis) == before
    assert events(drain(buffer, "a")) == [1234, 5678]
    buffer.append_and_check_schedule("a", 1, 23, idempotency_key="k")
    assert events(drain(buffer, "a")) == [1, 23]


def test_any_app_id_keeps_to_its_own_keys_and_one_slot(make_buffer):
    buffer = make_buffer()
    app_ids = ["a", "a}{b", "a:lock", "lock:a", "{a}", "*", "a b\r\n", "\x00", "é" * 127]
    for app_id in app_ids:
        buffer.append_and_check_schedule(app_id, app_id)
        assert len({key_slot(key) for key in buffer.store.keys.of_app(app_id)}) == 1
    assert [events(drain(buffer, app_id)) for app_id in app_ids] == [[app_id] for app_id in app_ids]


def test_an_idle_app_leaves_no_key_that_lives_for_ever(make_buffer, redis):
    buffer = make_buffer()
    buffer.append_and_check_schedule("a", 1, idempotency_key="k")
    fail(buffer, buffer.claim("a"), wait=0)
    drain(buffer, "a")
    assert [key for key in redis.client.keys() if redis.client.ttl(key) < 0] == []


def test_the_sweep_lists_every_due_app_without_scanning(make_buffer, redis, monkeypatch):
    monkeypatch.setattr("celery_webhook_batch.buffer.schedule._DUE_PAGE", 2)
    buffer = make_buffer()
    for n in range(1000):
        buffer.append_and_check_schedule(n, 1)
        if n % 4:
            buffer.clear_flush_lock(n)
    found = [int(app_id) for app_id in buffer.due_apps() if buffer.should_schedule_flush(app_id)]
    assert sorted(found) == [n for n in range(1000) if n % 4]
    assert not {"cmdstat_scan", "cmdstat_keys"} & set(redis.client.info("commandstats"))


def test_a_full_redis_refuses_appends_and_still_drains(make_buffer, redis):
    buffer = make_buffer(max_events=2)
    buffer.append_and_check_schedule("a", *range(5))
    redis.client.script_flush()
    redis.client.config_set("maxmemory", 1)
    with pytest.raises(BufferFull, match="maxmemory"):
        buffer.append_and_check_schedule("a", 5)
    buffer.clear_flush_lock("a")
    assert buffer.should_schedule_flush("a")
    fail(buffer, buffer.claim("a"), wait=0)
    assert events(drain(buffer, "a")) == [0, 1, 2, 3, 4]


def test_a_newer_format_is_left_alone(make_buffer, redis):
    buffer = make_buffer()
    buffer.append_and_check_schedule("a", 1)
    redis.client.hset(redis.client.keys("*:state:a")[0], "format", 4)
    before = dump(redis)
    with pytest.raises(BufferUnavailable, match="format 4"):
        buffer.claim("a")
    assert dump(redis) == before


class TestBrokenConnections:
    @pytest.fixture
    def buffer(self, make_buffer, relay):
        buffer = make_buffer(relay.url)
        buffer.append_and_check_schedule("warm", 0)
        drain(buffer, "warm")
        return buffer

    def test_an_append_is_one_round_trip(self, buffer, relay):
        before = relay.chunks
        buffer.append_and_check_schedule("a", 1, idempotency_key="k")
        assert relay.chunks == before + 1

    @pytest.mark.parametrize("fault", ["reset", "lose-reply", "swallow"])
    def test_one_costs_no_error_and_no_double(self, buffer, relay, fault):
        relay.once(fault)
        assert buffer.append_and_check_schedule("a", 1)
        assert events(drain(buffer, "a")) == [1]

    def test_an_append_that_arrives_late_is_not_stored_again(self, buffer, relay):
        relay.once("hold")
        buffer.append_and_check_schedule("a", 1)
        buffer.append_and_check_schedule("a", 2)
        relay.release()
        assert events(drain(buffer, "a")) == [1, 2]

    def test_the_error_says_when_the_event_may_be_stored(self, buffer, relay, make_buffer):
        relay.fault = lambda chunk: "lose-reply" if b"EVALSHA" in chunk else None
        with pytest.raises(BufferUnavailable, match="may have been stored") as caught:
            buffer.append_and_check_schedule("a", 1)
        assert caught.value.maybe_stored
        assert events(drain(make_buffer(), "a")) == [1]

    def test_lost_replies_strand_no_batch(self, buffer, relay):
        buffer.append_and_check_schedule("a", 1, 2)
        relay.once("lose-reply")
        [first] = buffer.claims.claim("a", BatchLimits(1, 1000)).batches
        relay.once("lose-reply")
        [second] = buffer.claims.acknowledge(
            first, Outcome(200), BatchLimits(1, 1000), "full"
        ).next_step.batches
        assert events([first, second]) == [1, 2]

    def test_a_flushed_script_cache_costs_no_error(self, buffer, redis):
        redis.client.script_flush()
        buffer.append_and_check_schedule("a", 1)
        assert events(drain(buffer, "a")) == [1]


def test_a_call_is_one_command_of_few_arguments_up_to_its_limit(make_buffer, redis):
    buffer = make_buffer()
    redis.client.config_set("slowlog-log-slower-than", 0)
    buffer.append_and_check_schedule("a", *range(50_000))
    commands = [entry["command"] for entry in redis.client.slowlog_get(128)]
    assert [
        b"more arguments" in command for command in commands if command.startswith(b"EVAL ")
    ] == [False]
    with pytest.raises(InvalidEvent, match="at most 50,000 events"):
        buffer.append_and_check_schedule("a", *range(50_001))
    assert buffer.inspection.statuses(["a"])[0].events == 50_000


def test_many_idempotency_keys_are_unlinked_before_redis_would_expire_them(make_buffer, redis):
    buffer, client = make_buffer(), redis.client
    for n in range(1001):
        buffer.append_and_check_schedule("a", n, idempotency_key=n)
    [seen], [index] = client.keys("*:seen:a"), client.keys("*:seen-index")
    buffer.schedule.forget_idempotency_keys()
    assert (client.zcard(seen), client.ttl(seen) > 2 * 86400) == (1001, True)
    for key in (seen, index):  # A day passes.
        client.zadd(key, dict.fromkeys(client.zrange(key, 0, -1), 1))
    buffer.schedule.forget_idempotency_keys()
    assert client.keys("*:seen*") == []
    assert "cmdstat_unlink" in client.info("commandstats")


def test_a_demoted_primary_is_left_though_redis_6_2_words_it_differently(make_buffer, redis):
    def demoted(sock):
        while request := sock.recv(65536):
            error = b"-ERR Error running script (call to f_1): @user_script:9: -READONLY You can't"
            sock.sendall(
                error + b"\r\n" if b"EVAL" in request else b"+OK\r\n" * request.count(b"*")
            )

    with RawServer(demoted) as old, Relay(old.port) as name:
        buffer = make_buffer(name.url)
        with pytest.raises(BufferUnavailable, match="READONLY"):
            buffer.append_and_check_schedule("a", 1)
        name.upstream = ("127.0.0.1", redis.port)
        buffer.append_and_check_schedule("a", 2)
    assert events(drain(make_buffer(), "a")) == [2]


def test_a_credential_provider_in_the_url(make_buffer, redis):
    redis.client.execute_command("ACL", "SETUSER", "provided", "on", ">pass", "~*", "+@all")
    url = redis.url.replace("//", "//wrong:wrong@") + "?credential_provider=harness.hooks."
    make_buffer(url + "Credentials").append_and_check_schedule("a", 1)
    assert events(drain(make_buffer(), "a")) == [1]
    with pytest.raises(ConfigurationError, match="credential_provider could not be imported"):
        make_buffer(url + "Missing")
