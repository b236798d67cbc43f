"""Runs a flush, which claims an endpoint's waiting events in Redis and sends them.

A flush claims a wave (one or more batches), sends each batch, and acknowledges those that were
delivered. If any are left, it releases the claim, and `policy` decides what happens to them.
"""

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

#: The actions after which a failed batch's events are sent in smaller batches.
_SPLIT_ACTIONS = ("halve", "narrow", "split")
#: The last sentence of a failed attempt's log line. The key is the action taken on the batch, the
#: reason why the endpoint was paused, or the reason why the claim was lost.
_CONSEQUENCES = {
    "retry": "Next attempt in {wait:.1f} s.",
    **dict.fromkeys(_SPLIT_ACTIONS, "Its events go again in smaller batches."),
    **dict.fromkeys(["skip", "set_aside"], "It is now a dead letter."),
    "return": "It is a dead letter again.",
    "repeat": "It is tried again at once, to learn whether its event is the cause.",
    "superseded": "Its events go again in other batches.",
    "gone": "The endpoint is paused, and its events wait for `celery webhooks resume`.",
    "exhausted": "retry_for has passed: the endpoint is paused until `celery webhooks resume`.",
    "stale": "It is no longer this worker's to send.",
    "purged": "The endpoint's events have been purged.",
}


class Flush:
    """Claims one endpoint's waiting events in Redis, sends them, and acknowledges them."""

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
        self._renderer = Renderer(route, composer, claims, self._attempts) if composer else None
        self.summary = FlushSummary()

    def run(self, ticket: str | None) -> Wakeup | NoFreeSlot | None:
        """Claim and send the endpoint's batches, and return what the caller must do next.

        A `Wakeup` is a later flush that the caller must queue or publish. `NoFreeSlot` means that
        the endpoint is slow and the thread pool has no slot left for such endpoints, so the caller
        must try again. `None` means that there is nothing more to do.

        `ticket` is the single-use value in the Celery message that asked for this flush. Nothing is
        sent if an earlier flush has used the same ticket.
        """
        token = os.urandom(12).hex()
        try:
            return self._claim_and_send(ticket, token)
        except (NotReplicated, DatabaseUnavailable) as error:
            return postpone(self._claims, self._app_id, str(error), token=token)

    def _claim_and_send(self, ticket: str | None, token: str) -> Wakeup | NoFreeSlot | None:
        room_for = self._host.slowest_pace
        step = self._claims.claim(
            self._app_id, self._limits, ticket, token=token, room_for=room_for
        )
        if isinstance(step, Wave) and self._limits.spacing:
            self._attempts.pacer = Pacer(self._limits.spacing, step.rate_limit_wait)
        while isinstance(step, Wave):
            self._host.note_claimed(step)
            step = self._send_wave(step)
        return step

    def _send_wave(self, wave: Wave) -> Step:
        """Send the claimed batches, and give up the claim on any that were not delivered.

        Return what the flush does next: send more batches, ask for a later flush, wait for a free
        slot in the pool, or end.
        """
        self._wave = wave
        #: These three are keyed by batch number.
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
            findings = self._check_refusal() if self._failures else RefusalFindings()
        except NotReplicated:
            if not self._failures:
                raise
            # Still release the failed batches, to record that they may have been accepted.
            findings = RefusalFindings()
        step = self._release(findings) if self._undelivered else self._next_step
        if self._hub and self._attempts.expired_ids:
            is_stalled = not (self.summary.has_delivered or self._failures)
            self._hub.drop_expired(self._app_id, self._attempts.expired_ids, is_stalled=is_stalled)
        return step

    def _may_hold_erased_events(self, hub: Hub, wave: Wave) -> bool:
        """Return whether the claimed batches might contain erased events, which must not be sent.

        An erasure deletes events from the database first, and from Redis afterwards. The database
        is queried only if Redis or the endpoint's last lookup shows an unfinished erasure. Raises
        `DatabaseUnavailable`.
        """
        if not (wave.has_erasure_mark or self._route.is_being_erased):
            return False
        return bool(self._host.call_user_code(partial(hub.being_erased, [self._app_id])))

    def _attempt_all(self, wave: Wave) -> None:
        """Send the claimed batches, in parallel if there are several.

        If two or more workers have already been lost while they held these batches, a batch may be
        what kills them. In that case nothing is sent, and a failed attempt is recorded instead.
        """
        if wave.takeovers > 1:
            lost = Outcome(error="its worker was lost again", unanswered=True, abandoned=True)
            self._failures[wave.batches[0].number] = Failure(wave.batches[0], lost)
        elif len(wave.batches) == 1:
            self._send(wave.batches[0])
        else:
            concurrency = self._limits.concurrency
            ChainRunner(self._host, self._deliver, wave.width or concurrency, concurrency).run(
                _batches_to_send(wave)
            )

    def _deliver(self, batch: Batch) -> bool:
        outcome = self._send(batch)
        return bool(outcome and outcome.delivered)

    def _send(self, batch: Batch, may_be_late: bool = False) -> Outcome | None:
        """Send a batch once, acknowledge it or record its failure, and return the outcome.

        Return `None` if no attempt could be made because the flush must stop. `may_be_late` allows
        the attempt even after the flush has used up its time.
        """
        if batch is not self._wave.batches[0] and self._must_stop(may_be_late):
            return None
        outcome = None
        try:
            if ready := self._renderer.with_body(batch) if self._renderer else batch:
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
        wanted, self.summary.has_delivered = self._host.next_wave_wanted(), True
        self.summary.has_recovered |= self._wave.failures > 0
        # "stale" is reported if Redis stays unreachable.
        started, settlement = time.monotonic(), Settlement("stale")
        try:
            settlement = _retry_while_redis_restarts(
                lambda: self._claims.acknowledge(
                    batch,
                    outcome,
                    self._limits,
                    wanted,
                    self._wave.pace,
                    self._attempts.rate_limit_wait,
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

    def _check_refusal(self) -> RefusalFindings:
        """Test whether the first undelivered batch failed because the single event in it is bad.

        The test resends that event, and sends later events for comparison. Return empty findings,
        without a test, if the response cannot mean a bad event or if it is not yet time to test.
        """
        undelivered = list(self._undelivered.values())
        failure = self._failures.get(undelivered[0].number)
        refusal = failure and policy.refusal_to_test(self._wave, failure, self._route.settings)
        if not refusal:
            return RefusalFindings()
        numbers = count(self._wave.batches[-1].number + 1)

        def add_probe() -> Batch | None:
            probe = self._claims.add_probe(undelivered[0], next(numbers), self._limits)
            if probe:
                self._undelivered[probe.number] = probe
            return probe

        return RefusalCheck(undelivered, refusal, self._send_for_refusal_check, add_probe).run()

    def _send_for_refusal_check(self, batch: Batch, may_be_late: bool) -> Outcome | None:
        """Send a batch once, to test whether a refused event is bad, and return the outcome.

        If the endpoint refused this batch earlier in this flush, that refusal is first counted in
        Redis, logged and reported to the observer. Return `None` if no attempt may be made.
        `may_be_late` allows the attempt even after the flush's time limit.
        """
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
        """Give up the claim on the undelivered batches, report failures, and return the next step.

        If every failure was on the sender's side, the endpoint is only postponed, and no attempt is
        counted against it.
        """
        wave, token = self._wave, self._wave.batches[0].token
        if (removal := self._remove_unrenderable(wave)) and removal.ended_claim:
            return self._claim_next(removal.next_step, token)
        all_failures = [failure for _, failure in sorted(self._failures.items())]
        failures = [failure for failure in all_failures if not failure.outcome.our_fault]
        if all_failures and not failures:
            return postpone(
                self._claims, self._app_id, all_failures[0].outcome.summary, token=token
            )
        decision = policy.decide(wave, failures, self._route, findings)
        self.summary.has_failed, self.summary.is_incident = bool(failures), decision.is_incident
        settlement = Settlement("stale")  # Reported if Redis stays unreachable.
        try:
            settlement = _retry_while_redis_restarts(
                partial(
                    self._claims.release, wave, failures, decision, self._attempts.rate_limit_wait
                )
            )
        finally:
            self._report(failures, settlement, decision.wait)
        return settlement.next_step

    def _remove_unrenderable(self, wave: Wave) -> BatchRemoval | None:
        """Split or set aside the first of the claimed batches that failed to render.

        Return the result of that removal. Return `None` if every batch rendered, or if the failed
        batch must keep waiting.
        """
        if not (self._renderer and self._unrendered):
            return None
        number, error = min(self._unrendered.items())
        batch, outcome = self._failures[number]
        if not (removed := self._renderer.remove_unrenderable(wave, batch, error)):
            return None
        del self._failures[number]
        if removed.is_set_aside:
            logger.error(
                "%d events of endpoint %r were set aside: %s.",
                batch.size,
                self._app_id,
                str(error).rstrip("."),
            )
            self._report_set_aside(batch, outcome, "unrendered")
        return removed.removal

    def _claim_next(self, wakeup: Wakeup | None, token: str) -> Step:
        """Claim the endpoint's next batches without a pause, and return what the flush does next.

        `wakeup` is the endpoint's next flush, or `None` if none is needed. If it is `None`, or the
        flush's host wants no more batches sent, nothing is claimed and `wakeup` is returned.
        """
        if not wakeup or self._host.next_wave_wanted() == "none":
            return wakeup
        return self._claims.claim(self._app_id, self._limits, wakeup.ticket, token=token)

    def _report(self, failures: list[Failure], settlement: Settlement, wait: float) -> None:
        """Log the failed attempts, and report them to the `FlushObserver`.

        Also report what they caused: a batch set aside, the start of an incident, or a pause.
        """
        endpoint = self._route.endpoint
        actions = settlement.actions or [settlement.result] * len(failures)
        for (batch, outcome), action in zip(failures, actions, strict=True):
            consequence = (action == "retry" and settlement.paused) or action
            logger.log(
                logging.ERROR
                if settlement.paused or action in ("skip", "set_aside")
                else logging.WARNING,
                "Webhook %s of endpoint %r (%d events) to %s failed on attempt %d: %s. %s",
                *(batch.webhook_id, self._app_id, batch.size),
                endpoint.location.origin if endpoint else "no endpoint",
                *(batch.attempt, outcome.summary.rstrip(".")),
                _CONSEQUENCES[consequence].format(wait=wait),
            )
            self._observer.attempted(batch, outcome, settlement, recut=action in _SPLIT_ACTIONS)
            if action in ("skip", "set_aside"):
                self.summary.set_aside_for = outcome.summary
                self._report_set_aside(
                    batch, outcome, "refused" if action == "set_aside" else "skipped"
                )
        if settlement.began_failing:
            self._observer.began_failing(self._app_id, failures[0].outcome.summary)
        if settlement.paused:
            self._observer.paused(self._app_id, settlement.paused)

    def _report_set_aside(self, batch: Batch, outcome: Outcome, reason: str) -> None:
        self.summary.events_set_aside += batch.size
        self._observer.set_aside(batch, outcome, reason)


def _batches_to_send(wave: Wave) -> list[Batch]:
    """Return the claimed batches, leaving out trailing probes that the endpoint never accepted.

    A probe is a single event that was sent alone, to see whether an endpoint that refused an
    earlier event accepts any. A probe that is left out can be sent later as part of a full batch.
    """
    batches = list(wave.batches)
    while len(batches) > 1 and batches[-1].role == "probe" and not batches[-1].maybe_accepted:
        batches.pop()
    return batches


def postpone(
    claims: Claims, app_id: str, reason: str, *, ticket: str | None = None, token: str | None = None
) -> Wakeup | None:
    """Log a failure that is not the endpoint's fault, and delay the endpoint's next flush.

    Return that delayed flush if the caller must queue it or publish a Celery message for it.
    Otherwise return `None`.
    """
    logger.error(
        "The events of endpoint %r wait, and will be tried again: %s.", app_id, reason.rstrip(".")
    )
    return claims.postpone(app_id, reason, ticket=ticket, token=token)


def _retry_while_redis_restarts(settle: Callable[[], Settlement]) -> Settlement:
    """Call `settle`, which acknowledges or releases, and retry for 5 seconds while Redis is down.

    If Redis never learns an attempt's result, the endpoint stalls until the claim expires, and the
    batch is then sent again.
    """
    deadline = time.monotonic() + 5
    while True:
        try:
            return settle()
        except BufferUnavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
