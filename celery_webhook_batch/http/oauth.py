"""OAuth2 client credentials (RFC 6749, section 4.4): getting a token, and keeping it."""

import base64
import json
import re
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import quote_plus, urlencode

from ..config.credentials import OAuth2
from .response import Response
from .streams import remaining

#: Takes headers and a body, and posts them to the token's URL.
Post = Callable[[dict[str, str], bytes], Response]

#: For a token that comes with no lifetime, and how long before its end one is renewed.
_USUAL_LIFETIME, _MARGIN = 3600, 60
_MOST_TOKENS = 10_000


class NoToken(ValueError):
    """The server gave none. The message never quotes more than its error code."""


@dataclass(repr=False)
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    token: str = ""
    renew_at: float = 0


class Tokens:
    def __init__(self) -> None:
        self._slot: Callable[[Hashable], _Slot] = lru_cache(_MOST_TOKENS)(lambda _: _Slot())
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
                now, slot.renew_at = time.monotonic(), 0
                slot.token, lifetime = _read(_ask(client, post))
                slot.renew_at = now + lifetime - min(_MARGIN, lifetime / 10)
            return slot.token
        finally:
            slot.lock.release()


def _ask(client: OAuth2, post: Post) -> Response:
    form = {"grant_type": "client_credentials", **({"scope": client.scope} if client.scope else {})}
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
    pair = f"{quote_plus(client.client_id)}:{quote_plus(client.client_secret)}".encode()
    basic = {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
    response = post(headers | basic, urlencode(form).encode())
    if response.status not in (400, 401):
        return response
    # The RFC's other way, which is the only one that some servers know.
    form |= {"client_id": client.client_id, "client_secret": client.client_secret}
    return post(headers, urlencode(form).encode())


def _read(response: Response) -> tuple[str, float]:
    answer, lifetime = {}, float(_USUAL_LIFETIME)
    with suppress(ValueError, TypeError, RecursionError, OverflowError):
        answer = dict(json.loads(response.body))
        lifetime = float(answer.get("expires_in") or lifetime)
    if not 200 <= response.status < 300:
        code = re.fullmatch(
            r"(invalid|unauthorized|unsupported)_[a-z_]{1,12}", str(answer.get("error"))
        )
        raise NoToken(f"HTTP {response.status}" + (f", {code[0]}" if code else ""))
    token = answer.get("access_token")
    if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
        raise NoToken("the response has no access_token that can be used")
    return token, lifetime
