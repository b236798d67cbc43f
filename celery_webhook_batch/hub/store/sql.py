"""`Sql`, a composable piece of SQL whose values reach the database only as parameters."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from .schema import TABLES

#: Marks a parameter in a rendered statement. A connector replaces it with its driver's placeholder.
PLACEHOLDER = "\0"


class Sql:
    """A piece of SQL with named values. Conditions can be combined with `&`, `|` and `~`.

    In the text, `@events` stands for one of our tables, and `:name` for the keyword argument of
    that name. A value that is itself `Sql` is inlined, and a tuple becomes a list of parameters in
    parentheses. Any other value is one parameter. Never format a value into the text itself.
    """

    def __init__(self, text: str, /, **values: Any) -> None:
        self._text, self._values = text, values

    def __and__(self, other: "Sql") -> "Sql":
        return all_of([self, other])

    def __or__(self, other: "Sql") -> "Sql":
        return any_of([self, other])

    def __invert__(self) -> "Sql":
        return Sql("NOT (:condition)", condition=self)

    def render(self, schema: str) -> tuple[str, list[Any]]:
        """Return the final SQL text and its parameters. `schema` prefixes each table's name."""
        pieces: list[str] = []
        parameters: list[Any] = []
        self._write(schema, pieces, parameters)
        return "".join(pieces), parameters

    def _write(self, schema: str, pieces: list[str], parameters: list[Any]) -> None:
        for text, name in _parse(self._text, schema):
            pieces.append(text)
            if not name:
                continue
            if isinstance(value := self._values[name], Sql):
                value._write(schema, pieces, parameters)
            elif isinstance(value, tuple):
                pieces.append(f"({', '.join(PLACEHOLDER * len(value))})")
                parameters += value
            else:
                pieces.append(PLACEHOLDER)
                parameters.append(value)


ALWAYS, NEVER = Sql("1 = 1"), Sql("1 = 0")


@lru_cache(maxsize=1024)
def _parse(text: str, schema: str) -> list[tuple[str, str]]:
    """Split SQL at its `:name` placeholders, and expand the `@table` names.

    Return pairs of literal SQL and the name of the placeholder after it. The last name is empty.
    """
    parts = re.split(r":(\w+)", text)
    literals = (
        re.sub(r"(?<!@)@(\w+)", lambda table: schema + TABLES[table[1]].name, part)
        for part in parts[::2]
    )
    return list(zip(literals, [*parts[1::2], ""], strict=True))


def joined(separator: str, parts: Iterable[Any]) -> Sql:
    """Join pieces of SQL or plain values with `separator`. Plain values become parameters."""
    values = {f"_{number}": part for number, part in enumerate(parts)}
    return Sql(separator.join(f":{name}" for name in values), **values)


def all_of(conditions: Iterable[Sql | None]) -> Sql:
    """Join conditions with AND, skipping any `None`. With no conditions, the result is true."""
    return Sql("(:all)", all=joined(" AND ", list(filter(None, conditions)) or [ALWAYS]))


def any_of(conditions: Iterable[Sql]) -> Sql:
    """Join conditions with OR. With no conditions, the result is false."""
    return Sql("(:any)", any=joined(" OR ", list(conditions) or [NEVER]))


def columns_of(alias: str, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{alias}.{name}" for name in names)
