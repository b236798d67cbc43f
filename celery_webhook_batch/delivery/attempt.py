"""Makes an attempt at sending a batch: waits for the rate limit, signs the request and sends it."""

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
from ..formats import is_built_in
from ..http import Sender
from ..http.response import WriteHook
from .composer import Composer
from .expiry import expired_event_ids
from .pacer import Pacer
from .protocols import FlushHost
from .routes import FRESH_FOR, Route

T = TypeVar("T")

#: While a flush waits for the rate limit, it renews its claim at least this often, in seconds.
_LONGEST_SLEEP = 3


class _Cancelled(Exception):
    """Raised just before a request's first bytes, if the request may no longer be sent."""


class Attempts:
    """Signs and sends the requests of one flush, and renews the flush's claim when needed."""

    def __init__(
        self, app_id: str, route: Route, claims: Claims, sender: Sender, host: FlushHost
    ) -> None:
        self.composer = Composer(app_id, route, route.endpoint, sender) if route.endpoint else None
        self._route, self._claims, self._sender, self._host = route, claims, sender, host
        self._is_traced = tracing.is_on()
        self._fresh_until = route.fresh_until
        self.pacer: Pacer | None = None
        #: The `time.monotonic()` from just before the claim was last taken or renewed.
        self.claimed_at = time.monotonic()
        #: The ids of the expired events because of which a batch was not sent.
        self.expired_ids: set[str] = set()

    @property
    def rate_limit_wait(self) -> float:
        """The seconds until the endpoint's rate limit allows another request."""
        return self.pacer.seconds_to_wait if self.pacer else 0

    def wait_for_rate_limit(self, batch: Batch) -> bool:
        """Sleep until the rate limit allows a request, and keep renewing the claim meanwhile.

        Return False if the flush must end, because the claim was lost or the process is stopping.
        """
        if self.pacer is None:
            return True
        sleep_seconds = min(self._route.settings.claim_timeout / 3, _LONGEST_SLEEP)
        while self.pacer.seconds_to_wait > sleep_seconds:
            if self._host.is_closing or not self.renew(batch):
                return False
            self._host.wait(partial(time.sleep, sleep_seconds))
        self._host.wait(self.pacer.wait_to_start)
        return True

    def renew(self, batch: Batch) -> bool:
        """Restart the timeout of this flush's claim (its exclusive right to send to the endpoint).

        Return False if the claim has been lost, or if the endpoint was edited during the claim.
        """
        self.claimed_at = time.monotonic()
        return self._claims.renew(batch, self._route.limits)

    def run_format(self, batch: Batch, code: object, function: Callable[[], T]) -> T:
        """Call `function`, which runs a format's `render` or `sign`, and return its result.

        `code` is that `render` or `sign`. If it is built in, `function` is called directly. If it
        is the application's, a concurrency limit applies, and `TooSlow` is raised when too many
        calls of the format are under way.
        """
        if is_built_in(code):
            return function()
        owner = self._route.stored.tenant if self._route.stored else batch.app_id
        return self._host.call_format(batch.format, owner, function)

    def make(self, batch: Batch) -> Outcome | None:
        """Sign and send the batch's request, and return the outcome.

        Return `None`, with nothing sent, if the endpoint has been paused, an event has expired, or
        this flush has lost its claim (its exclusive right to send). Raises `ConfigurationError` if
        the request cannot be built or signed.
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
        if self._is_route_stale and not self._host.wait(partial(self._recheck_endpoint, batch)):
            return None
        if self._has_expired(batch):
            return None
        could_outlast_claim = (
            time.monotonic() + settings.timeout > self.claimed_at + settings.claim_timeout
        )
        if could_outlast_claim and not self.renew(batch):
            return None
        try:
            return self._host.wait(partial(self._sender.send, request, self._write_hook_for(batch)))
        except _Cancelled:
            return None
        except RuntimeError as error:  # No thread could be started for the DNS lookup.
            return Outcome(error=f"the sender raised {name_and_line(error)}", our_fault=True)

    def _may_start(self, batch: Batch) -> bool:
        """Return whether the endpoint may still be sent to, and the batch has no expired event."""
        is_paused = self._is_route_stale and not self._recheck_endpoint(batch)
        return not (is_paused or self._has_expired(batch))

    def _has_expired(self, batch: Batch) -> bool:
        """Return whether the batch has an expired event, and add any to `expired_ids`."""
        event_ids = expired_event_ids(self._route.settings, batch) if self._route.stored else []
        self.expired_ids.update(event_ids)
        return bool(event_ids)

    @property
    def _is_route_stale(self) -> bool:
        """Whether the stored endpoint was read from the database too long ago to be trusted."""
        return time.monotonic() > self._fresh_until

    def _recheck_endpoint(self, batch: Batch) -> bool:
        """Reload the stored endpoint from the database, and return whether it may be sent to."""
        fresh_until = time.monotonic() + FRESH_FOR
        if may_send := self._host.may_send_to(batch.app_id):
            self._fresh_until = fresh_until
        return may_send

    def _write_hook_for(self, batch: Batch) -> WriteHook | None:
        """Return a context manager to wrap the write of a request's first bytes, or `None`.

        Opening the connection may take a long time. So the context manager applies the rate limit
        again just before the write, and checks that a stored endpoint has not been paused
        meanwhile and that no event has expired. Return `None` if the endpoint has no rate limit and
        is not stored in the database.
        """

        @contextmanager
        def write_hook(deadline: float) -> Iterator[None]:
            with self.pacer.writing(deadline) if self.pacer else nullcontext():
                # Only the first write may be cancelled: once any bytes have left, the attempt has
                # to be reported.
                if next(writes) == 0 and not self._may_start(batch):
                    raise _Cancelled
                yield

        writes = count()
        return write_hook if self.pacer or self._route.stored else None
