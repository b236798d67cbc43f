"""Moves the schemas of events' data into the OpenAPI document's `components/schemas`.

Generators look for definitions only there, and name their classes after the keys. So every
definition, and every nested object or enum, becomes a component with a name of its own.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Any

from . import schema_dialect
from .schema_dialect import ANNOTATIONS
from .schema_references import DEFINITIONS, REFERENCES, References, with_parts_replaced
from .schemas import Schema, ref

#: Names that generated Python or TypeScript uses for something else.
_RESERVED = (
    *("Any", "Enum", "False", "Literal", "Mapping", "None", "Self", "T", "True", "Unset", "UUID"),
    *("Array", "Record"),
)
_UNIONS = ("anyOf", "oneOf")
#: The keywords whose subschemas describe a value, with what each adds to the name of its class.
#: Other keywords, such as `not` and `if`, only restrict a value.
_SUFFIXES = {
    **dict.fromkeys(("properties", *_UNIONS), ""),
    **dict.fromkeys(("items", "prefixItems"), "Item"),
    "additionalProperties": "Value",
}
#: The keywords that build a type from others with no class in between.
_WITHOUT_A_CLASS = ("items", "prefixItems", "allOf", *_UNIONS)


def class_name(text: str) -> str:
    """Return a text such as "order.paid" as a name such as "OrderPaid". The name may be empty."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    unaccented = unaccented.replace("ß", "ss")
    words = re.findall(r"[A-Za-z0-9]+|[^\W_]", unaccented)
    return "".join(
        word[0].upper() + word[1:] if word.isascii() else f"U{ord(word):x}" for word in words
    )


class Components:
    """The named schemas of a document. A name belongs to whichever schema asks for it first."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.schemas: dict[str, Schema] = {}
        # Names that differ only in case would share a file in a generated client.
        self._taken = {name.lower() for name in (*taken, *_RESERVED)}
        #: The name of each definition, by its content, so that event types can share it.
        self.shared: dict[str, str] = {}

    def claim(self, *wanted: str) -> str:
        """Reserve and return the first schema name in `wanted` that is still free.

        If all are taken, a number is added to the last name, as in "Order2".
        """
        numbered = (f"{wanted[-1]}{number}" for number in count(2))
        names = (name if name[:1].isalpha() else f"Type{name}" for name in chain(wanted, numbered))
        name = next(name for name in names if name.lower() not in self._taken)
        self._taken.add(name.lower())
        return name

    def add_data(self, schema: Any, name: str, prefix: str) -> None:
        """Add the schema of an event's data under `name`, which the caller has reserved by `claim`.

        Each definition that the schema refers to, such as one in `$defs`, becomes a component too.
        It keeps its name, or gets `prefix` in front if that name is taken.
        """
        root = json.loads(json.dumps(schema)) if isinstance(schema, dict) else {}
        _Mover(self, root).move(name, prefix)


class _Mover:
    """Moves a self-contained JSON schema and its definitions into OpenAPI's `components`."""

    def __init__(self, components: Components, root: Schema) -> None:
        self._components, self._references = components, References(root)
        self._root = root
        #: The names of the parts that are referred to, by each part's `id`.
        self._names: dict[int, str] = {}

    def move(self, name: str, prefix: str) -> None:
        root, target = self._root, self._references.target_of(self._root)
        self._names[id(root)] = name
        only_refers = schema_dialect.rewritten(root, is_alternative=False).keys() <= {
            *REFERENCES,
            *ANNOTATIONS,
        }
        if only_refers and isinstance(target, dict):  # Pydantic writes a recursive model this way.
            root = target
            self._names[id(root)] = name
        # Definitions are named first, so that a nested object cannot take the name of one.
        for part in [root, *self._name_definitions(root, name, prefix)]:
            own_name = self._names[id(part)]
            rewritten = schema_dialect.rewritten(part, is_alternative=False)
            self._components.schemas[own_name] = self._with_parts(part, rewritten, own_name)

    def _name_definitions(self, root: Schema, root_name: str, prefix: str) -> Iterator[Schema]:
        """Choose a component name for each definition that `root` refers to, and yield new ones.

        A definition is not new if an identical one is a component already. It shares that name.
        """
        shared = self._components.shared
        for definition in map(self._references.target_of, self._references.reachable(root)):
            if not isinstance(definition, dict) or id(definition) in self._names:
                continue
            # Pydantic puts the module's path in front of a name that two classes have.
            key = self._references.key_of(definition)
            wanted = class_name(key.rpartition("__")[2]) or class_name(key) or f"{root_name}Part"
            content = self._content_of(definition, root, root_name)
            if is_new := content not in shared:
                shared[content] = self._components.claim(
                    wanted, prefix + wanted, root_name + wanted
                )
            self._names[id(definition)] = shared[content]
            if is_new:
                yield definition

    def _content_of(self, definition: Schema, root: Schema, root_name: str) -> str:
        """Return a key that tells whether two definitions can share one component.

        Two keys are equal only if the definitions are equal, and so is everything they refer to.
        """
        references = self._references
        used = [definition, *map(references.target_of, references.reachable(definition))]
        return json.dumps(
            [
                root_name if part is root or part is self._root else [references.key_of(part), part]
                for part in used
                if part is not None
            ],
            sort_keys=True,
        )

    def _with_parts(self, original: Schema, rewritten: Schema, name: str | None) -> Schema:
        """Return `rewritten` with its subschemas converted, and its `$ref` pointing to a component.

        `rewritten` is the result of `schema_dialect.rewritten` for `original`. A nested object or
        enum becomes a component whose name starts with `name`. If `name` is `None`, it stays
        inline.
        """

        def convert(part: Any, keyword: str, key: str) -> Any:
            if keyword == "allOf":  # The members' fields belong to the class of the whole.
                return self._convert(part, name, is_inline=True)
            if name is None or keyword not in _SUFFIXES:
                return self._convert(part, None)
            if keyword == "additionalProperties" and isinstance(part, bool):
                return part
            suffix = _SUFFIXES[keyword] + class_name(key)
            return self._convert(part, name + suffix, is_alternative=keyword in _UNIONS)

        dropped = {*REFERENCES, *DEFINITIONS, "discriminator"}
        schema = with_parts_replaced(
            {key: rewritten[key] for key in rewritten if key not in dropped}, convert
        )
        if discriminator := self._discriminator(original):
            schema["discriminator"] = discriminator
        # Without a reference, a subschema accepts more. These keywords would then accept less.
        if "oneOf" in schema and self._loses_a_reference(rewritten["oneOf"]):
            schema.setdefault("anyOf", schema.pop("oneOf"))
        for keyword in ("not", "if"):
            if keyword in schema and self._loses_a_reference([rewritten[keyword]]):
                del schema[keyword]
        return self._reference(original) | schema

    def _loses_a_reference(self, parts: Any) -> bool:
        """Return whether any subschema in `parts` uses a `$ref` that the conversion will drop.

        `_reference` explains which references are dropped.
        """
        return isinstance(parts, list) and any(
            not used.keys().isdisjoint(REFERENCES) and not self._reference(used)
            for part in parts
            if isinstance(part, dict)
            for used in self._references.reachable(part)
        )

    def _convert(
        self, part: Any, name: str | None, *, is_alternative: bool = False, is_inline: bool = False
    ) -> Schema:
        """Convert a subschema, and return what its parent should hold in its place.

        An object or an enum usually becomes a component, and the result is then a `$ref` to it.
        Otherwise the result is the converted subschema itself.
        """
        if not isinstance(part, dict):
            return {"not": {}} if part is False else {}
        if id(part) in self._names:
            return ref(self._names[id(part)])
        if is_inline and part.keys() == {"enum"}:
            return part
        rewritten = schema_dialect.rewritten(part, is_alternative=is_alternative)
        if name is None or is_inline or not schema_dialect.becomes_a_class(rewritten):
            return self._with_parts(part, rewritten, name)
        name = self._components.claim(name)
        self._components.schemas[name] = self._with_parts(part, rewritten, name)
        return ref(name) | {key: rewritten[key] for key in ANNOTATIONS if key in rewritten}

    def _reference(self, part: Schema) -> Schema:
        """Return the subschema's `$ref`, changed to point to a component, or `{}` to drop it.

        A reference to another document is dropped. So is a reference that makes a union or an array
        contain itself with no object in between, since client generators cannot write such a type.
        """
        target = self._references.target_of(part)
        if not isinstance(target, dict) or any(
            inner is part for inner in self._references.reachable(target, _WITHOUT_A_CLASS)
        ):
            return {}
        return ref(self._names[id(target)]) if id(target) in self._names else {}

    def _discriminator(self, union: Schema) -> Schema | None:
        """Return the union's discriminator, with a mapping to components, if OpenAPI allows it.

        OpenAPI requires each member of the union to be a reference. Each value of the
        discriminating field must also be a string that selects exactly one member. Otherwise the
        result is `None`, which is harmless: a union accepts the same values without its
        discriminator.
        """
        given, members = union.get("discriminator"), union.get("oneOf", union.get("anyOf"))
        if not isinstance(given, dict) or not isinstance(members, list):
            return None
        field = str(given.get("propertyName"))
        mapping: dict[str, str] = {}
        for member in members:
            target = self._references.target_of(member) if isinstance(member, dict) else None
            tags = self._tags(union, target, field) if isinstance(target, dict) else []
            if not tags or any(not isinstance(tag, str) or tag in mapping for tag in tags):
                return None
            mapping |= dict.fromkeys(tags, ref(self._names[id(target)])["$ref"])
        return {"propertyName": field, "mapping": mapping}

    def _tags(self, union: Schema, member: Schema, field: str) -> list[Any]:
        """Return the values of the discriminating field that select a member of the union."""
        match member:
            case {"properties": dict(properties)}:
                match properties.get(field):
                    case {"const": tag}:
                        return [tag]
                    case {"enum": list(tags)}:
                        return tags
            case {"oneOf": _} | {"anyOf": _}:
                return []
        mapping = union["discriminator"].get("mapping")
        return [
            tag
            for tag, reference in (mapping.items() if isinstance(mapping, dict) else ())
            if self._references.resolve(reference, union) is member
        ]
