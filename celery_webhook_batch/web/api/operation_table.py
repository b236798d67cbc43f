"""Every operation of the API. The routes and the OpenAPI document are both made from this."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from . import endpoint_calls, event_calls, hook_calls, schemas
from .schemas import FIELDS, PAGING, TEXT, TIME, Schema, of, page_of, ref, taking

_ONE = "endpoints/{app_id}"
_NOTHING = taking()


class Operation(NamedTuple):
    name: str
    method: str
    path: str
    summary: str
    #: It gets a `Call`, and its path's values. `routes` has those that have none.
    handler: Callable[..., Any] | None
    #: Its query for a GET or a DELETE, and otherwise its body.
    takes: Schema = _NOTHING
    gives: Schema | None = ref("Endpoint")
    status: int = 200
    #: Whether a repeat with the same `Idempotency-Key` does nothing.
    takes_key: bool = False


def _action(name: str, summary: str, takes: Schema = _NOTHING) -> Operation:
    """Make the operation that has the name and the arguments of a method of the service."""
    handler = partial(endpoint_calls.act, name)
    return Operation(name, "POST", f"{_ONE}/{name}", summary, handler, takes, takes_key=True)


def _flag(description: str) -> Schema:
    return of("boolean", description, default=False)


_ONE_EVENT = taking("event_id", event_id=TEXT)
_EVENT = of("string", "An event type, or a pattern such as `order.*`.", examples=["*"])
_HOOK_URL = of("string", "Its URL. Give one of these three.", examples=[schemas.URL])

OPERATIONS = [
    Operation(
        "list_endpoints", "GET", "endpoints", "List the endpoints, oldest first",
        endpoint_calls.list_, taking(**PAGING), page_of("Endpoint"),
    ),
    Operation(
        "create_endpoint", "POST", "endpoints", "Add an endpoint",
        endpoint_calls.create, taking(kind=schemas.KIND, **FIELDS), ref("NewEndpoint"), 201,
        takes_key=True,
    ),
    Operation("get_endpoint", "GET", _ONE, "Read an endpoint and its health", endpoint_calls.get),
    Operation(
        "update_endpoint", "PATCH", _ONE, "Change these fields, and no other",
        endpoint_calls.update, taking(**FIELDS),
    ),
    Operation(
        "delete_endpoint", "DELETE", _ONE, "Delete an endpoint, its events and its history",
        endpoint_calls.delete, gives=None, status=204,
    ),
    Operation(
        "get_secret", "GET", f"{_ONE}/secret", "Read its secret, or its public key",
        endpoint_calls.secret, gives=ref("Secret"),
    ),
    Operation(
        "get_activity", "GET", f"{_ONE}/activity", "Count its recent attempts",
        endpoint_calls.recent_activity, gives=ref("Activity"),
    ),
    Operation(
        "get_recovery", "GET", f"{_ONE}/recovery", "See how far its last recovery has got",
        endpoint_calls.last_recovery, gives=ref("Recovery"),
    ),
    _action("pause", "Keep new events, and send them when it is resumed"),
    _action("resume", "End a pause, or the stop after a 410"),
    _action("disable", "Send it no new events"),
    _action("enable", "Enable it", taking(catch_up=_flag("Send the events that it missed first."))),
    _action("retry", "Try a failing endpoint now"),
    _action("replay", "Send the events that are set aside again"),
    _action(
        "skip", "Set the stuck request aside, so that later ones go",
        taking(event_id=of("string null", "Only if this is the event that is refused.")),
    ),
    _action("dismiss", "Give up an event that is set aside or was not sent", _ONE_EVENT),
    _action("send_again", "Send one event again", _ONE_EVENT),
    _action(
        "rotate_secret", "Give it a new secret, which `secret` then gives",
        taking(
            grace=of(
                "integer", "For so many seconds the old one is used too. After a leak, give 0.",
                minimum=0, maximum=30 * 86400, default=86400,
            ),
            ed25519=of("boolean null", "Whether to sign with a key. Null keeps its kind."),
        ),
    ),
    _action("end_old_secrets", "Use the current secret alone from now on"),
    Operation(
        "verify", "POST", f"{_ONE}/verify",
        "Send an unverified URL its challenge now; `verified` says if that worked",
        endpoint_calls.verify,
    ),
    Operation(
        "send_test", "POST", f"{_ONE}/send_test", "Send a test event, and wait for the answer",
        endpoint_calls.send_test, taking(event_type=of("string null")), ref("TestResult"),
    ),
    Operation(
        "recover", "POST", f"{_ONE}/recover", "Send what was set aside or not sent in a period",
        endpoint_calls.recover,
        taking(
            since=of("string null", "By default, from the oldest.", format="date-time"),
            until=of("string null", format="date-time"),
            everything=_flag("Also those that were delivered."),
        ),
        ref("Recovery"), 202, takes_key=True,
    ),
    Operation(
        "list_events", "GET", "events", "Find events, newest first",
        event_calls.list_,
        taking(
            words=of("string", "Each of these whole words, anywhere in its type or its data."),
            text=of("string", "These whole words in a row."),
            event_type=TEXT, type=of("string", "The same as `event_type`."),
            endpoint=TEXT, state=schemas.STATE, since=TIME, until=TIME, **PAGING,
        ),
        page_of("Event"),
    ),
    Operation(
        "get_event", "GET", "events/{event_id}", "Read an event",
        event_calls.get, gives=ref("Event"),
    ),
    Operation(
        "list_attempts", "GET", "events/{event_id}/attempts", "List its attempts, newest first",
        event_calls.attempts, taking(**PAGING), page_of("Attempt"),
    ),
    Operation(
        "list_event_types", "GET", "event-types", "List the types of event",
        event_calls.event_types, taking(**PAGING), page_of("EventType"),
    ),
    Operation(
        "subscribe", "POST", "hooks", "Subscribe a REST hook, which gets one event in each request",
        hook_calls.subscribe,
        taking(
            "event", event=_EVENT,
            **dict.fromkeys(hook_calls.URL_FIELDS, _HOOK_URL),
            **{name: FIELDS[name] for name in ("description", "filter", "format")},
        ) | {"additionalProperties": True},  # Tools add their own, such as `subscription_url`.
        ref("NewEndpoint"), 201, takes_key=True,
    ),
    Operation(
        "list_samples", "GET", "hooks/samples", "Get events in the shape that a REST hook gets",
        hook_calls.samples, taking("event", event=_EVENT, format=TEXT), of("array", items={}),
    ),
    Operation(
        "unsubscribe", "DELETE", "hooks/{app_id}", "Unsubscribe a REST hook",
        hook_calls.unsubscribe, gives=of("object"),
    ),
    Operation("get_subscription", "GET", "hooks/{app_id}", "Read a REST hook", hook_calls.get),
    Operation(
        "poll", "POST", "poll", "Acknowledge the last events, and fetch the next",
        None, schemas.POLL, ref("Polled"),
    ),
    Operation("openapi", "GET", "openapi.json", "Read this document", None, gives=of("object")),
]  # fmt: skip
