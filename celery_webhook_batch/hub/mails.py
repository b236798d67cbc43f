"""The words of the mails that customers get."""

from .endpoint_record import EndpointFacts

#: By the kind of notice: the subject, and then the paragraphs.
_MAILS = {
    "failing": (
        "Your webhook endpoint on {host} is failing",
        "Requests to {label} keep failing: {error}.",
        "Its events are kept. They will be sent in order once it works again. "
        "If it answered 410, you must also resume it.",
    ),
    "recovered": (
        "Your webhook endpoint on {host} works again",
        "{label} accepts requests again. The events that waited are being sent in order.",
    ),
    "set_aside": (
        "Events for your webhook endpoint on {host} were set aside",
        "{label} did not accept some events: {error}.",
        "They were set aside so that later events can go. You can send them again on the "
        "endpoint's page. You get this notice at most once a day.",
    ),
    "disabled": (
        "Your webhook endpoint on {host} was disabled",
        "{label} kept failing for too long, so new events are no longer sent to it.",
        "Once it works again, enable it and recover the events that it missed.",
    ),
}


def wording(endpoint: EndpointFacts, kind: str, error: str) -> tuple[str, str]:
    """The subject and the text."""
    values = {"host": endpoint.host_of_url, "label": endpoint.label, "error": error}
    subject, *paragraphs = (one.format(**values) for one in _MAILS[kind])
    return subject, "\n\n".join(paragraphs)
