"""The shapes of what the API takes and gives, as JSON Schema. `reading` checks requests by them."""

from typing import Any, get_args

from ...hub.endpoints.validation import KINDS
from ...hub.events import polling
from ...hub.records import State
from ...hub.status import health

Schema = dict[str, Any]


def of(kinds: str, description: str = "", **more: Any) -> Schema:
    """`kinds` are JSON's types, with spaces between them."""
    types = kinds.split()
    described = {"description": description} if description else {}
    return {"type": types if types[1:] else types[0], **described, **more}


def taking(*required: str, **properties: Schema) -> Schema:
    """An object that has no other properties."""
    needed: Schema = {"required": list(required)} if required else {}
    return of("object", properties=properties, additionalProperties=False, **needed)


def giving(*optional: str, **properties: Schema) -> Schema:
    """An object that a later version may add to."""
    required = [name for name in properties if name not in optional]
    return of("object", properties=properties, required=required)


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def page_of(name: str) -> Schema:
    return giving(
        data=of("array", items=ref(name)),
        next=of("string null", "Give it as `cursor` for the next page."),
    )


TEXT, TIME, _COUNT = of("string"), of("string", format="date-time"), of("integer null")
STATE = of("string", enum=list(get_args(State)))
PAGING = {"cursor": TEXT, "limit": of("integer", minimum=1, maximum=100, default=50)}

URL = "https://example.com/webhooks"
_KEEPS = "`***` stands for a stored value, and keeps it."
#: What a customer sets.
FIELDS = {
    "url": of(
        "string null", "Any part that may be a credential is given back as `***`.", examples=[URL]
    ),
    "description": of("string null", maxLength=255),
    "event_types": of("array null", "Such as `order.*`. Empty means all.", items=TEXT),
    "filter": of("object null", 'Only events whose data has these values: `{"shop.id": [7, 9]}`.'),
    "format": of("string null"),
    "envelope": of(
        "boolean",
        "Whether a request is a batch of events, or else a single one. CloudEvents go in batches "
        "only if you give true, also when you change to that format.",
    ),
    "rate_limit": of("string null", "The most requests to send, such as `5/s` or `100/m`."),
    "notify_email": of("string null", "It gets a mail when the endpoint fails."),
    "notify_language": of("string null", "Of those mails, such as `de`."),
    "headers": of("object null", _KEEPS, additionalProperties=TEXT),
    "oauth2": of(
        "object null", f"`token_url`, `client_id`, `client_secret`, `scope` and `params`. {_KEEPS}"
    ),
    "client_cert": of("string null", f"A certificate and its key, as PEM. {_KEEPS}"),
    "ca_cert": of("string null", "A private authority's certificate, as PEM."),
}
KIND = of("string", "One that polls has no URL.", enum=list(KINDS))
_SECRET = {
    "secret": of(
        "string null", "It verifies requests. For an endpoint that polls, it is the token."
    ),
    "public_key": of("string null", "In place of the secret, if requests are signed with ed25519."),
}
_EVENT = {
    "id": TEXT,
    "type": TEXT,
    "timestamp": TIME,
    "data": {"description": "A list leaves out that of a large event."},
    "deliveries": of("object", "Its state at each endpoint, by id.", additionalProperties=STATE),
}
_ANSWER = {
    "delivered": of("boolean"),
    "status": of("integer null"),
    "error": of("string null"),
    "duration": of("number", "In seconds."),
    "response": of("string", "The start of the endpoint's answer."),
}
POLL = taking(
    ack=of("string null", "The cursor of the last answer, once you have stored its events."),
    limit=of("integer null", minimum=1, maximum=polling.MOST_EVENTS),
)

NAMED = {
    "Endpoint": giving(
        id=TEXT,
        kind=KIND,
        **FIELDS,
        enabled=of("boolean"),
        verified=of(
            "boolean", "False until its URL has answered the challenge, or staff approve it."
        ),
        created_at=TIME,
        old_secrets_end=of("string null", format="date-time"),
        health=ref("Health"),
    ),
    "NewEndpoint": {"allOf": [ref("Endpoint"), ref("Secret")]},
    "Secret": giving(**_SECRET),
    "Health": giving(
        state=of("string", enum=list(health.LABELS)),
        why=TEXT,
        what_next=TEXT,
        waiting=of("integer null", "A count is null while it is unknown."),
        set_aside=_COUNT,
        not_sent=_COUNT,
        refused_event_id=of("string null", "The one event that holds up the others."),
        held_by_staff=of("boolean"),
        polled_at=of("string null", format="date-time"),
    ),
    "Recovery": giving(
        total=of("integer"),
        remaining=of("integer"),
        refused=of("integer", "Those that were set aside again."),
    ),
    "Activity": giving(
        periods=of(
            "array",
            "Of the last day, or of a shorter time if it had very many attempts.",
            items=giving(
                start=TIME,
                delivered=of("integer"),
                failed=of("integer"),
                median_response_time=of("number null", "In seconds."),
            ),
        )
    ),
    "Event": giving(
        "data",
        "sent",
        **_EVENT,
        sent=of(
            "object",
            "Not in a list. By endpoint: the start of the body, if a format made one.",
            additionalProperties=TEXT,
        ),
    ),
    "Attempt": giving(endpoint=TEXT, webhook_id=TEXT, time=TIME, **_ANSWER),
    "TestResult": giving(**_ANSWER),
    "EventType": giving(name=TEXT, description=TEXT, example={}, schema={}),
    "Polled": giving(
        events=of("array", "The oldest that wait, in the endpoint's format.", items={}),
        cursor=of("string null", "It names exactly these events."),
        has_more=of("boolean"),
    ),
    "Problem": giving(
        type=TEXT,
        title=TEXT,
        status=of("integer"),
        detail=TEXT,
        errors=of("array", items=giving(field=TEXT, detail=TEXT)),
    ),
}
