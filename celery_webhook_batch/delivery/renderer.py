"""Renders a flush's batches, and clears the way when a format can make no request of one.

A format may fail for every event, as after a bad deploy, and then all must wait in order. So an
event is set aside only if it has failed for a while, and fails again after another has worked.
"""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, chain, islice
from typing import NamedTuple

from ..base.encoding import SEPARATOR
from ..buffer import Batch, BatchRemoval, Claims, Wave
from ..buffer.records import UNRENDERED
from ..errors import ConfigurationError, DatabaseUnavailable
from .attempt import Attempts
from .composer import Composer, Unrenderable, join
from .routes import Route

#: In seconds, for an endpoint with no `set_aside_after`.
PATIENCE = 300
_MOST_TESTED = 100
#: The claim is renewed after each, so a slow format cannot use it up.
_SLICE_SECONDS = 1


class Oversized(Unrenderable):
    """Only the first `rendered` events fit in `max_bytes`."""


class Cleared(NamedTuple):
    moved: BatchRemoval
    is_set_aside: bool


class Renderer:
    def __init__(
        self, route: Route, composer: Composer, claims: Claims, attempts: Attempts
    ) -> None:
        self._route, self._composer = route, composer
        self._claims, self._attempts = claims, attempts

    def with_body(self, batch: Batch) -> Batch | None:
        """`None` if the claim was lost. Raises `Unrenderable` or `TooSlow`."""
        if not self._composer.must_render(batch):
            return batch
        render = self._composer.format_of(batch).render
        source, events = self._composer.rendered_events(batch), list[bytes]()
        while True:
            events += self._attempts.run_format(batch, render, partial(_a_slice, source))
            if len(events) == batch.size:
                break
            if not self._attempts.renew(batch):
                return None
        body, most = join(batch, events), self._route.settings.max_bytes
        if len(body) > most and self._can_cut(batch):
            error = Oversized("the rendered batch is too large")
            error.rendered = sum(end < most for end in accumulate(len(one) + 1 for one in events))
            raise error
        is_kept = self._claims.keep_body(batch, body, self._route.limits)
        return batch._replace(rendered=body) if is_kept else None

    def clear(self, wave: Wave, batch: Batch, error: Unrenderable) -> Cleared | None:
        """`None` if the batch must wait where it is."""
        # A dead letter in a format that is gone can only be replayed in today's.
        is_outdated = (
            batch.role == "replay" and batch.format not in self._route.settings.all_formats
        )
        if is_outdated or self._can_cut(batch):
            moved = self._claims.cut_unrendered(batch, max(error.rendered, 1))
            return moved and Cleared(moved, is_set_aside=False)
        if not (batch.is_replay or self._is_at_fault(wave, batch)):
            return None
        moved = self._claims.bury_unrendered(batch, str(error), is_unsent=self._is_unsent(batch))
        return moved and Cleared(moved, is_set_aside=True)

    def _is_unsent(self, batch: Batch) -> bool:
        """Whether no receiver can have accepted it. A rendered body is kept before it is sent."""
        return not batch.maybe_accepted or (batch.renders and batch.rendered is None)

    def _can_cut(self, batch: Batch) -> bool:
        return batch.size > 1 and batch.role != "replay" and self._is_unsent(batch)

    def _is_at_fault(self, wave: Wave, batch: Batch) -> bool:
        patience = self._route.settings.set_aside_after
        if any(one.startswith(UNRENDERED) for one in wave.known_refusals):
            patience = 0
        later = self._claims.note_unrendered(batch, PATIENCE if patience is None else patience)
        if later is None:
            return False
        beside = (one.joined.split(SEPARATOR) for one in wave.batches if one.number != batch.number)
        entries: Iterator[bytes] = islice(chain(later.entries, *beside), _MOST_TESTED)
        if later.has_more:
            entries = chain(entries, self._newest(batch.app_id))
        test = partial(
            self._only_it_fails, batch, (self._composer.batch_of([one]) for one in entries)
        )
        try:
            return self._attempts.run_format(batch, test, test)  # It may need the database.
        except (ConfigurationError, DatabaseUnavailable):
            return False

    def _newest(self, app_id: str) -> Iterator[bytes]:
        """Redis has only the start of a long backlog."""
        hub, stored = self._route.hub, self._route.stored
        yield from map(str.encode, hub.newest(app_id, stored) if hub and stored else ())

    def _only_it_fails(self, batch: Batch, others: Iterable[Batch]) -> bool:
        deadline = time.monotonic() + self._route.settings.claim_timeout / 3
        for other in others:
            if self._works(other):
                return not self._works(batch)
            if time.monotonic() > deadline:
                break
        return False

    def _works(self, batch: Batch) -> bool:
        try:
            self._composer.compose(batch)
        except Unrenderable:
            return False
        return True


def _a_slice(source: Iterator[bytes]) -> list[bytes]:
    taken, end = [], time.monotonic() + _SLICE_SECONDS
    for one in source:
        taken.append(one)
        if time.monotonic() > end:
            break
    return taken
