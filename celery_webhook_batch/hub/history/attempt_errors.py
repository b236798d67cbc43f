"""Says what went wrong in an attempt, as far as a customer may know it."""

import re

from ...base.language import number, tr, tr_later

OURS = tr_later("a problem on the sender's side")
NO_PROOF = tr_later("the response has no header webhook-challenge-response")
WRONG_PROOF = tr_later("the response's webhook-challenge-response does not fit this endpoint's key")
#: The part of an error that is about the customer's own server. All else may be internal.
_THEIRS = re.compile(
    r"(the OAuth2 token request failed: )?"
    r"(HTTP \d+.*|(timed out|DNS lookup failed|connection failed|TLS|the response)[^(]*)"
)
#: Errors are stored in English. These are their usual parts; a rarer one stays as it is.
_PARTS = {
    NO_PROOF,
    WRONG_PROOF,
    tr_later("the OAuth2 token request failed"),
    tr_later("DNS lookup failed"),
    tr_later("Name or service not known"),
    tr_later("timed out"),
    tr_later("timed out after {value} s"),
    tr_later("connection failed"),
    tr_later("Connection refused"),
    tr_later("Connection reset by peer"),
    tr_later("No route to host"),
    tr_later("the connection was closed with no response"),
    tr_later("TLS failed"),
    tr_later("TLS certificate refused"),
    tr_later("certificate has expired"),
    tr_later("self-signed certificate"),
    tr_later("Hostname mismatch, certificate is not valid for {value}."),
    tr_later("unable to get local issuer certificate"),
    tr_later("the response has no valid status"),
    tr_later("the response's headers are too long"),
    tr_later("a redirect to an invalid URL"),
    tr_later("a redirect to the same path at {value}"),
    tr_later("a redirect to the same path with a trailing slash at {value}"),
    tr_later("a redirect to another path at {value}"),
}


def for_customers(error: str) -> str:
    """Without our addresses, paths and settings."""
    if "refused to connect to" in error:
        return tr("the address is not a public one")
    if not (theirs := _THEIRS.match(error)):
        return tr(OURS)
    return ": ".join(map(_translated, theirs[0].strip().split(": ")))


def answer_for_customers(response: str) -> str:
    """In place of a redirect's body, a sentence of ours is stored."""
    found = re.fullmatch(r"This is (a redirect to .*), and is not followed\.", response)
    if not found:
        return response
    return tr("This is {redirect}, and is not followed.", redirect=_translated(found[1]))


def _translated(part: str) -> str:
    if found := re.fullmatch(r"(HTTP \d+), (a redirect .*)", part):
        return f"{found[1]}, {_translated(found[2])}"
    for text in _PARTS:
        if found := re.fullmatch(re.escape(text).replace(r"\{value\}", r"(\S+)"), part):
            value = found[1] if found.groups() else ""
            return tr(
                text, value=number(float(value)) if re.fullmatch(r"\d+\.\d+", value) else value
            )
    return part
