"""Sets the fault run up, and checks what came of it."""

import json
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg

from celery_webhook_batch import operations
from celery_webhook_batch.testing import Receiver

from ..databases import postgres
from ..processes import ROOT
from ..redis_server import RedisServer
from ..relay import Relay
from ..site import DJANGO_PROJECT, Site
from ..tally import Tally, tally
from .faults import SETTINGS, Faults
from .traffic import APPS, BAD_EVERY, LOG_APPS, PRODUCERS, STRICT_APP, TUNED, content, is_bad

SECONDS_FOR_EACH_FAULT = 0.8
_TRAFFIC = "from harness.chaos.traffic import *; "


def plant_bug(folder: Path) -> str:
    """A copy of the package in which a takeover loses an event and gives the rest a new id."""
    copy = shutil.copytree(ROOT / "celery_webhook_batch", folder / "planted/celery_webhook_batch")
    script = copy / "buffer/lua/claim.lua"
    right = "if is_requested_for(wave, batches[1]) then"
    wrong = f"put_back(wave, function() return true end) redis.call('LPOP', events_key) {right}"
    assert right in script.read_text()
    script.write_text(script.read_text().replace(right, wrong))
    return str(copy.parent)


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
