"""A line of an event's data, for the lists."""

from django.db.models import QuerySet
from django.db.models.functions import Left
from django.utils.html import format_html, format_html_join

from ....errors import InvalidEvent
from ....hub.search import excerpts, search_terms
from ..models import WebhookEvent


def query_of(typed: str) -> search_terms.Query:
    try:
        return search_terms.words_query(typed)
    except InvalidEvent:
        return search_terms.Query()


def with_starts(events: QuerySet[WebhookEvent]) -> QuerySet[WebhookEvent]:
    """Annotate each event with `start`, the first characters of its body.

    The whole body is not loaded, because it may be megabytes long.
    """
    return events.defer("body", "search_text").annotate(
        start=Left("body", excerpts.MAX_CHARACTERS_READ)
    )


def line(event: str, query: search_terms.Query) -> str:
    parts = (
        (format_html("<mark>{}</mark>", text) if is_marked else text,)
        for text, is_marked in excerpts.excerpt_of(event, query)
    )
    return format_html('<code class="webhook-line">{}</code>', format_html_join("", "{}", parts))
