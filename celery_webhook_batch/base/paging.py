"""Cuts a long run of items into pieces that one statement can take."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

#: Under SQLite's oldest limit on a query's parameters.
PAGE = 900
#: Characters or bytes. MariaDB takes 16 MiB in a statement by default, and escaping adds to them.
STATEMENT_SIZE = 2**20


def pages(items: Iterable[T], length: int = PAGE) -> Iterator[list[T]]:
    rest = iter(items)
    while page := list(islice(rest, length)):
        yield page


def pages_by_size(
    items: Iterable[T], size_of: Callable[[T], int], most: int, length: int = PAGE
) -> Iterator[list[T]]:
    """A page ends with the item that takes it past `most`."""
    page, size = [], 0
    for item in items:
        page.append(item)
        if (size := size + size_of(item)) > most or len(page) == length:
            yield page
            page, size = [], 0
    if page:
        yield page
