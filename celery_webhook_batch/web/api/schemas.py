"""The JSON Schemas of the API's requests and responses.

They go into the OpenAPI document, and `request_parser` validates requests against them.
"""

from typing import Any, get_args

from ... import destinations
from ...hub.endpoints.validation import KINDS
from ...hub.events import polling
from ...hub.records import State
from ...hub.status import health

Schema = dict[str, Any]


def typed(json_types: str, description: str = "", **keywords: Any) -> Schema:
    """Return the schema of a value. `json_types` has spaces between types, as in "string null"."""
    types = json_types.split()
    described = {"description": description} if description else {}
    return {"type": types if types[1:] else types[0], **described, **keywords}


def request_object(*required: str, **properties: Schema) -> Schema:
    """Return the schema of a request's object, which allows only the given properties."""
    needed: Schema = {"required": list(required)} if required else {}
    return typed("object", properties=properties, additionalProperties=False, **needed)


def response_object(*optional: str, **properties: Schema) -> Schema:
    """Return the schema of a response's object, to which a later version may add properties.

    Every property is required, except those named in `optional`.
    """
    required = [name for name in properties if name not in optional]
    return typed("object", properties=properties, required=required)


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def page_of(name: str) -> Schema:
    """Return a reference to the schema of one page of a list whose items have the schema `name`."""
    return ref(f"{name}Page")


def _page(name: str) -> Schema:
    return response_object(
        data=typed("array", items=ref(name)),
        next=typed(
            "string null",
            "Pass this value as `cursor` to get the next page. Null on the last page.",
        ),
    )


TEXT, TIME, _COUNT = typed("string"), typed("string", format="date-time"), typed("integer null")
STATE = typed(
    "string",
    "A delivery is `outdated` if a later event replaced it while it waited, and `expired` if it "
    "waited for longer than its type allows. An earlier attempt may have reached the endpoint.",
    enum=list(get_args(State)),
)
PAGING = {"cursor": TEXT, "limit": typed("integer", minimum=1, maximum=100, default=50)}

URL = "https://example.com/webhooks"
_MASK_NOTE = "A stored credential is shown as `***`. Send `***` back to keep the stored value."
#: The fields of an endpoint that a customer can set.
FIELDS = {
    "url": typed(
        "string null",
        "Where requests are sent. Any part that may be a credential is shown as `***`.",
        examples=[URL],
    ),
    "description": typed("string null", maxLength=255),
    "event_types": typed(
        "array null",
        "The event types to send: names, or patterns such as `order.*`. Empty means all.",
        items=TEXT,
    ),
    "filter": typed(
        "object null",
        'Send only the events whose data has the given values, as in `{"shop.id": [7, 9]}`. '
        "Conditions under `$for_type` apply only to events of the given types, as in "
        '`{"$for_type": {"order.updated": {"changed": ["status"]}}}`.',
    ),
    "format": typed("string null"),
    "envelope": typed(
        "boolean",
        "True sends batches of events, and false sends one event in each request. The CloudEvents "
        "format sends batches only if you give true, even when you change to that format.",
    ),
    "rate_limit": typed("string null", "The most requests to send, such as `5/s` or `100/m`."),
    "notify_email": typed("string null", "The address that gets a mail when the endpoint fails."),
    "notify_language": typed(
        "string null", "The language of the mails to `notify_email`, such as `de`."
    ),
    "headers": typed(
        "object null", f"Headers to add to each request. {_MASK_NOTE}", additionalProperties=TEXT
    ),
    "oauth2": typed(
        "object null",
        "OAuth2 client credentials: `token_url`, `client_id`, `client_secret`, `scope` and "
        f"`params`. {_MASK_NOTE}",
    ),
    "client_cert": typed("string null", f"A certificate and its key, as PEM. {_MASK_NOTE}"),
    "ca_cert": typed("string null", "A private authority's certificate, as PEM."),
    "destination": typed(
        "object null",
        "For a queue, a bucket or a bus, in place of `url`. "
        + " ".join(
            f"The kind `{kind}` takes {', '.join(f'`{name}`' for name in destination.fields)}."
            for kind, destination in destinations.KINDS.items()
        )
        + " Each also takes `role_arn`, or else `access_key_id` and `secret_access_key`. With a "
        "key, `endpoint_url` reaches a compatible service. We add the `external_id` that a role "
        f"must require. {_MASK_NOTE}",
        additionalProperties=TEXT,
    ),
}
KIND = typed(
    "string",
    "We send requests to a `push` endpoint. A `poll` endpoint has no URL and fetches events. "
    "The other kinds have a `destination` on AWS, and may not all be offered.",
    enum=list(KINDS),
)
_SECRET = {
    "secret": typed(
        "string null",
        "The secret that verifies requests. A polling endpoint uses it as its bearer token.",
    ),
    "public_key": typed(
        "string null",
        "The key that verifies requests signed with ed25519. `secret` is then null.",
    ),
}
_EVENT = {
    "id": TEXT,
    "type": TEXT,
    "timestamp": TIME,
    "data": {"description": "The event's data. In a list of events, very large data is left out."},
    "deliveries": typed(
        "object",
        "The event's delivery state at each endpoint, by endpoint id. It is always empty if your "
        "access is limited to some event types.",
        additionalProperties=STATE,
    ),
}
_ATTEMPT_RESULT = {
    "delivered": typed("boolean"),
    "status": typed("integer null"),
    "error": typed("string null"),
    "duration": typed("number", "In seconds."),
    "response": typed("string", "The start of the endpoint's answer."),
}
_DAY = typed("string", format="date")
_USAGE_COUNTS = {
    "delivered": typed("integer", "How many events were delivered. Each endpoint counts its own."),
    "bytes": typed("integer", "The size of the delivered events' JSON."),
    "attempts": typed("integer", "How many requests were tried. This count can be too low."),
}
POLL = request_object(
    ack=typed("string null", "The cursor of the last answer, once you have stored its events."),
    limit=typed("integer null", minimum=1, maximum=polling.MOST_EVENTS),
)

#: The schemas that `ref` refers to, which become the document's `components/schemas`.
NAMED = {
    "Endpoint": response_object(
        id=TEXT,
        kind=KIND,
        **FIELDS,
        enabled=typed("boolean"),
        verified=typed(
            "boolean", "False until the URL has answered the challenge, or staff approve it."
        ),
        staff_owned=typed(
            "boolean", "Whether our staff manage the endpoint. You can then only read it."
        ),
        credentials_hidden=typed(
            "boolean",
            "True if you cannot see the credentials, as with a read-only access or an endpoint "
            "that our staff manage. `oauth2` and `client_cert` are then null even if they are set.",
        ),
        created_at=TIME,
        old_secrets_end=typed("string null", format="date-time"),
        health=ref("Health"),
    ),
    "AwsTrust": response_object(
        external_id=typed(
            "string null",
            "The external id that your roles must require, or null if no kind is offered.",
        ),
        principal=typed("string null", "Our AWS account. It is null while it cannot be learned."),
        trust_policy=typed("object null", "The whole trust policy for a role."),
        kinds=typed("array", "The kinds of destination that you can add.", items=TEXT),
    ),
    "NewEndpoint": {"allOf": [ref("Endpoint"), ref("Secret")]},
    "Secret": response_object(**_SECRET),
    "Health": response_object(
        state=typed("string", enum=list(health.LABELS)),
        why=TEXT,
        what_next=TEXT,
        waiting=typed(
            "integer null",
            "How many events are waiting. Any count is null while it is unknown.",
        ),
        waiting_at_least=typed("integer", "A lower bound, for when `waiting` is null."),
        set_aside=_COUNT,
        not_sent=_COUNT,
        refused_event_id=typed(
            "string null", "The id of the refused event that holds up the others."
        ),
        held_by_staff=typed("boolean"),
        polled_at=typed("string null", format="date-time"),
    ),
    "Recovery": response_object(
        total=typed("integer", "How many events the job is for."),
        is_exact=typed(
            "boolean",
            "False while the job has yet to count its events. `total` and `remaining` are then "
            "lower bounds, and the job is not over even if they are 0.",
        ),
        remaining=typed("integer", "How many of the events have yet to be sent or dismissed."),
        refused=typed("integer", "How many of the events were set aside again, or dismissed."),
        dropped=typed(
            "integer", "How many of the events became outdated or expired after they were queued."
        ),
    ),
    "Activity": response_object(
        periods=typed(
            "array",
            "The periods cover the last day, or a shorter time if there were very many attempts.",
            items=response_object(
                start=TIME,
                delivered=typed("integer"),
                failed=typed("integer"),
                median_response_time=typed("number null", "In seconds."),
            ),
        )
    ),
    "Event": response_object(
        "data",
        "sent",
        **_EVENT,
        sent=typed(
            "object",
            "By endpoint id, the start of the body that the endpoint's format made from the event, "
            "if it made one. Left out in a list of events, and if your access is limited to some "
            "event types.",
            additionalProperties=TEXT,
        ),
    ),
    "Attempt": response_object(endpoint=TEXT, webhook_id=TEXT, time=TIME, **_ATTEMPT_RESULT),
    "TestResult": response_object(**_ATTEMPT_RESULT),
    "EventType": response_object(
        name=TEXT,
        description=TEXT,
        deprecated=typed(
            "string null", "If the type is deprecated, what to do about that. Otherwise null."
        ),
        in_plan=typed("boolean", "Whether your plan includes the type."),
        example={"description": "An example of the event's `data`, or null."},
        schema={"description": "The JSON Schema of the event's `data`, or null."},
        changed_fields=typed(
            "array",
            "The fields that the event's `data.changed` can name, if it reports an update.",
            items=TEXT,
        ),
        keep_latest=typed(
            "boolean",
            "Whether a later event about the same object can replace one that still waits.",
        ),
        expires_after=typed(
            "number null",
            "The seconds after its publication at which an event is no longer sent, or null.",
        ),
        delivery_notes=typed(
            "array", "Sentences that explain `keep_latest` and `expires_after`.", items=TEXT
        ),
    ),
    # These names have a prefix, so that an event's own class `Plan` or `Usage` keeps its name.
    "TenantPlan": response_object(
        most_endpoints=typed(
            "integer", "How many endpoints you can have, besides those that our staff manage."
        ),
        history_days=typed("integer", "For how many days events and attempts are kept."),
        rate_limit=typed(
            "string null",
            "The highest rate of requests to each endpoint, such as `5/s`. Null if your plan does "
            "not limit the rate.",
        ),
        event_types=typed(
            "array null",
            "The event types that your endpoints can get: names, or patterns such as `order.*`. "
            "Null means all types, and an empty list means none.",
            items=TEXT,
        ),
        kinds=typed(
            "array null",
            "The kinds of endpoint that you can add. Null means all kinds, and an empty list "
            "means none.",
            items=TEXT,
        ),
        suspended=typed(
            "boolean",
            "Whether our staff have suspended your webhooks. Nothing is then sent or can be "
            "polled, and your events wait.",
        ),
        suspended_at=typed("string null", format="date-time"),
        suspension_reason=typed("string null"),
    ),
    "TenantUsage": response_object(
        since=_DAY,
        until=_DAY,
        **_USAGE_COUNTS,
        days=typed(
            "array",
            "The counts of each day, oldest first. A day with no usage is left out.",
            items=ref("TenantUsageDay"),
        ),
    ),
    "TenantUsageDay": response_object(day=_DAY, **_USAGE_COUNTS),
    "TenantAuditEntry": response_object(
        id=TEXT,
        at=TIME,
        actor=typed("string", "Who acted."),
        action=typed("string", "What was done, such as `create`, `pause` or `read_secret`."),
        endpoint=typed("string null", "The endpoint's id, or null if no endpoint is concerned."),
        changes=typed(
            "object",
            "The old and the new value of each field that changed, by the field's name. An "
            "action's arguments have null as their old value. A credential is shown as `changed`.",
            additionalProperties=ref("TenantAuditChange"),
        ),
    ),
    "TenantAuditChange": response_object(
        old={"description": "The value before, or null."},
        new={"description": "The value afterwards, or null."},
    ),
    **{f"{name}Page": _page(name) for name in ("Endpoint", "Event", "Attempt", "TenantAuditEntry")},
    "EventTypePage": response_object(
        **_page("EventType")["properties"],
        is_complete=typed(
            "boolean", "If false, you can also get, and subscribe to, types that no page lists."
        ),
    ),
    "Polled": response_object(
        events=typed("array", "The oldest waiting events, in the endpoint's format.", items={}),
        cursor=typed(
            "string null",
            "Send this value as `ack` in your next call, to acknowledge exactly these events.",
        ),
        has_more=typed("boolean"),
    ),
    "Problem": response_object(
        type=TEXT,
        title=TEXT,
        status=typed("integer"),
        detail=TEXT,
        errors=typed("array", items=response_object(field=TEXT, detail=TEXT)),
    ),
}
