"""Starts TLS on connections, and keeps the SSL contexts and the sessions that can be resumed."""

import ssl
import threading
from collections.abc import Hashable
from functools import lru_cache, partial
from typing import NamedTuple

from ..config.certificates import ClientCertificate
from ..config.settings import Settings
from .expiring import ExpiringCache
from .locking import when_free
from .streams import Stream, TlsStream

#: How many SSL contexts are cached. Each holds its own copy of the trusted authorities.
_MOST_CONTEXTS = 128
#: How many sessions are kept for all endpoints with no TLS options, and for each `ca_cert`.
MOST_SESSIONS, _MOST_SESSIONS_FOR_A_CA = 5000, 32
#: A resumed handshake checks no certificate, so a session is used for at most this many seconds
#: after the handshake that did.
SESSION_SECONDS = 3600


class TlsOptions(NamedTuple):
    """An endpoint's TLS options: the client certificate to present, and an extra trusted CA."""

    certificate: ClientCertificate | None = None
    ca_cert: str | None = None


DEFAULT_TLS = TlsOptions()


class TlsClient:
    """The SSL context for one value of `TlsOptions`, with the sessions that were made under it."""

    def __init__(self, settings: Settings, options: TlsOptions) -> None:
        context = self._context = ssl.create_default_context()
        # Python 3.13 would refuse a private authority made by a plain `openssl req -x509`.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.ca_bundle:
            context.load_verify_locations(settings.ca_bundle)
        if options.ca_cert:
            context.load_verify_locations(cadata=options.ca_cert)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # It need not be a root.
        if options.certificate:
            options.certificate.load_into(context)
            context.post_handshake_auth = True  # A TLS 1.3 server may ask once it knows the path.
        # A resumed handshake presents no client certificate. A server that has not kept the
        # certificate would refuse the request, and that would look like a refusal of its events.
        self._may_resume = options.certificate is None
        self.sessions = ExpiringCache[ssl.SSLSession](
            _MOST_SESSIONS_FOR_A_CA if options.ca_cert else MOST_SESSIONS
        )

    def start(
        self,
        stream: Stream,
        host: str,
        deadline: float,
        session_key: Hashable,
        session: ssl.SSLSession | None,
    ) -> TlsStream:
        """Do the TLS handshake with `host`, and offer to resume `session` if one is given.

        If none is given, the new connection's session is cached in `sessions`, under `session_key`.
        A resumed connection does not replace the cached session with its own. That saves time on
        older Pythons, where reading a connection's session parses the server's certificate again.
        """
        keep = partial(self._keep, session_key) if self._may_resume and not session else None
        secured = TlsStream(stream, self._context, host, deadline, session, keep)
        if session and not secured.is_resumed:
            self.sessions.discard(session_key)
        return secured

    def _keep(self, session_key: Hashable, session: ssl.SSLSession) -> None:
        seconds = session.ticket_lifetime_hint or session.timeout
        self.sessions.put(session_key, session, min(seconds, SESSION_SECONDS))


class TlsClients:
    """A cache of `TlsClient` objects. A client's sessions are dropped together with the client."""

    def __init__(self, settings: Settings) -> None:
        # Two caches with separate locks, so that endpoints with their own TLS options do not hold
        # up the others.
        make = partial(TlsClient, settings)
        self._default_cache = lru_cache(1)(make), threading.Lock()
        self._custom_cache = lru_cache(_MOST_CONTEXTS)(make), threading.Lock()

    def get(self, options: TlsOptions) -> TlsClient:
        make, lock = self._default_cache if options == DEFAULT_TLS else self._custom_cache
        # Creating a context is slow, and without the lock a burst would create one in each thread.
        with when_free(lock):
            return make(options)
