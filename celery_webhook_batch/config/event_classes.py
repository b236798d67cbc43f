"""Typed events: a class that defines an event type's schema, description, example and validation.

This module imports Pydantic, so it is imported only if the catalogue has a typed entry.
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from jsonschema_rs import Draft202012Validator
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.errors import PydanticUndefinedAnnotation
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import ErrorDetails, PydanticSerializationError
from typing_extensions import is_typeddict

from ..base.encoding import encode_event
from ..base.json_limits import TooLarge
from ..base.plain_json import NotLoaded, prepare_for_dumping
from . import schema_examples
from .mismatches import Mismatch, Mismatches
from .union_members import union_members

_MISNAMED = ("missing", "extra_forbidden")
#: The start of a date with a time. The format `date-time` would also demand a time zone.
_DATE_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:")


class _ReceiversSchema(GenerateJsonSchema):
    """Generates the schema of what a receiver gets, rather than of what the class accepts."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        """Treat a field with a default as required, since it is always sent."""
        if field["schema"]["type"] == "default":
            return field.get("serialization_exclude_if") is None
        return super().field_is_required(field, total)

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        """Generate `anyOf` in place of `oneOf` for a union whose discriminator is a function.

        No field tells the members of such a union apart, so a value may match several of them.
        """
        generated = super().tagged_union_schema(schema)
        return generated if "discriminator" in generated else {"anyOf": generated["oneOf"]}

    def generate(self, schema: Any, mode: JsonSchemaMode = "validation") -> dict[str, Any]:
        """Generate the schema, without `"additionalProperties": false` on any of its classes.

        Receivers must accept fields that are added later.
        """
        generated = super().generate(schema, mode)
        for definition in _objects_in(generated):
            if definition.get("additionalProperties") is False:
                del definition["additionalProperties"]
        return generated


class EventClass:
    """A Pydantic model, a dataclass or a `TypedDict` that defines the data of an event type.

    The constructor raises a `ValueError` that says why a class cannot be used.
    """

    def __init__(self, cls: Any) -> None:
        if not isinstance(cls, type) or not (
            issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls) or is_typeddict(cls)
        ):
            raise ValueError("its model must be a Pydantic 2 model, a dataclass or a TypedDict")
        self.cls: type = cls
        try:
            self._adapter = TypeAdapter[Any](cls)
            self._adapter.rebuild()
            #: The JSON schema of the data as it is sent.
            self.schema = self._schema(mode="serialization", schema_generator=_ReceiversSchema)
            self._validator = Draft202012Validator(self.schema)
        except (PydanticUserError, PydanticUndefinedAnnotation, ValueError) as error:
            reason = error.message if hasattr(error, "message") else str(error)
            raise ValueError(f"{cls.__name__} has no JSON schema: {reason}".rstrip(".")) from None
        self._strict_validator = _strict_validator(self.schema)
        # A type with a serialiser of its own can have a schema for its output only.
        self._input_schema = self.schema
        with suppress(PydanticUserError):
            self._input_schema = self._schema(mode="validation")
        without_aliases = self._schema(mode="serialization", by_alias=False)
        self._mismatches = Mismatches([self.schema, self._input_schema, without_aliases])

    @property
    def description(self) -> str:
        """The class's own docstring. The signature that a dataclass gets by default is left out."""
        docstring = inspect.cleandoc(self.cls.__doc__ or "")
        return "" if docstring.startswith(f"{self.cls.__name__}(") else docstring

    def convert(self, data: object, most_items: int = 2**20) -> tuple[object, Any]:
        """Return the data as an instance of the class, and as the plain JSON values to send.

        The data may be an instance, another object with the same attributes, or a dict that names
        fields by their names or their aliases. Raises `Mismatch`.
        """
        try:
            prepare_for_dumping(instance := data, most_items)
            if is_typeddict(self.cls) or not isinstance(data, self.cls):
                instance = self._adapter.validate_python(
                    data, from_attributes=True, by_alias=True, by_name=True
                )
            plain = self._adapter.dump_python(instance, mode="json", by_alias=True, warnings=False)
        except ValidationError as error:
            raise self._mismatches.in_input(error.errors()) from None
        except NotLoaded as error:
            raise Mismatch(f"The data cannot be read: {error}") from None
        except TooLarge:
            raise Mismatch("The data is too large") from None
        except (ValueError, RuntimeError):  # Pydantic's message may quote a value.
            raise Mismatch("The data has a value with no JSON form, or refers to itself") from None
        self._check(instance, plain)
        return instance, plain

    def own_example(self) -> Any:
        """Validate the examples in the class and its fields, and return the first usable one.

        The example is returned as the JSON values that would be sent. Return `None` if there are
        too few examples to make a valid event. Raise `Mismatch` if an example does not fit the
        class.
        """
        examples = list(self._checked_examples())
        # An example of the whole event has only one member of each union.
        if schema_examples.has_examples(self._input_schema):
            for member in union_members(self._adapter.core_schema):
                _check_member(member)
        return examples[0] if examples else None

    def _schema(self, **options: Any) -> dict[str, Any]:
        """Return the class's JSON schema, built only of JSON types such as `dict` and `str`.

        A lazily translated text in the schema, such as a description, is converted to a `str`.
        """
        schema = self._adapter.json_schema(**options)
        return dict(json.loads(encode_event(schema, 2**24, "its schema")))

    def _check(self, instance: object, plain: Any) -> None:
        """Raise `Mismatch` unless `plain`, the instance's JSON values, fits the published schema.

        Being an instance of the class does not guarantee that. A dataclass validates nothing, and a
        model can be changed after its validation. For example, if a dict is assigned in place of a
        nested model, all of the dict's keys would be sent.
        """
        try:
            json.dumps(plain, allow_nan=False)
        except ValueError:
            raise self._mismatches.not_finite(plain) from None
        if self._strict_validator.is_valid(plain):
            return
        # Other fields and formats are allowed if they come from the class's own serialisers.
        validator = self._validator
        try:
            self._adapter.dump_python(instance, mode="json", warnings="error")
        except PydanticSerializationError:
            validator = self._strict_validator
        if not validator.is_valid(plain):
            raise self._mismatches.in_output(validator.iter_errors(plain)) from None

    def _checked_examples(self) -> Iterator[Any]:
        """Yield each usable example as it would be sent, and raise `Mismatch` for a wrong one.

        An example that was assembled from the fields' examples may be invalid through no fault of
        the class's author, for instance because a required field has no example. Such an example is
        skipped. It raises only if a value that the author wrote is invalid.
        """
        for example, written_parts in schema_examples.examples_of(self._input_schema):
            is_whole = example in written_parts
            try:
                text = json.dumps(example)
                instance = self._adapter.validate_json(text, by_alias=True, by_name=True)
                yield self.convert(instance)[1]
            except ValidationError as error:
                problems = error.errors()
                has_other_names = all(problem["type"] in _MISNAMED for problem in problems)
                if has_other_names and self._validator.is_valid(example):
                    yield example  # The example is written with the names that are sent.
                elif wrong := problems if is_whole else _in_written_parts(problems, written_parts):
                    raise self._mismatches.in_input(wrong) from None
            except Exception as error:
                if is_whole:
                    raise Mismatch(f"{type(error).__name__}: {error}") from None


@cache
def _check_member(cls: type) -> None:
    """Raise `Mismatch` if an example in `cls`, a member of a union, does not fit that class."""
    try:
        member = EventClass(cls)
    except ValueError:  # The class has a schema only with the configuration of the outer class.
        return
    try:
        list(member._checked_examples())
    except Mismatch as error:
        raise Mismatch(f"in {cls.__name__}, {error}") from None


def _objects_in(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the parts of a generated schema that each describe a class with fields."""
    return [part for part in (schema, *schema.get("$defs", {}).values()) if "properties" in part]


def _strict_validator(schema: dict[str, Any]) -> Draft202012Validator:
    """Return a validator of the schema that also checks formats, and refuses undeclared fields."""
    closed = json.loads(json.dumps(schema))
    for definition in _objects_in(closed):
        definition.setdefault("additionalProperties", False)
    formats = {"date-time": lambda text: bool(_DATE_TIME.match(text))}
    return Draft202012Validator(closed, formats=formats, validate_formats=True)


def _in_written_parts(problems: list[ErrorDetails], written_parts: list[Any]) -> list[ErrorDetails]:
    """Return the errors in an assembled example for which the class's author is responsible.

    `written_parts` has the example values that the author wrote. Errors are grouped by top-level
    field. A field's errors are returned only if all of them are about values in `written_parts`.
    """
    excused = {problem["loc"][:1] for problem in problems if problem["input"] not in written_parts}
    return [problem for problem in problems if problem["loc"][:1] not in excused]
