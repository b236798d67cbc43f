"""Writes the subject and the text of each mail that a customer gets about an endpoint."""

from typing import NamedTuple

from ...base.language import tr, tr_count, tr_later
from ...base.text import sentences
from ...config.settings import Settings
from ..endpoints.record import EndpointRecord
from ..history.attempt_errors import for_customers
from ..records import Notice

#: By the kind of notice: the subject, what happened, and what comes next.
_MAILS = {
    "failing": (
        tr_later("Your webhook endpoint on {host} is failing"),
        tr_later("Requests to {label} keep failing: {error}."),
        tr_later(
            "The endpoint's events are kept. They will be sent in order once the endpoint works "
            "again."
        ),
    ),
    "recovered": (
        tr_later("Your webhook endpoint on {host} works again"),
        tr_later("{label} accepts requests again."),
        tr_later("The events that waited are being sent in order."),
    ),
    "set_aside": (
        tr_later("Events for your webhook endpoint on {host} were set aside"),
        tr_later("{label} did not accept some events: {error}."),
        tr_later(
            "These events were set aside so that later events can be sent. On the endpoint's page "
            "you can send the set-aside events again or dismiss them. You get this notice at "
            "most once a day."
        ),
    ),
    "disabled": (
        tr_later("Your webhook endpoint on {host} was disabled"),
        tr_later("{label} kept failing for too long, so new events are no longer sent to it."),
        tr_later(
            "Once the endpoint works again, enable it. You can choose to have the missed events "
            "sent first."
        ),
    ),
}
_GONE = (
    tr_later("{label} answered 410 Gone, which asks for no more requests."),
    tr_later(
        "The endpoint's events are kept. They will be sent in order once you resume or change "
        "the endpoint."
    ),
)
_NOT_POLLED = (
    tr_later("Your webhook endpoint that polls was disabled"),
    tr_later("{label} has not polled for too long, so new events are no longer sent to it."),
    _MAILS["disabled"][2],
)


class Mail(NamedTuple):
    """A mail to a customer, ready to be sent."""

    kind: str
    #: The endpoint's error, without the parts that a customer may not read.
    error: str
    subject: str
    text: str


def compose(
    settings: Settings, endpoint: EndpointRecord, notice: Notice, set_aside_count: int
) -> Mail:
    """Return the mail for a notice, in the current language.

    The mail's link to the portal has no access token, because mails are forwarded and kept.
    """
    error = notice.error and for_customers(notice.error).rstrip(".")
    subject, *paragraphs = _MAILS[notice.kind]
    if notice.kind == "failing" and notice.error.startswith("HTTP 410"):
        paragraphs = list(_GONE)
    elif notice.kind == "failing" and endpoint.gone_at:  # A chat service says so with a 404.
        paragraphs = [tr_later("{label} answered that this webhook no longer exists."), _GONE[1]]
    if notice.kind == "disabled" and endpoint.polls:
        subject, *paragraphs = _NOT_POLLED
    elif notice.kind == "disabled" and endpoint.is_unverified:
        paragraphs[0] = tr_later(
            "{label} was not verified in time, so new events are no longer sent to it."
        )
    values = {"host": endpoint.host_of_url, "label": endpoint.label, "error": error}
    subject, *paragraphs = (tr(text, **values) for text in (subject, *paragraphs))
    if notice.kind == "failing" and notice.error in ("HTTP 400", "HTTP 413", "HTTP 422"):
        paragraphs.append(
            tr(
                "If one event is the cause, the endpoint's page shows it, "
                "and you can skip it there."
            )
        )
    if notice.kind == "recovered" and set_aside_count:
        paragraphs.append(
            tr_count(
                "{count} event is set aside, and is not sent unless you ask for it.",
                "{count} events are set aside, and are not sent unless you ask for it.",
                set_aside_count,
            )
        )
    if settings.portal_url:
        address = f"{settings.portal_url}endpoints/{endpoint.app_id}/"
        paragraphs.append(tr("The endpoint's page:") + f"\n{address}")
    footer = tr("You get this mail because this address is the endpoint's address for notices.")
    if name := settings.product_name:
        subject = f"[{name}] {subject}"
        footer = sentences(
            tr("This is about the webhooks that {product} sends you.", product=name), footer
        )
    return Mail(notice.kind, error, subject, "\n\n".join([*paragraphs, footer]))
