import json

import pytest

from celery_webhook_batch import FastDeleteError
from harness.processes import wait_until
from tests.support.queues import contents, fill


def numbers(app, queue):
    return [task.args[0] for task in app.control.find_tasks(queue=queue)][::-1]


def test_matches_go_in_order_behind_what_is_there_and_the_rest_stay(app, redis):
    app.send_task("spam", [-1], queue="parked")
    app.send_task("spam", ["urgent"], priority=9)
    fill(app, 2500)
    rest = contents(redis)[::2]
    assert app.control.move_tasks(" parked ", name="spam").count == 1251
    assert numbers(app, "parked") == ["urgent", -1, *range(0, 2500, 2)]
    assert (contents(redis), redis.client.llen("parked\x06\x169")) == (rest, 1)
    route = json.loads(contents(redis, "parked")[0])["properties"]["delivery_info"]
    assert route == {"exchange": "", "routing_key": "parked"}


def test_a_worker_on_that_queue_runs_them_in_order_while_they_arrive(site, app):
    site.worker("-c", 1, "-Q", "parked")
    for n in range(300):
        app.send_task("project.note", [n])
    app.control.move_tasks("parked", name="project.note")
    wait_until(lambda: len(site.notes()) == 300)
    assert site.notes() == [[n] for n in range(300)]


@pytest.mark.parametrize("fault", ["reset", "lose-reply"])
def test_a_move_that_dies_leaves_each_task_once_and_can_be_finished(app, make_app, relay, fault):
    def fail_after_three(chunk):
        calls.extend([chunk] * (b"fast-delete.receipt" in chunk))
        return fault if len(calls) > 3 else None

    fill(app, 1000)
    calls, relay.fault = [], fail_after_three
    with pytest.raises(FastDeleteError):
        make_app(broker_url=relay.url).control.move_tasks("parked", name="spam")
    assert 0 < len(numbers(app, "parked")) < 500
    assert sorted(numbers(app, None)) == list(range(1000))
    app.control.move_tasks("parked", name="spam")
    assert numbers(app, "parked") == list(range(0, 1000, 2))


def test_others_take_and_add_meanwhile(app, redis):
    def meddle(_):
        if len(taken) < 300:
            raws = redis.client.rpop("celery", 37)
            taken.extend(int(json.loads(raw)["headers"]["argsrepr"][1:-1]) for raw in raws)
            app.send_task("ham", [-1])

    fill(app, 3000)
    taken = []
    app.control.move_tasks("parked", name="spam", progress=meddle)
    assert numbers(app, "parked") == [n for n in range(0, 3000, 2) if n not in taken]


def test_a_key_that_is_no_queue_is_refused(app, redis):
    fill(app, 2)
    redis.client.set("parked", 1)
    with pytest.raises(FastDeleteError, match="not a queue"):
        app.control.move_tasks("parked", name="spam")
    assert len(contents(redis)) == 2


@pytest.mark.parametrize("culprit", ["where", "progress"])
def test_any_failure_says_how_many_went(app, redis, culprit):
    fill(app, 1500, every=1)
    faults = {"where": lambda task: 1 / task.args[0], "progress": lambda _: {}["campaign"]}
    with pytest.raises(FastDeleteError, match="ZeroDivisionError|KeyError") as caught:
        app.control.delete_by_name("spam", **{culprit: faults[culprit]})
    assert 0 < caught.value.removed == 1500 - len(contents(redis))
