"""Rate limits on a customer's actions, such as sending test events. The database counts them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ...base.language import tr, tr_later
from ...base.text import format_duration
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
