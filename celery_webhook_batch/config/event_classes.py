"""Typed events: a class that defines an event type's schema, description, example and validation.

This module imports Pydantic, so it is imported only if the catalogue has a typed entry. No message
here quotes a value of an event, which may be personal data or a secret.
"""

import dataclasses
import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

import jsonschema_rs
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.errors import PydanticUndefinedAnnotation
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType
from typing_extensions import is_typeddict

from ..base.json_limits import TooLarge
from ..base.plain_json import NotJson, NotLoaded, prepare_for_dumping, to_plain
from . import schema_examples

_MOST_PROBLEMS = 10
#: Pydantic's own messages are shown, unless they are filled in with something from the input.
_BUILT_IN_ERRORS = frozenset(get_args(ErrorType))
_FROM_THE_INPUT = frozenset({"error", "tag", "attribute", "encoding_error", "tz_actual"})
_MISNAMED = ("missing", "extra_forbidden")


class Mismatch(ValueError):
    """Data does not fit its class. The message names each wrong field, but none of the values."""


class _ReceiversSchema(GenerateJsonSchema):
    """Generates the schema of what a receiver gets, rather than of what the class accepts."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        """Treat a field with a default as required, since it is always sent."""
        if field["schema"]["type"] == "default":
            return field.get("serialization_exclude_if") is None
        return super().field_is_required(field, total)

    def generate(self, schema: Any, mode: JsonSchemaMode = "validation") -> dict[str, Any]:
        """Leave out any ban on other fields, since receivers must accept fields that are added."""
        generated = super().generate(schema, mode)
        for definition in (generated, *generated.get("$defs", {}).values()):
            if "properties" in definition and definition.get("additionalProperties") is False:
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
            self.schema = self._adapter.json_schema(
                mode="serialization", schema_generator=_ReceiversSchema
            )
            self._input_schema = self._adapter.json_schema(mode="validation")
            self._validator = jsonschema_rs.Draft202012Validator(self.schema)
        except (PydanticUserError, PydanticUndefinedAnnotation, ValueError) as error:
            reason = error.message if hasattr(error, "message") else str(error)
            raise ValueError(f"{cls.__name__} has no JSON schema: {reason}".rstrip(".")) from None

    @property
    def description(self) -> str:
        """The class's own docstring. The signature that a dataclass gets by default is left out."""
        docstring = inspect.cleandoc(self.cls.__doc__ or "")
        return "" if docstring.startswith(f"{self.cls.__name__}(") else docstring

    def convert(self, data: object, most_items: int = 2**20) -> tuple[object, Any]:
        """Return the data as an instance of the class, and as the plain JSON values to send.

        The data may be an instance, another object with the same attributes, or a dict that names
        fields by their names or their aliases. The values to send are checked against the schema
        that customers see, because an instance need not fit its class: a dataclass validates
        nothing, and a model can be changed after its validation. Raises `Mismatch`.
        """
        try:
            prepare_for_dumping(instance := data, most_items)
            if is_typeddict(self.cls) or not isinstance(data, self.cls):
                instance = self._adapter.validate_python(
                    data, from_attributes=True, by_alias=True, by_name=True
                )
            plain = self._adapter.dump_python(instance, mode="json", by_alias=True, warnings=False)
            if _has_nan(plain):
                to_plain(plain, most_items)  # This raises an error that says where the NaN is.
        except ValidationError as error:
            raise _mismatch(map(_describe, error.errors())) from None
        except (NotLoaded, NotJson) as error:
            raise Mismatch(f"{getattr(error, 'path', '') or 'the data'}: {error}") from None
        except TooLarge:
            raise Mismatch("The data is too large") from None
        except (ValueError, RuntimeError):  # Pydantic's message may quote a value.
            raise Mismatch("The data holds itself, or has a value with no JSON form") from None
        if not self._validator.is_valid(plain):
            raise _mismatch(map(_describe_breach, self._validator.iter_errors(plain)))
        return instance, plain

    def own_example(self) -> Any:
        """Check all the examples that the class and its fields have, and return the first as sent.

        Return `None` if the examples do not cover every required field. Raises `Mismatch`.
        """
        examples = list(self._checked_examples())
        return examples[0] if examples else None

    def _checked_examples(self) -> Iterator[Any]:
        """Yield each usable example as it would be sent, and raise `Mismatch` for a wrong one.

        An example that was assembled from fields is skipped if it fails for want of other examples.
        """
        for example, is_whole in schema_examples.examples_of(self._input_schema):
            try:
                text = json.dumps(example)
                yield self.convert(self._adapter.validate_json(text, by_alias=True, by_name=True))[
                    1
                ]
            except Mismatch:
                if is_whole:
                    raise
            except ValidationError as error:
                problems = error.errors()
                has_other_names = all(problem["type"] in _MISNAMED for problem in problems)
                if has_other_names and self._validator.is_valid(example):
                    yield example  # The example is written with the names that are sent.
                elif wrong := problems if is_whole else _in_given_fields(problems, example):
                    raise _mismatch(map(_describe, wrong)) from None


def _in_given_fields(problems: list[ErrorDetails], example: Any) -> list[ErrorDetails]:
    """Return the problems that lie in a field for which the example has a complete value."""
    incomplete = {problem["loc"][0] for problem in problems if problem["type"] == "missing"}
    given = (example.keys() if isinstance(example, dict) else set()) - incomplete
    return [problem for problem in problems if problem["loc"] and problem["loc"][0] in given]


def _has_nan(plain: object) -> bool:
    """Return whether plain JSON values include NaN or an infinity."""
    try:
        json.dumps(plain, allow_nan=False)
    except ValueError:
        return True
    return False


def _mismatch(problems: Iterable[str]) -> Mismatch:
    listed = list(dict.fromkeys(problems))
    more = f"; and {len(listed) - _MOST_PROBLEMS:,} more" * (len(listed) > _MOST_PROBLEMS)
    return Mismatch("; ".join(listed[:_MOST_PROBLEMS]) + more)


def _describe(problem: ErrorDetails) -> str:
    """Describe one of Pydantic's validation errors, without any part of the input's values."""
    is_safe = problem["type"] in _BUILT_IN_ERRORS and _FROM_THE_INPUT.isdisjoint(
        problem.get("ctx", ())
    )
    reason = problem["msg"] if is_safe else f"Input is not valid ({problem['type']})"
    return f"{_path(problem['loc'])}: {reason}"


def _describe_breach(error: jsonschema_rs.ValidationError) -> str:
    """Describe where dumped data breaks its JSON schema, without the value that does."""
    keyword: str = error.kind.name
    details: Mapping[str, Any] = error.kind.as_dict()
    if keyword == "required":
        return f"{_path([*error.instance_path, details['property']])}: Field required"
    if keyword == "type":
        return f"{_path(error.instance_path)}: Should be sent as {' or '.join(details['types'])}"
    return f"{_path(error.instance_path)}: Breaks the schema's rule {keyword!r}"


def _path(parts: Iterable[str | int]) -> str:
    """Join the keys and indexes that lead to a field, as in `lines.0.sku`."""
    return ".".join(repr(part).strip("'")[:100] for part in parts) or "the data"
