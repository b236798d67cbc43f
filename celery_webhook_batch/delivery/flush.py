"""The flush: claim, send, acknowledge."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from ..base.outcome import Outcome
from ..base.text import name_and_line
from ..buffer import Batch, Claims, Crowded, Pace, Settlement, Step, Wakeup
from ..buffer.claims import Wanted
from ..errors import BufferUnavailable, ConfigurationError
from ..http import Sender
from . import policy
from .routes import Route

logger = logging.getLogger(__name__)

T = TypeVar("T")

_CONSEQUENCES = {
    "retry": "Next attempt in {wait:.1f} s.",
    "split": "Its events go again in smaller batches.",
    "skip": "It is now a dead letter.",
    "gone": "The app is paused, and its events wait for `celery webhooks resume`.",
    "exhausted": "retry_for has passed: the app is paused until `celery webhooks resume`.",
    "stale": "It is no longer this worker's to send.",
    "purged": "The app has been purged.",
}


class Observer(Protocol):
    def attempted(self, batch: Batch, outcome: Outcome, settlement: Settlement) -> None: ...

    def paused(self, app_id: str, reason: str) -> None: ...


class Host(Protocol):
    """Where a flush runs: on a seat of the worker's pool, or in a caller's own thread."""

    @property
    def room_for(self) -> Pace:
        """The slowest apps that it may serve."""

    def holds(self, batch: Batch) -> None:
        """Is told of each batch that the flush claims."""

    def wanted(self) -> Wanted:
        """Which next batch the flush should go on with."""

    def wait_for_endpoint(self, function: Callable[[], T]) -> T: ...

    def call_user_code(self, function: Callable[[], T]) -> T: ...


@dataclass(frozen=True)
class Flush:
    """One run for one app."""

    app_id: str
    route: Route
    claims: Claims
    sender: Sender
    observer: Observer
    host: Host

    def run(self, ticket: str | None) -> Wakeup | Crowded | None:
        """Returns the next flush, if the caller must see to it."""
        claimed_at = time.monotonic()
        step = self.claims.claim(
            self.app_id, self.route.limits, ticket, room_for=self.host.room_for
        )
        while isinstance(step, Batch):
            self.host.holds(step)
            outcome = self._attempt(step, claimed_at)
            claimed_at = time.monotonic()
            step = self._settle(step, outcome) if outcome else None
        return step

    def _attempt(self, batch: Batch, claimed_at: float) -> Outcome | None:
        """`None` if the claim was lost before the request left."""
        settings, endpoint = self.route.settings, self.route.endpoint
        if batch.takeovers > 1:
            return Outcome(error="its worker was lost again", unanswered=True, abandoned=True)
        if endpoint is None:
            return Outcome(error=self.route.problem)
        prepare = partial(self.sender.prepare, endpoint, batch.webhook_id, batch.body, settings)
        try:
            request = self.host.call_user_code(prepare) if callable(endpoint.signer) else prepare()
        except ConfigurationError as error:
            return Outcome(error=str(error), our_fault=True)
        del prepare  # It holds a copy of the body.
        claim_is_short = time.monotonic() + settings.timeout > claimed_at + settings.claim_timeout
        if claim_is_short and not self.claims.renew(batch, self.route.limits):
            return None
        try:
            return self.host.wait_for_endpoint(partial(self.sender.send, request))
        except RuntimeError as error:  # No thread could be started for the DNS lookup.
            return Outcome(error=f"the sender raised {name_and_line(error)}", our_fault=True)

    def _settle(self, batch: Batch, outcome: Outcome) -> Step:
        if outcome.our_fault:
            return postpone(self.claims, self.app_id, outcome.summary, token=batch.token)
        settlement = Settlement("stale", None)  # If Redis stays away.
        try:
            if outcome.delivered:
                limits, wanted = self.route.limits, self.host.wanted()
                settlement = _retry_while_redis_restarts(
                    partial(self.claims.acknowledge, batch, outcome, limits, wanted)
                )
            else:
                settlement = self._fail(batch, outcome)
            return settlement.next_step
        finally:
            self.observer.attempted(batch, outcome, settlement)

    def _fail(self, batch: Batch, outcome: Outcome) -> Settlement:
        endpoint, decision = self.route.endpoint, policy.decide(batch, outcome, self.route)
        settlement = _retry_while_redis_restarts(
            partial(self.claims.fail, batch, outcome, decision)
        )
        result = settlement.result
        logger.log(
            logging.ERROR if result in ("skip", "gone", "exhausted") else logging.WARNING,
            "Webhook %s of app %r (%d events) to %s failed on attempt %d: %s. %s",
            batch.webhook_id,
            self.app_id,
            batch.size,
            endpoint.location.origin if endpoint else "no endpoint",
            batch.attempt,
            outcome.summary.rstrip("."),
            _CONSEQUENCES[result].format(wait=decision.wait),
        )
        if result in ("gone", "exhausted"):
            self.observer.paused(self.app_id, result)
        return settlement


def postpone(
    claims: Claims, app_id: str, reason: str, *, ticket: str | None = None, token: str | None = None
) -> Wakeup | None:
    """Put an app off after a failure that is not its endpoint's."""
    logger.error(
        "The events of app %r wait, and will be tried again: %s.", app_id, reason.rstrip(".")
    )
    return claims.postpone(app_id, reason, ticket=ticket, token=token)


def _retry_while_redis_restarts(settle: Callable[[], Settlement]) -> Settlement:
    """An attempt that is left unsettled stalls its app until the claim ends, and then repeats."""
    deadline = time.monotonic() + 5
    while True:
        try:
            return settle()
        except BufferUnavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
