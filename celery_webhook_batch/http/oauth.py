"""Fetches and caches OAuth2 tokens with the client credentials grant (RFC 6749, section 4.4)."""

import base64
import json
import math
import re
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote_plus, urlencode

from ..config.credentials import OAuth2
from .excerpt import hide
from .renewing import RenewingCache
from .response import EndpointResponse
from .retry_after import retry_after

#: Takes headers and a body, posts them to the token URL, and returns the response.
Post = Callable[[dict[str, str], bytes], EndpointResponse]

#: In seconds: the lifetime assumed for a token that states none, and how long before its expiry a
#: token is renewed.
_DEFAULT_LIFETIME, _RENEWAL_MARGIN = 3600, 60
#: If an endpoint rejects a new token too, no replacement is fetched for this many seconds. The
#: pause doubles each time, up to the second value.
_FIRST_PAUSE, _LONGEST_PAUSE = 60, 900
_MOST_TOKENS = 10_000


class NoToken(ValueError):
    """The token server returned no token. The message quotes at most the server's error code."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        #: How long the server asked clients to wait, as the value of a `Retry-After` header.
        self.retry_after = str(math.ceil(wait)) if wait else None


@dataclass
class _TokenServer:
    """The state that is kept for one OAuth2 client between its requests to the token server.

    It says which way of sending the client's secret worked last, and how long to wait before the
    next request.
    """

    #: The index in `_token_requests` of the request that got the last token.
    way: int = 0
    #: The time before which the server has asked for no requests, and the error that it returned.
    not_before: float = 0
    error: str = ""


@dataclass
class Renewals:
    """Limits how often a rejected OAuth2 token is replaced for one endpoint.

    Otherwise an endpoint that rejects every token would cause a token request at each attempt.
    """

    _pause: float = 0
    _not_before: float = 0

    @property
    def are_allowed(self) -> bool:
        return time.monotonic() >= self._not_before

    def note(self, *, token_was_accepted: bool) -> None:
        """Record whether the endpoint accepted its OAuth2 token.

        After a rejection, a rejected token is not replaced for a while. That delay doubles each
        time, up to a limit, and an accepted token resets it.
        """
        if token_was_accepted:
            self._pause = self._not_before = 0
        elif self.are_allowed:
            self._pause = min(self._pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)
            self._not_before = time.monotonic() + self._pause


class Tokens:
    """A cache of OAuth2 access tokens, which the threads of a process share."""

    def __init__(self) -> None:
        self._tokens = RenewingCache[str]()
        self._servers: Callable[[Hashable], _TokenServer] = lru_cache(_MOST_TOKENS)(
            lambda _: _TokenServer()
        )
        self.renewals: Callable[[Hashable], Renewals] = lru_cache(_MOST_TOKENS)(
            lambda _: Renewals()
        )

    def get(
        self, owner: Hashable, client: OAuth2, post: Post, deadline: float, refused: str
    ) -> str:
        """Return the token cached under `owner`, and fetch a new one first if that is needed.

        A token is replaced if it is about to expire or equals `refused`, the token that the
        endpoint has just rejected. One thread fetches while the others wait. Raises `NoToken` or
        `OSError`.
        """
        return self._tokens.get(
            owner, lambda: _fetch(self._servers(owner), client, post), deadline, refused
        )


def _token_requests(client: OAuth2) -> list[tuple[dict[str, str], bytes]]:
    """Return the headers and the body for each way to ask for a token.

    Many servers accept the client's secret in only one way: by Basic authentication or in the body.
    """
    form: dict[str, Any] = {"grant_type": "client_credentials"}
    form |= ({"scope": client.scope} if client.scope else {}) | dict(client.params)
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
    # For Basic authentication: first percent-encoded as the RFC says, then unencoded.
    pairs = [f"{quote_plus(client.client_id)}:{quote_plus(client.client_secret)}"]
    pairs += [f"{client.client_id}:{client.client_secret}"]
    basic = [
        (headers | {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}, form)
        for pair in dict.fromkeys(pairs)
    ]
    in_body = form | {"client_id": client.client_id, "client_secret": client.client_secret}
    return [
        (request_headers, urlencode(fields, doseq=True).encode())
        for request_headers, fields in (basic[0], (headers, in_body), *basic[1:])
    ]


def _fetch(server: _TokenServer, client: OAuth2, post: Post) -> tuple[str, float]:
    """Return a new token and for how many seconds to use it, or raise `NoToken`.

    Each way of sending the client's secret is tried, starting with the one that worked last.
    """
    if (wait := server.not_before - time.monotonic()) > 0:
        raise NoToken(server.error, wait)
    ways, problems = _token_requests(client), []
    for way in sorted(range(len(ways)), key=lambda index: index != server.way):
        response = post(*ways[way])
        answer = _json_object(response.body)
        token, is_success = answer.get("access_token"), 200 <= response.status < 300
        if is_success and isinstance(token, str) and re.fullmatch(r"[!-~]+", token):
            server.way, lifetime = way, _lifetime(answer)
            return token, lifetime - min(_RENEWAL_MARGIN, lifetime / 10)
        problems.append(_describe_failure(response.status, answer, client))
        wait = retry_after(response.headers.get("retry-after"))
        if wait or not (is_success or response.status in (400, 401, 403)):
            break
    server.error, server.not_before = "; ".join(dict.fromkeys(problems)), time.monotonic() + wait
    raise NoToken(server.error, wait)


def _json_object(body: bytes) -> dict[str, Any]:
    with suppress(ValueError, TypeError, RecursionError):
        return dict(json.loads(body))
    return {}


def _lifetime(answer: dict[str, Any]) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        return float(answer.get("expires_in") or _DEFAULT_LIFETIME)
    return _DEFAULT_LIFETIME


def _describe_failure(status: int, answer: dict[str, Any], client: OAuth2) -> str:
    """Describe a failed token response, quoting nothing from it but a well-formed error code."""
    code = answer.get("error")
    if isinstance(code, str) and re.fullmatch(r"[\w.:-]{1,64}", code, re.ASCII):
        return f"HTTP {status}, {hide(code, client.confidential)}"
    if 200 <= status < 300:
        return "the response has no access_token that can be used"
    return f"HTTP {status}"
