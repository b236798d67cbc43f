"""A seeded fault run: real producers, workers and beat, a checking receiver, and much going wrong.

python -m harness.chaos [--events N] [--faults N] [--seed N] [--plant-bug]
"""

import argparse
import json
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg
from redis import RedisError

from celery_webhook_batch import operations
from celery_webhook_batch.testing import Receiver, Reply

from .chaos_traffic import APPS, BAD_EVERY, LOG_APPS, PRODUCERS, STRICT_APP, TUNED, content, is_bad
from .databases import postgres
from .processes import ROOT
from .redis_server import RedisServer
from .relay import Relay
from .site import DJANGO_PROJECT, Site
from .tally import Tally, tally

SECONDS_FOR_EACH_FAULT = 0.8
_TRAFFIC = "from harness.chaos_traffic import *; "
SETTINGS = {
    "timeout": 1,
    "claim_timeout": 1.5,
    "lock_timeout": 1,
    "recovery_interval": 0.5,
    "retry_base": 0.1,
    "retry_max": 1,
}


def plant_bug(folder: Path) -> str:
    """A copy of the package in which a takeover loses an event and gives the rest a new id."""
    copy = shutil.copytree(ROOT / "celery_webhook_batch", folder / "planted/celery_webhook_batch")
    script = copy / "buffer/lua/claim.lua"
    right = "if is_requested_for(wave, batches[1]) then"
    wrong = f"put_back(wave, function() return true end) redis.call('LPOP', events_key) {right}"
    assert right in script.read_text()
    script.write_text(script.read_text().replace(right, wrong))
    return str(copy.parent)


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


def _windows_over_the_limit(requests: list, app_id: str) -> int:
    """Of ten seconds each, since a frozen worker or a busy receiver shifts single requests."""
    if "rate_limit" not in TUNED[app_id]:
        return 0
    most = 10 * int(TUNED[app_id]["rate_limit"].removesuffix("/s"))
    times = [one.arrived for one in requests if one.path == f"/{app_id}"]
    return sum(last - first < 10 for first, last in zip(times, times[most:], strict=False))


def _rows_wait(database: dict) -> bool:
    waiting = "SELECT 1 FROM webhook_batch_delivery WHERE state = 'waiting'"
    with psycopg.connect(f"postgresql://test@127.0.0.1:{database['PORT']}/postgres") as db:
        return bool(
            db.execute(f"{waiting} UNION SELECT 1 FROM webhook_batch_outboxentry").fetchone()
        )


def run(events: int, fault_count: int, seed: int, planted: bool = False) -> Tally:
    each, start = events // len(APPS) // PRODUCERS, time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="webhook-chaos-")))
        # Every write reaches the kernel before its reply, so it survives a kill of the process.
        redis = stack.enter_context(
            RedisServer(folder, "--appendonly", "yes", "--appendfsync", "no")
        )
        relay, receiver = stack.enter_context(Relay(redis.port)), stack.enter_context(Receiver())
        database = stack.enter_context(postgres())
        site = stack.enter_context(Site(folder, redis, receiver))
        site.configure(
            **SETTINGS,
            endpoints={
                name: receiver.endpoint(f"/{name}", **TUNED.get(name, {}))
                for name in APPS
                if name not in LOG_APPS
            },
        )
        app = site.app()
        site.configure(redis_url=relay.url)
        site.project, apps = DJANGO_PROJECT, ["celery_webhook_batch.contrib.django"]
        site.use_django(DATABASES={"default": database}, INSTALLED_APPS=apps)
        site.python(f"{_TRAFFIC}add_endpoints({receiver.url!r}, {receiver.secret!r})").check()
        if planted:
            site.python_path.insert(0, plant_bug(folder))
        faults, seconds = Faults(site, relay, seed), fault_count * SECONDS_FOR_EACH_FAULT
        producers = [
            site.python(f"{_TRAFFIC}produce({n}, {each}, {seconds}, {seed})")
            for n in range(PRODUCERS)
        ]
        for number in range(1, fault_count + 1):
            faults.inject()
            faults.supervise(SECONDS_FOR_EACH_FAULT)
            if number % 20 == 0:
                print(f"{number} faults, {len(receiver.requests):,} requests", flush=True)
        deadline = time.monotonic() + 60 + seconds
        while time.monotonic() < deadline:
            faults.supervise(0.2)
            if not (
                any(one.running for one in producers)
                or _rows_wait(database)
                or any(one.events for one in operations.statuses(app=app))
            ):
                break
        for producer in producers:
            producer.check(timeout=1)
        sent = {
            (f"/{name}", name, n): [one for one in range(each) if not is_bad([name, n, one])]
            for name in APPS
            for n in range(PRODUCERS)
        }
        result = tally(
            receiver.requests,
            sent,
            lambda path, event: ((path, *content(event)[:2]), content(event)[2]),
            lambda event: content(event)[3],
        )
        dead = [json.loads(one.json) for one in operations.peek(STRICT_APP, app=app)]
        result.set_aside = len(dead)
        result.lost += PRODUCERS * len(range(100, each, BAD_EVERY)) - sum(map(is_bad, dead))
        result.too_fast = sum(_windows_over_the_limit(receiver.requests, name) for name in TUNED)
        print(f"Seed {seed}, {time.monotonic() - start:.0f} s, faults: {dict(faults.done)}")
        print(f"Attempts: {operations.metrics(app=app).attempts}\n{result}")
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plant-bug", action="store_true", help="show that the checker can fail")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    sys.exit(not run(options.events, options.faults, options.seed, options.plant_bug).clean)


if __name__ == "__main__":
    main()
