"""Writes and reads the contract file, and checks a catalogue against it."""

import json
from collections import Counter
from typing import Any, NamedTuple, NoReturn

from ..catalogue import Catalogue
from . import delivery_rules
from .comparison import breaking_changes
from .spelling import CannotJudge, respell, without_documentation

#: The key that marks a contract file. Its value is the version of the file's format.
_MARK = "webhook_contract"
_VERSION = 1


class Contract(NamedTuple):
    """What a receiver can rely on. Both mappings are keyed by the event type's name."""

    #: The schema of each event type, or `None` for a type that has no schema.
    schemas: dict[str, Any]
    #: Only types that have any rules are listed.
    rules: dict[str, delivery_rules.Rules]

    @property
    def watches(self) -> set[str]:
        """Return the names of the `<prefix>.updated` event types, one for each watched model."""
        return {name for name, rules in self.rules.items() if rules.get("changed_fields")}


class Finding(NamedTuple):
    """A change that could break a receiver, or that cannot be judged."""

    event_type: str
    #: The field, such as `data.lines[].sku`. Empty if the finding is about the whole event type.
    path: str
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, self))


def contract_of(catalogue: Catalogue) -> Contract:
    """Return the event types' schemas and delivery rules, without descriptions or examples."""
    entries = catalogue.values()
    return Contract(
        {entry.name: _recorded(entry.schema) for entry in entries},
        {entry.name: rules for entry in entries if (rules := delivery_rules.rules_of(entry))},
    )


def _recorded(schema: Any) -> Any:
    try:
        return None if schema is None else respell(schema)
    except CannotJudge:  # The check passes such a schema for as long as it does not change.
        return without_documentation(schema)


def render(contract: Contract) -> str:
    """Return the text of the contract file. It is ASCII, so no shell's encoding can garble it."""
    document = {_MARK: _VERSION, "event_types": contract.schemas}
    if contract.rules:
        document["delivery_rules"] = contract.rules
    return json.dumps(document, indent=2, sort_keys=True)


def parse(content: bytes) -> Contract:
    """Parse the content of a contract file, or raise `ValueError`.

    The error's message, such as "is empty", is worded so that the caller can put the file's name
    before it.
    """
    if not content.strip():
        raise ValueError("is empty")
    try:
        document = json.loads(content, object_pairs_hook=_unique_keys, parse_constant=_refuse)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg})"
        ) from None
    except UnicodeDecodeError:
        raise ValueError("is not complete text in UTF-8 or UTF-16") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    if not isinstance(document, dict) or _MARK not in document:
        raise ValueError(f'is not a contract file, since it lacks the key "{_MARK}"')
    if document[_MARK] != _VERSION:
        raise ValueError(
            f"has the format {document[_MARK]!r}, and this version of the package reads {_VERSION}"
        )
    if not isinstance(schemas := document.get("event_types"), dict) or not schemas:
        raise ValueError('has no event types under "event_types"')
    rules = document.get("delivery_rules", {})
    if not (isinstance(rules, dict) and all(map(delivery_rules.is_valid, rules.values()))):
        raise ValueError('has an invalid value under "delivery_rules"')
    return Contract(schemas, rules)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object's pairs as a dict, and raise an error if a key is repeated.

    Merging two Git branches can leave a repeated key in the contract file.
    """
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"has the key {key!r} twice in one object")
    return members


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"is not valid JSON, since it has the value {constant}")


def check(old: Contract, new: Contract) -> list[Finding]:
    """Return the changes from the old contract to the new one that could break a receiver."""
    findings: list[Finding] = []
    for name, schema in sorted(old.schemas.items()):
        if name in new.schemas:
            findings += (
                Finding(name, *found) for found in breaking_changes(schema, new.schemas[name])
            )
            rules = old.rules.get(name, {}), new.rules.get(name, {})
            findings += (
                Finding(name, "", text) for text in delivery_rules.breaking_changes(*rules)
            )
        else:
            findings.append(Finding(name, "", "the event type was removed or renamed"))
    return findings
