"""A piece of SQL together with its values, which reach the database only as parameters."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from .schema import TABLES

#: Stands for a parameter in a rendered statement. A connector puts its driver's own there.
PLACEHOLDER = "\0"


class Sql:
    """In the text, `@events` stands for one of our tables, and `:name` for that keyword's value.

    A value that is `Sql` is written in its place, and a tuple becomes a list of parameters in
    brackets. Any other value is one parameter. The text itself must never hold a value.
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
        """Return the text and the parameters. `schema` is written before each table's name."""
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
    """Return each stretch of the text, with the name of the value that follows it, if any."""
    parts = re.split(r":(\w+)", text)
    stretches = (
        re.sub(r"(?<!@)@(\w+)", lambda table: schema + TABLES[table[1]].name, part)
        for part in parts[::2]
    )
    return list(zip(stretches, [*parts[1::2], ""], strict=True))


def joined(separator: str, parts: Iterable[Any]) -> Sql:
    values = {f"_{number}": part for number, part in enumerate(parts)}
    return Sql(separator.join(f":{name}" for name in values), **values)


def all_of(conditions: Iterable[Sql | None]) -> Sql:
    """Return the condition that all these hold. `None` stands for no condition."""
    return Sql("(:all)", all=joined(" AND ", list(filter(None, conditions)) or [ALWAYS]))


def any_of(conditions: Iterable[Sql]) -> Sql:
    return Sql("(:any)", any=joined(" OR ", list(conditions) or [NEVER]))


def columns_of(alias: str, names: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{alias}.{name}" for name in names)
