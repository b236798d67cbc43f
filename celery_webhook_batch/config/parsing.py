"""Parsers for setting values, which accept the forms in which people type them.

Each parser returns the clean value, or raises `ValueError` with the end of a sentence, such as
"must be a mapping". `named` puts the setting's name in front. A parser that may be given a secret
never quotes its input.
"""

import datetime
import importlib.util
import ipaddress
import math
import os
import pkgutil
import re
import ssl
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from ..base.language import tr
from ..base.text import name_and_line
from ..errors import ConfigurationError

T = TypeVar("T")
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_TEN_YEARS = 10 * 365 * 86400
LANGUAGE_TAG = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{2,8}){0,3}", re.IGNORECASE | re.ASCII)


def named(name: str, parse: Callable[[Any], T], value: object) -> T:
    """Return `parse(value)`, and raise its `ValueError` as a `ConfigurationError`.

    The error's message starts with `name`, the setting or field that has the bad value.
    """
    try:
        return parse(value)
    except ValueError as error:
        raise ConfigurationError(f"{name} {error}.") from None


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _number(value: Any) -> float:
    """Convert a value to a float. Return NaN, which fails every range check, for a non-number."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def seconds(value: object, least: float = 0.001) -> float:
    """Parse a number of seconds or a `timedelta`, which must be between `least` and ten years."""
    number = value.total_seconds() if isinstance(value, datetime.timedelta) else _number(value)
    if not least <= number <= _TEN_YEARS:
        raise ValueError(f"must be a number of seconds, from {least} to ten years, not {value!r}")
    return number


def seconds_or_zero(value: object) -> float:
    return seconds(value, least=0)


def whole(least: int, most: int) -> Callable[[object], int]:
    """Return a parser for whole numbers from `least` to `most`, inclusive."""

    def parse(value: object) -> int:
        number = _number(value)
        if not (least <= number <= most and number.is_integer()):
            raise ValueError(f"must be a whole number from {least:,} to {most:,}, not {value!r}")
        return int(number)

    return parse


def count_or_auto(value: object) -> int | str:
    if str(value).strip().lower() == "auto":
        return "auto"
    try:
        return whole(0, 100)(value)
    except ValueError:
        raise ValueError(f'must be "auto" or a whole number from 0 to 100, not {value!r}') from None


def text(value: object) -> str:
    """Return a non-blank string without its surrounding whitespace, or raise `ValueError`."""
    if not isinstance(value, str) or not value.strip():
        if isinstance(value, str):
            raise ValueError(tr("cannot be empty"))
        raise ValueError(f"must be a non-empty string, not this {type(value).__name__}")
    return value.strip()


def long_secret(value: object) -> str:
    if len(secret := text(value)) < 16:
        raise ValueError("must be at least 16 random characters, or anyone could guess it")
    return secret


def one_line(value: object) -> str:
    """Parse a non-blank string, and replace each run of whitespace in it with one space."""
    return " ".join(text(value).split())


def boolean(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"must be true or false, not {value!r}")
    return word in ("true", "yes", "on", "1")


def pause_or_skip(value: object) -> str:
    word = str(value).strip().lower()
    if word not in ("pause", "skip"):
        raise ValueError(f'must be "pause" or "skip", not {value!r}')
    return word


def items(value: object) -> Iterable[object]:
    """Return the items of a setting that takes a list.

    The value may be a collection, a single item, or a string of items between commas or spaces.
    """
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value if isinstance(value, list | tuple | set | frozenset | range) else [value]


def language_tag(value: object) -> str:
    """Parse a language tag such as "pt_BR", and return it in the form "pt-br"."""
    if not LANGUAGE_TAG.fullmatch(tag := str(value).strip()):
        raise ValueError('must be a language tag, such as "de" or "pt-BR"')
    return tag.lower().replace("_", "-")


def language_tags(value: object) -> tuple[str, ...]:
    return tuple(map(language_tag, items(value)))


def statuses(value: object) -> tuple[int, ...]:
    """Parse a list of HTTP status codes, and return them sorted and without repeats."""
    try:
        return tuple(sorted(set(map(whole(200, 599), items(value)))))
    except ValueError:
        raise ValueError(f"must list HTTP statuses from 200 to 599, not {value!r}") from None


def rate(value: object) -> float:
    """Parse a rate limit such as "100/m", and return it in requests per second.

    As in Celery, a bare number is per second and 0 means no limit.
    """
    count, slash, unit = str(value).lower().partition("/")
    period = {"s": 1, "m": 60, "h": 3600}.get(unit.strip() if slash else "s", math.nan)
    per_second = _number(count) / period
    if not (per_second == 0 or 1 / _TEN_YEARS <= per_second < math.inf):
        raise ValueError(
            tr(
                'must be requests per second, minute or hour, as in "5/s", "100/m" or "1000/h", '
                "not {value}",
                value=repr(value),
            )
        )
    return per_second


def key_prefix(value: object) -> str:
    """Parse the prefix of this package's Redis keys."""
    prefix = text(value)
    if "{" in prefix or "}" in prefix:
        raise ValueError("cannot hold braces, which Redis Cluster reads as a hash tag")
    return prefix


def networks(value: object) -> tuple[Network, ...]:
    try:
        return tuple(ipaddress.ip_network(str(item).strip(), strict=False) for item in items(value))
    except ValueError as error:
        raise ValueError(f'must list CIDRs such as "127.0.0.0/8": {error}') from None


def _path(value: object) -> str:
    return os.path.expanduser(text(os.fspath(value) if isinstance(value, os.PathLike) else value))


def folder(value: object) -> str:
    """Return the absolute path of an existing folder, or raise `ValueError`."""
    if not os.path.isdir(path := _path(value)):
        raise ValueError(f"must be a folder, and {path!r} is not one")
    return os.path.abspath(path)


def certificate_file(value: object) -> str:
    """Return the path of a file after checking that it holds PEM certificates."""
    path = _path(value)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        raise ValueError(f"must be a file of PEM certificates; {path!r} gave: {error}") from None
    return path


@contextmanager
def _importable(module: str) -> Iterator[None]:
    """Add the working directory to `sys.path` during the block, if `module` is not found otherwise.

    The `celery` command adds that directory only while Celery imports the application's modules. A
    module that a setting names may be imported later, when the directory is no longer on the path.
    """
    if module in sys.modules or importlib.util.find_spec(module):
        yield
        return
    sys.path.append(folder := os.getcwd())
    try:
        yield
    finally:
        sys.path.remove(folder)


def imported(value: object) -> object:
    """Import and return the object that a dotted path names. Return other values unchanged."""
    if isinstance(value, str) and (path := re.fullmatch(r"(\w+)([.:]\w+)+", value.strip())):
        try:
            with _importable(path[1]):
                value = _resolve(path[0])
        except (ImportError, AttributeError, ConfigurationError) as error:
            raise ValueError(f"could not be imported: {error}") from None
        except Exception as error:
            raise ValueError(f"could not be imported: {name_and_line(error)}") from None
    return value


def _resolve(path: str) -> object:
    """Return the object that a dotted path names, or raise the error that keeps it from loading."""
    try:
        return pkgutil.resolve_name(path)
    except AttributeError as error:
        # `resolve_name` reports a module whose own import fails as an attribute that is missing.
        package = error.obj
        if hasattr(package, "__path__") and importlib.util.find_spec(
            module := f"{getattr(package, '__name__', '')}.{error.name}"
        ):
            importlib.import_module(module)
        raise


def function(value: object) -> Callable[..., Any]:
    """Return a callable, given either the callable itself or its dotted path."""
    if not callable(target := imported(value)):
        raise ValueError("must be a callable or its dotted path")
    return target


def mapping_or_function(value: object) -> Mapping[Any, Any] | Callable[..., Any]:
    """Parse the setting `endpoints`, which is a mapping from app id to endpoint, or a function.

    The function looks up an endpoint by its app id. It may be given as a dotted path.
    """
    if callable(value) or (isinstance(value, str) and "{" not in value):
        return function(value)
    if not isinstance(value, Mapping):
        raise ValueError("must map app ids to endpoints, or be a callable or its dotted path")
    return value


#: Parses a number of bytes, of at most 256 MiB.
size = whole(1, 256 * 2**20)
