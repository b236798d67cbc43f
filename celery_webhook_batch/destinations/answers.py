"""Interprets an AWS service's error: what to tell the customer, and whether to retry."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from . import reasons
from .calls import ServiceError
from .destination import Destination

#: The statuses with which a webhook receiver would have said the same. The policy knows these.
INVALID, TOO_LARGE, THROTTLED, MAYBE_STORED, NOT_ABOUT_AN_EVENT = 400, 413, 429, 502, 503

BAD_CREDENTIALS = re.compile(
    "InvalidClientTokenId|InvalidAccessKeyId|SignatureDoesNotMatch|InvalidSignature.*"
    "|UnrecognizedClient.*|ExpiredToken.*|InvalidToken|TokenRefreshRequired"
)
THROTTLING = re.compile(r".*Throttl.*|SlowDown|TooManyRequests.*|OverLimit")
_DENIED = re.compile(r"AccessDenied.*|AllAccessDisabled|NotAuthorizedFor.*")
_WRONG_REGION = re.compile(
    "PermanentRedirect|TemporaryRedirect|AuthorizationHeaderMalformed|IllegalLocationConstraint.*"
)
_MAY_BE_ABOUT_AN_EVENT = re.compile(
    "InvalidMessageContents|MalformedDetail|InvalidArgument|InvalidParameterValue.*|Validation.*"
)
#: The codes do not tell a message that is too large from another invalid one, but the texts do.
_ABOUT_SIZE = re.compile("BatchRequestTooLong|EntityTooLarge|must be shorter than|over the limit")


class Diagnosis(NamedTuple):
    reason: str
    counts_as: int = NOT_ABOUT_AN_EVENT


def diagnose(destination: Destination, action: str, error: ServiceError) -> Diagnosis:
    """Explain why a whole call was refused. `action` is the permission that the call needs."""
    return _known(destination, action, error) or _unknown(reasons.REFUSED, error)


def diagnose_entries(
    destination: Destination, action: str, errors: Sequence[ServiceError]
) -> tuple[Diagnosis, ServiceError]:
    """Choose one of the errors of a call's failed messages, and return its diagnosis and the error.

    An error that says a message is too large is preferred. Otherwise the choice is the error whose
    diagnosis has the lowest HTTP status in `counts_as`.
    """
    pairs = [
        (_known(destination, action, error) or _unknown(reasons.ENTRY_REFUSED, error), error)
        for error in errors
    ]
    return max(pairs, key=lambda pair: (pair[0].counts_as == TOO_LARGE, -pair[0].counts_as))


def _known(destination: Destination, action: str, error: ServiceError) -> Diagnosis | None:
    code = error.code
    if THROTTLING.fullmatch(code):
        return Diagnosis(reasons.THROTTLED, THROTTLED)
    if BAD_CREDENTIALS.fullmatch(code):
        return Diagnosis(reasons.BAD_CREDENTIALS)
    if code.lower().startswith("kms") or (_DENIED.fullmatch(code) and " kms:" in error.message):
        return Diagnosis(reasons.KMS_KEY)
    if _DENIED.fullmatch(code):
        has_role = destination["role_arn"]
        text = destination.role_denied_text if has_role else destination.key_denied_text
        return Diagnosis(text.format(value=action))
    if code in destination.missing_codes:
        return Diagnosis(destination.missing_text)
    if _WRONG_REGION.fullmatch(code):
        return Diagnosis(reasons.WRONG_REGION)
    if _ABOUT_SIZE.search(f"{code} {error.message}"):
        return Diagnosis(reasons.TOO_LARGE, TOO_LARGE)
    return None


def _unknown(text: str, error: ServiceError) -> Diagnosis:
    """Return the diagnosis for an unrecognised error: `text`, with the error's code filled in.

    The service's message is never included. If the code does not look like an error code, the
    diagnosis has an empty reason.
    """
    if not re.fullmatch(r"[A-Za-z0-9.]{1,80}", error.code):
        return Diagnosis("")
    counts_as = INVALID if _MAY_BE_ABOUT_AN_EVENT.fullmatch(error.code) else NOT_ABOUT_AN_EVENT
    return Diagnosis(text.format(value=error.code), counts_as)
