"""What goes wrong in the fault run."""

import random
import signal
import time
from collections import Counter
from contextlib import suppress

from redis import RedisError

from celery_webhook_batch.testing import Reply

from ..relay import Relay
from ..site import Site
from .traffic import APPS, STRICT_APP, is_bad

SETTINGS = {
    "timeout": 1,
    "claim_timeout": 1.5,
    "lock_timeout": 1,
    "recovery_interval": 0.5,
    "retry_base": 0.1,
    "retry_max": 1,
}


class Faults:
    def __init__(self, site: Site, relay: Relay, seed: int) -> None:
        self._site, self._relay, self._rng = site, relay, random.Random(seed)
        self._workers = [site.worker(), site.worker("--pool", "threads")]
        self._beat = site.beat()
        self._frozen = {}
        self._trouble: dict[str, tuple[float, Reply]] = {}
        self._accepted: set[str] = set()
        self._cut_until = self._meddle_until = 0.0
        self._meddle = None
        self.done: Counter[str] = Counter()
        self._deck: list[str] = []
        site.receiver.respond = self._respond
        relay.fault = self._cut

    def inject(self) -> None:
        if not self._deck:
            self._deck = [name for name in dir(self) if name.startswith("fault_")]
            self._rng.shuffle(self._deck)
        name = self._deck.pop()
        getattr(self, name)()
        self.done[name.removeprefix("fault_").replace("_", " ")] += 1

    def supervise(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (now := time.monotonic()) < until:
            for process in (*self._workers, self._beat):
                if process in self._frozen and self._frozen[process] < now:
                    del self._frozen[process]
                    process.signal(signal.SIGCONT)
                if not process.running:
                    process.kill()
                    process.start()
            if now < self._meddle_until:
                with suppress(RedisError):
                    self._meddle()
            time.sleep(0.005)

    def fault_kill_a_worker(self) -> None:
        self._spoil(Reply(delay=0.4), seconds=0.4)  # So that it dies holding batches.
        self.supervise(0.3)
        self._rng.choice(self._workers).kill()

    def fault_freeze_a_worker(self) -> None:
        worker = self._rng.choice(self._workers)
        worker.signal(signal.SIGSTOP)
        self._frozen[worker] = time.monotonic() + 2 * SETTINGS["claim_timeout"]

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
        for app_id in self._rng.sample(APPS, 8):
            self._trouble[f"/{app_id}"] = (time.monotonic() + seconds, reply)

    def _respond(self, delivery):
        until, reply = self._trouble.get(delivery.path, (0, None))
        if time.monotonic() >= until:
            reply = None
        if reply and reply.status == 413 and delivery.webhook_id in self._accepted:
            reply = None  # No real limit on size refuses a body that it has accepted.
        if delivery.path == f"/{STRICT_APP}":
            # It has no other faults: set_aside_after may then reorder or double by design.
            reply = Reply(422) if any(is_bad(event) for event in delivery.events) else None
        if not reply or reply.status == 200:
            self._accepted.add(delivery.webhook_id)
        return reply

    def _cut(self, chunk: bytes) -> str | None:
        cutting = time.monotonic() < self._cut_until and b"EVAL" in chunk
        return "lose-reply" if cutting and random.random() < 0.4 else None
