"""One attempt at one batch: wait for the rate limit, sign, and send."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import count
from typing import TypeVar

from ..base import entries, tracing
from ..base.outcome import Outcome
from ..base.text import name_and_line
from ..buffer import Batch, Claims
from ..formats import is_our_code
from ..http import Sender
from ..http.response import Gate
from .composer import Composer
from .pacer import Pacer
from .protocols import FlushHost
from .routes import FRESH_FOR, Route

T = TypeVar("T")

_LONGEST_NAP = 3


class _Paused(Exception):
    """Stops a request just before its first bytes."""


class Attempts:
    """Makes the attempts of one flush."""

    def __init__(
        self, app_id: str, route: Route, claims: Claims, sender: Sender, host: FlushHost
    ) -> None:
        self.composer = Composer(app_id, route, route.endpoint, sender) if route.endpoint else None
        self._route, self._claims, self._sender, self._host = route, claims, sender, host
        self._is_traced = tracing.is_on()
        self._fresh_until = route.fresh_until
        self.pacer: Pacer | None = None
        #: When the claim's time last started, at the earliest.
        self.claimed_at = time.monotonic()

    @property
    def hold(self) -> float:
        return self.pacer.hold if self.pacer else 0

    def wait_for_rate_limit(self, batch: Batch) -> bool:
        """Wait, and keep the claim meanwhile. Return False if the flush must end instead."""
        if self.pacer is None:
            return True
        nap = min(self._route.settings.claim_timeout / 3, _LONGEST_NAP)
        while self.pacer.hold > nap:
            if self._host.is_closing or not self.renew(batch):
                return False
            self._host.wait(partial(time.sleep, nap))
        self._host.wait(self.pacer.wait_to_start)
        return True

    def renew(self, batch: Batch) -> bool:
        self.claimed_at = time.monotonic()
        return self._claims.renew(batch, self._route.limits)

    def run_format(self, batch: Batch, code: object, function: Callable[[], T]) -> T:
        """Call a function that runs this `render` or `sign`. Raises `TooSlow`."""
        if is_our_code(code):
            return function()
        party = self._route.stored.tenant if self._route.stored else batch.app_id
        return self._host.call_format(batch.format, party, function)

    def make(self, batch: Batch) -> Outcome | None:
        """Return `None` if the claim was lost, or the endpoint paused, before the request left.

        Raises `ConfigurationError`.
        """
        if (composer := self.composer) is None:
            return Outcome(error=self._route.problem)
        if not self._is_traced:
            return self._sign_and_send(composer, batch, None)
        endpoint = composer.endpoint
        attributes = {
            "url.full": endpoint.location.origin,  # A path or a query may hold a token.
            "server.address": endpoint.location.host,
            "server.port": endpoint.location.port,
            "webhook.app_id": batch.app_id,
            "webhook.id": batch.webhook_id,
            "webhook.event_count": batch.size,
            **({"http.request.resend_count": batch.attempt - 1} if batch.attempt > 1 else {}),
        }
        send = partial(self._sign_and_send, composer, batch)
        return tracing.attempt(attributes, entries.spans(batch.joined), send)

    def _sign_and_send(
        self, composer: Composer, batch: Batch, traceparent: str | None
    ) -> Outcome | None:
        settings, sign = self._route.settings, partial(composer.sign, batch, traceparent)
        if callable(composer.endpoint.signer):
            request = self._host.call_user_code(sign)
        else:
            request = self.run_format(batch, composer.format_of(batch).sign, sign)
        if self._is_stale and not self._host.wait(partial(self._look_again, batch)):
            return None
        is_late = time.monotonic() + settings.timeout > self.claimed_at + settings.claim_timeout
        if is_late and not self.renew(batch):
            return None
        try:
            return self._host.wait(partial(self._sender.send, request, self._gate_for(batch)))
        except _Paused:
            return None
        except RuntimeError as error:  # No thread could be started for the DNS lookup.
            return Outcome(error=f"the sender raised {name_and_line(error)}", our_fault=True)

    @property
    def _is_stale(self) -> bool:
        return time.monotonic() > self._fresh_until

    def _look_again(self, batch: Batch) -> bool:
        """Return whether the endpoint's row still lets it get requests."""
        fresh_until = time.monotonic() + FRESH_FOR
        if is_running := self._host.is_running(batch.app_id):
            self._fresh_until = fresh_until
        return is_running

    def _gate_for(self, batch: Batch) -> Gate | None:
        """Return what surrounds a request's first bytes. Connecting may have taken long."""

        @contextmanager
        def gate(deadline: float) -> Iterator[None]:
            with self.pacer.writing(deadline) if self.pacer else nullcontext():
                # Once any bytes have left, the attempt has to be reported.
                if next(writes) == 0 and self._is_stale and not self._look_again(batch):
                    raise _Paused
                yield

        writes = count()
        return gate if self.pacer or self._route.stored else None
