"""What goes wrong in the fault run."""

import itertools
import math
import random
import re
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from redis import RedisError

from celery_webhook_batch.testing import Reply

from ..databases import Database
from ..processes import Process
from ..relay import Relay
from ..site import Site
from .audit import Times
from .tenants import ENDPOINTS, MAIL
from .traffic import APPS, STRICT_APP, is_bad

SETTINGS = {
    "timeout": 1,
    "claim_timeout": 1.5,
    "lock_timeout": 1,
    "recovery_interval": 0.5,
    "retry_base": 0.1,
    "retry_max": 1,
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


class Faults:
    def __init__(
        self,
        site: Site,
        relay: Relay,
        database: Database,
        workers: list[Process],
        others: list[Process],
        seed: int,
    ) -> None:
        """It starts the workers and the others again whenever they have ended."""
        self._site, self._database, self._rng = site, database, random.Random(seed)
        self._workers, self._others = workers, others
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
        site.receiver.respond = self._respond
        relay.fault = self._cut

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
                if not process.running:
                    if process.popen.returncode != -signal.SIGKILL:
                        self._note_the_crash(process.output(this_run=True))
                    process.kill()
                    process.start()
            if now < self._meddle_until:
                with suppress(RedisError):
                    self._meddle()
            time.sleep(0.005)

    def _note_the_crash(self, output: str) -> None:
        """Celery gives up by itself if, say, Redis drops one of kombu's scripts twice in a row."""
        _, found, cause = output.partition("Unrecoverable error: ")
        if found and not _OUR_FRAME.search(cause):
            self.done[f"Celery gave up for {cause.splitlines()[0][:60]}"] += 1
        else:
            self.crashes.append(output[-5000:])

    def fault_kill_a_worker(self) -> None:
        self._spoil(Reply(delay=0.4), seconds=0.4)  # So that it dies holding batches.
        self.supervise(0.3)
        self._rng.choice(self._workers).kill()

    def fault_freeze_a_worker(self) -> None:
        worker = self._rng.choice(self._workers)
        worker.signal(signal.SIGSTOP)
        self._frozen[worker] = time.monotonic() + _FROZEN_FOR
        self.times.frozen.append((time.time(), time.time() + _FROZEN_FOR))

    def fault_kill_beat_or_a_poller(self) -> None:
        self._rng.choice(self._others).kill()

    def fault_kill_the_database(self) -> None:
        self._database.crash()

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

    def _for_a_while(self, meddle) -> None:
        self._meddle, self._meddle_until = meddle, time.monotonic() + 0.4

    def _spoil(self, reply: Reply, seconds: float = 1.5) -> None:
        for path in self._rng.sample(_PATHS, 9):
            self._trouble[path] = (time.monotonic() + seconds, reply)

    def _respond(self, delivery):
        until, reply = self._trouble.get(delivery.path, (0, None))
        if time.monotonic() >= until:
            reply = None
        if reply and reply.status == 413 and delivery.webhook_id in self._accepted:
            reply = None  # No real limit on size refuses a body that it has accepted.
        if self._too_large[delivery.webhook_id] >= 2:
            # Nor does it accept a body that it has refused twice. The sender has halved that batch
            # by then, and a worker that was frozen in mid-request may still send it whole.
            reply = Reply(413)
        elif reply and reply.status == 413 and delivery.path not in ENDPOINTS:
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
