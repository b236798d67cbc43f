"""Brings the rows of earlier versions into today's form, once no process of theirs writes any more.

It commits page by page, so that it blocks nobody, and can be interrupted and run again.
"""

from collections.abc import Callable, Iterator
from typing import Any

from django.db import migrations, transaction
from django.db.models import Count, Max, Min, OuterRef, Subquery
from django.db.models.functions import Length

from ....base.encoding import split_body
from ....base.paging import STATEMENT_SIZE, pages_by_size
from ....hub.search import search_terms
from ._texts import store_search_texts


def _table(apps: Any, schema_editor: Any, name: str) -> Any:
    return apps.get_model("webhook_batch", name).objects.using(schema_editor.connection.alias)


def _pages(rows: Any, length: int) -> Iterator[Any]:
    first, last = rows.aggregate(Min("pk"), Max("pk")).values()
    for start in range(first or 0, (last or -1) + 1, length):
        yield rows.filter(pk__gte=start, pk__lt=start + length)


def name_the_format(apps: Any, schema_editor: Any) -> None:
    for page in _pages(_table(apps, schema_editor, "WebhookEndpoint"), 1000):
        page.filter(format=None).update(format="standard")
        page.filter(all_tenants=None).update(all_tenants=False)


def link_by_position(apps: Any, schema_editor: Any) -> None:
    """A link whose event has been pruned leads nowhere. Its request has the whole body."""
    event = _table(apps, schema_editor, "WebhookEvent").filter(event_id=OuterRef("event_id"))
    for page in _pages(_table(apps, schema_editor, "SentEvent"), 10_000):
        page.filter(position=None).update(position=Subquery(event.values("pk")))
        page.filter(position=None).delete()


def index_events(apps: Any, schema_editor: Any) -> None:
    events = _table(apps, schema_editor, "WebhookEvent")
    for page in _pages(events, 500):
        _index(schema_editor, page.exclude(search_text__startswith=" "), _text_of_event)


def index_requests(apps: Any, schema_editor: Any) -> None:
    """Those whose events are all in the log are found through them."""
    for page in _pages(_table(apps, schema_editor, "SentBatch"), 500):
        counts = page.filter(search_text=None).values_list("pk", "event_count")
        pks = [pk for pk, count, linked in counts.annotate(Count("links")) if linked < count]
        _index(schema_editor, page.filter(pk__in=pks).exclude(body=""), _text_of_request)


def _text_of_event(row: Any) -> str:
    return search_terms.search_text_of_published(row.body)


def _text_of_request(row: Any) -> str:
    events = split_body(row.webhook_id, row.body.encode())[1]
    return search_terms.search_text_of(map(bytes.decode, events))


def _index(schema_editor: Any, rows: Any, text_of: Callable[[Any], str]) -> None:
    alias, sizes = schema_editor.connection.alias, rows.values_list("pk", Length("body"))
    for page in pages_by_size(sizes, lambda one: one[1], STATEMENT_SIZE):
        with transaction.atomic(alias):
            found = rows.select_for_update().filter(pk__in=[pk for pk, _ in page])
            texts = [{"id": one.pk, "search_text": text_of(one)} for one in found]
            store_search_texts(rows.model, texts, alias)


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("webhook_batch", "0009_indexes")]
    operations = [
        migrations.RunPython(step, migrations.RunPython.noop, hints={"model_name": name})
        for step, name in [
            (name_the_format, "webhookendpoint"),
            (link_by_position, "sentevent"),
            (index_events, "webhookevent"),
            (index_requests, "sentbatch"),
        ]
    ]
