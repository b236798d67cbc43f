"""Signing functions in the styles of Stripe and GitHub.

The HMAC key is the secret's text as it stands. Unlike in Standard Webhooks, it is not decoded.
"""

import hmac
import re
from dataclasses import dataclass
from typing import ClassVar

from ..errors import ConfigurationError
from .format import RequestToSign


@dataclass(frozen=True)
class HmacSigner:
    """The base class of signers that put an HMAC-SHA256 signature in the header `header`."""

    header: str
    #: Names the signature scheme, so that the portal can tell customers how to verify it.
    style: ClassVar[str]

    def __post_init__(self) -> None:
        if not (isinstance(self.header, str) and re.fullmatch(r" *[\w.-]+ *", self.header, re.A)):
            raise ConfigurationError('A signer needs a header\'s name, such as "X-Signature".')
        vars(self)["header"] = self.header.strip()


class TimestampedHmac(HmacSigner):
    """Signs the timestamp and the body with each secret, as Stripe does."""

    style = "timestamped"

    def __call__(self, request: RequestToSign) -> dict[str, str]:
        content = b"%d.%s" % (request.timestamp, request.body)
        signatures = "".join(f",v1={_digest(secret, content)}" for secret in request.secrets)
        return {self.header: f"t={request.timestamp}{signatures}"}


@dataclass(frozen=True)
class BodyHmac(HmacSigner):
    """Signs only the body, as GitHub does."""

    prefix: str
    style = "body"

    def __call__(self, request: RequestToSign) -> dict[str, str]:
        """Return the newest secret's signature in `header`, and older ones in `<header>-Previous`.

        Receivers compare the header's whole value, so it can hold only one signature.
        """
        new, *old = (self.prefix + _digest(secret, request.body) for secret in request.secrets)
        return {self.header: new, **({f"{self.header}-Previous": ",".join(old)} if old else {})}


def timestamped_hmac(header: str) -> TimestampedHmac:
    """Return a `sign` function for a `Format` that signs requests as Stripe does.

    The header's value is `t=<time>,v1=<hex>`, where `<hex>` is the HMAC-SHA256 of `<time>.<body>`.
    There is one `v1` for each of the endpoint's secrets. Raises `ConfigurationError` if `header` is
    not a valid header name.
    """
    return TimestampedHmac(header)


def body_hmac(header: str, prefix: str = "sha256=") -> BodyHmac:
    """Return a `sign` function for a `Format` that signs requests as GitHub does.

    The header's value is `prefix` followed by the body's HMAC-SHA256 in hex. While a secret is
    being rotated, the old secrets' signatures go in `<header>-Previous`. Raises
    `ConfigurationError` if `header` is not a valid header name.
    """
    return BodyHmac(header, prefix)


def unsigned(request: RequestToSign) -> dict[str, str]:
    """Return no signature headers. This suits a service such as Slack, whose URL is the secret."""
    return {}


def _digest(secret: str | bytes, content: bytes) -> str:
    key = secret.encode() if isinstance(secret, str) else secret
    return hmac.digest(key, content, "sha256").hex()
