"""Tells `watch` which fields of a Django model can be watched, and what their JSON types are."""

from typing import Any

from django.conf import settings
from django.db import models

from ...hub.events import watched_values as values
from ...hub.events.watched_values import ValueType

#: Keyed by what a field's `get_internal_type` returns.
_VALUE_TYPES = {
    **{
        f"{size}{kind}Field": values.INTEGER
        for size in ("", "Small", "Big")
        for kind in ("Auto", "Integer")
    },
    **{f"Positive{size}IntegerField": values.INTEGER for size in ("", "Small", "Big")},
    **dict.fromkeys(["CharField", "SlugField", "TextField"], values.TEXT),
    **dict.fromkeys(["FileField", "FilePathField", "GenericIPAddressField"], values.TEXT),
    "BinaryField": values.BINARY,
    "BooleanField": values.BOOLEAN,
    "DateField": values.DATE,
    "DecimalField": values.DECIMAL,
    "DurationField": values.DURATION,
    "FloatField": values.FLOAT,
    "TimeField": values.TIME,
    "UUIDField": values.UUID,
}
#: A custom field that overrides one of these methods can give values of any type.
_CONVERTING_METHODS = {"db_type", "from_db_value", "get_col", "get_db_converters", "select_format"}


def stored_fields(model: type[models.Model]) -> dict[str, Any]:
    """Return the model's fields that have a database column, by name.

    A foreign key is listed under both of its names, such as `shop` and `shop_id`.
    """
    fields = model._meta.concrete_fields
    return {name: field for field in fields for name in (field.name, field.attname)}


def refusals(model: type[models.Model]) -> dict[str, str]:
    """Return the model's fields that cannot be watched, as a dict from name to reason.

    Those are the fields that have no database column, such as many-to-many fields.
    """
    many = "is a many-to-many field, which save() does not write. Watch a through model instead"
    return {
        **{field.name: "has no column of its own" for field in model._meta.private_fields},
        **{field.name: many for field in model._meta.many_to_many},
    }


def key_fields(model: type[models.Model]) -> list[Any]:
    """Return the primary key's fields. For a child model that is `id`, and not `parent_ptr_id`."""
    key: Any = model._meta.pk
    while key.remote_field and key.remote_field.parent_link:
        key = key.target_field
    return list(getattr(key, "fields", [key]))


def value_type(field: Any) -> ValueType:
    """Return the schema and an example of the values that are read from the field's column."""
    described = _type_unless_null(field)
    # Choices give only the example, since neither `save` nor the database enforces them.
    if isinstance(field.choices, list | tuple):
        choices = (value for value, _ in field.flatchoices if value != "")
        fitting = (value for value in choices if isinstance(value, str | int))
        example = next(fitting, None)
        if described in (values.TEXT, values.INTEGER) and type(example) is type(described.example):
            described = described._replace(example=example)
    return described.or_null() if field.null or is_generated(field) else described


def is_generated(field: object) -> bool:
    return bool(getattr(field, "generated", False))


def _type_unless_null(field: Any) -> ValueType:
    own_classes = (cls for cls in type(field).__mro__ if not cls.__module__.startswith("django."))
    if any(_CONVERTING_METHODS & vars(cls).keys() for cls in own_classes):
        return values.ANYTHING
    if is_generated(field):
        return _type_unless_null(field.output_field)
    if field.is_relation:
        if isinstance(field.remote_field.model, str):
            raise ValueError(
                f"the model that {field.name!r} refers to is not loaded yet. "
                "Call watch from your AppConfig's ready()"
            )
        return _type_unless_null(field.target_field)
    kind = field.get_internal_type()
    if kind == "ArrayField":
        return _type_unless_null(field.base_field).or_null().in_array()
    if kind == "DateTimeField":
        return values.DATETIME if settings.USE_TZ else values.NAIVE_DATETIME
    return _VALUE_TYPES.get(kind, values.ANYTHING)
