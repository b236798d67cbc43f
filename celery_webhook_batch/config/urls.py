"""Parses HTTP URLs into the parts that a request needs.

No error in this module quotes the URL, which may hold a password or a token.
"""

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
    """A parsed HTTP or HTTPS URL. Its `repr` shows only the origin."""

    scheme: str
    host: str
    port: int
    #: The path and the query, percent-encoded.
    target: str
    #: The URL's `user:password`, percent-decoded.
    credentials: bytes | None

    @property
    def address(self) -> str:
        """Return `host:port`, with brackets around an IPv6 address."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @cached_property
    def authority(self) -> str:
        """Return the host, followed by the port unless that is the scheme's default."""
        return self.address.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @cached_property
    def origin(self) -> str:
        """Return the scheme, host and port, as in "https://example.com".

        The rest of a URL is not safe to show, since paths and queries can hold tokens.
        """
        return f"{self.scheme}://{self.authority}"

    @property
    def basic_auth(self) -> str | None:
        """Return the `Authorization` header's value for the URL's credentials, if it has any."""
        if self.credentials is None:
            return None
        return "Basic " + base64.b64encode(self.credentials).decode()

    def __repr__(self) -> str:
        return f"<{self.origin}/...>"


def _ascii_host(host: str) -> str:
    """Return a host name or an IP address in ASCII, or raise `ValueError` if it is invalid."""
    if ":" in host:
        return str(ipaddress.IPv6Address(host))
    if not host.isascii():
        # Not the standard library's codec, which would send straße.example to strasse.example.
        host = idna.encode(host, uts46=True).decode()
    if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", host):
        raise ValueError
    return host


def reads_as_a_password(url: str) -> bool:
    """Return whether the URL seems to have an unescaped `/`, `?` or `#` in its password.

    Given `https://bot:12#ab@shop.test`, a parser stops at the `#` and takes `bot` for the host. The
    user name would then be displayed as the host. Requests would go to that wrong host, and could
    carry the rest of the password.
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
        return False  # The @ is in a query's value, such as an email address.
    if has_a_domain and rest.startswith("/"):
        return bool(re.search(r"@[\w-]+(\.[\w-]+)+([:/?#]|$)", rest))
    # What remains is taken for a password, except for a path like /users/@me.
    return not re.fullmatch(r"[^@]*/@[\w-]+([/?][^@]*)?", rest)


def parse_url(value: object) -> Url:
    """Parse an http:// or https:// URL, or raise `ValueError` without quoting the URL."""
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
    """Parse the base URL of the portal or the API. Return it with a final slash and no query."""
    url = parse_url(value)
    return url.origin + url.target.partition("?")[0].rstrip("/") + "/"


def link_url(value: object) -> str:
    """Parse the full address of a page that customers get a link to. Keep its query and anchor."""
    url = parse_url(value)
    if url.credentials is not None:
        raise ValueError("cannot hold a user name or a password, since customers see it")
    anchor = quote(urlsplit(str(value).strip()).fragment, safe="%/?:@!$&'()*+,;=")
    return url.origin + url.target + f"#{anchor}" * bool(anchor)


def frame_ancestors(value: object) -> tuple[str, ...]:
    """Parse a list of origins into the sources of a CSP `frame-ancestors` directive."""
    return tuple(_frame_ancestor(str(item).strip().lower()) for item in parsing.items(value))


def _frame_ancestor(source: str) -> str:
    if source.strip("'") == "self":
        return "'self'"
    try:
        origin = parse_url(source.replace("://*.", "://", 1)).origin
    except ValueError:
        raise ValueError(
            'must list origins such as "https://app.example.com", "https://*.example.com" or "self"'
        ) from None
    return origin.replace("://", "://*.") if "://*." in source else origin


def hosts(value: object) -> tuple[str, ...]:
    """Parse a list of host names. An item may also be a URL, of which only the host is kept."""
    entries = (str(entry).strip() for entry in parsing.items(value))
    return tuple(
        parse_url(entry if "://" in entry else f"https://{entry}").host for entry in entries
    )
