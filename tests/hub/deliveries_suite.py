"""The database records what was delivered, even if Redis loses its data or disagrees."""

import zlib

import pytest

from celery_webhook_batch import buffer_event, operations, recover

from .support import deliver, deliver_all


class TestWaitingRows:
    def test_a_row_with_a_lower_id_that_commits_late_is_sent(self, project):
        project.add_endpoint()
        project.publish(1, 2)
        columns = "id, event_id, endpoint_id, state, generation"
        late, _ = project.sql(f"SELECT {columns} FROM webhook_batch_delivery ORDER BY event_id")
        project.sql("DELETE FROM webhook_batch_delivery WHERE id = :id", id=late[0])
        deliver()
        project.sql(f"INSERT INTO webhook_batch_delivery ({columns}) VALUES {late!r}")
        recover()
        deliver()
        assert project.arrived() == [2, 1]

    def test_a_dead_endpoint_holds_little_of_redis_and_is_not_disabled(self, site, project):
        app_id, redis = project.add_endpoint(), site.redis.client
        project.receiver.fail()
        for _ in range(4):
            project.publish(*["x" * 50_000] * 50)
            deliver()
            operations.retry(app_id)
        deliver()
        assert sum(redis.memory_usage(key, samples=0) for key in redis.keys("*ep_*")) < 2**20
        assert (operations.status(app_id).events, project.endpoint(app_id).enabled) == (200, True)
        project.receiver.succeed()
        operations.retry(app_id)
        project.deliver_until_arrived(200)

    @pytest.mark.parametrize("hold", ["paused", "disabled", "failing"])
    def test_an_empty_redis_loses_neither_events_nor_a_pause(self, site, project, hold):
        app_id = project.add_endpoint()
        project.receiver.fail(times=1)
        project.publish(*range(3))
        deliver()
        if hold == "paused":
            operations.pause(app_id)
        project.change(app_id, enabled=hold != "disabled")
        site.redis.client.flushall()
        recover()
        deliver()
        assert project.arrived() == ([0, 1, 2] if hold == "failing" else [])
        project.change(app_id, enabled=True)
        if hold == "paused":
            operations.resume(app_id)
        deliver()
        assert project.arrived() == [0, 1, 2]


class TestDelivered:
    def test_rows_whose_numbers_are_used_again_after_a_restore_are_sent(self, project, back_up):
        failing = project.add_endpoint(path="/failing")
        project.add_endpoint("other", "/other")
        restore = back_up()
        restore()  # Earlier tests may have moved the counters past the highest row.
        project.receiver.fail(503)
        project.publish(*["before"] * 6)
        deliver()
        numbers = project.column("delivery", "id")
        restore()
        for tenant in ("t", "other"):
            project.publish(*range(3), tenant=tenant)
        assert project.column("delivery", "id") == numbers
        project.receiver.succeed()
        operations.retry(failing)
        deliver_all()
        assert project.arrived("/failing") == ["before"] * 6 + [0, 1, 2]
        assert project.arrived("/other") == [0, 1, 2]
        assert project.states() == ["delivered"] * 6

    @pytest.mark.parametrize("how", ["inside", "buffered", "resent"])
    def test_only_the_event_itself_counts_as_delivered(self, project, how):
        app_id = project.add_endpoint()
        project.receiver.fail(503, times=2)
        [first] = project.publish(1)
        deliver()
        operations.skip(app_id)
        if how == "inside":
            project.publish({"id": first, "type": "x"})
        else:
            buffer_event(app_id, {"id": first, "type": "x"})
        deliver()
        operations.retry(app_id)
        deliver()
        if how == "resent":
            project.resend(project.request(delivered=True))
            deliver()
        assert project.states()[0] == "set_aside"
        assert [attempt.status for attempt in project.attempts(first)] == [503]
        project.resend(project.request(delivered=False))
        deliver()
        assert project.states()[0] == "delivered"

    def test_a_window_of_format_2_opens_and_its_row_numbers_are_not_trusted(
        self, site, project, search_requests
    ):
        app_id, redis = project.add_endpoint(), site.redis.client
        ids = project.publish(*range(4))
        rows = project.column("delivery", "id", order="event_id")
        webhook_id, bodies = "msg_" + "a" * 32, project.column("webhookevent", "body")
        entries = [f"\x01k{'e' * 16} r{rows[n]}.0\x02{bodies[n]}" for n in range(2)]
        redis.flushall()

        def key(kind):
            return f"webhook-batch:{{{zlib.crc32(app_id.encode()) % 256}}}:{kind}:{app_id}"

        state = {"format": 2, "bytes": len("".join(entries)), "feed": "more", "taken": 1}
        redis.hset(key("state"), mapping=state | {"oldest": 1000, "marked": 1000})
        batch = {"id": webhook_id, "time": 1000, "form": "envelope", "count": 1, "oldest": 900}
        batch |= {"bytes": len(entries[0]), "size": len(bodies[0]), "events": entries[0], "due": 1}
        redis.hset(key("batch"), mapping=batch)
        redis.rpush(key("events"), entries[1])
        redis.sadd(key("rows"), *(f"{row}.0" for row in rows[:3]))
        redis.rpush(key("settled"), f"delivered {rows[2]}.0")
        deliver_all()
        expected = f'{{"webhook_id":"{webhook_id}","time_ms":1000,"events":[{bodies[0]}]}}'
        assert site.receiver.requests[0].body.decode() == expected
        assert project.arrived() == [0, 1, 2, 3]
        assert (project.states(), redis.exists(key("rows"))) == (["delivered"] * 4, 0)
        [past] = project.store.past_requests(search_requests(ids[0]))
        assert list(past.request.positions) == project.column("webhookevent", "id")[:1]
