"""Renders the batches of a flush, and deals with a batch that its format fails to render.

A format may fail for every event, as after a bad deploy, and then all events must wait in order. So
an event is set aside only if it has failed for a while, and fails again after another event has
been rendered.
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
from .composer import Composer, Unrenderable, join_rendered
from .routes import Route

#: The seconds for which an event must fail to render before it may be set aside, if the endpoint
#: has no `set_aside_after`.
UNRENDERABLE_SECONDS = 300
#: The most other events that are rendered to find out whether the format works at all.
_MOST_TESTED = 100
#: Rendering stops this often to renew the claim, so that a slow format cannot let it expire.
_SLICE_SECONDS = 1


class Oversized(Unrenderable):
    """The rendered batch exceeds `max_bytes`. Only its first `rendered_count` events fit."""


class RemovedBatch(NamedTuple):
    """The result of splitting a batch that could not be rendered, or of setting it aside."""

    removal: BatchRemoval
    is_set_aside: bool


class Renderer:
    """Runs a format's `render` for the batches of one flush."""

    def __init__(
        self, route: Route, composer: Composer, claims: Claims, attempts: Attempts
    ) -> None:
        self._route, self._composer = route, composer
        self._claims, self._attempts = claims, attempts

    def with_body(self, batch: Batch) -> Batch | None:
        """Return the batch with its rendered body, or unchanged if it needs no rendering.

        The body is saved in Redis, so that a retry sends the same bytes. Return `None` if this
        flush has lost its claim (its exclusive right to send to the endpoint). Raises
        `Unrenderable` or `TooSlow`.
        """
        if not self._composer.must_render(batch):
            return batch
        render = self._composer.format_of(batch).render
        source, events = self._composer.rendered_events(batch), list[bytes]()
        while True:
            events += self._attempts.run_format(batch, render, partial(_take_for_a_while, source))
            if len(events) == batch.size:
                break
            if not self._attempts.renew(batch):
                return None
        body, max_bytes = join_rendered(batch, events), self._route.settings.max_bytes
        if len(body) > max_bytes and self._can_split(batch):
            error = Oversized("the rendered batch is too large")
            error.rendered_count = sum(
                end < max_bytes for end in accumulate(len(event) + 1 for event in events)
            )
            raise error
        is_kept = self._claims.keep_body(batch, body, self._route.limits)
        return batch._replace(rendered=body) if is_kept else None

    def remove_unrenderable(
        self, wave: Wave, batch: Batch, error: Unrenderable
    ) -> RemovedBatch | None:
        """Split a batch that could not be rendered, or set it aside as a dead letter.

        The batch is split if it has several events and was never sent. Otherwise it is set aside,
        but only if it is a replay or a test shows that its events, and not the format, are at
        fault. Return `None` if the batch was neither split nor set aside, and so must keep waiting.
        """
        # A dead letter whose format no longer exists must be rebuilt in the current format.
        is_outdated = (
            batch.role == "replay" and batch.format not in self._route.settings.all_formats
        )
        if is_outdated or self._can_split(batch):
            removal = self._claims.split_unrendered(batch, max(error.rendered_count, 1))
            return removal and RemovedBatch(removal, is_set_aside=False)
        if not (batch.is_replay or self._is_at_fault(wave, batch)):
            return None
        removal = self._claims.set_aside_unrendered(
            batch, str(error), is_unsent=self._is_unsent(batch)
        )
        return removal and RemovedBatch(removal, is_set_aside=True)

    def _is_unsent(self, batch: Batch) -> bool:
        """Return whether it is certain that the endpoint has never accepted the batch.

        A rendered body is saved before it is sent, so a batch that still lacks one was never sent.
        """
        return not batch.maybe_accepted or (batch.renders and batch.rendered is None)

    def _can_split(self, batch: Batch) -> bool:
        return batch.size > 1 and batch.role != "replay" and self._is_unsent(batch)

    def _is_at_fault(self, wave: Wave, batch: Batch) -> bool:
        """Return whether rendering fails because of the batch's events, and not a broken format.

        The test is that another event renders, and that the batch then fails again. The test runs
        only after rendering has been failing for `set_aside_after` seconds, or
        `UNRENDERABLE_SECONDS` without that setting. That wait is skipped if the endpoint recently
        had an unrenderable event set aside.
        """
        patience = self._route.settings.set_aside_after
        if any(refusal.startswith(UNRENDERED) for refusal in wave.known_refusals):
            patience = 0
        later = self._claims.note_unrendered(
            batch, UNRENDERABLE_SECONDS if patience is None else patience
        )
        if later is None:
            return False
        claimed_entries = (
            other.joined.split(SEPARATOR) for other in wave.batches if other.number != batch.number
        )
        entries: Iterator[bytes] = islice(chain(later.entries, *claimed_entries), _MOST_TESTED)
        if later.has_more:
            entries = chain(entries, self._newest_events(batch.app_id))
        test = partial(
            self._fails_while_others_work,
            batch,
            (self._composer.build_batch([entry]) for entry in entries),
        )
        try:
            # `test` is passed as the format's code too, so that it is run as the application's code
            # is: it may need the database.
            return self._attempts.run_format(batch, test, test)
        except (ConfigurationError, DatabaseUnavailable):
            return False

    def _newest_events(self, app_id: str) -> Iterator[bytes]:
        """Yield a stored endpoint's newest waiting events from the database, to test the format.

        Redis holds only the start of a long backlog, where every event may fail in the same way.
        """
        hub, stored = self._route.hub, self._route.stored
        yield from map(
            str.encode, hub.newest_waiting_events(app_id, stored) if hub and stored else ()
        )

    def _fails_while_others_work(self, batch: Batch, others: Iterable[Batch]) -> bool:
        """Return whether one of `others` can be made into a request while `batch` still cannot."""
        deadline = time.monotonic() + self._route.settings.claim_timeout / 3
        for other in others:
            if self._can_compose(other):
                return not self._can_compose(batch)
            if time.monotonic() > deadline:
                break
        return False

    def _can_compose(self, batch: Batch) -> bool:
        try:
            self._composer.compose(batch)
        except Unrenderable:
            return False
        return True


def _take_for_a_while(source: Iterator[bytes]) -> list[bytes]:
    """Take rendered events from `source` until it ends or about a second has passed."""
    taken, end = [], time.monotonic() + _SLICE_SECONDS
    for event in source:
        taken.append(event)
        if time.monotonic() > end:
            break
    return taken
