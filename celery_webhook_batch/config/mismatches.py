"""Says where data does not fit the class of a typed event, without quoting any of the data.

Pydantic's and the schema validator's own messages can quote a value, which may be personal data or
a secret. So can a key of a mapping, such as an email address.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

import jsonschema_rs
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType

_MOST_PROBLEMS = 10
#: The errors whose messages Pydantic writes, and the parts of those that come from the class.
_PYDANTICS_ERRORS = frozenset(get_args(ErrorType)) - {"value_error", "assertion_error"}
_FROM_THE_CLASS = frozenset(
    {"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "actual_length", "pattern"}
    | {"expected", "class_name", "field_type", "max_digits", "decimal_places", "discriminator"}
)


class Mismatch(ValueError):
    """Data does not fit its class. The message names each wrong field, but none of the values."""


class Mismatches:
    """Builds the `Mismatch` errors of one class."""

    def __init__(self, schemas: Iterable[Mapping[str, Any]]) -> None:
        """Take the class's JSON schemas, which have the field names that a message may show."""
        self._field_names = {
            name
            for schema in schemas
            for definition in (schema, *schema.get("$defs", {}).values())
            for name in definition.get("properties", ())
        }

    def in_input(self, problems: Iterable[ErrorDetails]) -> Mismatch:
        """Return the error for the problems that Pydantic's validation found."""
        return _listing(map(self._describe_problem, problems))

    def in_output(self, errors: Iterable[jsonschema_rs.ValidationError]) -> Mismatch:
        """Return the error for JSON values that break their schema."""
        return _listing(map(self._describe_error, errors))

    def not_finite(self, plain: object) -> Mismatch:
        """Return the error for JSON values that include NaN or an infinity."""
        return _listing(
            f"{self._path(path)}: Should be a finite number" for path in _not_finite(plain, ())
        )

    def _describe_problem(self, problem: ErrorDetails) -> str:
        kind, location = problem["type"], problem["loc"]
        is_safe = kind in _PYDANTICS_ERRORS and _FROM_THE_CLASS.issuperset(problem.get("ctx", ()))
        # A key that the class forbids was meant as the name of a field.
        path = self._path(location, shown=location[-1:] if kind == "extra_forbidden" else ())
        return f"{path}: {problem['msg'] if is_safe else f'Input is not valid ({kind})'}"

    def _describe_error(self, error: jsonschema_rs.ValidationError) -> str:
        keyword, details, path = error.kind.name, error.kind.as_dict(), error.instance_path
        if keyword == "required":
            return f"{self._path([*path, details['property']])}: Field required"
        if keyword == "type":
            return f"{self._path(path)}: Should be sent as {' or '.join(details['types'])}"
        if keyword == "additionalProperties":
            return f"{self._path(path)}: Has fields that its class lacks"
        return f"{self._path(path)}: Breaks the schema's rule {keyword!r}"

    def _path(self, parts: Iterable[str | int], shown: Iterable[str | int] = ()) -> str:
        """Return the dotted path to a field, such as `lines.0.sku`, for an error message.

        A key that is neither a declared field's name nor in `shown` is written as `*`. Such a key
        is part of the data, which a message must not reveal.
        """
        names = {*self._field_names, *shown}
        steps = (
            repr(part).strip("'")[:100] if isinstance(part, int) or part in names else "*"
            for part in parts
        )
        return ".".join(steps) or "The data"


def _listing(problems: Iterable[str]) -> Mismatch:
    listed = list(dict.fromkeys(problems))
    more = f"; and {len(listed) - _MOST_PROBLEMS:,} more" * (len(listed) > _MOST_PROBLEMS)
    return Mismatch("; ".join(listed[:_MOST_PROBLEMS]) + more)


def _not_finite(value: object, path: tuple[str | int, ...]) -> Iterator[tuple[str | int, ...]]:
    """Yield the path to each NaN and each infinity in plain JSON values."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _not_finite(item, (*path, key))
    elif isinstance(value, float) and not math.isfinite(value):
        yield path
