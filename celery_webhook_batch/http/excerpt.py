"""Turns a response into a short text for people, with no secret in it."""

import html
import re
import zlib
from collections.abc import Iterable, Sequence
from email.message import Message
from urllib.parse import unquote, urljoin

from ..config.endpoint import Endpoint
from ..config.secrets import without_prefix
from ..config.urls import Url, parse_url
from .response import MAX_BODY_BYTES, EndpointResponse

EXCERPT_LENGTH = 500

# With any number of backslashes, since JSON may be quoted inside JSON.
_JSON_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|(?=\W))")


def redirect(response: EndpointResponse, url: Url) -> str | None:
    """Where a redirect points. Only its origin is named, since tokens live in paths and queries."""
    if not (300 <= response.status < 400 and (location := response.headers.get("location"))):
        return None
    try:
        there = parse_url(urljoin(url.origin + url.target, location))
    except ValueError:
        return "a redirect to an invalid URL"
    if there.target == url.target:
        return f"a redirect to the same path at {there.origin}"
    if there.target.partition("?")[0] == url.target.partition("?")[0] + "/":
        return f"a redirect to the same path with a trailing slash at {there.origin}"
    return f"a redirect to another path at {there.origin}"


def body_text(response: EndpointResponse) -> str:
    body, encoding = response.body, response.headers.get("content-encoding", "identity").lower()
    media = Message()
    media["content-type"] = response.headers.get("content-type", "")
    try:
        if encoding != "identity":  # We ask for none, and some servers compress all the same.
            body = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(body, MAX_BODY_BYTES)
        return body.decode(media.get_content_charset("utf-8"), "replace")
    except (zlib.error, LookupError, ValueError):
        return "(a body in an encoding that cannot be shown)"


def redact(text: str, endpoint: Endpoint, proxy: Url | None, signed: Iterable[str]) -> str:
    """The start of `text`, less anything confidential that the endpoint echoed."""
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
    """Blank these values in a text, also where JSON, HTML or a URL has escaped them."""
    parts = [part for value in values for part in re.findall(r"[\w-]{8,}", value)]
    forms = {form for value in (*values, *parts) for form in (value, _unescaped(value))}
    hidden = sorted((form for form in forms if len(form) >= 4), key=len, reverse=True)
    plain = _unescaped(text)
    if plain != text and any(plain.count(value) > text.count(value) for value in hidden):
        text = plain
    for value in hidden:
        text = text.replace(value, "***")
    return text


def _unescaped(text: str) -> str:
    if "\\" in text:
        text = _JSON_ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unquote(html.unescape(text))
