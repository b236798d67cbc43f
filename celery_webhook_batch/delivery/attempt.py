"""One attempt at one batch: wait for the rate limit, sign, and send."""

import time
from functools import partial

from ..base import entries, tracing
from ..base.outcome import Outcome
from ..base.text import name_and_line
from ..buffer import Batch, Claims
from ..config.endpoint import Endpoint
from ..errors import ConfigurationError
from ..http import Request, Sender
from .pacer import Pacer
from .protocols import Host
from .routes import Route

_LONGEST_NAP = 3


class Attempts:
    """Makes the attempts of one flush."""

    def __init__(self, route: Route, claims: Claims, sender: Sender, host: Host) -> None:
        self._route, self._claims, self._sender, self._host = route, claims, sender, host
        self._is_traced = tracing.is_on()
        self.pacer: Pacer | None = None
        #: When the claim's time last started, at the earliest.
        self.claimed_at = time.monotonic()

    @property
    def hold(self) -> float:
        return self.pacer.hold if self.pacer else 0

    def wait_for_rate_limit(self, batch: Batch) -> bool:
        """It keeps the claim meanwhile. False if that was lost, or the worker is stopping."""
        if self.pacer is None:
            return True
        nap = min(self._route.settings.claim_timeout / 3, _LONGEST_NAP)
        while self.pacer.hold > nap:
            if self._host.is_closing or not self._renew(batch):
                return False
            self._host.wait(partial(time.sleep, nap))
        self._host.wait(self.pacer.wait_to_start)
        return True

    def _renew(self, batch: Batch) -> bool:
        self.claimed_at = time.monotonic()
        return self._claims.renew(batch, self._route.limits)

    def make(self, batch: Batch) -> Outcome | None:
        """`None` if the claim was lost before the request left."""
        endpoint = self._route.endpoint
        if endpoint is None:
            return Outcome(error=self._route.problem)
        if not self._is_traced:
            return self._sign_and_send(endpoint, batch, None)
        attributes = {
            "url.full": endpoint.location.origin,  # A path or a query may hold a token.
            "server.address": endpoint.location.host,
            "server.port": endpoint.location.port,
            "webhook.app_id": batch.app_id,
            "webhook.id": batch.webhook_id,
            "webhook.event_count": batch.size,
            **({"http.request.resend_count": batch.attempt - 1} if batch.attempt > 1 else {}),
        }
        send = partial(self._sign_and_send, endpoint, batch)
        return tracing.attempt(attributes, entries.spans(batch.joined), send)

    def _sign_and_send(
        self, endpoint: Endpoint, batch: Batch, traceparent: str | None
    ) -> Outcome | None:
        settings = self._route.settings

        def sign() -> Request:
            return self._sender.prepare(
                batch.app_id, endpoint, batch.webhook_id, batch.body, settings, traceparent
            )

        try:
            request = self._host.call_user_code(sign) if callable(endpoint.signer) else sign()
        except ConfigurationError as error:
            return Outcome(error=str(error), our_fault=True)
        is_late = time.monotonic() + settings.timeout > self.claimed_at + settings.claim_timeout
        if is_late and not self._renew(batch):
            return None
        try:
            gate = self.pacer.writing if self.pacer else None
            return self._host.wait(partial(self._sender.send, request, gate))
        except RuntimeError as error:  # No thread could be started for the DNS lookup.
            return Outcome(error=f"the sender raised {name_and_line(error)}", our_fault=True)
