"""Compares the rows of published events with what was published, and with what was accepted."""

import json
from bisect import bisect
from collections import Counter, defaultdict
from datetime import datetime
from itertools import groupby

from celery_webhook_batch import operations
from celery_webhook_batch.testing import Delivery

from .audit import Audit, Evidence, overlaps
from .tenants import (
    ENDPOINTS,
    ERASING,
    LEAVING,
    MAIL,
    STOCK,
    TENANTS,
    data_of,
    events_in,
    is_owed,
    path_of,
    version_of,
)
from .traffic import MOST_IN_A_CALL, PRODUCERS

#: So long before or after an arrival can the loss of Redis or a restore make it come again.
_SECONDS_UNRECORDED = 8
#: The state besides `delivered` in which an endpoint's deliveries may end.
_GIVEN_UP = {"/dismissing": "dismissed", "/latest": "outdated"}
#: Events that are sent by `recover` or `backfill` come after later events.
_UNORDERED = ("/dismissing", "/backfilled")
_LOG = """
SELECT e.event_id, e.tenant, e.body, d.endpoint_id, d.state
FROM @webhookevent e LEFT JOIN @delivery d ON d.event_id = e.id ORDER BY e.id
"""
_DELIVERED_REQUESTS = """
SELECT b.webhook_id, b.app_id, e.event_id FROM @sentbatch b
LEFT JOIN @sentevent s ON s.batch_id = b.id LEFT JOIN @webhookevent e ON e.id = s.position
WHERE b.delivered
"""
_TEXTS = """
SELECT concat_ws(' ', b.body, b.rendered, b.search_text, a.response)
FROM @sentbatch b LEFT JOIN @batchattempt a ON a.batch_id = b.id WHERE b.app_id = '{}'
"""


def _made_at(event: dict) -> float:
    return datetime.fromisoformat(event.get("timestamp") or event["time"]).timestamp()


class EventChecks:
    def __init__(self, evidence: Evidence, found: Audit) -> None:
        self._evidence, self._times, self._found = evidence, evidence.times, found
        self._fault = found.fault
        self._erased = dict(evidence.select("SELECT mail, max(finished) FROM erased GROUP BY mail"))
        #: For each address whose erasure a restore undid, the times of the two.
        self._undone_erasures = {
            mail: (at, end)
            for at, mail in evidence.erasures
            for start, end in self._times.undone
            if start < at < end
        }
        self._dismissals = evidence.possible_calls("dismiss_missed", "dismiss_waiting")
        #: By path, the ids of the events whose rows say delivered, and of those that were given up.
        self._owed, self._given_up = defaultdict(set), defaultdict(set)
        #: The ids of the events in each accepted request, by webhook id.
        self._accepted = {}

    def run(self) -> None:
        self._check_the_counts(self._check_the_rows())
        self.check_arrivals()
        self._check_the_history()
        self._check_erasures()

    def _check_the_rows(self) -> Counter:
        """Check each event's deliveries, and count the events by tenant, producer and number."""
        logged, last_states = Counter(), {}
        paths = {app_id: path for path, app_id in self._evidence.app_ids.items()}
        last_dismissal = max((call.ended for call in self._dismissals), default=0)
        for (event_id, tenant, body), rows in groupby(self._evidence.select(_LOG), lambda r: r[:3]):
            data = (event := json.loads(body))["data"]
            logged[tenant, data["producer"], data["number"]] += 1
            states = [(paths.get(app_id, "?"), state) for *_, app_id, state in rows]
            owed = [p for p, (own, _) in ENDPOINTS.items() if own == tenant and is_owed(p, data)]
            if sorted(path for path, _ in states) != sorted(owed):
                self._fault("wrong rows", (body, states))
            for path, state in states:
                (self._owed if state == "delivered" else self._given_up)[path].add(event_id)
                if state not in ("delivered", _GIVEN_UP.get(path)):
                    self._fault("wrong state", (body, path, state))
                elif state == "dismissed" and _made_at(event) > last_dismissal:
                    self._fault("dismissed by nobody", body)
            if tenant == STOCK:
                last_states[data["key"]] = states
        for key, states in last_states.items():
            if states != [("/latest", "delivered")]:
                self._fault("the latest was not delivered", (key, states))
        self._found.dismissed = len(self._given_up["/dismissing"])
        self._found.outdated = len(self._given_up["/latest"])
        return logged

    def _check_the_counts(self, logged: Counter) -> None:
        """Check that each committed event is stored once, unless it was erased."""
        [(url,)] = self._evidence.select(
            f"SELECT url FROM @webhookendpoint WHERE tenant = '{LEAVING}'"
        )
        erasure, each = self._evidence.calls.get(version_of(url)), self._evidence.each
        for stream in [(tenant, producer) for tenant in TENANTS for producer in range(PRODUCERS)]:
            first = 0
            if stream[0] == LEAVING and erasure:
                # Of the events that were published during the erasure, the first few are gone.
                before = erasure.sent_before[stream[1]]
                after = (
                    erasure.sent_after[stream[1]] + MOST_IN_A_CALL if erasure.sent_after else each
                )
                kept = (n for n in range(before, min(after, each)) if logged[(*stream, n)])
                first = next(kept, after)
            for number in range(each):
                mail = data_of(*stream, number, None).get("mail")
                is_erased = number < first or mail in self._erased
                self._found.erased += is_erased
                if logged.pop((*stream, number), 0) != (not is_erased):
                    self._fault("not erased" if is_erased else "not logged once", (stream, number))
        for event in logged:
            self._fault("logged but never committed", event)

    def check_arrivals(self) -> None:
        missing = {path: set(self._owed[path]) for path in ENDPOINTS}
        earlier_requests, lines = {}, defaultdict(list)
        for request in self._evidence.requests:
            if request.status != 200 or request.webhook_id in self._accepted:
                continue
            path, events = path_of(request), events_in(request)
            self._accepted[request.webhook_id] = {event["id"] for event in events}
            for event in events:
                data, earlier = event["data"], earlier_requests.get((path, event["id"]))
                if path == "/leaving":
                    self._check_the_recipient(request, event)
                if event["id"] in missing[path]:
                    missing[path].remove(event["id"])
                    self._found.delivered += 1
                    line = lines[path, data["producer"], data["key"]]
                    if (place := bisect(line, (data["number"],))) == len(line):
                        line.append((data["number"], request.arrived))
                    elif path not in _UNORDERED:
                        self._explain_the_late(request, event, overtaken_at=line[place][1])
                elif event["id"] in self._owed[path]:
                    self._explain_the_repeat(request, event, earlier)
                elif event["id"] in self._given_up[path]:
                    self._explain_the_given_up(request, event)
                else:
                    self._explain_the_unlogged(request, event)
                earlier_requests[path, event["id"]] = request
        for path, event_ids in missing.items():
            for event_id in event_ids:
                self._fault("lost", (path, event_id))

    def _check_the_recipient(self, request: Delivery, event: dict) -> None:
        """Check that a tenant gets no event of an erased tenant with the same name."""
        erasure, data = self._evidence.calls.get(version_of(request.path)), event["data"]
        if erasure and data["number"] < erasure.sent_before[data["producer"]]:
            self._fault("sent to the next tenant", (request.path, event))

    def _explain_the_late(self, request: Delivery, event: dict, overtaken_at: float) -> None:
        """Accept a late event only if nothing overtook it before an erasure that was undone.

        Later events rightly pass an erased one, even after the restore if Redis still holds them.
        """
        erased_at, restored_at = self._undone_erasures.get(event["data"].get("mail"), (0, 0))
        if _made_at(event) < erased_at < overtaken_at and restored_at < request.arrived:
            self._found.brought_back += 1
        else:
            self._fault("out of order", (request.path, event, request.arrived, overtaken_at))

    def _explain_the_repeat(self, request: Delivery, event: dict, earlier: Delivery) -> None:
        """Accept an event in a second request only for one of the reasons that the docs give."""
        self._found.again += 1
        period = earlier.arrived - _SECONDS_UNRECORDED, request.arrived + _SECONDS_UNRECORDED
        if not (
            request.path == "/polled"  # Both pollers get the same events.
            or "mail" in event["data"]  # An erasure has the rest of a batch built again.
            or request.path != earlier.path  # So does a new URL with a new format or size.
            or overlaps(self._times.undone + self._times.emptied, *period)
        ):
            self._fault(
                "sent again for no reason", (request.path, event, earlier.arrived, request.arrived)
            )

    def _explain_the_given_up(self, request: Delivery, event: dict) -> None:
        """Accept a dismissed or outdated event only if it was in flight or its result was lost."""
        period = request.arrived - _SECONDS_UNRECORDED, request.arrived + _SECONDS_UNRECORDED
        if request.path == "/dismissing":
            later = (call.ended for call in reversed(self._dismissals))
            is_excused = any(not self._evidence.was_sent_after(request, end + 1) for end in later)
        else:
            is_excused = overlaps(self._times.undone + self._times.emptied, *period)
        if not is_excused:
            self._fault("sent but given up", (request.path, event, request.arrived))

    def _explain_the_unlogged(self, request: Delivery, event: dict) -> None:
        data, made = event["data"], _made_at(event)
        if data["number"] < 0 or not is_owed(path_of(request), data):
            self._fault("never owed", (request.path, event))
        elif data.get("mail") in self._erased:
            finished = self._erased[data["mail"]] or request.arrived
            if self._evidence.was_sent_after(request, finished):
                self._fault(
                    "sent after its erasure", (request.path, event, request.arrived - finished)
                )
        elif overlaps(self._times.undone, made, made):
            self._found.taken_back += 1
        elif path_of(request) != "/leaving":  # The counts show that no such event is missing.
            self._fault("sent but not logged", (request.path, event))

    def _check_the_history(self) -> None:
        # The receiver does not learn the webhook ids of polls and of calls to the queue.
        app_ids = self._evidence.app_ids
        checked = {app_ids[path] for path in app_ids if path not in ("/polled", "/queue")}
        for webhook_id, app_id, event_id in self._evidence.select(_DELIVERED_REQUESTS):
            accepted = self._accepted.get(webhook_id)
            is_true = accepted is not None and (event_id is None or event_id in accepted)
            if not is_true and app_id in checked:
                self._fault("recorded but not accepted", (app_id, webhook_id))

    def _check_erasures(self) -> None:
        for path in (path for path, (tenant, _) in ENDPOINTS.items() if tenant == ERASING):
            app_id = self._evidence.app_ids[path]
            texts = [text for (text,) in self._evidence.select(_TEXTS.format(app_id))]
            texts += [attempt.response for attempt in operations.log(app_id)]
            for text in texts:
                if left := self._erased.keys() & MAIL.findall(text):
                    self._fault("not erased", (path, left, text[:200]))
        for table in ("sentbatch", "auditentry"):
            erased = "app_id LIKE 'ep%%' AND app_id NOT IN (SELECT app_id FROM @webhookendpoint)"
            for row in self._evidence.select(
                f"SELECT DISTINCT app_id FROM @{table} WHERE {erased}"
            ):
                self._fault("left of an erased tenant", (table, row))
