"""Checks that data in stored format 1, which is spelled out here, can still be read."""

import json
import zlib

from celery_webhook_batch import Control, flush_app, operations, recover
from harness.processes import wait_until

ID, DEAD_ID = "msg_" + "a" * 32, "msg_" + "b" * 32


def test_format_1_of_an_app_opens_whole(site):
    site.app()
    redis, stem = site.redis.client, "webhook-batch:{%d}:" % (zlib.crc32(b"acme") % 256)  # noqa: UP031
    state = {"format": 1, "bytes": 5, "dead_bytes": 1, "dead_events": 1, "taken": 3, "oldest": 2000}
    state.update(marked=3000, failures=1, failing_since=1500, error="HTTP 500", ticket="1.1")
    batch = {"id": ID, "time": 1000, "form": "envelope", "count": 2, "bytes": 2, "oldest": 900}
    letter = {"id": DEAD_ID, "time": "500", "form": "bare", "count": 1, "bytes": 1, "oldest": "400"}
    redis.hset(stem + "state:acme", mapping=state)
    redis.hset(stem + "batch:acme", mapping={**batch, "events": "1\n2", "due": 1600})
    redis.rpush(stem + "events:acme", 3, 4)
    redis.rpush(stem + "arrivals:acme", "4 3000")
    redis.rpush(stem + "dead:acme", json.dumps({**letter, "died": 800, "error": ""}) + "\n0")
    redis.rpush(stem + "log:acme", f'1500 20 ["{ID}", 2, 500, null, "no"]')
    redis.zadd(stem + "index", {"acme": 1600})

    status, [attempt] = operations.status("acme"), operations.log("acme")
    assert (status.events, status.dead_letters, status.last_error) == (4, 1, "HTTP 500")
    assert (attempt.status, attempt.duration, attempt.response) == (500, 0.02, "no")
    assert recover() == 1
    flush_app("acme", ticket="1.1", queue=None)
    operations.replay("acme")
    wait_until(lambda: flush_app("acme") or operations.status("acme").bytes == 0)
    first, dead, rest = site.receiver.requests
    assert first.body.decode() == f'{{"webhook_id":"{ID}","time_ms":1000,"events":[1,2]}}'
    assert (dead.webhook_id, dead.body, rest.events) == (DEAD_ID, b"0", [3, 4])


def test_format_1_of_a_save_file_opens_whole(site):
    message = {
        "n": 0,
        "queue": "q",
        "list": "q",
        "crc": zlib.crc32(b"0\nq\nq\n{}"),
        "message": "{}",
    }
    lines = [{"celery-fast-delete": 1, "id": "x"}, message, {"left": []}, {"end": True}]
    (site.folder / "saved").write_text("\n".join(map(json.dumps, lines)))
    report = Control(site.app()).restore_tasks(site.folder / "saved")
    assert (report.count, report.cut_short, site.redis.client.lpop("q")) == (1, False, b"{}")
