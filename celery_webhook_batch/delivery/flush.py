"""The flush: claim, send, acknowledge."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from ..base.outcome import Outcome
from ..buffer import Batch, Claims, Schedule, Settlement, Step, Wakeup
from ..buffer.claims import Wanted
from ..errors import BufferUnavailable, ConfigurationError
from ..http import Sender
from . import policy
from .background import Background
from .routes import Route

logger = logging.getLogger(__name__)

#: How long one task drains before others get a turn.
SLICE = 1.0
#: How long a task waits for an answer before it hands the attempt off.
PATIENCE = 0.5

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


@dataclass(frozen=True)
class Flush:
    """One run for one app."""

    app_id: str
    route: Route
    claims: Claims
    schedule: Schedule
    sender: Sender
    observer: Observer
    #: Publishes the next flush. Without it, all that waits is sent now, up to the first failure.
    publish: Callable[[Wakeup], object] | None
    #: Without it, every attempt is awaited.
    background: Background | None
    stopping: Callable[[], bool]

    def run(self, ticket: str | None) -> None:
        turn_ends = time.monotonic() + SLICE
        crowded = self.background is not None and self.background.is_crowded
        postpone = policy.jitter(1, 3) if crowded else 0
        step = self.claims.claim(self.app_id, self.route.limits, ticket, postpone_slow=postpone)
        while isinstance(step, Batch):
            outcome = self._attempt(step)
            if outcome is None:
                return
            go_on = time.monotonic() < turn_ends and not self.stopping()
            step = self._settle(step, outcome, go_on)
        self._hand_over(step)

    def _attempt(self, batch: Batch) -> Outcome | None:
        """`None` if the attempt goes on in the background."""
        settings, endpoint = self.route.settings, self.route.endpoint
        if endpoint is None:
            return Outcome(error=self.route.problem)
        try:
            request = self.sender.prepare(endpoint, batch.webhook_id, batch.body, settings)
        except ConfigurationError as error:
            return Outcome(error=str(error))
        if self.background is None:
            return self.sender.send(request)
        return self.background.run(
            partial(self.sender.send, request),
            0 if batch.pace == "slow" else PATIENCE,
            lambda outcome: self._hand_over(self._settle(batch, outcome, go_on=False)),
        )

    def _settle(self, batch: Batch, outcome: Outcome, go_on: bool) -> Step:
        settlement = Settlement("stale", None)  # If Redis stays away.
        try:
            if outcome.delivered:
                wanted: Wanted = "any" if self.publish is None else "full" if go_on else "none"
                settlement = _retry_while_redis_restarts(
                    partial(self.claims.acknowledge, batch, outcome, self.route.limits, wanted)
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
        result, step = settlement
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
        if self.publish is None and isinstance(step, Wakeup) and not step.wait:
            self.schedule.clear_lock(self.app_id)  # No message will come to release it.
        return settlement

    def _hand_over(self, step: Step) -> None:
        if isinstance(step, Wakeup) and self.publish:
            self.publish(step)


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
