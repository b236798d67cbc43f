"""A route for the paths under the API's prefix that no other URL pattern has.

Django takes the first pattern that matches. So a plain catch-all would hide the project's own
patterns with the same prefix, if they come after ours.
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

_is_probing = ContextVar("webhook_batch_is_probing", default=False)


class _Unclaimed(StringConverter):
    regex = ".*"

    def to_python(self, value: str) -> str:
        if _is_probing.get() or _may_be_claimed(value):
            raise ValueError  # Django goes on to the next pattern.
        return value


def _may_be_claimed(rest: str) -> bool:
    """Return whether another pattern has this path, or has it with the slash that Django appends.

    A catch-all, such as a front end's, does not get one of our own paths with a slash at its end.
    A converter is not told the prefix. It is read from the patterns, unless it has a variable.
    """
    token = _is_probing.set(True)
    try:
        prefixes = list(map(_prefix_of, _mounts(get_resolver(get_urlconf()))))
        return not prefixes or any(
            prefix is None or _has_a_pattern(f"/{prefix}{rest}", is_ours=bool(find(rest)))
            for prefix in prefixes
        )
    finally:
        _is_probing.reset(token)


def _has_a_pattern(path: str, *, is_ours: bool) -> bool:
    def pattern_for(ending: str) -> str | None:
        match = is_valid_path(path + ending, get_urlconf())
        return match.route if isinstance(match, ResolverMatch) else None

    if is_ours:
        return pattern_for("") not in (None, pattern_for(NO_SUCH_PATH))
    return pattern_for("") is not None or pattern_for("/") is not None


@lru_cache(maxsize=16)
def _mounts(root: URLResolver) -> list[tuple[URLResolver, ...]]:
    """Return, for each place where the API is included, the includes that lead there."""

    def search(resolver: URLResolver) -> Iterator[tuple[URLResolver, ...]]:
        for child in resolver.url_patterns:
            if isinstance(child, URLResolver):
                yield from ((child, *includes) for includes in search(child))
            elif str(child.pattern) == ROUTE:
                yield ()

    return list(search(root))


def _prefix_of(includes: tuple[URLResolver, ...]) -> str | None:
    parts = [str(include.pattern).removeprefix("^") for include in includes]
    is_literal = all(
        include.pattern.match(part) == ("", (), {})
        for include, part in zip(includes, parts, strict=True)
    )
    return "".join(parts) if is_literal else None


register_converter(_Unclaimed, _CONVERTER)
