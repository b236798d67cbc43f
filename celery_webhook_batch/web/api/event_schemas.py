"""Builds the OpenAPI document's schemas of what an endpoint receives: events and batches."""

from collections.abc import Iterable
from typing import NamedTuple

from ...config.catalogue import PING, EventType
from ..stale_notes import stale_notes
from .components import Components, class_name
from .schemas import TEXT, TIME, Schema, ref, response_object, typed

BATCH, _ANY_EVENT, _UNKNOWN_EVENT = "WebhookBatch", "WebhookEvent", "UnknownEvent"
_PING = EventType(PING, "A test event, which shows that the endpoint can be reached.")


class EventSchemas(NamedTuple):
    """The OpenAPI schemas of the catalogue's events.

    `named` has the schemas for `components/schemas`. The other two are keyed by event type:
    `events` has a `$ref` to the whole event's schema, and `data` has the schema for its data.
    """

    named: dict[str, Schema]
    events: dict[str, Schema]
    data: dict[str, Schema]


def build(catalogue: Iterable[EventType], taken: Iterable[str]) -> EventSchemas:
    """Return the schemas of the catalogue's events, under names that are not in `taken`.

    The type "order.paid" gets the schemas `OrderPaidEvent` and `OrderPaidData`. These names do not
    depend on the application's classes, so renaming a class does not rename them.
    """
    components = Components([*taken, BATCH, _ANY_EVENT, _UNKNOWN_EVENT])
    types = {event_type.name: event_type for event_type in (_PING, *catalogue)}
    event_names = {name: components.claim(f"{class_name(name)}Event") for name in types}
    data_names = {name: components.claim(f"{class_name(name)}Data") for name in types}
    data: dict[str, Schema] = {}
    for name, event_type in types.items():
        data[name] = {} if event_type.example is None else {"examples": [event_type.example]}
        if event_type.schema is not None:
            components.add_data(event_type.schema, data_names[name], class_name(name))
            data[name] |= ref(data_names[name])
        event = _event(typed("string", const=name), data[name])
        components.schemas[event_names[name]] = event | documentation(event_type)
    events = {name: ref(event_name) for name, event_name in event_names.items()}
    return EventSchemas(components.schemas | _batch_schemas(events), events, data)


def documentation(event_type: EventType) -> Schema:
    """Return an event type's OpenAPI keys `description` and `deprecated`, omitting empty ones."""
    notice = event_type.deprecated and f"Deprecated: {event_type.deprecated}"
    description = "\n\n".join(
        filter(None, (event_type.description, *stale_notes(event_type), notice))
    )
    keys = {"description": description, "deprecated": bool(notice)}
    return {key: value for key, value in keys.items() if value}


def _event(type_schema: Schema, data_schema: Schema) -> Schema:
    return response_object(
        "test",
        # A generated parser tries a union's members in turn, and reads the fields in this order.
        type=type_schema,
        id=typed("string", "The event's id, which stays the same if the event is sent again."),
        timestamp=TIME,
        data=data_schema,
        test=typed("boolean", "Present only in a test event, which you must not act on."),
    )


def _batch_schemas(events: dict[str, Schema]) -> dict[str, Schema]:
    """Return the schemas of a batch, of the union of all events, and of an unknown event.

    The unknown event stands for any event type that the document does not list. It is the union's
    last member, so a parser that tries the members in order falls back on it.

    The unknown event is left out of the discriminator's mapping. That makes TypeScript generators
    give its `type` field a literal type, as the other members have. A `switch` on `type` can then
    still tell the members apart.
    """
    unknown = _event(TEXT | {"not": {"enum": list(events)}}, {})
    mapping = {name: event["$ref"] for name, event in events.items()}
    return {
        _UNKNOWN_EVENT: unknown
        | {
            "description": "An event of a type that this document does not list, such as one that "
            "was added later. Answer with success even if you ignore the event."
        },
        _ANY_EVENT: {
            "description": "An event of any type.",
            "oneOf": [*events.values(), ref(_UNKNOWN_EVENT)],
            "discriminator": {"propertyName": "type", "mapping": mapping},
        },
        BATCH: response_object(
            webhook_id=typed("string", "The batch's id, which stays the same in a retry."),
            time_ms=typed("integer", "When the batch was formed, in Unix milliseconds."),
            events=typed(
                "array", "The events, in order. They can be of any types.", items=ref(_ANY_EVENT)
            ),
        ),
    }
