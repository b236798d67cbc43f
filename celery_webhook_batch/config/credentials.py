"""What an endpoint can ask for besides a signature. No error here quotes its input."""

import os
import re
import ssl
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..base.extras import cryptography
from . import parsing
from .urls import Url, parse_url

_PEM_BLOCK = re.compile(r"-----BEGIN [A-Z ]+-----\s[\w\s+/=:,-]+?-----END [A-Z ]+-----", re.ASCII)
_LONGEST_PEM = 65_536
OAUTH2_KEYS = ("token_url", "client_id", "client_secret", "scope")


@dataclass(frozen=True, repr=False)
class OAuth2:
    token_url: Url
    client_id: str
    client_secret: str
    scope: str


@dataclass(frozen=True, repr=False)
class ClientCertificate:
    #: The certificate, any intermediate ones, and the key.
    pem: str

    def load_into(self, context: ssl.SSLContext) -> None:
        """Through a private file for a moment, since Python reads keys from nowhere else."""
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(self.pem)
            file.flush()
            context.load_cert_chain(file.name, password="")  # With None, OpenSSL would prompt.


def oauth2(value: object) -> OAuth2:
    given = (
        {str(k).strip().lower(): v for k, v in value.items()} if isinstance(value, Mapping) else {}
    )
    if isinstance(scopes := given.get("scope"), list | tuple):
        given["scope"] = " ".join(map(str, scopes))
    url, client_id, secret, scope = (str(given.get(key) or "").strip() for key in OAUTH2_KEYS)
    if not (url and client_id and secret) or given.keys() - set(OAUTH2_KEYS):
        raise ValueError(
            "needs token_url, client_id and client_secret, and takes only scope besides"
        )
    try:
        return OAuth2(parse_url(url), client_id, secret, scope)
    except ValueError as error:
        raise ValueError(f"has a token_url that {error}") from None


@lru_cache(maxsize=256)
def pasted_certificate(text: str) -> ClientCertificate:
    """From PEM text alone. It is never taken for a path."""
    blocks = _PEM_BLOCK.findall(text) if len(text) <= _LONGEST_PEM else []
    lines = (line.strip() for block in blocks for line in block.splitlines())
    certificate = ClientCertificate("\n".join(filter(None, lines)) + "\n")
    try:
        certificate.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    except ssl.SSLError:
        raise ValueError(
            "must be a PEM certificate with its own private key, which has no password"
        ) from None
    return certificate


def client_certificate(value: object) -> ClientCertificate:
    """PEM text or a file of it, or a (certificate, key) pair of those."""
    if isinstance(value, ClientCertificate):
        return value
    parts = value if isinstance(value, list | tuple) else [value]
    return pasted_certificate("\n".join(map(_pem_text, parts)))


def _pem_text(part: object) -> str:
    text = os.fsdecode(part) if isinstance(part, os.PathLike | bytes) else parsing.text(part)
    if "-----BEGIN" in text:
        return text
    try:
        return Path(text).expanduser().read_text(errors="replace")
    except OSError as error:
        raise ValueError(
            f"is neither PEM text nor a file that can be read: {error.strerror}"
        ) from None


def fernet_keys(value: object) -> Any:
    """A `MultiFernet`, or `None` for an empty list."""
    keys = value.replace(",", " ").split() if isinstance(value, str) else value
    keys = [key for key in (keys if isinstance(keys, list | tuple) else [keys]) if key]
    if not keys:
        return None
    fernet = cryptography("fernet")
    try:
        return fernet.MultiFernet([fernet.Fernet(key) for key in keys])
    except (ValueError, TypeError):
        raise ValueError("must list Fernet keys; `Fernet.generate_key()` makes one") from None
