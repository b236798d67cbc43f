"""OAuth2 client credentials (RFC 6749, section 4.4): getting a token, and keeping it."""

import base64
import json
import math
import re
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import quote_plus, urlencode

from ..config.credentials import OAuth2
from .excerpt import hide
from .response import EndpointResponse
from .retry_after import retry_after
from .streams import remaining

#: Takes headers and a body, and posts them to the token's URL.
Post = Callable[[dict[str, str], bytes], EndpointResponse]

#: For a token that comes with no lifetime, and how long before its end one is renewed.
_USUAL_LIFETIME, _MARGIN = 3600, 60
#: After a new token did not help an endpoint, the next is not fetched for so long. It doubles.
_FIRST_PAUSE, _LONGEST_PAUSE = 60, 900
_MOST_TOKENS = 10_000


class NoToken(ValueError):
    """The server gave none. The message never quotes more than its error code."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        #: As the value of a `Retry-After` header.
        self.retry_after = str(math.ceil(wait)) if wait else None


@dataclass(repr=False)
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    token: str = ""
    renew_at: float = 0
    #: Which of `_ways` gave the last token.
    way: int = 0
    #: Until when the server has asked to be left alone, and with which answer.
    not_before: float = 0
    refusal: str = ""


@dataclass
class Renewals:
    """Keeps an endpoint that takes no token at all from costing a new one at each attempt."""

    _pause: float = 0
    _not_before: float = 0

    @property
    def are_allowed(self) -> bool:
        return time.monotonic() >= self._not_before

    def note(self, *, token_was_taken: bool) -> None:
        if token_was_taken:
            self._pause = self._not_before = 0
        elif self.are_allowed:
            self._pause = min(self._pause * 2 or _FIRST_PAUSE, _LONGEST_PAUSE)
            self._not_before = time.monotonic() + self._pause


class Tokens:
    def __init__(self) -> None:
        self._slot: Callable[[Hashable], _Slot] = lru_cache(_MOST_TOKENS)(lambda _: _Slot())
        self.renewals: Callable[[Hashable], Renewals] = lru_cache(_MOST_TOKENS)(
            lambda _: Renewals()
        )
        self._lock = threading.Lock()

    def get(
        self, owner: Hashable, client: OAuth2, post: Post, deadline: float, refused: str
    ) -> str:
        """Of the threads that need one, one asks. A token that was `refused` is not given again."""
        with self._lock:
            slot = self._slot(owner)
        if not slot.lock.acquire(timeout=remaining(deadline)):
            raise TimeoutError
        try:
            if slot.token == refused or time.monotonic() >= slot.renew_at:
                _renew(slot, client, post)
            return slot.token
        finally:
            slot.lock.release()


def _ways(client: OAuth2) -> list[tuple[dict[str, str], bytes]]:
    """The requests for a token. Many servers take the client's secret in only one of these ways."""
    form: dict[str, Any] = {"grant_type": "client_credentials"}
    form |= ({"scope": client.scope} if client.scope else {}) | dict(client.params)
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
    # Percent-encoded as the RFC says, and as they are.
    pairs = [f"{quote_plus(client.client_id)}:{quote_plus(client.client_secret)}"]
    pairs += [f"{client.client_id}:{client.client_secret}"]
    basic = [
        (headers | {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}, form)
        for pair in dict.fromkeys(pairs)
    ]
    in_body = form | {"client_id": client.client_id, "client_secret": client.client_secret}
    return [
        (its_headers, urlencode(fields, doseq=True).encode())
        for its_headers, fields in (basic[0], (headers, in_body), *basic[1:])
    ]


def _renew(slot: _Slot, client: OAuth2, post: Post) -> None:
    now, slot.renew_at = time.monotonic(), 0
    if now < slot.not_before:
        raise NoToken(slot.refusal, slot.not_before - now)
    ways, problems, wait = _ways(client), {}, 0.0
    for way in sorted(range(len(ways)), key=lambda one: one != slot.way):
        response = post(*ways[way])
        answer = _json_object(response.body)
        token, is_success = answer.get("access_token"), 200 <= response.status < 300
        if is_success and isinstance(token, str) and re.fullmatch(r"[!-~]+", token):
            lifetime = _lifetime(answer)
            slot.token, slot.way = token, way
            slot.renew_at = now + lifetime - min(_MARGIN, lifetime / 10)
            return
        problems[_problem(response.status, answer, client)] = way
        wait = retry_after(response.headers.get("retry-after"))
        if wait or not (is_success or response.status in (400, 401, 403)):
            break
    slot.refusal, slot.not_before = "; ".join(problems), time.monotonic() + wait
    raise NoToken(slot.refusal, wait)


def _json_object(body: bytes) -> dict[str, Any]:
    with suppress(ValueError, TypeError, RecursionError):
        return dict(json.loads(body))
    return {}


def _lifetime(answer: dict[str, Any]) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        return float(answer.get("expires_in") or _USUAL_LIFETIME)
    return _USUAL_LIFETIME


def _problem(status: int, answer: dict[str, Any], client: OAuth2) -> str:
    code = answer.get("error")
    if isinstance(code, str) and re.fullmatch(r"[\w.:-]{1,64}", code, re.ASCII):
        return f"HTTP {status}, {hide(code, client.confidential)}"
    if 200 <= status < 300:
        return "the response has no access_token that can be used"
    return f"HTTP {status}"
