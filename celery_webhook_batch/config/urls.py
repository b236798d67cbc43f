"""Splits an HTTP URL into what a request needs. No error here quotes the URL."""

import base64
import ipaddress
import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, unquote_to_bytes, urlsplit

import idna

from ..base.language import number, tr
from . import parsing

MAX_URL_LENGTH = 8000
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, repr=False)
class Url:
    scheme: str
    host: str
    port: int
    #: The path and the query, percent-encoded.
    target: str
    credentials: bytes | None

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @cached_property
    def authority(self) -> str:
        return self.address.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @cached_property
    def origin(self) -> str:
        """All that is safe to show: tokens live in paths and queries too."""
        return f"{self.scheme}://{self.authority}"

    @property
    def basic_auth(self) -> str | None:
        if self.credentials is None:
            return None
        return "Basic " + base64.b64encode(self.credentials).decode()

    def __repr__(self) -> str:
        return f"<{self.origin}/...>"


def _ascii_host(host: str) -> str:
    if ":" in host:
        return str(ipaddress.IPv6Address(host))
    if not host.isascii():
        # Not the standard library's codec, which would send straße.example to strasse.example.
        host = idna.encode(host, uts46=True).decode()
    if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", host):
        raise ValueError
    return host


def reads_as_a_password(url: str) -> bool:
    """Whether a `/`, `?` or `#` in a password has cut the host short, as in `bot:12#ab@shop.test`.

    The user would then be taken for the host, be shown as such, and be sent the rest.
    """
    authority, rest = re.split(r"(?=[/?#])|$", url.partition("://")[2], maxsplit=1)
    if "@" not in rest:
        return False
    if re.fullmatch(r"(localhost|[\d.]+|\[.*\])(:\d+)?", authority, re.IGNORECASE):
        return False
    has_a_domain = "." in authority.rpartition("@")[2]
    if ":" not in authority:
        return not has_a_domain and not rest.startswith("/")
    if has_a_domain and re.match(r"(/[^?#@]*)\?[^#@]*=", rest):
        return False  # A query's value, such as an email address.
    if has_a_domain and rest.startswith("/"):
        return bool(re.search(r"@[\w-]+(\.[\w-]+)+([:/?#]|$)", rest))
    return not re.fullmatch(r"[^@]*/@[\w-]+([/?][^@]*)?", rest)  # Only a path like /users/@me.


def parse_url(value: object) -> Url:
    if isinstance(value, Url):
        return value
    url = parsing.text(value)
    if len(url) > MAX_URL_LENGTH:
        raise ValueError(tr("is longer than {most} characters", most=number(MAX_URL_LENGTH)))
    if not url.isprintable():
        raise ValueError(tr("holds a line break or another control character"))
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError(tr("must start with https:// or http://"))
    try:
        parts = urlsplit(url)
        host, port = _ascii_host(parts.hostname or ""), parts.port
        if port == 0 or reads_as_a_password(url):
            raise ValueError
    except ValueError:
        raise ValueError(
            tr(
                "needs a valid host and port (percent-encode any / ? # [ ] in a password, and any "
                "@ in a path)"
            )
        ) from None
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    credentials = None
    if parts.username is not None:
        credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return Url(
        parts.scheme,
        host,
        port or _DEFAULT_PORTS[parts.scheme],
        quote(target, safe="%/?:@!$&'()*+,;=[]"),
        credentials,
    )


def page_url(value: object) -> str:
    """Of a page that others stand under, and so with a slash at its end."""
    url = parse_url(value)
    return url.origin + url.target.partition("?")[0].rstrip("/") + "/"


def frame_ancestors(value: object) -> tuple[str, ...]:
    """As a Content-Security-Policy lists them."""
    return tuple(_frame_ancestor(str(one).strip().lower()) for one in parsing.items(value))


def _frame_ancestor(given: str) -> str:
    if given.strip("'") == "self":
        return "'self'"
    try:
        origin = parse_url(given.replace("://*.", "://", 1)).origin
    except ValueError:
        raise ValueError(
            'must list origins such as "https://app.example.com", "https://*.example.com" or "self"'
        ) from None
    return origin.replace("://", "://*.") if "://*." in given else origin


def hosts(value: object) -> tuple[str, ...]:
    """Each may be typed as a URL."""
    given = (str(one).strip() for one in parsing.items(value))
    return tuple(parse_url(one if "://" in one else f"https://{one}").host for one in given)
