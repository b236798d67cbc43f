"""Compares the rows of published events with what was published, and with what was accepted."""

import json
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from celery_webhook_batch import operations
from celery_webhook_batch.testing import Delivery

from .tenants import ENDPOINTS, ERASING_TENANT, MAIL, TENANTS, data_of, is_owed
from .traffic import PRODUCERS

#: On a busy machine, a request that was claimed may take so long to arrive.
_SECONDS_IN_FLIGHT = 2
#: So long before or after an arrival can the loss of Redis or a restore make it come again.
_SECONDS_UNRECORDED = 8
_LOG = """
SELECT e.event_id, e.tenant, e.body, array_agg(d.endpoint_id || ' ' || d.state)
FROM webhook_batch_webhookevent e LEFT JOIN webhook_batch_delivery d ON d.event_id = e.id
GROUP BY e.id
"""
_DELIVERED_REQUESTS = """
SELECT b.webhook_id, b.app_id, array_remove(array_agg(e.event_id), NULL)
FROM webhook_batch_sentbatch b LEFT JOIN webhook_batch_sentevent s ON s.batch_id = b.id
LEFT JOIN webhook_batch_webhookevent e ON e.id = s.position WHERE b.delivered GROUP BY b.id
"""
_TEXTS = """
SELECT concat_ws(' ', b.body, b.rendered, b.search_text, a.response)
FROM webhook_batch_sentbatch b LEFT JOIN webhook_batch_batchattempt a ON a.batch_id = b.id
WHERE b.app_id = %s
"""


class Times(NamedTuple):
    """The start and the end of the faults that excuse something."""

    undone: list[tuple[float, float]]
    emptied: list[tuple[float, float]]
    frozen: list[tuple[float, float]]


def _overlaps(periods: list[tuple[float, float]], first: float, last: float) -> bool:
    return any(start < last and first < end for start, end in periods)


def _made_at(event: dict) -> float:
    return datetime.fromisoformat(event.get("timestamp") or event["time"]).timestamp()


@dataclass
class Audit:
    #: Each counts once for each endpoint.
    delivered: int = 0
    #: These came again in another request, with the same event id.
    again: int = 0
    #: These arrived, and a restore then took them out of the log.
    taken_back: int = 0
    erased: int = 0
    #: These came after later ones, since they were erased until a restore brought them back.
    brought_back: int = 0
    #: What is wrong, and how often.
    faults: Counter[str] = field(default_factory=Counter)


class Auditor:
    def __init__(
        self, db, app_ids: Mapping[str, str], times: Times, erasures: Iterable[tuple[float, str]]
    ):
        """`app_ids` is by path. `erasures` has the time and address of each, even if undone."""
        self._db, self._app_ids, self._times = db, app_ids, times
        self._erased = dict(db.execute("SELECT mail, finished FROM erased"))
        #: For each address whose erasure a restore undid, the times of the two.
        self._undone_erasures = {
            mail: (at, end)
            for at, mail in erasures
            for start, end in times.undone
            if start < at < end
        }
        self._found = Audit()
        #: The ids of the events that each path is owed, and of those in each accepted request.
        self._owed = defaultdict(set)
        self._accepted = {}

    def audit(self, requests: Iterable[Delivery], each: int) -> Audit:
        self._check_the_log(each)
        self._check_arrivals(requests)
        self._check_the_history()
        self._check_erasures()
        return self._found

    def _fault(self, name: str, example: object) -> None:
        self._found.faults[name] += 1
        if self._found.faults[name] <= 3:
            print(f"{name}: {example}")

    def _check_the_log(self, each: int) -> None:
        logged = Counter()
        for event_id, tenant, body, rows in self._db.execute(_LOG):
            data = json.loads(body)["data"]
            logged[tenant, data["producer"], data["number"]] += 1
            paths = [p for p, (its, _) in ENDPOINTS.items() if its == tenant and is_owed(p, data)]
            for path in paths:
                self._owed[path].add(event_id)
            if Counter(rows) != Counter(f"{self._app_ids[path]} delivered" for path in paths):
                self._fault("wrong rows", (body, rows))
        for stream in [(tenant, n) for tenant in TENANTS for n in range(PRODUCERS)]:
            for number in range(each):
                is_erased = data_of(*stream, number, None).get("mail") in self._erased
                self._found.erased += is_erased
                if logged.pop((*stream, number), 0) != (not is_erased):
                    self._fault("not erased" if is_erased else "not logged once", (stream, number))
        for one in logged:
            self._fault("logged but never committed", one)

    def _check_arrivals(self, requests: Iterable[Delivery]) -> None:
        missing = {path: set(ids) for path, ids in self._owed.items()}
        arrived, lines = {}, defaultdict(list)
        for request in requests:
            if request.status != 200 or request.webhook_id in self._accepted:
                continue
            path, events = request.path, []
            if path in ENDPOINTS:
                body = json.loads(request.body)
                events = body if isinstance(body, list) else body["events"]
            self._accepted[request.webhook_id] = {event["id"] for event in events}
            for event in events:
                data = event["data"]
                if event["id"] in missing[path]:
                    missing[path].remove(event["id"])
                    self._found.delivered += 1
                    line = lines[path, data["producer"], data["key"]]
                    if (place := bisect(line, (data["number"],))) < len(line):
                        self._explain_the_late(request, event, overtaken_at=line[place][1])
                    else:
                        line.append((data["number"], request.arrived))
                elif event["id"] in self._owed[path]:
                    self._explain_the_repeat(request, event, arrived[path, event["id"]])
                else:
                    self._explain_the_unlogged(request, event)
                arrived[path, event["id"]] = request.arrived
        for path, event_ids in missing.items():
            for event_id in event_ids:
                self._fault("lost", (path, event_id))

    def _explain_the_late(self, request: Delivery, event: dict, overtaken_at: float) -> None:
        """Accept a late event only if nothing overtook it before an erasure that was undone.

        Later events rightly pass an erased one, even after the restore if Redis still holds them.
        """
        erased_at, restored_at = self._undone_erasures.get(event["data"].get("mail"), (0, 0))
        if _made_at(event) < erased_at < overtaken_at and restored_at < request.arrived:
            self._found.brought_back += 1
        else:
            self._fault("out of order", (request.path, event))

    def _explain_the_repeat(self, request: Delivery, event: dict, earlier: float) -> None:
        """Two pollers get the same events, and an erasure has a batch cut again."""
        self._found.again += 1
        losses, slack = self._times.undone + self._times.emptied, _SECONDS_UNRECORDED
        is_usual = request.path == "/polled" or "mail" in event["data"]
        if not (is_usual or _overlaps(losses, earlier - slack, request.arrived + slack)):
            self._fault("sent again for no reason", (request.path, event))

    def _explain_the_unlogged(self, request: Delivery, event: dict) -> None:
        data, claimed = event["data"], request.arrived - _SECONDS_IN_FLIGHT
        made = _made_at(event)
        if data["number"] < 0 or not is_owed(request.path, data):
            self._fault("never owed", (request.path, event))
        elif data.get("mail") in self._erased:
            finished = self._erased[data["mail"]] or claimed
            # A worker that was frozen with a request in flight sends it when it wakes.
            if claimed > finished and not _overlaps(self._times.frozen, claimed - 1, finished + 1):
                self._fault("sent after its erasure", (request.path, event, claimed - finished))
        elif _overlaps(self._times.undone, made, made):
            self._found.taken_back += 1
        else:
            self._fault("sent but not logged", (request.path, event))

    def _check_the_history(self) -> None:
        for webhook_id, app_id, event_ids in self._db.execute(_DELIVERED_REQUESTS):
            accepted = self._accepted.get(webhook_id)
            is_true = accepted is not None and accepted.issuperset(event_ids)
            if not is_true and app_id != self._app_ids["/polled"]:
                self._fault("recorded but not accepted", (app_id, webhook_id))

    def _check_erasures(self) -> None:
        for path in (path for path, (its, _) in ENDPOINTS.items() if its == ERASING_TENANT):
            texts = [text for (text,) in self._db.execute(_TEXTS, [self._app_ids[path]])]
            texts += [one.response for one in operations.log(self._app_ids[path])]
            for text in texts:
                if left := self._erased.keys() & MAIL.findall(text):
                    self._fault("not erased", (path, left, text[:200]))
