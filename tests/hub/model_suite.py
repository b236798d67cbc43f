"""A seeded random sequence of everything that can happen to the hub.

The database must record what was accepted, events must first arrive in order, and no erased or
expired event may be sent. Only an event that has expired or has been replaced may be dropped.
"""

import logging
import random
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from celery_webhook_batch import WrongState, flush_app, operations, recover
from celery_webhook_batch.buffer import Wakeup
from celery_webhook_batch.buffer.window import Window
from celery_webhook_batch.delivery import expiry
from celery_webhook_batch.hub.erasure import event_erasure
from celery_webhook_batch.hub.errors import NotFound
from celery_webhook_batch.hub.jobs import selection
from celery_webhook_batch.hub.records import STALE
from harness.processes import wait_until
from tests.support.variants import first_and_variants

from .support import add_endpoint, in_redis, publish, staff_service

STEPS = 120
LIFETIME = 3600
EVENT_TYPES = {"a": "", "stock": {"keep_latest": True}, "code": {"expires_after": LIFETIME}}
WEIGHTS = {
    "publish": 10,
    "flush": 14,
    "answer": 5,
    "skip": 3,
    "steer": 5,
    "suspend": 3,
    "send_again": 3,
    "recover": 2,
    "catch_up": 2,
    "expire": 2,
    "erase": 2,
    "erase_from_redis": 2,
    "run_maintenance": 3,
    "lose_redis": 1,
    "back_up": 1,
    "restore": 2,
}


class Order:
    """Checks the promise "Order holds" for one endpoint."""

    def __init__(self, endpoint):
        self.is_by_key = (endpoint.concurrency or 1) > 1
        #: The ids of the events that the endpoint has refused, and of those that it has accepted.
        self.refused, self.accepted = set(), set()
        #: The ids of the events that the promise lets arrive after later ones.
        self.may_be_late = set()
        #: For each ordering key, the highest number among the accepted events.
        self.highest = defaultdict(int)

    def accept(self, event):
        """Note that an event was accepted, and return whether it came in order."""
        number, key = event["data"]["number"], event["data"]["key"]
        is_a_repeat = event["id"] in self.accepted
        self.accepted.add(event["id"])
        if is_a_repeat or (self.is_by_key and key is None):
            return True
        stream = key if self.is_by_key else None
        self.highest[stream] = max(self.highest[stream], number)
        # An event that is refused with 400 is tested by sending later ones, and is then set aside.
        is_excused = event["id"] in self.may_be_late or event["data"]["bad"]
        return is_excused or number == self.highest[stream]


class Walk:
    def __init__(self, site, back_up, seed, pooled):
        self.site, self.hub, self.save, self.pooled = site, site.runtime.hub, back_up, pooled
        self.seed, self.luck, self.store = seed, random.Random(seed), site.runtime.hub.store
        url, secret = site.receiver.url, site.receiver.secret
        shapes = [("a", {"max_events": 3}), ("a", {"envelope": False, "concurrency": 2}), ("b", {})]
        self.endpoints = [
            add_endpoint(
                self.hub, tenant, url=f"{url}/{n}", secret=secret, set_aside_after=0, **fields
            )
            for n, (tenant, fields) in enumerate(shapes)
        ]
        self.app_ids = {f"/{n}": endpoint.app_id for n, endpoint in enumerate(self.endpoints)}
        self.answers, self.refuses_bad = dict.fromkeys(self.app_ids, 200), True
        #: Each event's tenant; the events that the database should have; and those erased.
        self.tenants, self.stored, self.erased = {}, [], set()
        self.orders = {endpoint.app_id: Order(endpoint) for endpoint in self.endpoints}
        self.accepted = {app_id: order.accepted for app_id, order in self.orders.items()}
        self.numbers, self.wrongs, self.backup = count(1), [], None
        #: The events of the type that expires, and those among them that have expired.
        self.codes, self.expired, self.expired_before = set(), set(), 0
        #: The last event of each tenant and key of the type "stock", and all their earlier events.
        self.latest, self.replaced = {}, set()
        self.responding = threading.Lock()
        site.receiver.respond = self.respond

    def respond(self, request):
        app_id, status = self.app_ids[request.path], self.answers[request.path]
        tenant = self.endpoints[int(request.path[1:])].tenant
        if status == 200 and self.refuses_bad and b'"bad":true' in request.body:
            status = 400
        with self.responding:
            for event in request.events:
                if event["data"]["to"] != tenant:
                    self.wrongs.append(("another tenant's", request.path, event))
                if event["id"] in self.erased:
                    self.wrongs.append(("erased", request.path, event))
                if event["id"] in self.expired:
                    self.wrongs.append(("expired", request.path, event))
                if status != 200:
                    self.orders[app_id].refused.add(event["id"])
                elif not self.orders[app_id].accept(event):
                    self.wrongs.append(("out of order", request.path, event))
        return status

    def an_endpoint(self):
        endpoint = self.luck.choice(self.endpoints)
        return staff_service(self.hub, endpoint.tenant), endpoint.app_id

    def an_event(self):
        return self.luck.choice(self.stored or ["evt_none"])

    def do_publish(self):
        are_bad = [self.luck.random() < 0.1 for _ in range(self.luck.randint(1, 4))]
        key, event_type = self.luck.choice([None, "x", "y"]), self.luck.choice([*EVENT_TYPES])
        self.publish(self.luck.choice("ab"), are_bad, key, event_type)

    def publish(self, tenant, are_bad, key, event_type="a"):
        values = [  # Each looks like an event that was published earlier.
            {"id": self.an_event(), "type": "a", "to": tenant, "bad": is_bad}
            | {"number": next(self.numbers), "key": key}
            for is_bad in are_bad
        ]
        ids = publish(self.hub, *values, tenant=tenant, ordering_key=key, event_type=event_type)
        self.codes.update(ids if event_type == "code" else ())
        for event_id in ids if event_type == "stock" and key else ():
            self.replaced.add(self.latest.get((tenant, key)))
            self.latest[tenant, key] = event_id
        self.tenants |= dict.fromkeys(ids, tenant)
        self.stored += ids
        for endpoint in self.store.endpoints_of(tenant):
            if not endpoint.enabled:  # Only a resend brings it these events.
                self.orders[endpoint.app_id].may_be_late.update(ids)
        return ids

    def do_flush(self):
        self.flush(self.an_endpoint()[1])

    def flush(self, app_id):
        with suppress(WrongState):
            operations.retry(app_id)
        if self.pooled:
            self.site.runtime.flusher.handle_message(Wakeup(app_id, ""), None, None)
            return
        before, [endpoint] = set(self.accepted[app_id]), self.store.endpoints([app_id])
        requests = len(self.site.receiver.requests)
        flush_app(app_id)
        is_held = endpoint.hold or self.store.standing(endpoint.tenant).suspended_at
        assert not (is_held and self.site.receiver.requests[requests:])
        for event_id in (self.accepted[app_id] - before).intersection(self.stored):
            assert self.store.states(event_id)[app_id] == "delivered"

    def do_answer(self):
        self.answers[self.luck.choice([*self.answers])] = self.luck.choice(
            [200, 200, 200, 503, 410]
        )

    def do_skip(self):
        app_id = self.an_endpoint()[1]
        operations.skip(app_id)
        with self.responding:  # The dead letter is among the events that were refused.
            self.orders[app_id].may_be_late |= self.orders[app_id].refused

    def do_steer(self):
        service, app_id = self.an_endpoint()
        action = self.luck.choice(["pause", "disable", "replay", *["resume", "enable"] * 3])
        getattr(service, action)(app_id)

    def do_suspend(self):
        service, _ = self.an_endpoint()
        service.suspend("Unpaid") if self.luck.random() < 0.4 else service.unsuspend()

    def do_send_again(self):
        service, app_id = self.an_endpoint()
        if self.store.states(event_id := self.an_event()).get(app_id) == "outdated":
            self.orders[app_id].may_be_late.add(event_id)
        service.send_again(event_id, app_id)

    def do_recover(self):
        service, app_id = self.an_endpoint()
        since = self.store.now() - timedelta(days=1)
        service.recover(app_id, since, everything=self.luck.random() < 0.3)

    def do_catch_up(self):
        service, app_id = self.an_endpoint()
        service.enable(app_id, catch_up=True)

    def do_expire(self):
        """Move the clock so that all events of the type "code" that exist now have expired."""
        self.stop_the_pool()  # A request that has left may arrive after its event has expired.
        self.expired_before, self.expired = time.time(), set(self.codes)

    def time(self):
        return self.expired_before + LIFETIME

    def do_erase(self):
        if (event_id := self.an_event()) in self.stored:
            self.erase(event_id)

    def do_erase_from_redis(self):
        """Erase an event that Redis holds for a failing endpoint, and then send the next event."""
        path, app_id = self.luck.choice([*self.app_ids.items()])
        tenant = self.endpoints[int(path[1:])].tenant
        self.stop_the_pool()
        self.restart(tenant, app_id)
        recover()  # After a restore, Redis may have a pause that the row lacks.
        answer, self.answers[path] = self.answers[path], 503
        erased, following = self.publish(tenant, [False, False], key="x")
        wait_until(lambda: self.flush(app_id) or erased in in_redis(self.site))
        self.erase(erased)
        self.answers[path], self.refuses_bad = 200, False
        wait_until(lambda: self.flush(app_id) or following in self.accepted[app_id])
        self.answers[path], self.refuses_bad = answer, True

    def erase(self, event_id):
        self.stop_the_pool()  # A request that has left may arrive after its event's erasure.
        event_erasure.erase(self.hub, [event_id])
        self.stored.remove(event_id)
        self.erased.add(event_id)

    def restart(self, tenant, app_id):
        service = staff_service(self.hub, tenant)
        service.enable(app_id)
        with suppress(WrongState):
            service.unsuspend()
        with suppress(WrongState):
            service.resume(app_id)

    def do_run_maintenance(self):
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
            # The backup brings these events back out of order.
            for order in self.orders.values():
                order.may_be_late |= (self.erased | self.replaced).intersection(stored)
            self.erased -= set(stored)

    def stop_the_pool(self):
        if self.pooled:
            self.site.runtime.close()

    def check(self):
        for event_id in self.stored:
            states = self.store.states(event_id)
            expected = {
                endpoint.app_id
                for endpoint in self.endpoints
                if endpoint.tenant == self.tenants[event_id]
            }
            assert states.keys() == expected
            for app_id, state in states.items():
                assert state != "delivered" or event_id in self.accepted[app_id]
                assert state != "outdated" or event_id in self.replaced
                assert state != "expired" or event_id in self.expired
        assert self.wrongs == []

    def run(self):
        names = self.luck.choices([*WEIGHTS], [*WEIGHTS.values()], k=STEPS)
        names[STEPS // 2] = "erase_from_redis"  # At least once, whatever the seed.
        for step, name in enumerate(names):
            with suppress(WrongState, NotFound):
                getattr(self, f"do_{name}")()
            if step % 10 == 0:
                self.check()
        self.stop_the_pool()
        self.answers, self.refuses_bad = dict.fromkeys(self.app_ids, 200), False
        for endpoint in self.endpoints:
            self.restart(endpoint.tenant, endpoint.app_id)
        if self.seed % 2:  # Then only the recovery sweep knows what is waiting.
            self.do_publish()
            self.do_lose_redis()
        wait_until(self.has_sent_all)
        for tenant in "ab":  # An endpoint whose events have expired is failing until it takes one.
            self.publish(tenant, [False], key=None)
        wait_until(lambda: self.has_sent_all() and not self.store.app_ids("troubled"))
        self.stop_the_pool()
        self.check()

    def has_sent_all(self):
        """Flush everything. Return whether all events are sent or dropped."""
        recover()
        for endpoint in self.endpoints:
            self.flush(endpoint.app_id)
        if any(status.events for status in operations.statuses()):
            return False
        for endpoint in self.endpoints:  # For what was set aside or not sent.
            staff_service(self.hub, endpoint.tenant).recover(
                endpoint.app_id, self.store.now() - timedelta(days=1)
            )
        states = {
            state for event_id in self.stored for state in self.store.states(event_id).values()
        }
        return states <= {"delivered", *STALE}


@pytest.mark.parametrize("seed", first_and_variants(*range(4)))
@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pool"])
def test_the_rows_say_what_the_receiver_accepted(site, back_up, caplog, monkeypatch, seed, pooled):
    monkeypatch.setattr(selection, "_ROWS_IN_A_PAGE", 2)  # So that jobs overlap all else.
    caplog.set_level(logging.ERROR)
    site.configure(delay=0, retry_base=0.05, retry_max=0.05, event_types=EVENT_TYPES).app()
    # The walk's clock stands still, so with a margin every new event would be about to expire.
    monkeypatch.setattr(Window, "widen_expiry_margin", lambda *_: None)
    monkeypatch.setattr(expiry, "time", walk := Walk(site, back_up, seed, pooled))
    walk.run()
    assert "Traceback" not in caplog.text
