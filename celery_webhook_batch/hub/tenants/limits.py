"""Counts what a customer may do only so often."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ...base.language import tr, tr_later
from ...base.text import span
from ...errors import BufferUnavailable, WrongState
from ..context import HubContext
from ..errors import LimitReached
from ..records import digest

_REFUSALS = {
    "test events": tr_later("The limit is {most} test events in {time}. Try again later."),
    "recoveries": tr_later("The limit is {most} recoveries in {time}. Try again later."),
    "retries and resends": tr_later(
        "The limit is {most} retries and resends in {time}. Try again later."
    ),
}


@contextmanager
def turn(
    hub: HubContext, tenant: str, kind: str, limit: tuple[int, int] | None
) -> Iterator[Callable[[], None]]:
    """An action that could not be done is not counted. Nor is one that calls what this gives."""
    if limit is None:
        yield lambda: None
        return
    key, (most, seconds) = digest(tenant, kind), limit
    if not hub.store.take_turn(key, most, seconds):
        raise LimitReached(tr(_REFUSALS[kind], most=most, time=span(seconds)), seconds)
    give_back = partial(hub.store.give_turn_back, key)
    try:
        yield give_back
    except (WrongState, BufferUnavailable):
        give_back()
        raise
