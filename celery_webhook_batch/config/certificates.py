"""Parses an endpoint's `client_cert` (for mutual TLS) and `ca_cert` (authorities to trust).

No error in this module quotes its input, which may hold a private key.
"""

import os
import re
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ..base.language import number, tr
from . import parsing

_PEM_BLOCK = re.compile(r"-----BEGIN [A-Z ]+-----\s[\w\s+/=:,-]+?-----END [A-Z ]+-----", re.ASCII)
_LONGEST_PEM = 65_536
_TOO_WEAK = ("EE_KEY_TOO_SMALL", "CA_KEY_TOO_SMALL", "CA_MD_TOO_WEAK")


@dataclass(frozen=True, repr=False)
class ClientCertificate:
    """A certificate and private key with which the sender identifies itself in mutual TLS."""

    #: The certificate, any intermediate ones, and the key.
    pem: str

    def load_into(self, context: ssl.SSLContext) -> None:
        """Load the certificate and its key into an SSL context.

        They pass through a private temporary file, since Python reads keys only from files.
        """
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(self.pem)
            file.flush()
            context.load_cert_chain(file.name, password="")  # With None, OpenSSL would prompt.

    def flaw(self) -> str | None:
        """Return the reason why the certificate is unusable today, or `None` if it is usable.

        The check is a TLS handshake in memory, with a server that trusts the certificate. It finds
        an expired certificate, for example.
        """
        client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
        server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.verify_mode, server.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_X509_PARTIAL_CHAIN
        server.load_verify_locations(cadata=_PEM_BLOCK.findall(self.pem)[0])
        self.load_into(client)
        self.load_into(server)
        to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
        ends = (
            client.wrap_bio(to_client, to_server),
            server.wrap_bio(to_server, to_client, server_side=True),
        )
        try:
            for end in ends * 3:
                with suppress(ssl.SSLWantReadError):
                    end.do_handshake()
        except ssl.SSLCertVerificationError as error:
            return error.verify_message
        except ssl.SSLError:
            return tr("TLS cannot use its kind of key")
        return None


@lru_cache(maxsize=256)
def pasted_certificate(text: str) -> ClientCertificate:
    """Parse a certificate and its key from PEM text, whose blocks may be in any order.

    This is safe for a customer's input, because the text is never treated as a file's path.
    """
    blocks = _pem_blocks(text)
    for leaf in (block for block in blocks if block.endswith("CERTIFICATE-----")):
        certificate = ClientCertificate("\n".join(dict.fromkeys([leaf, *blocks])) + "\n")
        try:
            certificate.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
            return certificate
        except ssl.SSLError as error:
            if error.reason in _TOO_WEAK:
                raise ValueError(tr("has a key or a signature that is too weak for TLS")) from None
    raise ValueError(
        tr("must be a PEM certificate with its own private key, which has no password")
    )


def client_certificate(value: object) -> ClientCertificate:
    """Parse `client_cert`: PEM text, a PEM file's path, or a (certificate, key) pair of either."""
    if isinstance(value, ClientCertificate):
        return value
    parts = value if isinstance(value, list | tuple) else [value]
    return pasted_certificate("\n".join(map(_pem_text, parts)))


@lru_cache(maxsize=256)
def pasted_authorities(text: str) -> str:
    """Return the certificates in PEM text, without any private key that was pasted with them."""
    pem = "".join(f"{block}\n" for block in _pem_blocks(text) if block.endswith("CERTIFICATE-----"))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise ValueError(
            tr("must be PEM certificates, of at most {most} characters", most=number(_LONGEST_PEM))
        ) from None
    return pem


def authorities(value: object) -> str:
    """Parse `ca_cert`, which is PEM text or the path of a PEM file, and return its certificates."""
    return pasted_authorities(_pem_text(value))


def _pem_blocks(text: str) -> list[str]:
    """Return the PEM blocks in a text, without indentation. A text that is too long has none."""
    blocks = _PEM_BLOCK.findall(text) if len(text) <= _LONGEST_PEM else []
    return ["\n".join(filter(None, map(str.strip, block.splitlines()))) for block in blocks]


def _pem_text(part: object) -> str:
    """Return the value itself if it is PEM text, or else the contents of the file that it names."""
    text = os.fsdecode(part) if isinstance(part, os.PathLike | bytes) else parsing.text(part)
    if "-----BEGIN" in text:
        return text
    try:
        return Path(text).expanduser().read_text(errors="replace")
    except OSError as error:
        raise ValueError(
            f"is neither PEM text nor a file that can be read: {error.strerror}"
        ) from None
