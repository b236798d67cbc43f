"""A catch-all route for paths under the API's prefix that no other URL pattern matches.

Django uses the first pattern that matches. A plain catch-all would therefore hide any of the
project's patterns that have the same prefix and come after the API's.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from functools import lru_cache

from django.urls import (
    ResolverMatch,
    URLResolver,
    get_resolver,
    get_urlconf,
    is_valid_path,
    register_converter,
)
from django.urls.converters import StringConverter

from ....web.api.routes import NO_SUCH_PATH, find

_CONVERTER = "webhook_batch_unclaimed"
ROUTE = f"<{_CONVERTER}:rest>"

#: True while other patterns are being tested, so that the catch-all does not match meanwhile.
_is_probing = ContextVar("webhook_batch_is_probing", default=False)


class _UnclaimedPathConverter(StringConverter):
    """A path converter for the webhook API's catch-all URL pattern.

    It matches any text, but declines a path that another URL pattern may match.
    """

    regex = ".*"

    def to_python(self, value: str) -> str:
        if _is_probing.get() or _may_be_claimed(value):
            raise ValueError  # Django goes on to the next pattern.
        return value


def _may_be_claimed(rest: str) -> bool:
    """Return whether another URL pattern may match `rest`, the path after the API's prefix.

    Django does not tell a converter the prefix, so it is read from the URL patterns. If the prefix
    has a variable, the full path is unknown and the answer is true.
    """
    token = _is_probing.set(True)
    try:
        prefixes = list(map(_prefix_of, _api_mounts(get_resolver(get_urlconf()))))
        return not prefixes or any(
            prefix is None or _has_a_pattern(f"/{prefix}{rest}", is_api_path=bool(find(rest)))
            for prefix in prefixes
        )
    finally:
        _is_probing.reset(token)


def _has_a_pattern(path: str, *, is_api_path: bool) -> bool:
    """Return whether one of the application's own URL patterns matches the path.

    Normally the path is tried both as it is and with a slash appended. `is_api_path` means that the
    path is a webhook API route plus a trailing slash. Such a path is tried only as it is, and a
    match by a catch-all pattern, such as a front end's, is ignored.
    """

    def pattern_for(suffix: str) -> str | None:
        match = is_valid_path(path + suffix, get_urlconf())
        return match.route if isinstance(match, ResolverMatch) else None

    if is_api_path:
        return pattern_for("") not in (None, pattern_for(NO_SUCH_PATH))
    return pattern_for("") is not None or pattern_for("/") is not None


@lru_cache(maxsize=16)
def _api_mounts(root: URLResolver) -> list[tuple[URLResolver, ...]]:
    """Return the chain of `include`s that leads to each place where the API is mounted."""

    def search(resolver: URLResolver) -> Iterator[tuple[URLResolver, ...]]:
        for child in resolver.url_patterns:
            if isinstance(child, URLResolver):
                yield from ((child, *includes) for includes in search(child))
            elif str(child.pattern) == ROUTE:
                yield ()

    return list(search(root))


def _prefix_of(includes: tuple[URLResolver, ...]) -> str | None:
    """Return the path prefix that these nested `include`s add, or `None` if it can vary."""
    parts = [str(include.pattern).removeprefix("^") for include in includes]
    is_literal = all(
        include.pattern.match(part) == ("", (), {})
        for include, part in zip(includes, parts, strict=True)
    )
    return "".join(parts) if is_literal else None


register_converter(_UnclaimedPathConverter, _CONVERTER)
