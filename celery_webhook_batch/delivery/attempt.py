"""One attempt at one batch: wait for the rate limit, sign, and send."""

import time
from functools import partial

from ..base.outcome import Outcome
from ..base.text import name_and_line
from ..buffer import Batch, Claims
from ..errors import ConfigurationError
from ..http import Request, Sender
from .pacer import Pacer
from .protocols import Host
from .routes import Route


class Attempts:
    """Makes the attempts of one flush."""

    def __init__(self, route: Route, claims: Claims, sender: Sender, host: Host) -> None:
        self._route, self._claims, self._sender, self._host = route, claims, sender, host
        self.pacer: Pacer | None = None
        #: When the claim's time last started, at the earliest.
        self.claimed_at = time.monotonic()

    @property
    def hold(self) -> float:
        return self.pacer.hold if self.pacer else 0

    def wait_for_rate_limit(self) -> None:
        if self.pacer:
            self._host.wait(self.pacer.wait_to_start)

    def make(self, batch: Batch) -> Outcome | None:
        """`None` if the claim was lost before the request left."""
        settings, endpoint = self._route.settings, self._route.endpoint
        if endpoint is None:
            return Outcome(error=self._route.problem)

        def sign() -> Request:
            return self._sender.prepare(endpoint, batch.webhook_id, batch.body, settings)

        try:
            request = self._host.call_user_code(sign) if callable(endpoint.signer) else sign()
        except ConfigurationError as error:
            return Outcome(error=str(error), our_fault=True)
        if (now := time.monotonic()) + settings.timeout > self.claimed_at + settings.claim_timeout:
            if not self._claims.renew(batch, self._route.limits):
                return None
            self.claimed_at = now
        try:
            gate = self.pacer.writing if self.pacer else None
            return self._host.wait(partial(self._sender.send, request, gate))
        except RuntimeError as error:  # No thread could be started for the DNS lookup.
            return Outcome(error=f"the sender raised {name_and_line(error)}", our_fault=True)
