"""The table of the API's operations, from which the routes and the OpenAPI document are built."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ...hub.tenants.scope import Audience
from . import endpoint_calls, event_calls, hook_calls, job_calls, schemas, tenant_calls
from .schemas import FIELDS, PAGING, TEXT, TIME, Schema, page_of, ref, request_object, typed

_ENDPOINT = "endpoints/{app_id}"
_NO_FIELDS = request_object()


class Operation(NamedTuple):
    """A call of the API: its route, its handler and its schemas."""

    name: str
    method: str
    path: str
    summary: str
    #: Takes an `ApiCall` and the values of the path's variables. `None` means that `routes` answers
    #: the operation itself.
    handler: Callable[..., Any] | None
    #: The schema of the query for a GET or a DELETE, and otherwise of the body.
    request_schema: Schema = _NO_FIELDS
    response_schema: Schema | None = ref("Endpoint")
    status: int = 200
    #: Whether a repeat with the same `Idempotency-Key` does nothing.
    takes_key: bool = False
    #: The widest group that may make the call. Anybody else gets a 403 before the input is read.
    open_to: Audience = "writers"


def _action(name: str, summary: str, request_schema: Schema = _NO_FIELDS) -> Operation:
    """Return the operation that calls the `TenantWebhooks` method `name` for one endpoint.

    `request_schema` describes the method's keyword arguments.
    """
    handler = partial(endpoint_calls.act, name)
    return Operation(
        name, "POST", f"{_ENDPOINT}/{name}", summary, handler, request_schema, takes_key=True
    )


def _flag(description: str) -> Schema:
    return typed("boolean", description, default=False)


_ONE_EVENT = request_object("event_id", event_id=TEXT)
_EVENT = typed("string", "An event type, or a pattern such as `order.*`.", examples=["*"])
_HOOK_URL = typed(
    "string",
    "The URL to send events to. Give one of `target_url`, `hookUrl` and `url`.",
    examples=[schemas.URL],
)

_PERIOD = {
    "since": typed(
        "string null",
        "The start of the period. By default, the oldest event's time.",
        format="date-time",
    ),
    "until": typed("string null", "The end of the period. By default, now.", format="date-time"),
}

OPERATIONS = [
    Operation(
        "list_endpoints", "GET", "endpoints", "List the endpoints, oldest first",
        endpoint_calls.list_, request_object(**PAGING), page_of("Endpoint"), open_to="readers",
    ),
    Operation(
        "create_endpoint", "POST", "endpoints", "Add an endpoint",
        endpoint_calls.create, request_object(kind=schemas.KIND, **FIELDS), ref("NewEndpoint"),
        201, takes_key=True,
    ),
    Operation(
        "get_endpoint", "GET", _ENDPOINT, "Read an endpoint and its health", endpoint_calls.get,
        open_to="readers",
    ),
    Operation(
        "update_endpoint", "PATCH", _ENDPOINT, "Change only the given fields of an endpoint",
        endpoint_calls.update, request_object(**FIELDS),
    ),
    Operation(
        "delete_endpoint", "DELETE", _ENDPOINT, "Delete an endpoint, its events and its history",
        endpoint_calls.delete, response_schema=None, status=204,
    ),
    Operation(
        "get_secret", "GET", f"{_ENDPOINT}/secret", "Read an endpoint's secret or public key",
        endpoint_calls.secret, response_schema=ref("Secret"),
    ),
    Operation(
        "get_activity", "GET", f"{_ENDPOINT}/activity", "Count an endpoint's recent attempts",
        endpoint_calls.recent_activity, response_schema=ref("Activity"), open_to="readers",
    ),
    Operation(
        "get_recovery", "GET", f"{_ENDPOINT}/recovery",
        "Read the progress of the last call that sent an endpoint past events",
        job_calls.last_sending, response_schema=ref("Recovery"), open_to="readers",
    ),
    Operation(
        "get_dismissal", "GET", f"{_ENDPOINT}/dismissal",
        "Read the progress of the last `dismiss_all` call for an endpoint",
        job_calls.last_dismissal, response_schema=ref("Recovery"), open_to="readers",
    ),
    _action("pause", "Pause an endpoint; new events are kept until it is resumed"),
    _action("resume", "Resume an endpoint that is paused, or that was stopped by a 410"),
    _action("disable", "Disable an endpoint, so that new events are not sent to it"),
    _action(
        "enable", "Enable a disabled endpoint",
        request_object(catch_up=_flag("First send the events that the endpoint missed.")),
    ),
    _action("retry", "Retry a failing endpoint now"),
    _action("replay", "Resend the events that are set aside"),
    _action(
        "skip", "Set the stuck request aside, so that later events can be sent",
        request_object(
            event_id=typed("string null", "Skip only if the refused event has this id."),
        ),
    ),
    _action("dismiss", "Dismiss an event that is set aside or was not sent", _ONE_EVENT),
    _action(
        "send_again", "Send one unexpired event, even one not meant for the endpoint",
        _ONE_EVENT,
    ),
    _action(
        "rotate_secret", "Give an endpoint a new secret, which you can then read at `secret`",
        request_object(
            grace=typed(
                "integer", "For how many seconds the old secret is used too. After a leak, give 0.",
                minimum=0, maximum=30 * 86400, default=86400,
            ),
            ed25519=typed(
                "boolean null",
                "True for an ed25519 key, false for a shared secret, null for the current kind.",
            ),
        ),
    ),
    _action("end_old_secrets", "Stop using an endpoint's old secrets now"),
    Operation(
        "verify", "POST", f"{_ENDPOINT}/verify",
        "Send an unverified URL its challenge now; `verified` says if that worked",
        endpoint_calls.verify,
    ),
    Operation(
        "send_test", "POST", f"{_ENDPOINT}/send_test", "Send a test event, and wait for the answer",
        endpoint_calls.send_test, request_object(event_type=typed("string null")),
        ref("TestResult"),
    ),
    Operation(
        "recover", "POST", f"{_ENDPOINT}/recover",
        "Send the events of a period that were set aside or not sent",
        partial(job_calls.send_period, "recover"),
        request_object(
            **_PERIOD, everything=_flag("Also send the events that were already delivered.")
        ),
        ref("Recovery"), 202, takes_key=True,
    ),
    Operation(
        "backfill", "POST", f"{_ENDPOINT}/backfill",
        "Send the stored events of a period that match the endpoint and were never meant for it",
        partial(job_calls.send_period, "backfill"), request_object(**_PERIOD),
        ref("Recovery"), 202, takes_key=True,
    ),
    Operation(
        "dismiss_all", "POST", f"{_ENDPOINT}/dismiss_all",
        "Dismiss all of an endpoint's events that are set aside or were not sent",
        job_calls.dismiss_all,
        request_object(waiting=_flag("Also dismiss the events that wait to be sent.")),
        ref("Recovery"), 202, takes_key=True,
    ),
    Operation(
        "list_events", "GET", "events", "Find events, newest first",
        event_calls.list_,
        request_object(
            words=typed(
                "string",
                "Whole words that must all be in the event's type or data, or an event id, or the "
                "start of an event id.",
            ),
            text=typed("string", "A phrase of whole words that must be in the event."),
            event_type=TEXT, type=typed("string", "The same as `event_type`."),
            endpoint=TEXT, state=schemas.STATE, since=TIME, until=TIME, **PAGING,
        ),
        page_of("Event"), open_to="limited readers",
    ),
    Operation(
        "get_event", "GET", "events/{event_id}", "Read an event",
        event_calls.get, response_schema=ref("Event"), open_to="limited readers",
    ),
    Operation(
        "list_attempts", "GET", "events/{event_id}/attempts",
        "List the attempts to deliver an event, newest first",
        event_calls.attempts, request_object(**PAGING), page_of("Attempt"), open_to="readers",
    ),
    Operation(
        "list_event_types", "GET", "event-types", "List the types of event",
        event_calls.event_types, request_object(**PAGING), page_of("EventType"),
        open_to="limited readers",
    ),
    Operation(
        "get_plan", "GET", "tenant/plan",
        "Read the limits of your plan, and whether your webhooks are suspended",
        tenant_calls.plan, response_schema=ref("TenantPlan"), open_to="readers",
    ),
    Operation(
        "get_aws_trust", "GET", "tenant/aws-trust",
        "Read the trust policy that a role needs for a queue, a bucket or a bus on AWS",
        tenant_calls.aws_trust, response_schema=ref("AwsTrust"),
    ),
    Operation(
        "get_usage", "GET", "tenant/usage", "Count what was delivered to you on each day",
        tenant_calls.usage,
        request_object(
            since=typed(
                "string",
                f"The first day, in UTC. By default, {tenant_calls.USUAL_DAYS} days are counted.",
                format="date",
            ),
            until=typed("string", "The last day, in UTC. By default, today.", format="date"),
        ),
        ref("TenantUsage"), open_to="readers",
    ),
    Operation(
        "list_audit_log", "GET", "tenant/audit-log",
        "List who changed or did what, and who read a secret, newest first",
        tenant_calls.audit_log, request_object(**PAGING), page_of("TenantAuditEntry"),
        open_to="readers",
    ),
    Operation(
        "subscribe", "POST", "hooks", "Subscribe a REST hook, which gets one event in each request",
        hook_calls.subscribe,
        request_object(
            "event", event=_EVENT,
            **dict.fromkeys(hook_calls.URL_FIELDS, _HOOK_URL),
            **{name: FIELDS[name] for name in ("description", "filter", "format")},
        ) | {"additionalProperties": True},  # Tools add fields, such as `subscription_url`.
        ref("NewEndpoint"), 201, takes_key=True,
    ),
    Operation(
        "list_samples", "GET", "hooks/samples", "Get events in the shape that a REST hook gets",
        hook_calls.samples, request_object("event", event=_EVENT, format=TEXT),
        typed("array", items={}), open_to="readers",
    ),
    Operation(
        "unsubscribe", "DELETE", "hooks/{app_id}", "Unsubscribe a REST hook",
        hook_calls.unsubscribe, response_schema=typed("object"),
    ),
    Operation(
        "get_subscription", "GET", "hooks/{app_id}", "Read a REST hook", hook_calls.get,
        open_to="readers",
    ),
    Operation(
        "poll", "POST", "poll", "Acknowledge the last events, and fetch the next",
        None, schemas.POLL, ref("Polled"),
    ),
    Operation(
        "openapi", "GET", "openapi.json", "Read this document", None,
        response_schema=typed("object"), open_to="limited readers",
    ),
]  # fmt: skip
