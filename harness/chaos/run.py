"""Sets the fault run up, and checks what came of it."""

import json
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psycopg

from celery_webhook_batch import operations
from celery_webhook_batch.testing import Receiver

from ..databases import as_url, postgres
from ..processes import ROOT
from ..redis_server import RedisServer
from ..relay import Relay
from ..site import DJANGO_PROJECT, Site
from ..tally import Tally, tally
from . import tenants, traffic
from .audit import Audit, Auditor
from .faults import SETTINGS, Faults
from .traffic import APPS, BAD_EVERY, PRODUCERS, STREAMS, STRICT_APP, TUNED, is_bad

SECONDS_FOR_EACH_FAULT = 0.8
#: For each file, a right text and what spoils it.
_BUGS = {
    # A takeover loses an event, and gives the rest a new id.
    "buffer/lua/claim.lua": (
        "if is_requested_for(wave, batches[1]) then",
        "put_back(wave, function() return true end) redis.call('LPOP', events_key) {}",
    ),
    # A poller is not given the last of the events that its cursor names.
    "hub/events/polling.py": ("return Polled(list(given.values())", "{}[:-1]"),
    # An erasure misses an event.
    "hub/erasure/event_erasure.py": ("lock_events(event_ids[start : start + _PAGE]", "{}[1:]"),
}


class Result(NamedTuple):
    buffered: Tally
    published: Audit

    @property
    def clean(self) -> bool:
        return self.buffered.clean and not self.published.faults


def plant_bugs(folder: Path) -> str:
    """Returns where a copy of the package is that has them."""
    copy = shutil.copytree(ROOT / "celery_webhook_batch", folder / "planted/celery_webhook_batch")
    for name, (right, wrong) in _BUGS.items():
        text = (copy / name).read_text()
        assert right in text
        (copy / name).write_text(text.replace(right, wrong.format(right)))
    return str(copy.parent)


def _windows_over_the_limit(requests: list, app_id: str) -> int:
    """Of ten seconds each, since a frozen worker or a busy receiver shifts single requests."""
    if "rate_limit" not in TUNED[app_id]:
        return 0
    most = 10 * int(TUNED[app_id]["rate_limit"].removesuffix("/s"))
    times = [one.arrived for one in requests if one.path == f"/{app_id}"]
    return sum(last - first < 10 for first, last in zip(times, times[most:], strict=False))


def _tally(requests: list, each: int) -> Tally:
    sent = {
        (f"/{name}", name, n): [one for one in range(each) if not is_bad([name, n, one])]
        for name in APPS
        for n in range(PRODUCERS)
    }
    result = tally(
        requests,
        sent,
        lambda path, event: ((path, *event[:2]), event[2]),
        lambda event: event[3],
        leave_out=tenants.ENDPOINTS,
    )
    dead = [json.loads(one.json) for one in operations.peek(STRICT_APP)]
    result.set_aside = len(dead)
    result.lost += PRODUCERS * len(range(100, each, BAD_EVERY)) - sum(map(is_bad, dead))
    result.too_fast = sum(_windows_over_the_limit(requests, name) for name in TUNED)
    return result


def _explain_doubles(requests: list) -> None:
    """Print every request that had the first event of a batch which came under two ids."""
    first_ids, doubled = {}, {}
    for request in requests:
        if request.path not in tenants.ENDPOINTS and 200 <= (request.status or 0) < 300:
            for event in request.events:
                first_id = first_ids.setdefault(tuple(event), request.webhook_id)
                if first_id != request.webhook_id:
                    doubled.setdefault(request.webhook_id, event)
    for event in list(doubled.values())[:3]:
        print(f"The event {event} came twice:")
        for request in requests:
            if request.path == f"/{event[0]}" and event in request.events:
                size, answer = len(request.events), request.status
                print(f"  {request.arrived:.3f} {request.webhook_id}, {size} events: {answer}")


def _is_work_left(db: psycopg.Connection) -> bool:
    rows = ["delivery WHERE state = 'waiting'", "outboxentry", "pendingerasure"]
    return any(
        db.execute(f"SELECT 1 FROM webhook_batch_{one} LIMIT 1").fetchone() for one in rows
    ) or any(one.events for one in operations.statuses(redis_only=True))


def run(events: int, fault_count: int, seed: int, planted: bool = False) -> Result:
    """A Django project and a SQLAlchemy project share one Redis and one set of tables."""
    each, start = events // len(STREAMS) // PRODUCERS, time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="webhook-chaos-")))
        # Every write reaches the kernel before its reply, so it survives a kill of the process.
        redis = stack.enter_context(
            RedisServer(folder, "--appendonly", "yes", "--appendfsync", "no")
        )
        database = stack.enter_context(postgres("-c", "fsync=off"))
        relay, receiver = stack.enter_context(Relay(redis.port)), stack.enter_context(Receiver())
        url, dsn = as_url(database), as_url(database).replace("+psycopg", "")
        sites = []
        for name in ("django", "flask"):
            (folder / name).mkdir()
            site = stack.enter_context(Site(folder / name, redis, receiver))
            own = {one: receiver.endpoint(f"/{one}", **TUNED.get(one, {})) for one in APPS}
            formats = {"stamped": f"{tenants.__name__}.STAMPED"}
            sites.append(site.configure(**SETTINGS, endpoints=own, formats=formats))
        django, flask = sites
        django.project, apps = DJANGO_PROJECT, ["celery_webhook_batch.contrib.django"]
        django.use_django(DATABASES={"default": database}, INSTALLED_APPS=apps)
        flask.configure(database=url).app()
        endpoints = tenants.add_endpoints(receiver)
        with psycopg.connect(dsn) as db:
            db.execute(traffic.TABLES)
            streams = [(one, n) for one in STREAMS for n in range(PRODUCERS)]
            db.cursor().executemany("INSERT INTO progress VALUES (%s, %s, 0)", streams)

        path = [plant_bugs(folder)] if planted else []
        polled = (endpoints["/polled"].secret, f"{receiver.url}/polled", receiver.secret)
        workers, others = [], []
        for number, site in enumerate(sites):
            site.configure(redis_url=relay.url).python_path[:0] = path
            workers.append(site.worker("--pool", ["threads", "prefork"][(seed + number) % 2]))
            poll = f"from {tenants.__name__} import poll; poll{(site.folder.name, *polled)}"
            others.append(site.python(poll))
        faults = Faults(flask, relay, database, workers, [*others, django.beat()], seed)
        seconds, clock = fault_count * SECONDS_FOR_EACH_FAULT, folder / "clock"
        clock.touch()
        (journal := folder / "erasures").touch()
        produce = f"from {traffic.__name__} import Producer; Producer{{}}.run{seconds, str(clock)}"
        producers = [
            site.python(produce.format((n, each, seed, url, str(journal))))
            for n, site in enumerate(sites)
        ]
        for number, kind in enumerate(faults.plan(fault_count), 1):
            faults.inject(kind)
            faults.supervise(SECONDS_FOR_EACH_FAULT)
            # The producers keep pace with the faults, however long one takes.
            os.utime(clock, (time.time() - number * SECONDS_FOR_EACH_FAULT,) * 2)
            if number % 20 == 0:
                print(f"{number} faults, {len(receiver.requests):,} requests", flush=True)
        clock.unlink()

        db = stack.enter_context(psycopg.connect(dsn, autocommit=True))
        deadline = time.monotonic() + 60 + (0 if planted else seconds)
        while time.monotonic() < deadline and (
            any(one.running for one in producers) or _is_work_left(db)
        ):
            faults.supervise(0.2)
        for producer in producers:
            producer.check(timeout=1)
        print(f"Seed {seed}, {time.monotonic() - start:.0f} s, faults: {dict(faults.done)}")
        app_ids = {path: one.app_id for path, one in endpoints.items()}
        erasures = [
            (float(at), mail) for at, mail in map(str.split, journal.read_text().splitlines())
        ]
        published = Auditor(db, app_ids, faults.times, erasures).audit(receiver.requests, each)
        deadlocks = re.findall(r"deadlock detected.{,1000}", database.output(), re.DOTALL)
        published.faults += Counter(
            crashes=len(faults.crashes), deadlocks=len(deadlocks), unfinished=_is_work_left(db)
        )
        print(*faults.crashes[:3], *deadlocks[:3], sep="\n")
        result = Result(_tally(receiver.requests, each), published)
        if result.buffered.doubled:
            _explain_doubles(receiver.requests)
        print(f"Attempts: {operations.metrics().attempts}", *result, sep="\n")
        return result
