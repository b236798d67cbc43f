"""A seeded walk through all that can happen to the hub. The rows must say what was accepted."""

import logging
import random
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

import pytest

from celery_webhook_batch import WrongState, flush_app, operations, recover
from celery_webhook_batch.buffer import Wakeup
from celery_webhook_batch.hub.erasure import erasing
from celery_webhook_batch.hub.errors import NotFound
from harness.processes import wait_until
from tests.support.variants import first_and_variants

from .support import add_endpoint, publish, staff_service

STEPS = 120
WEIGHTS = {
    "publish": 10,
    "flush": 14,
    "answer": 5,
    "skip": 3,
    "steer": 5,
    "send_again": 3,
    "recover": 2,
    "erase": 2,
    "keep_house": 3,
    "lose_redis": 1,
    "back_up": 1,
    "restore": 2,
}


class Walk:
    def __init__(self, site, back_up, seed, pooled):
        self.site, self.hub, self.save, self.pooled = site, site.runtime.hub, back_up, pooled
        self.seed, self.luck, self.store = seed, random.Random(seed), site.runtime.hub.store
        url, secret = site.receiver.url, site.receiver.secret
        shapes = [("a", {"max_events": 3}), ("a", {"envelope": False, "concurrency": 2}), ("b", {})]
        self.endpoints = [
            add_endpoint(
                self.hub, tenant, url=f"{url}/{n}", secret=secret, set_aside_after=0, **its
            )
            for n, (tenant, its) in enumerate(shapes)
        ]
        self.app_ids = {f"/{n}": one.app_id for n, one in enumerate(self.endpoints)}
        self.answers, self.refuses_bad = dict.fromkeys(self.app_ids, 200), True
        #: Each event's tenant; the events that the database should have; and those erased.
        self.tenants, self.stored, self.erased = {}, [], set()
        self.accepted, self.wrongs, self.backup = defaultdict(set), [], None
        site.receiver.respond = self.respond

    def respond(self, request):
        app_id, status = self.app_ids[request.path], self.answers[request.path]
        tenant = self.endpoints[int(request.path[1:])].tenant
        ids = {event["id"] for event in request.events}
        self.wrongs += [event for event in request.events if event["data"]["to"] != tenant]
        self.wrongs += ids & self.erased
        if status == 200 and self.refuses_bad and b'"bad":true' in request.body:
            return 400
        if status == 200:
            self.accepted[app_id] |= ids
        return status

    def an_endpoint(self):
        endpoint = self.luck.choice(self.endpoints)
        return staff_service(self.hub, endpoint.tenant), endpoint.app_id

    def an_event(self):
        return self.luck.choice(self.stored or ["evt_none"])

    def do_publish(self):
        tenant = self.luck.choice("ab")
        values = [  # Each looks like an event that was published earlier.
            {"id": self.an_event(), "type": "a", "to": tenant, "bad": self.luck.random() < 0.1}
            for _ in range(self.luck.randint(1, 4))
        ]
        ids = publish(self.hub, *values, tenant=tenant)
        self.tenants |= dict.fromkeys(ids, tenant)
        self.stored += ids

    def do_flush(self):
        self.flush(self.an_endpoint()[1])

    def flush(self, app_id):
        with suppress(WrongState):
            operations.retry(app_id)
        if self.pooled:
            self.site.runtime.flusher.accept([Wakeup(app_id, "")], None)
            return
        before, [endpoint] = set(self.accepted[app_id]), self.store.endpoints([app_id])
        requests = len(self.site.receiver.requests)
        flush_app(app_id)
        assert not (endpoint.hold and self.site.receiver.requests[requests:])
        for event_id in (self.accepted[app_id] - before).intersection(self.stored):
            assert self.store.states(event_id)[app_id] == "delivered"

    def do_answer(self):
        self.answers[self.luck.choice([*self.answers])] = self.luck.choice(
            [200, 200, 200, 503, 410]
        )

    def do_skip(self):
        operations.skip(self.an_endpoint()[1])

    def do_steer(self):
        service, app_id = self.an_endpoint()
        action = self.luck.choice(["pause", "disable", "replay", *["resume", "enable"] * 3])
        getattr(service, action)(app_id)

    def do_send_again(self):
        service, app_id = self.an_endpoint()
        service.send_again(self.an_event(), app_id)

    def do_recover(self):
        service, app_id = self.an_endpoint()
        since = self.store.now() - timedelta(days=1)
        service.recover(app_id, since, everything=self.luck.random() < 0.3)

    def do_erase(self):
        if (event_id := self.an_event()) in self.stored:
            self.stop_the_pool()  # A request that has left may arrive after its event's erasure.
            erasing.erase(self.hub, [event_id])
            self.stored.remove(event_id)
            self.erased.add(event_id)

    def do_keep_house(self):
        recover()

    def do_lose_redis(self):
        self.site.redis.client.flushall()

    def do_back_up(self):
        self.stop_the_pool()
        self.backup = self.save(), list(self.stored)

    def do_restore(self):
        if self.backup:
            self.stop_the_pool()
            restore, stored = self.backup
            restore()
            self.stored = list(stored)
            self.erased -= set(stored)

    def stop_the_pool(self):
        if self.pooled:
            self.site.runtime.close()

    def check(self):
        for event_id in self.stored:
            states = self.store.states(event_id)
            own = {one.app_id for one in self.endpoints if one.tenant == self.tenants[event_id]}
            assert states.keys() == own
            for app_id, state in states.items():
                assert state != "delivered" or event_id in self.accepted[app_id]
        assert self.wrongs == []

    def run(self):
        for step, name in enumerate(self.luck.choices([*WEIGHTS], [*WEIGHTS.values()], k=STEPS)):
            with suppress(WrongState, NotFound):
                getattr(self, f"do_{name}")()
            if step % 10 == 0:
                self.check()
        self.stop_the_pool()
        self.answers, self.refuses_bad = dict.fromkeys(self.app_ids, 200), False
        for endpoint in self.endpoints:
            service = staff_service(self.hub, endpoint.tenant)
            service.enable(endpoint.app_id)
            with suppress(WrongState):
                service.resume(endpoint.app_id)
        if self.seed % 2:  # Then only recovery knows what waits.
            self.do_publish()
            self.do_lose_redis()
        wait_until(self.has_sent_all)
        self.stop_the_pool()
        self.check()

    def has_sent_all(self):
        """And no endpoint is left paused, gone or failing."""
        recover()
        for endpoint in self.endpoints:
            self.flush(endpoint.app_id)
        if any(status.events for status in operations.statuses()):
            return False
        for one in self.endpoints:  # For what was set aside or not sent.
            staff_service(self.hub, one.tenant).recover(
                one.app_id, self.store.now() - timedelta(days=1)
            )
        states = {state for one in self.stored for state in self.store.states(one).values()}
        return states == {"delivered"} and not self.store.app_ids("troubled")


@pytest.mark.parametrize("seed", first_and_variants(*range(4)))
@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pool"])
def test_the_rows_say_what_the_receiver_accepted(site, back_up, caplog, seed, pooled):
    caplog.set_level(logging.ERROR)
    site.configure(delay=0, retry_base=0.05, retry_max=0.05).app()
    Walk(site, back_up, seed, pooled).run()
    assert "Traceback" not in caplog.text
