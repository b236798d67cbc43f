"""Turns an attempt's stored error into a translated text that is safe to show to a customer."""

import re

from ...base.language import number, tr, tr_later
from ...destinations import KINDS, reasons

#: Shown in place of any error that is not about the customer's own server.
SENDER_PROBLEM = tr_later("a problem on the sender's side")
NO_PROOF = tr_later("the response has no header webhook-challenge-response")
WRONG_PROOF = tr_later("the response's webhook-challenge-response does not fit this endpoint's key")
#: Matches the part of an error that is about the customer's own server. The rest may be internal.
_ABOUT_CUSTOMERS_SERVER = re.compile(
    r"(the OAuth2 token request failed: )?"
    r"(HTTP \d+.*|(timed out|DNS lookup failed|connection failed|TLS|the response)[^(]*)"
)
#: Errors are stored in English. These common parts are translated, and rarer ones stay as they are.
_TRANSLATED_PARTS = {
    *reasons.TEXTS,
    *(kind.missing_text for kind in KINDS.values()),
    *(text for kind in KINDS.values() for text in (kind.role_denied_text, kind.key_denied_text)),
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
    """Return an attempt's error message as a customer should see it, in the current language.

    Details of our own side, such as IP addresses, file paths and settings, are left out.
    """
    if "refused to connect to" in error:
        return tr("the address is not a public one")
    if error in reasons.TEXTS or error.startswith(reasons.REFUSED.partition("{")[0]):
        return _translated(error)
    if not (public_part := _ABOUT_CUSTOMERS_SERVER.match(error)):
        return tr(SENDER_PROBLEM)
    return ": ".join(map(_translated, public_part[0].strip().split(": ")))


def answer_for_customers(response: str) -> str:
    """Return an endpoint's stored response as a customer should see it.

    For a redirect, the history stores our own English explanation in place of the response body.
    That explanation is translated to the current language. Any other response is returned
    unchanged.
    """
    match = re.fullmatch(r"This is (a redirect to .*), and is not followed\.", response)
    if not match:
        return response
    return tr("This is {redirect}, and is not followed.", redirect=_translated(match[1]))


def _translated(part: str) -> str:
    """Translate one colon-separated part of a stored error, or return it as it is if unknown."""
    if match := re.fullmatch(r"(HTTP \d+), (a redirect .*)", part):
        return f"{match[1]}, {_translated(match[2])}"
    for text in _TRANSLATED_PARTS:
        if match := re.fullmatch(re.escape(text).replace(r"\{value\}", r"(\S+)"), part):
            value = match[1] if match.groups() else ""
            return tr(
                text, value=number(float(value)) if re.fullmatch(r"\d+\.\d+", value) else value
            )
    return part
