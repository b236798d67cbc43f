import itertools
import json
import os
import signal
import uuid

import pytest
from kombu import Exchange, Queue

from celery_webhook_batch import Control, FastDeleteError
from tests.support.queues import contents, fill

PICKLE_RAN = []


class Trap:
    def __reduce__(self):
        return exec, (f"import sys; sys.modules[{__name__!r}].PICKLE_RAN.append(1)",)


def test_only_exact_matches_go_and_the_rest_keep_their_order_and_bytes(app, redis):
    doomed = app.send_task("proj.spam", [1], {"a": "\ud800"}, countdown=60).id
    app.send_task("proj.ham", parent_id=doomed, root_id=doomed)
    app.send_task("proj.spam_more", [doomed], task_id=doomed + "0")
    app.send_task("proj.ham", ["proj.spam", {"task": "proj.spam"}], shadow="proj.spam")
    app.send_task("proj.ham", headers={"meta": {"task": "proj.spam", "id": doomed}})
    for junk in (
        b"proj.spam",
        b"",
        b"\xff\x00",
        b"[]",
        json.dumps({"task": "proj.spam", "id": doomed}),
    ):
        redis.client.lpush("celery", junk)
    before = contents(redis)
    app.send_task("proj.spam")

    task = app.control.delete_task(f" {doomed.upper()} ")
    assert (task.id, task.name, task.queue, task.raw) == (doomed, "proj.spam", "celery", before[-1])
    assert (task.args, task.kwargs) == ((1,), {"a": "\ud800"})
    assert task.eta > app.now()
    assert app.control.delete_task(doomed) is None
    assert app.control.delete_by_name("proj.spam") == 1
    assert contents(redis) == before[:-1]
    assert redis.client.keys("fast-delete*") == []


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize(
    ("serializer", "compression"), [("json", None), ("pickle", "gzip"), ("msgpack", "bzip2")]
)
def test_any_protocol_serializer_and_compression(make_app, protocol, serializer, compression):
    app = make_app(task_protocol=protocol, task_serializer=serializer, accept_content=[serializer])
    ids = [app.send_task(name, [n], compression=compression).id for n, name in enumerate("ééab")]
    assert app.control.delete_by_name("é", where=lambda task: task.args == (1,)) == 1
    assert app.control.delete_task(ids[2]).name == "a"
    assert [task.id for task in app.control.find_tasks()] == [ids[3], ids[0]]


@pytest.mark.parametrize("task_id", [uuid.uuid4(), 12345, 'a"b\\c'])
def test_ids_that_are_not_plain_strings(app, task_id):
    app.send_task("spam", task_id=task_id)
    assert app.control.delete_task(str(task_id)).id == str(task_id)


def test_many_ids_go_in_one_walk(app):
    ids = [app.send_task("spam").id for _ in range(30)]
    assert app.control.delete_tasks(ids=ids[1:]).count == 29
    assert [task.id for task in app.control.find_tasks()] == ids[:1]


@pytest.mark.parametrize("protocol", [1, 2])
def test_a_pickle_is_never_opened_unless_accepted(make_app, redis, protocol):
    app = make_app(task_protocol=protocol, result_backend=redis.url)
    ids = [app.send_task("spam", [Trap()], serializer="pickle").id for _ in range(2)]
    with pytest.raises(FastDeleteError, match="accept_content"):
        [task.args for task in app.control.find_tasks()]
    assert app.control.delete_task(ids[0])
    report = app.control.delete_tasks(name="spam")
    assert (report.count, report.unreadable) == ((0, 1) if protocol == 1 else (1, 0))
    assert PICKLE_RAN == []


@pytest.mark.parametrize(
    "options",
    [{}, {"global_keyprefix": "[shop]*:"}, {"sep": ":", "priority_steps": list(range(10))}],
)
def test_every_priority_list_of_every_queue_is_searched(make_app, options):
    sender = make_app(broker_transport_options=options)
    topic = Queue("topical", Exchange("news", "topic"), routing_key="a.#")
    for priority in range(10):
        for queue in ("celery", "ad:hoc", topic):
            routing = {"routing_key": "a.b"} if queue is topic else {}
            sender.send_task("spam", queue=queue, priority=priority, **routing)
    sender.send_task("ham", queue="ad:hoc", priority=5)
    control = Control(make_app(broker_transport_options=options))
    assert control.task_queues() == ["ad:hoc", "celery", "topical"]
    assert control.delete_by_name("spam", queue=" ad:hoc") == 10
    assert control.delete_tasks(name="spam").queues == {"celery": 10, "topical": 10}
    assert [task.name for task in control.find_tasks()] == ["ham"]


@pytest.mark.parametrize(
    "routes", [{"spam": {"queue": "routed"}}, ([("sp*", {"queue": "routed"})],), {"spam": "routed"}]
)
def test_a_routed_queue_is_found_without_its_binding(make_app, redis, routes):
    make_app(task_routes=routes).send_task("spam")
    redis.client.delete(*redis.client.keys("_kombu*"))
    assert make_app(task_routes=routes).control.delete_by_name("spam") == 1


def test_bad_input_changes_nothing(app, make_app, redis):
    fill(app, 2)
    before = contents(redis)
    redis.client.set("text", 1)
    for message, call in [
        ("name must be a non-empty", lambda: app.control.delete_by_name(" ")),
        ("Give a task name", lambda: app.control.delete_by_name(None)),
        ("id must be a non-empty", lambda: app.control.delete_task(None)),
        ("at least one queue", lambda: app.control.delete_by_name("spam", queue=[])),
        (
            "'text' is a string",
            lambda: app.control.delete_by_name("spam", queue=["celery", "text"]),
        ),
        ("Cannot create", lambda: app.control.delete_by_name("spam", save=redis.log)),
        ("only on a Redis", lambda: make_app(broker_url="memory://").control.find_tasks()),
    ]:
        with pytest.raises(FastDeleteError, match=message):
            call()
    assert contents(redis) == before


def test_a_call_reads_few_huge_messages_even_after_many_small_ones(app, redis):
    for _ in range(30):
        app.send_task("big", ["x" * 1_000_000])
    fill(app, 1500)
    positions = []
    app.control.delete_by_name("big", progress=lambda report: positions.append(report.count))
    assert positions[-1] == 30
    assert max(after - before for before, after in itertools.pairwise(positions)) <= 2
    assert redis.client.llen("celery") == 1500


def test_a_few_huge_messages_deep_in_a_long_queue_are_not_read_at_once(app, redis):
    app.send_task("ham")
    small = redis.client.rpop("celery")
    for half in range(2):
        redis.client.lpush("celery", *(small + b" " * (n % 7) + b"%d" % n for n in range(25_000)))
        if not half:
            redis.client.lpush("celery", *(b"%d" % n * 1_000_000 for n in range(8)))
    with redis.client.monitor() as monitor:
        assert app.control.delete_by_name("spam") == 0
        redis.client.echo("end")
        commands = itertools.takewhile(lambda line: "ECHO" not in line["command"], monitor.listen())
        ranges = [
            line["command"].split()[2:] for line in commands if line["command"][:6] == "LRANGE"
        ]
    assert max(int(last) - int(first) for first, last in ranges if int(first) * int(last) >= 0) <= 5


def test_a_delete_works_at_maxmemory_and_marks_results_once_memory_is_free(make_app, redis):
    app = make_app(result_backend=redis.url)
    results = [app.send_task("ham" if n % 2 else "spam", ["x" * 20_000]) for n in range(600)]
    redis.client.config_set("maxmemory", redis.client.info()["used_memory"] - 4_000_000)
    report = app.control.delete_tasks(name="spam")
    assert (report.count, report.unmarked) == (300, 0)
    assert {result.state for result in results[::2]} == {"REVOKED"}
    redis.client.config_set("maxmemory", 1)
    report = app.control.delete_tasks(name="ham")
    assert (report.count, report.unmarked) == (300, 300)
    redis.client.config_set("maxmemory", 0)


def test_an_acl_without_lrem_leaves_no_tombstone(app, redis):
    fill(app, 10)
    before = contents(redis)
    redis.client.execute_command("ACL", "SETUSER", "default", "-lrem", "-memory")
    with pytest.raises(FastDeleteError, match="0 tasks were removed"):
        app.control.delete_by_name("spam")
    assert contents(redis) == before


class TestInterruption:
    def test_one_lost_reply_changes_no_count(self, app, make_app, relay, redis):
        fill(app, 300)
        app.control.delete_by_name("spam", where=lambda task: task.args == (0,))
        relay.once("lose-reply", containing=b"fast-delete.receipt")
        assert make_app(broker_url=relay.url).control.delete_by_name("spam") == 149

    def test_a_lost_connection_says_how_many_went(self, app, make_app, relay, redis):
        fill(app, 600)

        def cut(report):
            if report.count:
                relay.fault = lambda chunk: "reset"

        with pytest.raises(FastDeleteError, match="Redis is unavailable") as caught:
            make_app(broker_url=relay.url).control.delete_by_name("spam", progress=cut)
        assert 0 < caught.value.removed == 600 - redis.client.llen("celery") < 300

    def test_ctrl_c_waits_for_the_removal_in_hand(self, app, make_app, relay, redis):
        fill(app, 600)
        reports = []

        def interrupt(chunk):
            if b"fast-delete.receipt" in chunk:
                relay.fault = lambda chunk: None
                os.kill(os.getpid(), signal.SIGINT)

        relay.fault = interrupt
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` disables SIGINT.
        with pytest.raises(KeyboardInterrupt):
            make_app(broker_url=relay.url).control.delete_by_name("spam", progress=reports.append)
        assert 0 < reports[-1].count == 600 - redis.client.llen("celery") < 300
