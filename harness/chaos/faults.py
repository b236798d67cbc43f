"""What goes wrong in the fault run."""

import itertools
import json
import math
import random
import re
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import NamedTuple

from redis import RedisError
from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError

from celery_webhook_batch.testing import Delivery, Reply
from tests.support import fake_aws

from ..databases import Database
from ..processes import Process
from ..relay import Relay
from ..site import Site
from .application import INTERRUPTIBLE, INTERRUPTION
from .tenants import ENDPOINTS, MAIL, path_of
from .traffic import APPS, STRICT_APP, is_bad

SETTINGS = {
    "timeout": 1,
    "claim_timeout": 1.5,
    "lock_timeout": 1,
    "recovery_interval": 0.5,
    "retry_base": 0.1,
    "retry_max": 1,
    "database_timeout": 3,
}


_PATHS = [*(f"/{name}" for name in APPS), *ENDPOINTS]
_FROZEN_FOR = 2 * SETTINGS["claim_timeout"]
_OUR_FRAME = re.compile(r'File ".*/celery_webhook_batch/(?!runtime/celery_5_7_0)')
#: A restore copies the whole database, so a long run has no more than these.
_MOST_RESTORES = 10
#: It spares only what `buffer_event` has stored, which has no other home.
_EMPTY_REDIS = """
for _, key in ipairs(redis.call('KEYS', '*')) do
  if key:find('}:index$') then
    for _, app_id in ipairs(redis.call('ZRANGE', key, 0, -1)) do
      if app_id:find('^ep_') then redis.call('ZREM', key, app_id) end
    end
  elseif not (key:find(':app%d+$') or key:find(':receipt:') or key:find('%-index$')
      or key:find(':purged$') or key:find(':stats$')) then
    redis.call('DEL', key)
  end
end
"""


class Times(NamedTuple):
    """The start and the end of each fault that excuses something."""

    undone: list[tuple[float, float]]
    emptied: list[tuple[float, float]]
    frozen: list[tuple[float, float]]


@dataclass
class Targets:
    """The servers and processes that faults act on."""

    site: Site
    database: Database
    #: It connects to the database directly, and not through `database_relay`.
    engine: Engine
    #: Every process reaches Redis through its relay. Only workers and pollers use the database's.
    redis_relay: Relay
    database_relay: Relay
    aws: fake_aws.FakeAws
    workers: list[Process]
    beat_and_pollers: list[Process]
    customers: list[Process]
    producers: list[Process]


class Faults:
    """Injects faults, and restarts every process but a producer whenever it has ended."""

    def __init__(self, targets: Targets, seed: int) -> None:
        self._targets, self._site, self._rng = targets, targets.site, random.Random(seed)
        self._database, self._workers = targets.database, targets.workers
        self._others = [*targets.beat_and_pollers, *targets.customers]
        self.times = Times([], [], [])
        #: The last words of processes that ended by themselves, in our code.
        self.crashes: list[str] = []
        self._frozen = {}
        self._trouble: dict[str, tuple[float, Reply]] = {}
        self._accepted: set[str] = set()
        #: How often each batch of several events, by its webhook id, was refused as too large.
        self._too_large: Counter[str] = Counter()
        self._cut_until = self._meddle_until = 0.0
        self._meddle = None
        self.done: Counter[str] = Counter()
        self._site.receiver.respond = self._respond
        targets.aws.respond = self._respond_as_the_queue
        targets.redis_relay.fault = self._cut

    def plan(self, count: int) -> list[str]:
        """Each round has every kind once, but for the restores."""
        kinds = [name.removeprefix("fault_") for name in dir(self) if name.startswith("fault_")]
        planned, rounds = [], count // (len(kinds) - 1) + 1
        for number in itertools.count():
            has_a_restore = number % math.ceil(rounds / _MOST_RESTORES) == 0
            deck = [one for one in kinds if has_a_restore or one != "restore_the_database"]
            planned += self._rng.sample(deck, len(deck))
            if len(planned) >= count:
                return planned[:count]

    def inject(self, kind: str) -> None:
        getattr(self, f"fault_{kind}")()
        self.done[kind.replace("_", " ")] += 1

    def supervise(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (now := time.monotonic()) < until:
            for process in (*self._workers, *self._others):
                if process in self._frozen and self._frozen[process] < now:
                    del self._frozen[process]
                    process.signal(signal.SIGCONT)
                if not process.running and process.popen.returncode:
                    if process.popen.returncode != -signal.SIGKILL:
                        self._note_the_crash(
                            process.popen.returncode, process.output(this_run=True)
                        )
                    process.kill()
                    process.start()
            for producer in self._targets.producers:
                if not producer.running:
                    producer.check()  # Without a producer, the rest of the run would be in vain.
            if now < self._meddle_until:
                with suppress(RedisError, DBAPIError):
                    self._meddle()
            time.sleep(0.005)

    def supervise_until(self, condition: Callable[[], object], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not condition():
            self.supervise(1)

    def _note_the_crash(self, status: int, output: str) -> None:
        """Celery gives up by itself if, say, Redis drops one of kombu's scripts twice in a row."""
        _, found, cause = output.partition("Unrecoverable error: ")
        if found and not _OUR_FRAME.search(cause):
            self.done[f"Celery gave up for {cause.splitlines()[0][:60]}"] += 1
        else:
            self.crashes.append(f"Status {status}: {output[-3000:]}")

    def fault_kill_a_worker(self) -> None:
        self._spoil(Reply(delay=0.4), seconds=0.4)  # So that it dies holding batches.
        self.supervise(0.3)
        self._rng.choice(self._workers).kill()

    def fault_freeze_a_worker(self) -> None:
        self._freeze(self._workers)
        self.times.frozen.append((time.time(), time.time() + _FROZEN_FOR))

    def fault_freeze_a_customer(self) -> None:
        self._freeze(self._targets.customers)  # It may hold the lock of an endpoint.

    def fault_kill_beat_a_poller_or_a_customer(self) -> None:
        self._rng.choice(self._others).kill()

    def fault_interrupt_calls(self) -> None:
        callers = [*self._targets.customers, *self._targets.producers]
        ready = [process for process in callers if INTERRUPTIBLE in process.output(this_run=True)]
        self._for_a_while(lambda: ready and self._rng.choice(ready).signal(INTERRUPTION), 0.8)

    def fault_kill_the_database(self) -> None:
        self._database.crash()

    def fault_hang_database_connections(self) -> None:
        self._targets.database_relay.freeze()

    def fault_time_statements_out(self) -> None:
        engine = self._targets.engine
        with engine.connect() as connection:
            run = connection.exec_driver_sql
            if engine.dialect.name == "postgresql":
                run("SET statement_timeout = 0")
                for limit, seconds in (("'2ms'", 0.6), ("0", 0)):
                    run(f"ALTER SYSTEM SET statement_timeout = {limit}")
                    run("SELECT pg_reload_conf()")
                    self.supervise(seconds)
                return
        # MariaDB's setting would reach only new connections, so the statements are killed instead.
        self._for_a_while(self._kill_statements, 0.6)

    def _kill_statements(self) -> None:
        running = "command = 'Query' AND id <> connection_id() AND info NOT LIKE 'KILL%%'"
        with self._targets.engine.connect() as connection:
            run = connection.exec_driver_sql
            for (number,) in run(
                f"SELECT id FROM information_schema.processlist WHERE {running}"
            ).all():
                run(f"KILL QUERY {number}")

    def fault_restore_the_database(self) -> None:
        start, restore = time.time(), self._database.back_up()
        self.supervise(2)
        for worker in self._workers:  # The runbook has them stopped.
            worker.kill()
        restore()
        self.times.undone.append((start, time.time()))

    def fault_empty_redis(self) -> None:
        self._site.redis.client.eval(_EMPTY_REDIS, 0)
        self.times.emptied.append((time.time(), time.time()))

    def fault_kill_and_restart_redis(self) -> None:
        self._site.redis.kill()
        self._site.redis.start()

    def fault_cut_connections_in_mid_reply(self) -> None:
        self._cut_until = time.monotonic() + 0.6

    def fault_flush_the_script_cache(self) -> None:
        self._site.redis.client.script_flush()

    def fault_drop_flush_messages(self) -> None:
        self._for_a_while(lambda: self._site.redis.client.brpop(["celery"], 0.05))

    def fault_double_flush_messages(self) -> None:
        def double() -> None:
            if popped := self._site.redis.client.brpop(["celery"], 0.05):
                copy = popped[1].replace(b'"delivery_tag": "', b'"delivery_tag": "copy-')
                self._site.redis.client.lpush("celery", popped[1], copy)

        self._for_a_while(double)

    def fault_endpoints_fail(self) -> None:
        self._spoil(Reply(self._rng.choice([400, 413, 429, 500, 504])))

    def fault_endpoints_hang(self) -> None:
        self._spoil(Reply(self._rng.choice([200, 503]), delay=3))

    def fault_endpoints_drip(self) -> None:
        self._spoil(Reply(drip=0.1))

    def _freeze(self, processes: list[Process]) -> None:
        process = self._rng.choice(processes)
        process.signal(signal.SIGSTOP)
        self._frozen[process] = time.monotonic() + _FROZEN_FOR

    def _for_a_while(self, meddle, seconds: float = 0.4) -> None:
        self._meddle, self._meddle_until = meddle, time.monotonic() + seconds

    def _spoil(self, reply: Reply, seconds: float = 1.5) -> None:
        for path in self._rng.sample(_PATHS, 11):
            self._trouble[path] = (time.monotonic() + seconds, reply)

    def _respond_as_the_queue(self, call: fake_aws.AwsCall):
        """Treat a call to the queue like a request to the path /queue, and record it as one."""
        if call.action != "SendMessageBatch":
            return None
        body = json.dumps(call.events).encode()
        # A call has no webhook id, so a repeat is known by its bytes.
        request = Delivery(
            "/queue", {"webhook-id": sha256(body).hexdigest()}, body, True, time.time()
        )
        reply = self._respond(request) or Reply()
        request.status = reply.status
        self._site.receiver.requests.append(request)
        del self._targets.aws.calls[:]  # A long run would fill the memory with them.
        time.sleep(reply.delay + 30 * reply.drip)
        if reply.status == 200:
            return fake_aws.entry_results(call, {})
        return fake_aws.refusal(call, "InternalError", reply.status)

    def _respond(self, delivery):
        until, reply = self._trouble.get(path_of(delivery), (0, None))
        if time.monotonic() >= until:
            reply = None
        if reply and reply.status == 413 and delivery.webhook_id in self._accepted:
            reply = None  # No real limit on size refuses a body that it has accepted.
        if self._too_large[delivery.webhook_id] >= 2:
            # Nor does it accept a body that it has refused twice. The sender has halved that batch
            # by then, and a worker that was frozen in mid-request may still send it whole.
            reply = Reply(413)
        elif reply and reply.status == 413 and path_of(delivery) not in ENDPOINTS:
            self._too_large[delivery.webhook_id] += len(delivery.events) > 1
        if delivery.path == f"/{STRICT_APP}":
            # It has no other faults: set_aside_after may then reorder or double by design.
            reply = Reply(422) if any(is_bad(event) for event in delivery.events) else None
        if not reply or reply.status == 200:
            self._accepted.add(delivery.webhook_id)
        if mails := MAIL.findall(delivery.body[-300:].decode()):  # An answer may quote an event.
            reply = replace(reply or Reply(), body=mails[-1])
        return reply

    def _cut(self, chunk: bytes) -> str | None:
        cutting = time.monotonic() < self._cut_until and b"EVAL" in chunk
        return "lose-reply" if cutting and random.random() < 0.4 else None
