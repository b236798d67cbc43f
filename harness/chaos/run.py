"""Runs the fault run from start to end, and checks what came of it."""

import json
import os
import re
import time
from typing import NamedTuple

from celery_webhook_batch import operations

from ..tally import Tally, tally
from . import account_checks, customers
from .audit import Audit
from .deployment import Deployment
from .event_checks import EventChecks
from .faults import Faults
from .tenants import ENDPOINTS, path_of
from .traffic import APPS, BAD_EVERY, PRODUCERS, STREAMS, STRICT_APP, TUNED, is_bad

SECONDS_FOR_EACH_FAULT = 0.8


class Result(NamedTuple):
    buffered: Tally
    published: Audit

    @property
    def clean(self) -> bool:
        return self.buffered.clean and not self.published.faults


def _windows_over_the_limit(requests: list, app_id: str) -> int:
    """Count the windows of ten seconds in which the endpoint got more than its rate limit allows.

    The windows are long because a frozen worker or a busy receiver shifts single requests.
    """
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
        leave_out={request.path for request in requests if path_of(request) in ENDPOINTS},
    )
    # An interrupted commit leaves its events in doubt, and the producer has sent those again.
    dead = [
        json.loads(event.json) for event in operations.peek(STRICT_APP) if event.place == "dead"
    ]
    result.set_aside = len(dead)
    result.lost += PRODUCERS * len(range(100, each, BAD_EVERY)) - sum(map(is_bad, dead))
    result.too_fast = sum(_windows_over_the_limit(requests, name) for name in TUNED)
    return result


def _explain_doubles(requests: list) -> None:
    """Print every request that had the first event of a batch which came under two ids."""
    first_ids, doubled = {}, {}
    for request in requests:
        if path_of(request) not in ENDPOINTS and 200 <= (request.status or 0) < 300:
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


def _inject(faults: Faults, count: int, deployment: Deployment) -> None:
    for number, kind in enumerate(faults.plan(count), 1):
        faults.inject(kind)
        faults.supervise(SECONDS_FOR_EACH_FAULT)
        # The producers keep pace with the faults, however long a fault takes.
        os.utime(deployment.clock, (time.time() - number * SECONDS_FOR_EACH_FAULT,) * 2)
        if number % 20 == 0:
            print(f"{number} faults, {len(deployment.receiver.requests):,} requests", flush=True)
    deployment.clock.unlink()


def _check(deployment: Deployment, faults: Faults, each: int) -> Result:
    evidence, found = deployment.evidence(faults, each), Audit()
    EventChecks(evidence, found).run()
    account_checks.check_audit_log(evidence, found)
    account_checks.check_usage(evidence, found)
    account_checks.check_stops(evidence, found)
    account_checks.check_urls(evidence, found)
    for crash in faults.crashes:
        found.fault("crashes", crash)
    for deadlock in re.findall(r"(?s)deadlock detected.{,5000}", deployment.database.output()):
        found.fault("deadlocks", deadlock)
    for work in deployment.work_left():
        found.fault("unfinished", work)
    result = Result(_tally(deployment.receiver.requests, each), found)
    if result.buffered.doubled:
        _explain_doubles(deployment.receiver.requests)
    return result


def run(
    events: int, fault_count: int, seed: int, database: str = "postgres", planted: bool = False
) -> Result:
    each, start = events // len(STREAMS) // PRODUCERS, time.monotonic()
    seconds = fault_count * SECONDS_FOR_EACH_FAULT
    with Deployment() as deployment:
        deployment.start_servers(database)
        deployment.set_up()
        targets = deployment.start_processes(seed, each, seconds, planted)
        faults = Faults(targets, seed)
        _inject(faults, fault_count, deployment)
        callers = [*targets.producers, *targets.customers]
        faults.supervise_until(
            lambda: not any(caller.running for caller in callers), 60 + 3 * seconds
        )
        for producer in targets.producers:
            producer.check(timeout=1)
        customers.end_all_stops(deployment.app_ids)
        deployment.purge_undone_endpoints(faults.times)
        patience = 60 if planted else 60 + 3 * seconds
        faults.supervise_until(lambda: not deployment.work_left(), patience)
        for process in (*targets.workers, *targets.beat_and_pollers):
            process.kill()  # So that the checks see one state, even if work is left.
        print(f"Seed {seed}, {time.monotonic() - start:.0f} s, faults: {dict(faults.done)}")
        result = _check(deployment, faults, each)
        print(f"Attempts: {operations.metrics().attempts}", *result, sep="\n")
        return result
