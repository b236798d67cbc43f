"""The event log as the workers and the operator's commands see it: `config.plugins.EventLog`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import Literal

from django.db import transaction
from django.db.models import Count, Exists, F, Min, OuterRef, Q, QuerySet
from django.utils import timezone

from ...base import entries
from ...config.catalogue import PING
from ...config.plugins import Page, StoredEndpoint, Summary
from ...delivery.routes import ResolverFailed
from ...errors import WrongState
from . import pruning, validation
from .databases import unless_unreadable
from .models import Delivery, OutboxEntry, Recovery, WebhookEvent
from .models.encryption import UNREADABLE
from .models.endpoint import ENDPOINT_APP_ID, endpoints, endpoints_of, primary
from .models.events import OWED, send_again
from .project import webhook_settings
from .publishing import build_event

_IDS_IN_A_QUERY, _RECOVERY_PAGE = 900, 2000


def _deliveries(app_id: str, state: str) -> QuerySet[Delivery]:
    return Delivery.objects.using(primary()).filter(endpoint__app_id=app_id, state=state)


def has_deliveries(*states: str) -> Exists:
    """For a query of endpoints."""
    return Exists(Delivery.objects.filter(endpoint=OuterRef("app_id"), state__in=states))


def example_event(event_type: str | None = None) -> bytes:
    """Shaped like a real one, with the catalogue's example for that type."""
    settings = webhook_settings()
    name = validation.clean_event_type(event_type) if event_type not in (None, "", PING) else PING
    known = (settings.event_types or {}).get(name.casefold())
    example = {} if known is None or known.example is None else known.example
    return build_event(name, example, settings.max_event_bytes)[2].encode()


class DatabaseLog:
    def owns(self, app_id: str) -> bool:
        return bool(ENDPOINT_APP_ID.fullmatch(app_id))

    def resolve(self, app_id: str) -> StoredEndpoint | None:
        found = next(iter(endpoints().filter(app_id=app_id)), None)
        if found and found.is_unreadable:
            raise ResolverFailed(UNREADABLE)
        return StoredEndpoint(found.as_endpoint(), found.hold) if found else None

    def read(self, app_id: str, known: Set[str], most_events: int, most_bytes: int) -> Page:
        busy = (
            endpoints()
            .filter(app_id=app_id)
            .values_list(
                Exists(OutboxEntry.objects.filter(app_id=app_id, event_count=None)),
                Exists(Recovery.objects.filter(endpoint__app_id=app_id, position__lt=F("last"))),
            )
        )
        has_older_outbox_rows, is_recovering = next(iter(busy), (False, False))
        if has_older_outbox_rows:  # Version 0.1 published those, so they go first.
            return Page([], "new")
        waiting = _deliveries(app_id, Delivery.State.WAITING)
        if is_recovering:
            waiting = _advance_recovery(app_id, waiting, len(known) + most_events)
        # Always the lowest rows, and never from a remembered id: ids are not in commit order.
        columns = (
            "pk",
            "generation",
            "is_replay",
            "event",
            "event__size",
            "event__ordering_digest",
            "event__span",
        )
        found = list(
            waiting.order_by("event").values_list(*columns)[: len(known) + most_events + 1]
        )
        headings: dict[int, bytes] = {}
        left: Literal["more", "none"] = "more" if is_recovering else "none"
        for pk, generation, is_replay, event, size, key_digest, span in found:
            if (row := f"{pk}.{generation}") not in known:
                most_bytes -= size
                if headings and (most_bytes < 0 or len(headings) >= most_events):
                    left = "more"
                    break
                headings[event] = entries.heading(
                    key_digest=key_digest, row=row, replay=bool(is_replay), span=span
                )
        events = WebhookEvent.objects.using(primary())
        bodies = dict(events.filter(pk__in=list(headings)).values_list("pk", "body"))
        return Page(
            [heading + bodies[pk].encode() for pk, heading in headings.items() if pk in bodies],
            left,
        )

    def record(self, app_id: str, outcome: str, rows: Sequence[str]) -> None:
        by_generation = defaultdict(list)
        for pk, generation in (row.split(".") for row in rows):
            by_generation[int(generation)].append(int(pk))
        for number, pks in by_generation.items():
            settled = Delivery.objects.using(primary()).filter(pk__in=pks, generation=number)
            settled.update(state=outcome)
            if not webhook_settings().history:
                pruning.delete_if_delivered_everywhere(
                    list(settled.values_list("event", flat=True))
                )

    def set_paused(self, app_id: str, paused: bool) -> bool:
        endpoint = endpoints().filter(app_id=app_id)
        if endpoint.filter(enabled=False).exists():
            raise WrongState(f"App {app_id!r} is disabled, so nothing is sent until it is enabled.")
        if paused:
            return bool(endpoint.exclude(paused_by="staff").update(paused_by="staff"))
        paused_one = endpoint.exclude(paused_by=None)
        # The time of the pause does not count toward disabling it.
        paused_one.exclude(failing_since=None).update(failing_since=timezone.now())
        return bool(paused_one.update(paused_by=None))

    def replay(self, app_id: str) -> int:
        return send_again(_deliveries(app_id, Delivery.State.SET_ASIDE))

    def summaries(self, app_ids: Sequence[str] | None, tenant: str | None) -> dict[str, Summary]:
        found: dict[str, Summary] = {}
        with unless_unreadable(primary()):
            if tenant is not None:
                app_ids = [
                    one.app_id
                    for one in endpoints_of(tenant)
                    if app_ids is None or one.app_id in app_ids
                ]
            elif app_ids is None:
                troubled = Q(enabled=False) | Q(paused_by__isnull=False) | has_deliveries(*OWED)
                app_ids = list(endpoints().filter(troubled).values_list("app_id", flat=True))
            owned = list(filter(self.owns, app_ids))
            for start in range(0, len(owned), _IDS_IN_A_QUERY):
                found.update(_summaries(owned[start : start + _IDS_IN_A_QUERY]))
        return found

    def peek(self, app_id: str, outcome: str) -> Iterator[str]:
        bodies = (
            _deliveries(app_id, outcome).order_by("event").values_list("event__body", flat=True)
        )
        return bodies.iterator(100)

    def test_event(self, app_id: str) -> bytes:
        return example_event()


def _advance_recovery(app_id: str, waiting: QuerySet[Delivery], wanted: int) -> QuerySet[Delivery]:
    """Put the next events of the oldest recovery in line. Returns the rows that may go now."""
    running = Recovery.objects.using(primary()).filter(
        endpoint__app_id=app_id, position__lt=F("last")
    )
    if (recovery := running.order_by("pk").first()) is None:
        return waiting
    if waiting.filter(event__lte=recovery.position)[:wanted].count() < wanted:
        ahead = recovery.candidates().filter(event__gt=recovery.position, event__lte=recovery.last)
        # One state at a time, so that each query follows the index.
        page = sorted(
            row
            for state in recovery.states
            for row in ahead.filter(state=state)
            .order_by("event")
            .values_list("event", "pk")[:_RECOVERY_PAGE]
        )[:_RECOVERY_PAGE]
        position = page[-1][0] if len(page) == _RECOVERY_PAGE else recovery.last
        with transaction.atomic(primary()):
            unmoved = running.filter(pk=recovery.pk, position=recovery.position)
            if unmoved.update(position=position, in_line=F("in_line") + len(page)):
                send_again(Delivery.objects.using(primary()).filter(pk__in=[pk for _, pk in page]))
                recovery.position = position
    return waiting.filter(event__lte=recovery.position)


def _summaries(app_ids: list[str]) -> Iterator[tuple[str, Summary]]:
    owed = Delivery.objects.using(primary()).filter(endpoint__app_id__in=app_ids, state__in=OWED)
    totals = (
        owed.order_by()
        .values_list("endpoint", "state")
        .annotate(count=Count("*"), first=Min("event"))
    )
    counts = {(app_id, state): (count, first) for app_id, state, count, first in totals}
    firsts = WebhookEvent.objects.using(primary()).filter(
        pk__in=[first for _, first in counts.values()]
    )
    times, now = dict(firsts.values_list("pk", "created_at")), timezone.now()
    for one in endpoints().filter(app_id__in=app_ids):
        waiting, first = counts.get((one.app_id, "waiting"), (0, 0))
        set_aside, _ = counts.get((one.app_id, "set_aside"), (0, 0))
        age = (now - times.get(first, now)).total_seconds()
        yield (
            one.app_id,
            Summary(one.tenant, one.host_of_url, one.hold, waiting, set_aside, age),
        )
