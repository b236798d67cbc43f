"""Sends a batch to a destination, and reads the service's answer into an `Outcome`."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from ..base.concealing import conceals_variables
from ..base.outcome import Outcome
from ..base.text import printable
from ..config.urls import Url, parse_url
from ..destinations import Destination, answers, reasons
from ..destinations.answers import Diagnosis
from ..destinations.calls import Answer, Call, Parcel, ServiceError, Unsendable
from . import excerpt
from .aws_sessions import HostFault, NoSession, Session, Sessions
from .aws_signing import Credentials, signed_headers
from .renewing import RenewingCache
from .response import EndpointResponse, WriteHook
from .streams import TimeLimit

#: For how long a successful `Destination.check` is trusted. A bus that is deleted in that time
#: drops events unnoticed. A check for every call would use up the small quota that the customer's
#: own tools need to manage EventBridge.
CHECK_SECONDS = 5

#: Sends one request, given (method, URL, headers, body, time limit, write hook).
Transfer = Callable[
    [str, Url, Mapping[str, str], bytes, TimeLimit, WriteHook | None],
    tuple[EndpointResponse | None, Outcome],
]


@dataclass(frozen=True, repr=False)
class DestinationRequest:
    """A batch to send to an AWS destination, not yet signed.

    It is signed only when it is sent, because getting the credentials can need a request to AWS.
    """

    destination: Destination
    parcel: Parcel
    timeout: float


class _Failed(Exception):
    """Ends an attempt early, with this outcome."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class _Reply(NamedTuple):
    answer: Answer
    #: The outcome as HTTP alone sees it.
    outcome: Outcome


class AwsSender:
    """Sends batches to AWS destinations.

    The calls go through `Sender`, so they share its connections, its check that an address is
    allowed, and its handling of timeouts.
    """

    def __init__(self, transfer: Transfer) -> None:
        self._transfer, self.sessions = transfer, Sessions(self._post)
        self._checks = RenewingCache[bool]()

    @conceals_variables
    def send(self, request: DestinationRequest, write_hook: WriteHook | None) -> Outcome:
        """Send the batch, and return the outcome.

        The request's timeout also covers getting credentials, and checking that an EventBridge bus
        exists.
        """
        destination, count = request.destination, len(request.parcel.messages)

        def attempt(limit: TimeLimit) -> Outcome:
            call = destination.call(request.parcel)
            session = self._checked_session(destination, limit)
            answer, outcome = self._call(destination, session, call, limit, write_hook)
            errors = destination.read(answer, count)
            if errors is None:
                return _failure(outcome, Diagnosis(reasons.UNCONFIRMED, answers.MAYBE_STORED))
            if not errors:
                return outcome
            diagnosis, error = answers.diagnose_entries(destination, call.action, errors)
            is_partial = outcome.unanswered or len(errors) < count
            return _failure(outcome, diagnosis, _quote(error, session))._replace(
                unanswered=is_partial
            )

        return _outcome_of(attempt, request.timeout)

    @conceals_variables
    def check(self, destination: Destination, timeout: float) -> Outcome | None:
        """Test a destination's credentials and resource, without the caches and without any event.

        Return the failed outcome, or `None` if the test passed.
        """

        def attempt(limit: TimeLimit) -> Outcome:
            self.sessions.forget(destination)
            self._checks.forget(_check_key(destination))
            self._checked_session(destination, limit)
            return Outcome(200)

        outcome = _outcome_of(attempt, timeout)
        return None if outcome.delivered else outcome

    def _checked_session(self, destination: Destination, limit: TimeLimit) -> Session:
        """Return the credentials for a destination, after checking its resource in two ways.

        The resource must be in the same AWS account as the customer's credentials. A successful
        write would not prove that it is the customer's, because somebody else's resource may have a
        policy that admits every request from our network.

        If the destination has a `check` call, that call must also show that the resource exists.
        """
        session = self.sessions.get(destination, limit)
        if session.account and destination.account not in (None, session.account):
            raise NoSession(reasons.OTHER_ACCOUNT)

        def check(call: Call) -> tuple[bool, float]:
            try:
                self._call(destination, session, call, limit, None)
            except _Failed as failed:  # No event was sent, so none is in doubt or to blame.
                outcome = failed.outcome._replace(unanswered=False, is_unsendable=False)
                counts_as = outcome.status and answers.NOT_ABOUT_AN_EVENT
                raise _Failed(outcome._replace(counts_as=counts_as)) from None
            return True, CHECK_SECONDS

        if call := destination.check():
            self._checks.get(_check_key(destination), partial(check, call), limit.deadline)
        return session

    def _call(
        self,
        destination: Destination,
        session: Session,
        call: Call,
        limit: TimeLimit,
        write_hook: WriteHook | None,
    ) -> _Reply:
        """Make a call and return its 2xx answer, or raise `_Failed`."""
        if call.owner_header and session.account:
            call = call._replace(headers={**call.headers, call.owner_header: session.account})
        url = parse_url(destination.url)
        if call.path:
            url = replace(url, target=f"{url.target.rstrip('/')}/{call.path}")
        place = destination.service, destination["region"], url
        answer, outcome = self._post(session.credentials, *place, call, limit, write_hook)
        if answer is None:
            raise _Failed(outcome)
        if outcome.delivered:
            return _Reply(answer, outcome)
        diagnosis = answers.diagnose(destination, call.action, error := answer.error)
        if answer.status == answers.TOO_LARGE:  # A proxy in front of a service sends no code.
            diagnosis = Diagnosis(reasons.TOO_LARGE, answers.TOO_LARGE)
        if diagnosis.reason == reasons.BAD_CREDENTIALS:
            self.sessions.forget(destination)
        # After a server's error, some of the events may have been stored.
        may_be_stored = answer.status >= 500 and diagnosis.counts_as != answers.THROTTLED
        outcome = outcome._replace(unanswered=outcome.unanswered or may_be_stored)
        raise _Failed(_failure(outcome, diagnosis, _quote(error, session)))

    def _post(
        self,
        credentials: Credentials,
        service: str,
        region: str,
        url: Url,
        call: Call,
        limit: TimeLimit,
        write_hook: WriteHook | None = None,
    ) -> tuple[Answer | None, Outcome]:
        method, body = call.method, call.body
        headers = signed_headers(credentials, service, region, method, url, call.headers, body)
        response, outcome = self._transfer(method, url, headers, body, limit, write_hook)
        if response is None:
            return None, outcome
        answer = Answer(response.status, response.headers, response.body)
        return answer, outcome._replace(retry_after=response.headers.get("retry-after"))


def _outcome_of(attempt: Callable[[TimeLimit], Outcome], timeout: float) -> Outcome:
    """Call `attempt` with a limit of `timeout` seconds, and return its outcome.

    The exceptions that mean a failed delivery are converted to outcomes too.
    """
    start = time.monotonic()
    try:
        outcome = attempt(TimeLimit(start, timeout))
    except _Failed as failed:
        outcome = failed.outcome
    except Unsendable as error:
        counts_as = answers.TOO_LARGE if error.is_too_large else answers.INVALID
        outcome = _failure(Outcome(), Diagnosis(str(error), counts_as))
    except NoSession as error:
        outcome = Outcome(error=printable(str(error)), our_fault=isinstance(error, HostFault))
    except TimeoutError:
        outcome = Outcome(error=f"timed out after {timeout:g} s")
    return outcome._replace(duration=time.monotonic() - start, ended=time.time())


def _failure(outcome: Outcome, diagnosis: Diagnosis, response: str = "") -> Outcome:
    parts = f"HTTP {outcome.status}" if outcome.status else "", diagnosis.reason
    return outcome._replace(
        error=": ".join(filter(None, parts)),
        response=response,
        counts_as=diagnosis.counts_as,
        is_unsendable=diagnosis.counts_as == answers.TOO_LARGE,
    )


def _quote(error: ServiceError, session: Session) -> str:
    """Return the start of the service's error text, with the secret key and the token hidden.

    AWS's message about a bad signature may include the session token.
    """
    credentials, text = session.credentials, ": ".join(filter(None, error))
    hidden = [credentials.secret_key, credentials.token or ""]
    return excerpt.hide(text, hidden)[: excerpt.EXCERPT_LENGTH]


def _check_key(destination: Destination) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(destination.values.items()))
