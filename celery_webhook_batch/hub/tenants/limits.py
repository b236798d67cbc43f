"""Rate limits on a customer's actions, such as sending test events. The database counts them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ...base.language import tr, tr_later
from ...base.text import format_duration
from ...errors import BufferUnavailable, WrongState
from ..context import HubContext
from ..errors import LimitReached
from ..records import digest
from ..store.timed_query import OutOfTime

#: For each kind of action: how often a customer may do it, and in how many seconds.
DEFAULT_LIMITS = {
    "test events": (10, 60),
    "recoveries": (10, 3600),
    "retries and resends": (60, 60),
    "searches": (20, 60),
}
#: The database stops a customer's search after this long. At the default rate limit, a tenant can
#: therefore keep at most one query running on average.
SEARCH_SECONDS = 3
#: A later page of a search's results is not counted as a search if it takes less than this.
_QUICK_PAGE_SECONDS = 0.25
_REFUSALS = {
    "searches": tr_later("The limit is {most} searches in {time}. Try again later."),
    "test events": tr_later("The limit is {most} test events in {time}. Try again later."),
    "recoveries": tr_later("The limit is {most} recoveries in {time}. Try again later."),
    "retries and resends": tr_later(
        "The limit is {most} retries and resends in {time}. Try again later."
    ),
}


@contextmanager
def rate_limited(
    hub: HubContext, tenant: str, kind: str, limit: tuple[int, int] | None
) -> Iterator[Callable[[], None]]:
    """Count the `with` block against a tenant's rate limit, or raise `LimitReached` if over it.

    `kind` names the limited action, such as "test events". `limit` is (most actions, period in
    seconds), or `None` for no limit. The block can call the yielded function to undo the count. The
    count is also undone if the block raises `WrongState` or `BufferUnavailable`.
    """
    if limit is None:
        yield lambda: None
        return
    key, (most, seconds) = digest(tenant, kind), limit
    if not hub.store.count_action(key, most, seconds):
        raise LimitReached(tr(_REFUSALS[kind], most=most, time=format_duration(seconds)), seconds)
    refund = partial(hub.store.uncount_action, key)
    try:
        yield refund
    except (WrongState, BufferUnavailable):
        refund()
        raise


@contextmanager
def limited_search(
    hub: HubContext, tenant: str, limit: tuple[int, int], *, is_later_page: bool
) -> Iterator[float]:
    """Apply a tenant's rate limit and time limit to the search that runs in the `with` block.

    Yield the seconds that the search may take. Raises `LimitReached` if the tenant has searched too
    often, or if the search runs out of time. `is_later_page` says that the search fetches a page of
    results after the first. It then counts toward the rate limit only if it is slow.
    """
    with rate_limited(hub, tenant, "searches", limit) as refund:
        started = time.monotonic()
        try:
            yield SEARCH_SECONDS
        except OutOfTime:
            text = tr(
                "The search was stopped after {time}, before it had looked at all events. "
                "Search a shorter period, use fewer words, or look an event up by its id.",
                time=format_duration(SEARCH_SECONDS),
            )
            raise LimitReached(text) from None
        if is_later_page and time.monotonic() - started < _QUICK_PAGE_SECONDS:
            refund()
