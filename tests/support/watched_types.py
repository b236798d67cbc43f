"""Puts the types of a `watch` into the catalogue, with no model behind them."""

from contextlib import contextmanager

from celery_webhook_batch.config import watched_types
from celery_webhook_batch.hub.events import watched_schemas
from celery_webhook_batch.hub.events.watched_values import ValueType


def types_of(prefix, *fields, has_own_data=False):
    value_types = dict.fromkeys(("id", *fields), ValueType({"type": "string"}, "x"))
    return watched_schemas.event_types(prefix, value_types, fields, has_own_data=has_own_data)


@contextmanager
def watched(prefix, *fields, has_own_data=False):
    unregister = watched_types.register(types_of(prefix, *fields, has_own_data=has_own_data))
    try:
        yield
    finally:
        unregister()


def updated(prefix, *changed, **values):
    return f"{prefix}.updated", {"object": values, "changed": list(changed)}


#: One event of each kind that a choice of the parcel's `status` must pass or stop.
EVENTS = [
    ("parcel.created", {"object": {"shop": 7}}),
    updated("parcel", "status", "weight", shop=7),
    updated("parcel", "weight", shop=7),
    updated("van", "driver", shop=7),
    updated("van", "status", shop=9),
    ("parcel.deleted", {"object": {"shop": 9}}),
    ("invoice.paid", 7),
]
BY_STATUS = {"$for_type": {"parcel.updated": {"changed": ["status"]}}}
