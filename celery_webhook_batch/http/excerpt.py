"""Turns a response into a short text for people to read, with any secrets masked."""

import html
import re
import zlib
from collections.abc import Iterable, Sequence
from urllib.parse import unquote, urljoin

from ..config.endpoint import Endpoint
from ..config.secrets import without_prefix
from ..config.urls import Url, parse_url
from .response import MAX_BODY_BYTES, EndpointResponse

EXCERPT_LENGTH = 500
_SHORTEST_SECRET = 4
# A part of a secret that is long enough to be masked on its own.
_TOKEN = re.compile(r"[\w-]{8,}")

# Matches a JSON escape with any number of backslashes, since JSON may be quoted inside JSON.
_JSON_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|(?=\W))")
_CHARSET = re.compile(r';\s*charset\s*=\s*"?([\w.:-]+)', re.IGNORECASE | re.ASCII)


def describe_redirect(response: EndpointResponse, url: Url) -> str | None:
    """Describe in words where a redirect points, or return `None` if the response is no redirect.

    Only the target's origin is named, because a path or a query may hold a token.
    """
    if not (300 <= response.status < 400 and (location := response.headers.get("location"))):
        return None
    try:
        destination = parse_url(urljoin(url.origin + url.target, location))
    except ValueError:
        return "a redirect to an invalid URL"
    if destination.target == url.target:
        return f"a redirect to the same path at {destination.origin}"
    if destination.target.partition("?")[0] == url.target.partition("?")[0] + "/":
        return f"a redirect to the same path with a trailing slash at {destination.origin}"
    return f"a redirect to another path at {destination.origin}"


def body_text(response: EndpointResponse) -> str:
    """Return the response's body as text, decompressed and decoded as its headers say."""
    body, encoding = response.body, response.headers.get("content-encoding", "identity").lower()
    charset = _CHARSET.search(response.headers.get("content-type", ""))
    try:
        # The request asks for no compression, but some servers compress all the same.
        if encoding != "identity":
            body = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(body, MAX_BODY_BYTES)
        return body.decode(charset[1] if charset else "utf-8", "replace")
    except (zlib.error, LookupError, ValueError):
        return "(a body in an encoding that cannot be shown)"


def redact(text: str, endpoint: Endpoint, proxy: Url | None, signed: Iterable[str]) -> str:
    """Return the start of a response's text, with any secret that the endpoint echoed masked.

    `signed` has further values to mask: a custom signer's headers and the OAuth2 token.
    """
    values = [value for name, value in endpoint.headers.items() if name.lower() != "content-type"]
    values += [*signed, *map(without_prefix, endpoint.secrets)]
    if endpoint.oauth2:
        values += endpoint.oauth2.confidential
    for url in filter(None, (endpoint.location, proxy)):
        if url.credentials:
            values += [
                url.basic_auth or "",
                *url.credentials.decode(errors="replace").split(":", 1),
            ]
    path, _, query = endpoint.location.target.partition("?")
    values += [pair.split("=", 1)[-1] for pair in query.split("&")]
    # A short segment of letters alone is a word such as "hooks", which an answer may well use.
    values += [path, *(part for part in path.split("/") if len(part) >= 8 or not part.isalpha())]
    return hide(text, values)[:EXCERPT_LENGTH]


def hide(text: str, values: Sequence[str]) -> str:
    """Replace each of `values` in the text with `***`, even if escaped for JSON, HTML or a URL."""
    forms = set[str]()
    for value in values:
        if len(value) >= _SHORTEST_SECRET:
            forms.update((value, _unescaped(value)), _TOKEN.findall(value))
    hidden = sorted(
        (form for form in forms if len(form) >= _SHORTEST_SECRET), key=len, reverse=True
    )
    plain = _unescaped(text)
    if plain != text and any(plain.count(value) > text.count(value) for value in hidden):
        text = plain
    for value in hidden:
        text = text.replace(value, "***")
    return text


def _unescaped(text: str) -> str:
    if "\\" in text:
        text = _JSON_ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else "", text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unquote(html.unescape(text))
