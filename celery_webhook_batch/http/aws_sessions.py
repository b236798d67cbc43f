"""Gets the AWS credentials for writing to a destination, and caches them until they expire.

"The host" is the application that sends the webhooks. Its own AWS credentials sign only calls to
AWS STS, and never a write to a destination.

A customer's IAM role is used only if the role requires the tenant's external id. That keeps a
customer from naming a role that is meant for the host or for another tenant.
"""

import secrets
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode

from dateutil.parser import isoparse

from ..base.concealing import conceals_variables
from ..base.outcome import Outcome
from ..config.urls import Url, parse_url
from ..destinations import Destination, answers, reasons, services
from ..destinations.calls import Answer, Call
from ..destinations.destination import EXTERNAL_ID
from .aws_signing import Credentials
from .renewing import RenewingCache
from .streams import TimeLimit

#: In seconds. An hour is the most that AWS allows if the host's credentials are a role's too.
_SESSION_SECONDS, _RENEWAL_MARGIN = 3600, 600
#: A call that starts with a session must be over before the session ends.
_LAST_SECONDS_UNUSED = 60
#: Looking for the host's credentials can take seconds, so their absence is remembered this long.
_SECONDS_WITHOUT_HOST = 30
_DAY = 86400

#: Signs and sends a call, given (credentials, service, region, URL, call, time limit).
Post = Callable[[Credentials, str, str, Url, Call, TimeLimit], tuple[Answer | None, Outcome]]


class NoSession(Exception):
    """Getting AWS credentials for a destination failed.

    The message is recorded as the error of the delivery attempt.
    """


class HostFault(NoSession):
    """Getting credentials failed through our fault, and not the customer's.

    For example, this machine's AWS credentials are missing or invalid, or AWS STS is unreachable.
    """


class Session(NamedTuple):
    credentials: Credentials
    #: The AWS account of the credentials, or `None` for a compatible service.
    account: str | None


class Sessions:
    """Gets and caches the AWS credentials of destinations, for all the threads of a process.

    The methods raise `NoSession` if they cannot get credentials.
    """

    def __init__(self, post: Post) -> None:
        self._post = post
        self._sessions = RenewingCache[Session](_RENEWAL_MARGIN, outlasts=(HostFault,))
        self._host_sources, self._host_arns = RenewingCache[Any](), RenewingCache[str]()

    @conceals_variables
    def get(self, destination: Destination, limit: TimeLimit) -> Session:
        def fetch() -> tuple[Session, float]:
            get_session = self._assume_role if destination["role_arn"] else self._identify_key
            return get_session(destination, limit)

        if destination["endpoint_url"]:
            return Session(_key_of(destination), None)
        return self._sessions.get(_cache_key(destination), fetch, limit.deadline)

    def forget(self, destination: Destination) -> None:
        self._sessions.forget(_cache_key(destination))

    def host_principal(self, limit: TimeLimit) -> str:
        """Return the ARN of our own AWS account, which a customer's trust policy must name."""

        def fetch() -> tuple[str, float]:
            answer = self._call_as_host(_sts_call("GetCallerIdentity"), limit)
            if not (account := answer.element("Account")):
                raise HostFault(f"AWS STS did not name the host's account: {_describe(answer)}")
            return f"arn:{answer.element('Arn').split(':')[1]}:iam::{account}:root", _DAY

        return self._host_arns.get(None, fetch, limit.deadline)

    def _assume_role(self, destination: Destination, limit: TimeLimit) -> tuple[Session, float]:
        def assume(external_id: str | None) -> Answer:
            fields = {"RoleArn": destination["role_arn"], "RoleSessionName": "webhooks"}
            fields |= {"ExternalId": external_id} if external_id else {}
            call = _sts_call("AssumeRole", DurationSeconds=str(_SESSION_SECONDS), **fields)
            return self._call_as_host(call, limit)

        answer = destination[EXTERNAL_ID] and assume(destination[EXTERNAL_ID])
        if not (answer and answer.status == 200):
            raise NoSession(reasons.NOT_ASSUMABLE)
        # A trust policy can change, so this is tested for each new session.
        for wrong_id in (None, secrets.token_hex(16)):
            if (test := assume(wrong_id)).status == 200:
                raise NoSession(reasons.OPEN_ROLE)
            if not test.error.code.startswith("AccessDenied"):
                raise HostFault(f"AWS STS did not say whether a role is open: {_describe(test)}")
        parts = list(map(answer.element, ("AccessKeyId", "SecretAccessKey", "SessionToken")))
        if not all(parts):
            raise HostFault("AWS STS answered with no credentials")
        lifetime = float(_SESSION_SECONDS)
        with suppress(ValueError):
            ends_in = isoparse(answer.element("Expiration")).timestamp() - time.time()
            lifetime = min(lifetime, ends_in)
        session = Session(Credentials(*parts), destination.role_account)
        return session, lifetime - _LAST_SECONDS_UNUSED

    def _identify_key(self, destination: Destination, limit: TimeLimit) -> tuple[Session, float]:
        """Ask AWS STS which account owns the customer's access key. The call needs no permission.

        Return a session with that key and account, and for how many seconds to cache it.
        """
        key, region = _key_of(destination), destination["region"]
        answer, outcome = self._call_sts(key, region, _sts_call("GetCallerIdentity"), limit)
        if answer is None:
            raise (HostFault if outcome.our_fault else NoSession)(outcome.error)
        if account := answer.element("Account"):
            return Session(key, account), _DAY
        _require_working_sts(answer)
        reason = answers.diagnose(destination, "sts:GetCallerIdentity", answer.error).reason
        raise NoSession(reason or f"HTTP {answer.status}")

    def _call_as_host(self, call: Call, limit: TimeLimit) -> Answer:
        """Call AWS STS with this machine's own credentials, and return the answer.

        The call goes to the machine's region and not the destination's, so that a customer's choice
        of region cannot make it fail.
        """
        credentials = self._host_credentials(limit)
        answer, outcome = self._call_sts(credentials, services.host_region(), call, limit)
        if answer is None:
            raise HostFault(f"AWS STS did not answer: {outcome.error}")
        code = answer.error.code
        if answers.BAD_CREDENTIALS.fullmatch(code):
            self._host_sources.forget(None)
            raise HostFault(f"AWS STS does not accept the host's credentials: {code}")
        _require_working_sts(answer)
        return answer

    def _call_sts(
        self, credentials: Credentials, region: str, call: Call, limit: TimeLimit
    ) -> tuple[Answer | None, Outcome]:
        url = parse_url(services.url_of("sts", region))
        return self._post(credentials, "sts", region, url, call, limit)

    def _host_credentials(self, limit: TimeLimit) -> Credentials:
        def find() -> tuple[Any, float]:
            source = services.find_host_credentials()
            return source, _DAY if source else _SECONDS_WITHOUT_HOST

        try:
            if source := self._host_sources.get(None, find, limit.deadline):
                frozen = source.get_frozen_credentials()
                return Credentials(frozen.access_key, frozen.secret_key, frozen.token)
        except Exception as error:  # botocore's providers raise many kinds.
            name = type(error).__name__
            raise HostFault(f"the host's AWS credentials could not be read ({name})") from None
        raise HostFault("the host has no AWS credentials with which to assume a role")


def _require_working_sts(answer: Answer) -> None:
    if answer.status >= 500 or answers.THROTTLING.fullmatch(answer.error.code):
        raise HostFault(f"AWS STS failed: {_describe(answer)}")


def _key_of(destination: Destination) -> Credentials:
    return Credentials(destination["access_key_id"], destination["secret_access_key"])


def _cache_key(destination: Destination) -> Hashable:
    """Return the key under which a destination's session is cached.

    The key includes the tenant's external id, so that no tenant gets another tenant's session.
    """
    return destination["role_arn"], destination[EXTERNAL_ID], _key_of(destination)


def _sts_call(action: str, **fields: str) -> Call:
    body = urlencode({"Action": action, "Version": "2011-06-15", **fields}).encode()
    headers = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
    return Call(f"sts:{action}", headers, body)


def _describe(answer: Answer) -> str:
    return f"HTTP {answer.status} {answer.error.code[:80]}".strip()
