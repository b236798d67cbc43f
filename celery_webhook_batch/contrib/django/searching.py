"""Turns the hub's queries into conditions on the tables."""

from django.db.models import Exists, F, OuterRef, Prefetch, Q, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Replace
from django.db.models.lookups import Contains

from ...hub.search.searching import Query, Search
from . import fates
from .models import SentEvent, WebhookEvent
from .models.columns import Leading

_NOTHING = Q(pk__in=())


def of_tenant(events: QuerySet[WebhookEvent], tenant: str) -> QuerySet[WebhookEvent]:
    """Newest first."""
    return events.filter(Leading(F("tenant"), tenant)).order_by("-tenant", "-pk")


def found_by(search: Search) -> QuerySet[WebhookEvent]:
    """Newest first."""
    found: QuerySet[WebhookEvent] = WebhookEvent.objects.order_by("-pk").defer("search_text")
    if search.tenant is not None:
        found = of_tenant(found, search.tenant)
    found = found.filter(*map(of_events, search.queries))
    if search.event_type:
        found = found.filter(event_type__iexact=search.event_type)
    deliveries = fates.visible(staff=search.sees_all)
    given = {"endpoint": search.app_id, "state": search.state}
    if fate := {name: value for name, value in given.items() if value}:
        found = found.filter(Exists(deliveries.filter(event=OuterRef("pk"), **fate)))
    if search.since:
        found = found.filter(created_at__gte=search.since, prunable_from__gte=search.since)
    if search.until:
        found = found.filter(created_at__lte=search.until)
    if search.before:
        found = found.filter(
            pk__lt=Subquery(WebhookEvent.objects.filter(event_id=search.before).values("pk"))
        )
    return found if search.sees_all else found.prefetch_related(Prefetch("deliveries", deliveries))


def of_events(query: Query) -> Q:
    if query.event_id:
        return Q(event_id=query.event_id)
    if query.webhook_id:
        links = SentEvent.objects.filter(batch__webhook_id=query.webhook_id)
        return Q(pk__in=links.values("position"))
    return in_search_text(query)


def in_search_text(query: Query) -> Q:
    divided = Replace("search_text", Value("_"), Value(" "), output_field=TextField())
    # The first test of a part is quicker, and spares most rows the second.
    texts = [*query.phrases, *(part.split()[0] for part in query.parts)]
    conditions = [
        *(Q(search_text__contains=text) for text in texts),
        *(Contains(divided, part) for part in query.parts),
        *(
            Q(*(("search_text__contains", one) for one in some), _connector=Q.OR)
            for some in query.choices
        ),
    ]
    return Q(*conditions) if conditions else _NOTHING
