"""A flush message wakes a worker, which then takes flushes from its queue's due list."""

from ast import literal_eval
from itertools import count

import pytest

from celery_webhook_batch import buffer_event, flush_app, operations
from celery_webhook_batch.runtime.messages import FLUSH_TASK
from harness.processes import free_port, wait_until

#: No recovery sweep runs, so only the due list can bring a flush to a worker.
NO_SWEEP = {"recovery_interval": 600, "lock_timeout": 600, "delay": 0}


@pytest.fixture
def send(site):
    """Return a function that sends an event to a new endpoint, and waits until it has arrived."""
    site.use_resolver(**{"*": site.receiver.endpoint("/APP")})
    site.configure(**NO_SWEEP)
    numbers = count(1)

    def send():
        buffer_event(number := next(numbers), number)
        site.receiver.wait_for(number)
        return number

    return send


def tasks_run_by(worker):
    return worker.output().count(f"{FLUSH_TASK}[") // 2  # Received, and succeeded.


def looks_at_due_lists(site):
    return site.redis.client.info("commandstats")["cmdstat_lpop"]["calls"]


def test_two_workers_share_a_steady_load_with_few_messages(site, send):
    site.app()
    workers = [site.worker("-c", 1), site.worker("-c", 1)]
    while min(map(tasks_run_by, workers)) < 2:
        sent = send()
        assert sent < 2000
    assert sum(map(tasks_run_by, workers)) < sent


def test_an_idle_worker_stops_looking_at_the_due_list(site, send):
    site.app()
    worker = site.worker()
    send()
    wait_until(lambda: not site.redis.client.keys("*:group*") and tasks_run_by(worker))
    wait_until(lambda: not site.redis.client.keys("*:state:*"))
    before = looks_at_due_lists(site)
    for _ in range(100):  # Each round trip through the worker gives a stray poll time to show.
        site.current.control.ping(limit=1)
    assert looks_at_due_lists(site) == before


def test_a_worker_that_no_longer_consumes_a_queue_takes_nothing_from_its_list(site, send):
    site.app()
    site.worker()
    send()
    site.current.control.cancel_consumer("celery", reply=True, limit=1, timeout=30)
    wait_until(lambda: not site.redis.client.keys("*:group-lease:*"))
    numbers = count(1000)
    while not site.queued():  # A BRPOP that is under way can still take one message.
        wait_until(lambda: not site.redis.client.keys("*:group-lease:*"))
        buffer_event(next(numbers), "waits")
    arrived = len(site.receiver.events())
    for number in range(50):
        buffer_event(f"later{number}", "waits")
    site.current.control.ping(limit=1)
    assert len(site.receiver.events()) == arrived
    site.current.control.add_consumer("celery")
    site.receiver.wait_for(arrived + 50)


def route_vips(name, args, kwargs, options, **_):
    return {"queue": "vip"} if args and str(args[0]).startswith("vip") else None


def test_task_routes_keep_flushes_from_workers_of_other_queues(site, send):
    site.app().conf.task_routes = [route_vips]
    site.worker()
    for number in range(40):
        sent = send()
        buffer_event(f"vip{number}", "vip")
    assert site.receiver.events() == list(range(1, sent + 1))
    site.worker("-Q", "vip")
    assert site.receiver.wait_for(80)[40:] == ["vip"] * 40


def test_a_message_and_a_group_of_version_0_3_0_are_delivered(site, send):
    site.app()
    for number in range(3):
        buffer_event(number, number)
    tickets = [
        site.redis.client.hget(site.runtime.scripts.keys.of_kind(str(number), b"state"), "ticket")
        for number in range(3)
    ]
    site.redis.client.delete("celery", *site.redis.client.keys("*:group*"))
    # That version's key for the group 0123456789abcdef.
    members = [b"%s %d" % (ticket, number) for number, ticket in enumerate(tickets)]
    site.redis.client.rpush("webhook-batch:{51}:group:0123456789abcdef", *members)
    flush_app.apply_async(("0",), {"ticket": tickets[0].decode(), "group": "0123456789abcdef"})
    site.worker()
    assert sorted(site.receiver.wait_for(3)) == [0, 1, 2]


def route_by_task(name, args, kwargs, options, task=None, **_):
    return {"queue": "celery"} if task.name == FLUSH_TASK else None


@pytest.mark.parametrize(
    "routes",
    [{"*": {"priority": 3}}, {"*": {"exchange": "", "routing_key": "celery"}}, [route_by_task]],
)
def test_any_kind_of_task_routes_works(site, routes, caplog):
    site.app().conf.task_routes = routes
    buffer_event("acme", 1)
    assert (caplog.text, operations.status("acme").state) == ("", "scheduled")


def test_a_queue_that_is_named_and_also_routed_to_has_two_lists(site):
    site.conf["webhook_batch_endpoints"]["acme"]["queue"] = "hooks"
    site.app().conf.task_routes = {FLUSH_TASK: {"queue": "hooks"}}
    buffer_event("acme", 1)
    buffer_event("globex", 1)
    keywords = [literal_eval(message["kwargsrepr"]) for message in site.queued("hooks")]
    assert len({message["group"] for message in keywords}) == 2


def test_while_the_broker_is_down_no_flush_counts_on_a_message(site, send):
    site.conf["broker_url"] = f"redis://127.0.0.1:{free_port()}/0"
    site.configure(redis_url=site.redis.url).app()
    for number in range(40):
        buffer_event(number, number)
    locks = site.redis.client.keys("*:lock:*")
    assert max(map(site.redis.client.ttl, locks), default=0) <= 2
