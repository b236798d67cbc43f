"""Divides a long list into numbered pages, by the query parameter `page`."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from ...config import parsing
from .visit import Visitor

PAGE_SIZE = 50


def page_part(visitor: Visitor) -> slice:
    """Return the slice of rows for the page number in the query parameter `page`.

    The slice includes one extra row, which tells the caller whether there is a next page.
    """
    start = 0
    with suppress(ValueError):
        start = (parsing.whole(1, 10**6)(visitor.page_request.query.last("page")) - 1) * PAGE_SIZE
    return slice(start, start + PAGE_SIZE + 1)


def page_links(
    visitor: Visitor, found: Collection[object], filters: Mapping[str, str | None]
) -> dict[str, str]:
    """Return the URLs of the previous and the next page, given the rows from `page_part`."""
    page, number = visitor.page_request.page, page_part(visitor).start // PAGE_SIZE + 1
    return {
        "previous": visitor.url(page, **filters, page=str(number - 1)) if number > 1 else "",
        "next": visitor.url(page, **filters, page=str(number + 1)) * (len(found) > PAGE_SIZE),
    }
