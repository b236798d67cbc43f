"""Compares the customers' calls with the audit log, and the receiver's requests with the usage.

It also checks that the calls took effect: no request starts after a stop, or goes to a former URL.
"""

import json
import math
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date

from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, history

from .audit import Audit, Evidence
from .tenants import ENDPOINTS, ERASING, LEAVING, TENANTS, events_in, path_of, version_of

#: The actions that stop requests, with the actions that end each stop.
_STOPS = {"disable": ("enable", "catch_up"), "pause": ("resume",), "suspend": ("unsuspend",)}
#: The entry that each of these actions always leaves. Any other action may find nothing to change.
_ENTRIES = {
    **dict.fromkeys(["change_url", "change_format", "change_limits", "change_types"], "update"),
    **dict.fromkeys(["dismiss_missed", "dismiss_waiting"], "dismiss_all"),
    **{name: name for name in ("catch_up", "recover", "backfill", "suspend", "unsuspend")},
}
#: The run itself acts as staff, and its producers erase people.
_OTHER_ACTORS = ("staff", "application")
_FIELDS = (
    *("enabled", "paused_by", "description", "format", "event_types"),
    *("max_events", "concurrency", "rate_limit"),
)
_DELIVERED = """
SELECT e.tenant, count(*), sum(e.size) FROM @webhookevent e
JOIN @delivery d ON d.event_id = e.id WHERE d.state = 'delivered' GROUP BY e.tenant
"""
#: The promise for a pause. The time that a request is in flight comes on top.
_SECONDS_TO_STOP = 1
#: A worker that is frozen as it starts its requests counts attempts that nobody receives.
_MOST_IN_FLIGHT = 10


def check_audit_log(evidence: Evidence, found: Audit) -> None:
    """Check that each call left its entry or none, and that the entries add up to the rows."""
    found.calls.update(call.outcome for call in evidence.calls.values())
    recorded, values = Counter(), defaultdict(dict)
    query = "SELECT tenant, app_id, actor, action, changes FROM @auditentry ORDER BY id"
    for tenant, app_id, actor, action, changes in evidence.select(query):
        recorded[actor, action] += 1
        call, known = evidence.calls.get(actor), values[app_id or tenant]
        is_true = (
            call.may_have_committed and call.tenant == tenant if call else actor in _OTHER_ACTORS
        )
        if not is_true or (call and recorded[actor, action] > 1):
            found.fault("an audit entry for nothing", (actor, action, call))
        for name, (old, new) in json.loads(changes).items():
            if name in (*_FIELDS, "reason", "history_days"):
                if (known.get(name) or None) != (old or None):
                    found.fault(
                        "a change without an audit entry", (actor, name, known.get(name), old)
                    )
                known[name] = new
    for call in evidence.certain_calls(*_ENTRIES):
        if not recorded[call.name, _ENTRIES[call.action]]:
            found.fault("a call without an audit entry", call)
    for subject, name, value in _present_values():
        if (values[subject].get(name) or None) != (value or None):
            found.fault("a change without an audit entry", (subject, name, value))


def _present_values() -> Iterator[tuple[str, str, object]]:
    """Yield the app id or tenant, the name and the value of each field that customers change."""
    for tenant in TENANTS:
        staff = TenantWebhooks(tenant, staff=True)
        yield tenant, "reason", staff.standing().suspension_reason
        yield from (
            (tenant, name, getattr(staff.plan(), name)) for name in ("rate_limit", "history_days")
        )
        for endpoint in staff.endpoints():
            yield from ((endpoint.app_id, name, getattr(endpoint, name)) for name in _FIELDS)


def check_usage(evidence: Evidence, found: Audit) -> None:
    """Check each tenant's usage against its delivered rows, which agree with the receiver."""
    usage = defaultdict(Counter)
    for row in history.usage(date(2000, 1, 1)):
        usage[row.tenant].update(delivered=row.delivered, bytes=row.bytes, attempts=row.attempts)
    requests = Counter(ENDPOINTS[path_of(request)][0] for request in evidence.requests)
    accepted_of_people = {
        (request.path, event["id"])
        for request in evidence.requests
        if request.status == 200 and ENDPOINTS[path_of(request)][0] == ERASING
        for event in events_in(request)
    }
    for tenant, count, size in evidence.select(_DELIVERED):
        counted = usage[tenant]
        if tenant == ERASING:  # Usage stays when an event is erased.
            is_right = count <= counted["delivered"] <= len(accepted_of_people)
        else:
            is_right = (counted["delivered"], counted["bytes"]) == (count, size)
        most_attempts = requests[tenant] + _MOST_IN_FLIGHT * len(evidence.times.frozen)
        if not is_right or counted["attempts"] > most_attempts:
            found.fault("wrong usage", (tenant, counted, count, size, requests[tenant]))


def check_stops(evidence: Evidence, found: Audit) -> None:
    """Check that no request started while its endpoint was certainly stopped."""
    requests_by_path = defaultdict(list)
    for request in evidence.requests:
        requests_by_path[path_of(request)].append(request)
    for action, endings in _STOPS.items():
        ending_calls = evidence.possible_calls(*endings)
        for stop in evidence.certain_calls(action):
            ends = [
                call.started
                for call in ending_calls
                if (call.tenant, call.path) == (stop.tenant, stop.path)
                and call.ended > stop.started
            ]
            # The last stops are ended by the run itself, after the customers' last call.
            end = min(ends, default=max(call.started for call in evidence.calls.values()))
            for path, (tenant, _) in ENDPOINTS.items():
                if tenant != stop.tenant or stop.path not in ("", path):
                    continue
                requests = requests_by_path[path]
                first, last = (
                    bisect(requests, at, key=lambda r: r.arrived) for at in (stop.ended, end)
                )
                for request in requests[first:last]:
                    if evidence.was_sent_after(request, stop.ended + _SECONDS_TO_STOP):
                        found.fault("sent while stopped", (request.path, request.arrived, stop))


def check_urls(evidence: Evidence, found: Audit) -> None:
    """Check that no request went to a URL that was replaced, or whose tenant was erased."""
    replaced_at = {}
    for request in evidence.requests:
        path, setter = path_of(request), evidence.calls.get(version_of(request.path))
        if request.path not in replaced_at:
            replaced_at[request.path] = min(
                (
                    call.ended
                    for call in evidence.certain_calls("change_url", "erase_tenant")
                    if (call.path or f"/{LEAVING}") == path
                    and call.started > (setter.ended if setter else 0)
                ),
                default=math.inf,
            )
            if setter and not setter.may_have_committed:
                found.fault("sent to a URL that was rolled back", setter)
        if evidence.was_sent_after(request, replaced_at[request.path] + _SECONDS_TO_STOP):
            found.fault(
                "sent to a former URL", (request.path, request.arrived, replaced_at[request.path])
            )
