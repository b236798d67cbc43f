"""Describes the columns of a mapped class for `watch`: which can be watched, and their JSON types.

Nothing here configures the mappers, since `watch` may run before a related class is defined.
"""

import datetime
import decimal
import uuid
from typing import Any

from sqlalchemy import ARRAY, Column, Enum, Interval, TypeDecorator
from sqlalchemy.orm import InstrumentedAttribute, Mapper, RelationshipProperty
from sqlalchemy.types import TypeEngine

from ...hub.events import watched_values as values
from ...hub.events.watched_values import ValueType

_BY_PYTHON_TYPE: dict[type, ValueType] = {
    bool: values.BOOLEAN,
    int: values.INTEGER,
    float: values.FLOAT,
    str: values.TEXT,
    bytes: values.BINARY,
    decimal.Decimal: values.DECIMAL,
    uuid.UUID: values.UUID,
    datetime.date: values.DATE,
    # Even with `timezone=True`, only some databases return an offset.
    datetime.datetime: values.NAIVE_DATETIME,
    datetime.time: values.TIME,
    datetime.timedelta: values.DURATION,
}
#: A `TypeDecorator` that overrides one of these methods can return values of any type.
_CONVERSIONS = "process_result_value", "result_processor", "load_dialect_impl", "column_expression"


def stored_columns(mapper: Mapper[Any]) -> dict[str, Column[Any]]:
    """Return the mapped class's table columns, by attribute name.

    An attribute that is mapped to a SQL expression, as with `column_property`, is left out.
    """
    return {name: column for name, column in mapper.columns.items() if isinstance(column, Column)}


def key_names(mapper: Mapper[Any]) -> list[str]:
    """Return the names of the primary key's attributes, in the order of an instance's identity."""
    return [mapper.get_property_by_column(column).key for column in mapper.primary_key]


def is_relationship(mapper: Mapper[Any], name: str) -> bool:
    attribute = mapper.all_orm_descriptors.get(name)
    return isinstance(attribute, InstrumentedAttribute) and isinstance(
        attribute.comparator, RelationshipProperty.Comparator
    )


def refusals(mapper: Mapper[Any]) -> dict[str, str]:
    """Return the names that cannot be passed to `watch` as fields, as a dict from name to reason.

    Examples are a relationship, and a column's SQL name if its attribute has another name.
    """
    columns = stored_columns(mapper)
    reasons = {
        name: "is a relationship, so watch the column of its foreign key instead"
        if is_relationship(mapper, name)
        else "is not a stored column, so watch the columns that it is made from instead"
        for name in mapper.all_orm_descriptors.keys()
    }
    for name, column in columns.items():
        reasons.setdefault(column.name, f"is a column's name, so give its attribute, {name!r}")
    return {name: reason for name, reason in reasons.items() if name not in columns}


def value_type(column: Column[Any]) -> ValueType:
    """Return the JSON type of the values that an event carries for the column."""
    described = _describe(column.type)
    return described.or_null() if column.nullable else described


def _describe(sql_type: TypeEngine[Any]) -> ValueType:
    """Return the JSON schema and an example for the non-null values of a SQL type.

    If `with_variant` gives the type a different JSON form on some database, the schema allows any
    value.
    """
    described = _describe_without_variants(sql_type)
    # SQLAlchemy has no public way to list the types that `with_variant` has added.
    variants = getattr(sql_type, "_variant_mapping", {}).values()
    is_uniform = all(_describe_without_variants(variant) == described for variant in variants)
    return described if is_uniform else values.ANYTHING


def _describe_without_variants(sql_type: TypeEngine[Any]) -> ValueType:
    if isinstance(sql_type, Interval):
        return values.DURATION
    if isinstance(sql_type, TypeDecorator):
        own_class = type(sql_type)
        if any(
            getattr(own_class, name) is not getattr(TypeDecorator, name) for name in _CONVERSIONS
        ):
            return values.ANYTHING
        return _describe(sql_type.impl_instance)
    if isinstance(sql_type, Enum):
        return _describe_enum(sql_type)
    if isinstance(sql_type, ARRAY):
        return _describe_array(sql_type)
    if getattr(sql_type, "__visit_name__", "") == "SET":  # MySQL's SET claims to return `str`.
        return values.TEXT.in_array()
    try:
        return _BY_PYTHON_TYPE.get(sql_type.python_type, values.ANYTHING)
    except NotImplementedError:
        return values.ANYTHING


def _describe_enum(sql_type: Enum) -> ValueType:
    """Describe an enum by its members' values, which events carry, and not by the stored names."""
    members = sql_type.enum_class
    sent = [member.value for member in members] if members else sql_type.enums
    kinds = set(map(type, sent))
    if kinds not in ({str}, {int}):
        return values.ANYTHING
    return ValueType({**_BY_PYTHON_TYPE[kinds.pop()].schema, "enum": list(sent)}, sent[0])


def _describe_array(sql_type: ARRAY[Any]) -> ValueType:
    item = _describe(sql_type.item_type).or_null()
    if sql_type.dimensions is None and item.schema:
        # Unless the number of dimensions is declared, an item can be another array.
        item = item._replace(schema={"anyOf": [*item.schema["anyOf"], {"type": "array"}]})
    for _ in range(sql_type.dimensions or 1):
        item = item.in_array()
    return item
