"""The flush: claim a wave, send its batches, acknowledge each, and release what is left."""

import logging
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import count

from ..base.outcome import Outcome
from ..buffer import (
    Batch,
    BatchRemoval,
    Claims,
    Failure,
    NoFreeSlot,
    RefusalFindings,
    Settlement,
    Step,
    Wakeup,
    Wave,
)
from ..connection import NotReplicated
from ..errors import BufferUnavailable, ConfigurationError, DatabaseUnavailable
from ..http import Sender
from . import policy
from .attempt import Attempts
from .chain_runner import ChainRunner
from .composer import Unrenderable
from .hub_protocol import FlushSummary, Hub
from .pacer import Pacer
from .protocols import FlushHost, FlushObserver
from .refusal_check import RefusalCheck
from .refusals import refusal_of
from .renderer import Renderer
from .routes import Route

logger = logging.getLogger(__name__)

_RECUT = ("halve", "narrow", "split")
#: By a batch's fate, why the app was paused, or why the claim was lost.
_CONSEQUENCES = {
    "retry": "Next attempt in {wait:.1f} s.",
    **dict.fromkeys(_RECUT, "Its events go again in smaller batches."),
    **dict.fromkeys(["skip", "set_aside"], "It is now a dead letter."),
    "return": "It is a dead letter again.",
    "repeat": "It is tried again at once, to learn whether its event is the cause.",
    "superseded": "Its events go again in other batches.",
    "gone": "The app is paused, and its events wait for `celery webhooks resume`.",
    "exhausted": "retry_for has passed: the app is paused until `celery webhooks resume`.",
    "stale": "It is no longer this worker's to send.",
    "purged": "The app has been purged.",
}


class Flush:
    """One run for one app."""

    def __init__(
        self,
        app_id: str,
        route: Route,
        claims: Claims,
        sender: Sender,
        observer: FlushObserver,
        host: FlushHost,
        hub: Hub | None = None,
    ) -> None:
        self._app_id, self._route, self._limits = app_id, route, route.limits
        self._claims, self._observer, self._host, self._hub = claims, observer, host, hub
        self._attempts = Attempts(app_id, route, claims, sender, host)
        composer = self._attempts.composer
        self._rendering = Renderer(route, composer, claims, self._attempts) if composer else None
        self.news = FlushSummary()

    def run(self, ticket: str | None) -> Wakeup | NoFreeSlot | None:
        """Returns the next flush, if the caller must see to it."""
        token = os.urandom(12).hex()
        try:
            return self._claim_and_send(ticket, token)
        except (NotReplicated, DatabaseUnavailable) as error:
            return postpone(self._claims, self._app_id, str(error), token=token)

    def _claim_and_send(self, ticket: str | None, token: str) -> Wakeup | NoFreeSlot | None:
        room_for = self._host.room_for
        step = self._claims.claim(
            self._app_id, self._limits, ticket, token=token, room_for=room_for
        )
        if isinstance(step, Wave) and self._limits.spacing:
            self._attempts.pacer = Pacer(self._limits.spacing, step.hold)
        while isinstance(step, Wave):
            self._host.holds(step)
            step = self._send_wave(step)
        return step

    def _send_wave(self, wave: Wave) -> Step:
        self._wave = wave
        #: By the number of their batch.
        self._failures: dict[int, Failure] = {}
        self._unrendered: dict[int, Unrenderable] = {}
        self._undelivered = {batch.number: batch for batch in wave.batches}
        self._next_step: Step = None
        self._halted = False
        if self._hub and self._may_hold_erased_events(self._hub, wave):
            step = self._release(RefusalFindings())
            self._host.call_user_code(partial(self._hub.finish_erasures, self._app_id))
            return step
        try:
            self._attempt_all(wave)
            findings = self._probe() if self._failures else RefusalFindings()
        except NotReplicated:
            if not self._failures:
                raise
            findings = (
                RefusalFindings()
            )  # The failures are still released: one may have been accepted.
        return self._release(findings) if self._undelivered else self._next_step

    def _may_hold_erased_events(self, hub: Hub, wave: Wave) -> bool:
        """Ask the database, but only after a sign of an erasure. Raises `DatabaseUnavailable`."""
        if not (wave.has_erasure_mark or self._route.is_being_erased):
            return False
        return bool(self._host.call_user_code(partial(hub.being_erased, [self._app_id])))

    def _attempt_all(self, wave: Wave) -> None:
        if wave.takeovers > 1:
            lost = Outcome(error="its worker was lost again", unanswered=True, abandoned=True)
            self._failures[wave.batches[0].number] = Failure(wave.batches[0], lost)
        elif len(wave.batches) == 1:
            self._send(wave.batches[0])
        else:
            most = self._limits.concurrency
            ChainRunner(self._host, self._deliver, wave.width or most, most).run(_to_send(wave))

    def _deliver(self, batch: Batch) -> bool:
        outcome = self._send(batch)
        return bool(outcome and outcome.delivered)

    def _send(self, batch: Batch, may_be_late: bool = False) -> Outcome | None:
        """Make an attempt, and acknowledge or note it. `None` if no attempt may be made."""
        if batch is not self._wave.batches[0] and self._must_stop(may_be_late):
            return None
        outcome = None
        try:
            if ready := self._rendering.with_body(batch) if self._rendering else batch:
                batch = ready
                may_go = self._attempts.wait_for_rate_limit(batch) and not self._halted
                outcome = self._attempts.make(batch) if may_go else None
        except ConfigurationError as error:
            outcome = Outcome(error=str(error), our_fault=True)
            if isinstance(error, Unrenderable):
                self._unrendered[batch.number] = error
        if outcome and outcome.delivered:
            self._acknowledge(batch, outcome)
        elif outcome:
            self._failures[batch.number] = Failure(batch, outcome)
        if outcome is None or policy.halts_the_wave(outcome):
            self._halted = True
        return outcome

    def _acknowledge(self, batch: Batch, outcome: Outcome) -> None:
        wanted, self.news.has_delivered = self._host.wanted(), True
        self.news.has_recovered |= self._wave.failures > 0
        started, settlement = time.monotonic(), Settlement("stale")  # If Redis stays away.
        try:
            settlement = _retry_while_redis_restarts(
                lambda: self._claims.acknowledge(
                    batch, outcome, self._limits, wanted, self._wave.pace, self._attempts.hold
                )
            )
        finally:
            self._observer.attempted(batch, outcome, settlement)
        self._attempts.claimed_at = max(self._attempts.claimed_at, started)
        del self._undelivered[batch.number]
        if settlement.next_step:
            self._next_step = settlement.next_step
        if not settlement.go_on:
            self._halted = True
        if settlement.recovered:
            self._observer.recovered(self._app_id)

    def _probe(self) -> RefusalFindings:
        left = list(self._undelivered.values())
        failure = self._failures.get(left[0].number)
        refusal = failure and policy.refusal_to_test(self._wave, failure, self._route.settings)
        if not refusal:
            return RefusalFindings()
        numbers = count(self._wave.batches[-1].number + 1)

        def add_probe() -> Batch | None:
            probe = self._claims.add_probe(left[0], next(numbers), self._limits)
            if probe:
                self._undelivered[probe.number] = probe
            return probe

        return RefusalCheck(left, refusal, self._send_in_test, add_probe).run()

    def _send_in_test(self, batch: Batch, may_be_late: bool) -> Outcome | None:
        """Like `_send`, for a batch that may just have been refused."""
        if self._must_stop(may_be_late):
            return None
        if failure := self._failures.get(batch.number):
            if not refusal_of(failure.outcome):
                return None
            if not self._claims.count_refusal(failure, self._limits, self._wave.pace):
                return None
            del self._failures[batch.number]
            self._report([failure], Settlement("released", actions=["repeat"]), 0)
            batch = failure.batch
            batch = batch._replace(attempt=batch.attempt + 1, refusals=batch.refusals + 1)
        return self._send(batch, may_be_late)

    def _must_stop(self, may_be_late: bool) -> bool:
        return self._halted or (self._host.is_closing if may_be_late else self._host.must_stop())

    def _release(self, findings: RefusalFindings) -> Step:
        wave, token = self._wave, self._wave.batches[0].token
        if (moved := self._clear_unrendered(wave)) and moved.is_the_end:
            return self._go_on(moved.next_step, token)
        everyones = [failure for _, failure in sorted(self._failures.items())]
        failures = [failure for failure in everyones if not failure.outcome.our_fault]
        if everyones and not failures:
            return postpone(self._claims, self._app_id, everyones[0].outcome.summary, token=token)
        decision = policy.decide(wave, failures, self._route, findings)
        self.news.has_failed, self.news.is_incident = bool(failures), decision.is_incident
        settlement = Settlement("stale")  # If Redis stays away.
        try:
            settlement = _retry_while_redis_restarts(
                partial(self._claims.release, wave, failures, decision, self._attempts.hold)
            )
        finally:
            self._report(failures, settlement, decision.wait)
        return settlement.next_step

    def _clear_unrendered(self, wave: Wave) -> BatchRemoval | None:
        if not (self._rendering and self._unrendered):
            return None
        number, error = min(self._unrendered.items())
        batch, outcome = self._failures[number]
        if not (cleared := self._rendering.clear(wave, batch, error)):
            return None
        del self._failures[number]
        if cleared.is_set_aside:
            logger.error(
                "%d events of app %r were set aside: %s.",
                batch.size,
                self._app_id,
                str(error).rstrip("."),
            )
            self._observer.set_aside(batch, outcome, "unrendered")
        return cleared.moved

    def _go_on(self, wakeup: Wakeup | None, token: str) -> Step:
        if not wakeup or self._host.wanted() == "none":
            return wakeup
        return self._claims.claim(self._app_id, self._limits, wakeup.ticket, token=token)

    def _report(self, failures: list[Failure], settlement: Settlement, wait: float) -> None:
        endpoint = self._route.endpoint
        actions = settlement.actions or [settlement.result] * len(failures)
        for (batch, outcome), action in zip(failures, actions, strict=True):
            consequence = (action == "retry" and settlement.paused) or action
            logger.log(
                logging.ERROR
                if settlement.paused or action in ("skip", "set_aside")
                else logging.WARNING,
                "Webhook %s of app %r (%d events) to %s failed on attempt %d: %s. %s",
                *(batch.webhook_id, self._app_id, batch.size),
                endpoint.location.origin if endpoint else "no endpoint",
                *(batch.attempt, outcome.summary.rstrip(".")),
                _CONSEQUENCES[consequence].format(wait=wait),
            )
            self._observer.attempted(batch, outcome, settlement, recut=action in _RECUT)
            if action in ("skip", "set_aside"):
                self.news.set_aside_for = outcome.summary
                self._observer.set_aside(
                    batch, outcome, "refused" if action == "set_aside" else "skipped"
                )
        if settlement.began_failing:
            self._observer.began_failing(self._app_id, failures[0].outcome.summary)
        if settlement.paused:
            self._observer.paused(self._app_id, settlement.paused)


def _to_send(wave: Wave) -> list[Batch]:
    """All but the last probes, if those were plainly refused: they go in full batches again."""
    batches = list(wave.batches)
    while len(batches) > 1 and batches[-1].role == "probe" and not batches[-1].maybe_accepted:
        batches.pop()
    return batches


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
