"""Signers in the styles that other senders have made common. Their key is the secret's text."""

import hmac
import re
from dataclasses import dataclass
from typing import ClassVar

from ..errors import ConfigurationError
from .format import RequestToSign


@dataclass(frozen=True)
class HmacSigner:
    header: str
    #: The portal explains each style.
    style: ClassVar[str]

    def __post_init__(self) -> None:
        if not (isinstance(self.header, str) and re.fullmatch(r" *[\w.-]+ *", self.header, re.A)):
            raise ConfigurationError('A signer needs a header\'s name, such as "X-Signature".')
        vars(self)["header"] = self.header.strip()


class TimestampedHmac(HmacSigner):
    style = "timestamped"

    def __call__(self, request: RequestToSign) -> dict[str, str]:
        content = b"%d.%s" % (request.timestamp, request.body)
        signatures = "".join(f",v1={_digest(secret, content)}" for secret in request.secrets)
        return {self.header: f"t={request.timestamp}{signatures}"}


@dataclass(frozen=True)
class BodyHmac(HmacSigner):
    prefix: str
    style = "body"

    def __call__(self, request: RequestToSign) -> dict[str, str]:
        """Its receivers compare the whole header, so old secrets get a header of their own."""
        new, *old = (self.prefix + _digest(secret, request.body) for secret in request.secrets)
        return {self.header: new, **({f"{self.header}-Previous": ",".join(old)} if old else {})}


def timestamped_hmac(header: str) -> TimestampedHmac:
    """As Stripe signs: `t=<time>,v1=<hex>`, with the HMAC-SHA256 of `<time>.<body>`."""
    return TimestampedHmac(header)


def body_hmac(header: str, prefix: str = "sha256=") -> BodyHmac:
    """As GitHub signs: the prefix, and then the HMAC-SHA256 of the body in hex."""
    return BodyHmac(header, prefix)


def unsigned(request: RequestToSign) -> dict[str, str]:
    """For a service whose URL is the secret."""
    return {}


def _digest(secret: str | bytes, content: bytes) -> str:
    key = secret.encode() if isinstance(secret, str) else secret
    return hmac.digest(key, content, "sha256").hex()
